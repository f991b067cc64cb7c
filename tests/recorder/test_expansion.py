"""A small pickle that stands for endless data is refused at once, and no file gets its time limit twice."""

import pickle

import pytest

from fr_exporter.feeds.decoding.decoder import Decoder, Task
from fr_exporter.feeds.decoding.pool import Pool
from fr_exporter.model.dump import Dump
from fr_exporter.recorder.dumps.load import load
from fr_exporter.recorder.refusal import Limits, Refused, TooSlow
from tests.support.story import Story


def repeated(container, width, depth):
    value = container([1])
    for _ in range(depth):
        value = container([value] * width)
    return value


def dump(steps=1):
    return Story(1).run(steps).dumps()[0][0]


@pytest.mark.parametrize(("container", "width", "depth"), [(list, 2, 60), (tuple, 2, 28), (list, 1000, 4)])
@pytest.mark.parametrize("field", ["input_sizes", "output_dtypes", "profiling_name", "frames", "desc"])
def test_a_container_that_is_repeated_past_all_reason_is_refused(field, container, width, depth):
    document = dump()
    (document["pg_config"]["0"] if field == "desc" else document["entries"][0])[field] = repeated(
        container, width, depth
    )
    with pytest.raises(Refused, match="repeats its containers"):
        load(pickle.dumps(document, 2), 0, 0.0, Limits())


def test_so_is_one_in_a_long_dump():
    document = dump(500)
    document["entries"][-1]["input_sizes"] = repeated(list, 2, 60)
    with pytest.raises(Refused, match="repeats its containers"):
        load(pickle.dumps(document, 2), 0, 0.0, Limits())


def test_a_list_that_holds_itself_is_refused():
    document = dump()
    (sizes := document["entries"][0]["input_sizes"]).append(sizes)
    with pytest.raises(Refused, match="nested deeper"):
        load(pickle.dumps(document, 2), 0, 0.0, Limits())


def test_entries_may_share_one_deep_stack():
    document, frames = dump(300), [{"name": "f", "filename": "train.py", "line": line} for line in range(200)]
    document["entries"] = [entry | {"frames": frames} for entry in document["entries"]]
    assert len(load(pickle.dumps(document, 2), 0, 0.0, Limits()).rank.trace) == 300


def test_a_file_that_used_up_its_time_is_not_read_again(monkeypatch):
    good, endless_hash = Task(pickle.dumps(dump()), 0, 0), Task(b"\x80\x02})" + b"2\x86" * 200 + b"Ns.", 0, 0)
    pool, lost = Pool(Limits(decode_seconds=1)), []
    monkeypatch.setattr(pool, "discard", lambda worker: lost.append(worker) or Pool.discard(pool, worker))
    decoder = Decoder(pool, 1)
    try:
        outcomes = [type(outcome) for outcome in decoder.map([good, good, endless_hash, good])]
        assert (outcomes, len(lost)) == ([Dump, Dump, TooSlow, Dump], 1)
    finally:
        decoder.close()
