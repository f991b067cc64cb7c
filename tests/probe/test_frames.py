"""Where a frame lies, and where an exception came from."""

import functools
import json
import queue
import signal
import socket
import threading

import pytest

from fr_exporter.model.rank import Ending
from fr_exporter.probe.rank.failure import describe_failure
from fr_exporter.probe.rank.stack import read_stack
from fr_exporter.recorder.frames import frame, read_frames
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


def below_a_framework(depth, innermost):
    """Calls it from this many frames of an installed package."""
    source = "def down(n, call):\n    return down(n - 1, call) if n > 1 else call()"
    exec(compile(source, "/venv/site-packages/framework.py", "exec"), names := {})
    return names["down"](depth, innermost)


def own_stack():
    """As the heartbeat's thread sees it."""
    found, thread = [], threading.get_ident()
    (reader := threading.Thread(target=lambda: found.append(read_stack(thread)))).start()
    reader.join()
    return found[0]


def test_a_deep_stack_keeps_the_innermost_frames_and_the_scripts():
    def evaluate():
        return below_a_framework(100, own_stack)

    names = [own["name"] for own in below_a_framework(100, evaluate)["frames"]]
    assert names[39:43] == ["down", "below_a_framework", "evaluate", "below_a_framework"]
    assert names.count("down") < 40


def test_a_failure_has_the_frames_of_its_traceback_innermost_first():
    def train():
        below_a_framework(100, lambda: 1 / 0)

    with pytest.raises(ZeroDivisionError) as caught:
        train()
    frames = describe_failure(caught.value)["frames"]
    assert (frames[0]["name"], frames[39]["name"]) == ("<lambda>", "down")
    assert (frames[41]["name"], frames[41]["line"]) == ("train", train.__code__.co_firstlineno + 1)


def decorated(function):
    return functools.wraps(function)(lambda *args: function(*args))


class Saver:
    def __call__(self, *_):
        self.save()

    def save(self, *_):
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        self.stack = below_a_framework(100, own_stack)


@pytest.mark.parametrize("kind", ["method", "partial", "object", "decorated"])
def test_a_handler_for_sigterm_is_recognised_at_any_depth_and_after_it_has_replaced_itself(kind, monkeypatch):
    monkeypatch.setattr("fr_exporter.probe.rank.handlers._known", [])
    saver = Saver()
    handlers = {"method": saver.save, "partial": functools.partial(saver.save, 1), "object": saver}
    before = signal.signal(signal.SIGTERM, handlers.get(kind) or decorated(saver.save))
    try:
        assert "handling_sigterm" not in decorated(own_stack)()
        signal.raise_signal(signal.SIGTERM)
    finally:
        signal.signal(signal.SIGTERM, before)
    assert saver.stack["handling_sigterm"] is True


def test_a_deep_stack_in_a_dump_keeps_the_scripts_frames_too():
    files = ["/venv/site-packages/torch/module.py"] * 90 + ["/app/train.py", "/usr/lib/python3.12/runpy.py"]
    frames = read_frames([{"name": "f", "filename": file, "line": 1} for file in files])
    assert (len(frames), frames[-1].file) == (53, "/app/train.py")
