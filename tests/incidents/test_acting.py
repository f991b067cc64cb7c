"""--notify and --on-hang: when, how often, and with what."""

import json
import re
import subprocess
import time
from dataclasses import replace

import psutil
import pytest

from fr_exporter.analysis import Policy
from fr_exporter.incidents.hook import Hook
from fr_exporter.model.hidden_wait import HiddenWait
from fr_exporter.model.incident import IncidentAction
from fr_exporter.model.snapshot import WorldStatus
from tests.incidents.scene import LOADING, Run, Scene, saving, with_rank
from tests.incidents.webhook import SECRET, webhook
from tests.support.exporter import COMMAND
from tests.support.rig import clean_environment, free_port, wait_for
from tests.support.story import Story, verdict_on, world_of

T = time.time()
RUN = Run(T - 99)


def settled(scene):
    wait_for(lambda: all(map(scene.manager.settled, scene.manager.archive.index.incidents())), "the manager to finish")
    return scene


def suspected(now):
    return with_rank(RUN.hung(T, now), 2, hidden_wait=HiddenWait.STORE)


def with_a_pause_declared(now):
    hung = RUN.hung(T, now)
    return with_rank(hung, 0, probe=replace(hung.world.ranks[0].probe, pause="evaluation"))


def standing_still(now):
    seen = RUN.running(now)
    for number in range(4):
        seen = with_rank(seen, number, idle_seconds=now - T, stack=LOADING)
    return seen


def back_from_a_pause(now):
    return with_rank(RUN.hung(T, now), 2, idle_seconds=now - T - 300)


@pytest.mark.parametrize(
    ("seen", "waited", "act_after", "notifies", "runs"),
    [
        (lambda now: RUN.hung(T, now), 230, None, False, False),
        (lambda now: RUN.hung(T, now), 250, None, True, True),
        (lambda now: RUN.hung(T, now), 40, 30, True, True),
        (lambda now: RUN.hung(T, now), 250, 400, False, False),
        (lambda now: RUN.hung(T, now, saving()), 400, None, False, False),
        (lambda now: RUN.hung(T, now, saving()), 500, None, True, False),
        (lambda now: RUN.hung(T, now, saving()), 500, 30, True, False),
        (lambda now: RUN.hung(T, now, saving()), 1810, None, True, True),
        (lambda now: RUN.hung(T, now, saving("torch/_inductor/compile_fx.py", "compile_fx")), 500, None, True, False),
        (lambda now: with_rank(RUN.hung(T, now), 2, handles_sigterm=True), 500, None, True, False),
        (lambda now: with_rank(RUN.crashed(T, now, peers_end=False), 0, stack=saving()), 20, None, True, False),
        (standing_still, 1790, None, False, False),
        (standing_still, 1810, None, True, False),
        (lambda now: RUN.hung(T, now, pause="checkpoint"), 500, 0, False, False),
        (with_a_pause_declared, 500, 0, False, False),
        (back_from_a_pause, 315, None, False, False),
        (back_from_a_pause, 315, 60, False, False),
        (back_from_a_pause, 365, 60, True, True),
        (suspected, 250, None, True, False),
        (lambda now: RUN.hung(T, now, in_sight=[0, 1]), 250, None, False, False),
        (lambda now: RUN.crashed(T, now), 3, None, True, True),
        (lambda now: RUN.crashed(T, now), 90, 60, False, False),
        (lambda now: RUN.crashed(T, now, "ValueError: x"), 3, None, False, False),
        (lambda now: RUN.crashed(T - 50, now), 3, None, False, False),
    ],
    ids=[
        "a hang that has yet to page",
        "a hang that pages",
        "--act-after sooner",
        "--act-after later",
        "a checkpoint",
        "a checkpoint that pages",
        "a checkpoint and --act-after",
        "a checkpoint beyond --page-slow-after",
        "a compilation",
        "a handler for SIGTERM",
        "a kill while another rank saves",
        "a standstill",
        "a standstill beyond --page-slow-after",
        "the awaited rank's declared pause",
        "another rank's declared pause",
        "a rank that is just back from a long pause",
        "the same with --act-after",
        "--act-after counted from the end of the pause",
        "suspects alone",
        "a pod whose ranks only wait",
        "a kill",
        "a kill that did not last --act-after",
        "the script's exception",
        "a kill before the exporter started",
    ],
)
def test_when_it_acts(seen, waited, act_after, notifies, runs, tmp_path):
    with webhook() as hook:
        scene = Scene(T, notify=hook.url, on_hang=("tee", "-a", f"{tmp_path}/ran"), policy=Policy(act_after=act_after))
        for now in (T + waited, T + waited + 1):
            settled(scene.show(now, seen(now)))
    ran = (tmp_path / "ran").read_text().splitlines() if (tmp_path / "ran").exists() else []
    assert (len(hook.received), len(ran)) == (notifies, runs)


@pytest.mark.parametrize(("started", "written", "acts"), [(0, 600, True), (605, 600, False), (0, 86_400, False)])
def test_dumps_that_were_there_first_or_are_copied_in_later_are_not_acted_on(started, written, acts):
    story = Story(4, start=T).run()
    story.call(by=[0, 1, 3], finished=False)
    dumps = story.dumps(waited=written)
    scene = Scene(T + started, on_hang=("true",))
    scene.show_jobs(T + written + 10, WorldStatus("llama", "w", "dumps", world_of(dumps), verdict_on(dumps)))
    assert (IncidentAction.ON_HANG in settled(scene).incident.done) == acts


