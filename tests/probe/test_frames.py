"""Where a frame lies, and where an exception came from."""

import json
import queue
import socket
import threading

import pytest

from fr_exporter.model.rank import Ending
from fr_exporter.probe.rank.failure import describe_failure
from fr_exporter.probe.rank.stack import read_stack
from fr_exporter.recorder.dumps.dump import frame, read_frames
from fr_exporter.recorder.live.sections import read_end
from tests.support.rig import wait_for


def test_a_rank_says_itself_which_frames_are_the_standard_librarys_wherever_that_lies():
    work = queue.Queue()
    thread = threading.Thread(target=lambda: work.get())
    thread.start()
    wait_for(lambda: [own["name"] for own in read_stack(thread.ident)["frames"][:1]] == ["wait"], "it to wait")
    published = json.dumps(read_stack(thread.ident)["frames"]).replace("/lib/python", "/anywhere")
    work.put(None)
    assert [own.function for own in read_frames(json.loads(published)) if not own.standard] == ["<lambda>"]


@pytest.mark.parametrize("folder", ["/usr/lib64/python3.12", "/opt/lib/python3.14t", "/usr/lib/python3.10"])
def test_in_a_dump_the_path_must_tell(folder):
    assert frame("get", f"{folder}/queue.py", 1).standard
    assert not frame("get", f"{folder}/site-packages/loader.py", 1).standard


def ending(source, file="/app/train.py"):
    try:
        exec(compile(source, file, "exec"), {"socket": socket})
    except Exception as error:
        return read_end({"epoch": 1, "at": 0} | describe_failure(error))[1].how


def test_the_words_of_a_lost_peer_count_only_where_torch_raised_them():
    reset = "raise RuntimeError('Connection reset by peer')"
    assert ending(reset, "/site-packages/torch/distributed/rendezvous.py") is Ending.LOST_PEER
    assert ending(reset) is Ending.CRASHED
    assert ending("raise RuntimeError('[Rank 3] the loss is NaN')") is Ending.CRASHED
    assert ending("a, b = socket.socketpair(); b.close()\nwith a: a.send(b'x')") is Ending.CRASHED  # Broken pipe


def test_a_released_probe_which_does_not_say_where_goes_by_the_type():
    errors = ["RuntimeError: Connection reset by peer", "ConnectionResetError: [Errno 104] Connection reset by peer"]
    assert [read_end({"epoch": 1, "at": 0, "error": text})[1].how for text in errors] == [
        Ending.LOST_PEER,
        Ending.CRASHED,
    ]
