"""Every version, encoding and naming reads the same."""

import copy
import json
import pickle
import re

import pytest

from fr_exporter.analysis import Policy
from fr_exporter.analysis.verdict import judge
from fr_exporter.recorder.dumps.assemble import assemble
from fr_exporter.recorder.dumps.load import load
from fr_exporter.recorder.dumps.names import Naming
from fr_exporter.recorder.refusal import Limits, Refused
from tests.support.story import Story, blamed


def without(*keys):
    def strip(document):
        entries = [{k: v for k, v in entry.items() if k not in keys} for entry in document["entries"]]
        return {k: v for k, v in document.items() if k not in keys} | {"entries": entries}

    return strip


def format_1(document):
    entries = [entry | {"seq_id": entry["collective_seq_id"]} for entry in document["entries"]]
    newer = ("collective_seq_id", "p2p_seq_id", "is_p2p", "process_group", "input_dtypes", "timeout_ms", "thread_id")
    return without(*newer)({"version": "1.4", "pg_config": {0: [0, 1, 2, 3]}, "entries": entries})


def bare_list(document):
    entries = [entry | {"time_created_us": entry["time_created_ns"] // 1000} for entry in format_1(document)["entries"]]
    return without("time_created_ns", "profiling_name", "retired")({"entries": entries})["entries"]


def future(document):
    entries = [
        e | {"profiling_name": e["profiling_name"].replace("nccl", "mccl"), "new": {}} for e in document["entries"]
    ]
    return document | {"version": "2.11", "new_key": [1], "entries": entries}


def native_json(document):
    document = copy.deepcopy(document)
    for counters in document["pg_status"].values():
        counters.update({name: str(value) for name, value in counters.items()})
    document["entries"] = [{k: 0 if v is None else v for k, v in entry.items()} for entry in document["entries"]]
    return json.dumps(document, separators=(",", ":"), sort_keys=True).encode()


def indented(document):
    return json.dumps(document, indent="\t").replace("\n", "\r\n") + "\r\n"


FORMS = {
    "torch 2.2": lambda d: pickle.dumps(bare_list(d), 2),
    "torch 2.3": lambda d: pickle.dumps(format_1(d), 2),
    "torch 2.4": lambda d: pickle.dumps(without("pg_status", "timeout_ms", "thread_id", "thread_name")(d), 2),
    "torch 2.5": lambda d: pickle.dumps(without("thread_id", "thread_name")(d), 2),
    "torch 2.9": lambda d: pickle.dumps(d, 2),
    "a later torch": lambda d: pickle.dumps(future(d), 2),
    "protocol 0": lambda d: pickle.dumps(d, 0),
    "pickle in a pickle": lambda d: pickle.dumps(pickle.dumps(d, 2)),
    "JSON in a pickle": lambda d: pickle.dumps(native_json(d)),
    "JSON in JSON": lambda d: json.dumps(native_json(d).decode()).encode(),
    "native JSON": native_json,
    "json.dump": lambda d: json.dumps(d).encode(),
    "whole numbers with a point": lambda d: json.dumps(json.loads(json.dumps(d), parse_int=float)).encode(),
    "BOM, CRLF, reindented": lambda d: indented(d).encode("utf-8-sig"),
    "UTF-16": lambda d: indented(d).encode("utf-16"),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_verdict(form):
    story = Story(4).run()
    story.call(by=[0, 1, 3], finished=False)
    dumps = [load(FORMS[form](document), rank, at, Limits()) for rank, (document, at) in story.dumps().items()]
    world = assemble(dumps, {})
    assert [[p[:2] for p in rank.positions.values()] for rank in world.ranks.values()] == [[(4, 3)]] * 2 + [
        [(3, 3)],
        [(4, 3)],
    ]
    assert blamed(judge(world, Policy())) == {2: "absent"}


def test_a_rank_with_no_entries_takes_its_backend_from_its_peers():
    story = Story(4, backend="hccl").run()
    story.call(by=[0, 1, 3], finished=False)
    verdict = story.verdict(only_active=True)
    assert [(culprit.rank, culprit.group) for culprit in verdict.culprits] == [(2, "hccl:0")]


def test_dumps_of_a_hang_on_xccl_are_not_healthy_though_every_call_is_retired():
    story = Story(4, backend="xccl").run()
    story.call(by=[0, 1, 3], finished=False)
    verdict = story.verdict()
    assert (verdict.state.value, verdict.culprits) == ("no_data", ())
    assert "does not record whether a call finished" in verdict.blind


def test_a_second_init_in_the_same_process_hides_the_first():
    story = Story(2, tp=[[0, 1]]).run(steps=9)
    for recorder in story.recorders:
        recorder.ids = {name: pg_id + 10 for name, pg_id in recorder.ids.items()}
        recorder.numbers = {name: dict.fromkeys(numbers, 0) for name, numbers in recorder.numbers.items()}
    story.call()
    story.call(by=[0], finished=False)
    assert blamed(story.verdict()) == {1: "absent"}


class Payload:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return open, (str(self.path), "w")


@pytest.mark.parametrize("protocol", range(6))
@pytest.mark.parametrize("wrapped", [False, True])
def test_a_pickle_that_names_anything_is_refused_unexecuted(tmp_path, protocol, wrapped):
    data = pickle.dumps({"pg_config": {}, "entries": [Payload(tmp_path / "ran")]}, protocol)
    with pytest.raises(Refused) as refusal:
        load(pickle.dumps(data) if wrapped else data, 0, 0, Limits())
    assert refusal.value.reason == "unsafe"
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("form", ["torch 2.9", "pickle in a pickle", "native JSON", "BOM, CRLF, reindented"])
def test_a_file_cut_at_any_byte_is_truncated_not_corrupt(form):
    data = FORMS[form](Story(1).run(steps=1).dumps()[0][0]).rstrip()
    for length in range(len(data)):
        with pytest.raises(Refused) as refusal:
            load(data[:length], 0, 0, Limits())
        assert refusal.value.reason == "truncated", (length, refusal.value.detail)


@pytest.mark.parametrize(
    ("path", "folder", "rank"),
    [
        ("nccl_trace_rank_5", "", 5),
        ("comm_lib_trace_rank_12", "", 12),
        ("outputs/comm_traces/rank_5", "outputs/comm_traces", 5),
        ("fr_quorum_3/5", "fr_quorum_3", 5),
        ("_dump_5", "", 5),
        ("rank_5.json", "", 5),
        ("trace_node07_5", "", 5),
        ("trace_node07.cluster.local_5", "", 5),
        ("rank5_gpu1.pkl", "", 5),
        ("local_rank1_rank5.pkl", "", 5),
        ("trace_rank_4711_5", "", 5),
        ("trace_rank_node07_5", "", 5),
        ("nccl_trace_rank_5_1758610505", "", 5),
        ("job/rank_5/trace", "job", 5),
    ],
)
def test_the_rank_is_found_in_the_name(path, folder, rank):
    name = Naming().parse(path)
    assert (name.folder, name.rank) == (folder, rank)


@pytest.mark.parametrize(
    "path", ["fault_injection.log", "rank_5.log", "rank_5.log.1", "rank_5.tmp", ".rank_5.swp", "rank_5~", "rank5.pipe"]
)
def test_other_names_are_passed_over(path):
    assert Naming().parse(path) is None


def test_a_prefix_or_pattern_settles_an_ambiguous_name():
    assert Naming(prefix="run7").parse("run712").rank == 12
    assert Naming(prefix="run7").parse("other_12") is None
    assert Naming(pattern=re.compile(r"t_(?P<rank>\d+)_of")).parse("a/t_5_of_8").rank == 5