def test_a_message_is_sent_when_it_is_due_and_when_it_ends_and_the_jobs_words_are_inert():
    run = Run(T - 99, "<!channel> @all `*x*` <http://x|y> &", node="@here")
    with webhook() as hook:
        scene = Scene(T, notify=hook.url, page_url="https://hub.example")
        settled(settled(scene.show(T + 250, run.hung(T, T + 250))).resume(run, T + 251))
    first, last = hook.received
    assert (first["id"], first["job"], first["ended"], last["outcome"]) == (last["id"], run.name, None, "resumed")
    assert "fetch (data.py:41)" in first["text"]
    assert not {"<", ">"} & set(first["text"])
    assert [re.sub("`[^`\n]*`", "…", message["text"]) for message in (first, last)] == [
        f"Job … {course} (hang), with 17 GPU-min lost.\n…\nNode: …\nhttps://hub.example/incident?id={first['id']}"
        for course in ("has stood still for 4 min", "resumed after 4 min")
    ]


@pytest.mark.parametrize(
    ("statuses", "attempts", "received"), [((503,), 2, 1), ((429,), 2, 1), ((404,), 1, 0), ((302,), 1, 0)]
)
def test_it_retries_what_is_worth_it_and_never_logs_the_url(statuses, attempts, received, caplog):
    with webhook(*statuses) as hook:
        scene = Scene(T, notify=hook.url).show(T + 250, RUN.hung(T, T + 250))
        wait_for(lambda: IncidentAction.NOTIFY in scene.incident.done, "the last attempt")
    assert (hook.attempts, len(hook.received)) == (attempts, received)
    assert scene.show(T + 251).history.actions == {("notify", True): received, ("notify", False): 1}
    assert [record.fields["why"] for record in caplog.records] == [f"status {statuses[0]}"]
    assert SECRET not in repr([vars(record) for record in caplog.records])


def test_a_webhook_that_hangs_delays_nothing():
    with webhook() as hook:
        hook.answering.clear()
        scene = Scene(T, notify=hook.url).show(T + 250, RUN.hung(T, T + 250))
        wait_for(lambda: hook.attempts, "the request")
        assert scene.resume(RUN, T + 251).history.incidents[0].ended
        assert (hook.attempts, hook.received) == (1, [])
        hook.answering.set()
        wait_for(lambda: len(hook.received) == 2, "both messages")


def test_the_jobs_words_reach_the_command_on_its_input_alone(tmp_path, monkeypatch):
    monkeypatch.setenv("FR_EXPORTER_NOTIFY", SECRET)
    monkeypatch.chdir(tmp_path)
    run = Run(T - 99, "$(touch owned); `touch owned`")
    scene = Scene(T, on_hang=("sh", "-c", 'cat >record; env >rest; echo "$@" >>rest'))
    settled(scene.show(T + 250, run.hung(T, T + 250)))
    assert json.loads((tmp_path / "record").read_text())["job"] == run.name
    assert not re.search(f"owned|{SECRET}", (tmp_path / "rest").read_text())
    assert not (tmp_path / "owned").exists()


@pytest.mark.parametrize(
    ("script", "timeout", "why"),
    [("echo $$; exit 3", 60, "exit status 3"), ("sleep 600 & echo $!; wait", 1, "killed after 1 s")],
)
def test_a_command_that_fails_or_hangs_is_logged_and_leaves_nothing(script, timeout, why, caplog):
    scene = Scene(T).show(T + 250, RUN.hung(T, T + 250))
    hook = Hook(("sh", "-c", script), scene.manager.archive, scene.manager.count, timeout)
    hook.start(scene.incident)
    wait_for(lambda: not hook.busy, "the command")
    (record,) = caplog.records
    assert (record.fields["why"], scene.show(T + 251).history.actions) == (why, {("on_hang", False): 1})
    pid = int(record.fields["output"])
    wait_for(
        lambda: not any(p.pid == pid and p.info["status"] != "zombie" for p in psutil.process_iter(["status"])),
        "its end",
    )


@pytest.mark.parametrize(
    ("flags", "problem"),
    [
        (["--notify", f"hooks.example/{SECRET}"], "--notify: expected an http"),
        (["--on-hang", "no-such-program --now"], "--on-hang: 'no-such-program' is not a program"),
        (["--on-hang", "echo 'open"], "--on-hang: no closing quotation"),
        (["--state-dir", __file__], "is not a directory"),
        (["--page-at-timeout-fraction", "50"], "expected a number from 0 to 1"),
    ],
)
def test_bad_flags_are_one_line_before_the_job_starts(flags, problem):
    command = [*COMMAND, "run", "--serve", f"--web.listen-address=127.0.0.1:{free_port()}", *flags, "--", "echo", "ran"]
    done = subprocess.run(command, env=clean_environment(), capture_output=True, text=True)
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (2, "", 1)
    assert problem in done.stderr
    assert SECRET not in done.stderr
