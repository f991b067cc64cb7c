import asyncio
import contextlib
import threading
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from types import SimpleNamespace

import pytest

from fr_exporter import probe
from fr_exporter.probe.sources import sync_actors, sync_timer
from fr_exporter.recorder.live.records import in_weight_sync
from tests.support.records import recorded, recording, writers
from tests.support.rig import wait_for


@pytest.fixture
def stats(tmp_path):
    with recording(tmp_path):
        yield tmp_path


def awaited(stats):
    return [sync.awaited for sync in recorded(stats).running_syncs]


def test_figures_are_those_recorded_under_open_instructs_keys(stats):
    with probe.weight_sync() as sync:
        for name in "abc":
            with sync.actor(name):
                assert awaited(stats) == [(name,)]
    last = recorded(stats).weight_syncs.last
    assert list(last.stats) == ["mean", "min", "max", "median"]
    assert sync.figures == {"time/weight_sync": last.seconds} | {
        f"time/weight_sync_{k}": v for k, v in last.stats.items()
    }


def test_a_process_is_in_a_sync_until_its_last_one_ends(stats):
    with probe.weight_sync() as outer:
        with probe.weight_sync():
            assert awaited(stats) == [(), ()]
        assert in_weight_sync(writers(stats)[0].file)
    assert not in_weight_sync(writers(stats)[0].file)
    assert list(outer.figures) == ["time/weight_sync"]


def test_actors_are_timed_from_threads(stats):
    release = threading.Event()

    def send(name):
        with sync.actor(name):
            if name == "slow":
                release.wait()

    with ThreadPoolExecutor() as pool, probe.weight_sync() as sync:
        slow = pool.submit(send, "slow")
        wait_for(lambda: awaited(stats) == [("slow",)], "the slow actor to start")
        list(pool.map(send, "ab"))
        release.set()
        slow.result()
    syncs = recorded(stats).weight_syncs
    assert (set(syncs.actors), syncs.last.slowest_actor) == ({"a", "b", "slow"}, "slow")


def test_actors_are_timed_from_asyncio(stats):
    async def main():
        release = asyncio.Event()

        async def slow():
            with sync.actor("slow"):
                await release.wait()

        async def fast():
            with sync.actor("fast"):
                assert awaited(stats) == [("slow", "fast")]
            release.set()

        with probe.weight_sync() as sync:
            await asyncio.gather(slow(), fast())

    asyncio.run(main())
    assert recorded(stats).weight_syncs.last.slowest_actor == "slow"


def test_wait_returns_results_in_order_and_names_who_is_left(stats):
    futures = {name: Future() for name in "abc"}

    def finish():
        for name, left in (("c", "abc"), ("a", "ab"), ("b", "b")):
            wait_for(lambda left=left: awaited(stats) == [tuple(left)], left)
            futures[name].set_result(name.upper())

    with ThreadPoolExecutor() as pool, probe.weight_sync() as sync:
        pool.submit(finish)
        assert sync.wait(futures, timeout=200) == ["A", "B", "C"]
    actors = recorded(stats).weight_syncs.actors
    assert sorted(actors, key=lambda name: actors[name].seconds) == ["c", "a", "b"]


def test_an_actors_error_is_raised_as_it_is_without_waiting_for_the_rest(stats):
    error, failed = KeyError("lost"), Future()
    failed.set_exception(error)
    with pytest.raises(KeyError) as raised, probe.weight_sync() as sync:
        sync.wait([Future(), failed])
    records = recorded(stats)
    assert raised.value is error
    assert (records.weight_syncs.failures.count, records.weight_syncs.last, records.running_syncs) == (1, None, ())
    assert sync.figures == {}


def test_a_timeout_names_the_late_actors_and_a_cancelled_future_does_not_hang(stats):
    done, cancelled = Future(), Future()
    done.set_result(None)
    cancelled.cancel()
    with probe.weight_sync() as sync:
        with pytest.raises(TimeoutError, match=r"waiting for late$"):
            sync.wait({"early": done, "late": Future()}, timeout=0)
        with pytest.raises(CancelledError):
            sync.wait([cancelled])
        assert (sync.wait([]), awaited(stats)) == ([], [()])


def test_many_syncs_awaiting_many_actors_fit_their_section(stats):
    with contextlib.ExitStack() as stack:
        syncs = [stack.enter_context(probe.weight_sync()) for _ in range(100)]
        for number in range(100):
            stack.enter_context(syncs[0].actor(f"{number}" + '"' * 200))
        oldest = recorded(stats).running_syncs[0]
        assert (len(oldest.awaited), oldest.awaited_count) == (32, 100)
    assert not recorded(stats).drops


def test_a_sync_works_where_nothing_can_be_written(tmp_path):
    (tmp_path / "file").touch()
    with recording(tmp_path / "file"), ThreadPoolExecutor() as pool, probe.weight_sync() as sync:
        assert sync.wait(pool.submit(abs, -n) for n in range(3)) == [0, 1, 2]
    assert len(sync.figures) == 5


@pytest.fixture
def clock(monkeypatch):
    clock = SimpleNamespace(now=0.0, perf_counter=lambda: clock.now)
    for module in (sync_timer, sync_actors):
        monkeypatch.setattr(module, "time", clock)
    return clock


def finish_in_turn(clock, futures, seconds):
    for clock.now, future in sorted(zip(seconds, futures, strict=True), key=lambda pair: pair[0]):
        future.set_result(clock.now)


@pytest.mark.parametrize("waits", [True, False])
def test_watched_actors_are_timed_though_they_finish_during_the_broadcast(stats, clock, waits):
    with probe.weight_sync() as sync:
        futures = sync.watch(Future() for _ in range(4))
        assert awaited(stats) == [("0", "1", "2", "3")]
        finish_in_turn(clock, futures, [0.8, 0.1, 0.4, 0.2])
        if waits:
            assert sync.wait(futures) == [0.8, 0.1, 0.4, 0.2]
    assert recorded(stats).weight_syncs.last.stats == pytest.approx(
        {"mean": 0.375, "min": 0.1, "max": 0.8, "median": 0.3}
    )


def test_actors_that_finished_unseen_get_no_figure_and_the_remedy_is_named(stats, clock, capfd):
    futures = [Future() for _ in range(4)]
    with probe.weight_sync() as sync:
        finish_in_turn(clock, futures, [0.8, 0.1, 0.4, 0.2])
        assert sync.wait(futures) == [0.8, 0.1, 0.4, 0.2]
    assert (sync.figures, recorded(stats).weight_syncs.last.stats) == ({"time/weight_sync": 0.8}, {})
    assert "sync.watch(futures)" in capfd.readouterr().err


def test_a_sync_in_asyncio_takes_every_kind_of_future(stats):
    async def slow():
        async with sync.actor("part"):
            while awaited(stats) != [("slow", "part")]:
                await asyncio.sleep(0.01)
        return "slow"

    async def main(pool):
        async with sync:
            task = sync.watch({"task": asyncio.create_task(asyncio.sleep(0, "task"))})
            await task["task"]
            thread = sync.watch({"thread": pool.submit(str, "thread")})
            return await sync.gather({"slow": slow(), **task, **thread})

    sync = probe.weight_sync()
    with ThreadPoolExecutor() as pool:
        assert asyncio.run(main(pool)) == ["slow", "task", "thread"]
    assert set(recorded(stats).weight_syncs.actors) == {"slow", "task", "thread", "part"}


def test_a_blocking_wait_for_asyncio_futures_fails_at_once_with_the_remedy(stats):
    async def main():
        async with probe.weight_sync() as sync:
            sync.wait([asyncio.get_running_loop().create_future()])

    with pytest.raises(TypeError, match=r"await sync\.gather"):
        asyncio.run(main())
    assert (recorded(stats).weight_syncs.failures.count, awaited(stats)) == (1, [])


def future(error=None):
    done = Future()
    done.set_exception(error) if error else done.set_result(None)
    return done


def raises_in_wait(sync):
    sync.wait({"fine": future(), "unfinished": Future(), "bad": future(OSError())})


def times_out(sync):
    sync.wait({"fine": future(), "bad": Future()}, timeout=0.01)


def raises_in_its_part(sync):
    sync.watch({"unfinished": Future()})
    with sync.actor("bad"):
        raise OSError


def raises_in_the_callers_own_wait(sync):
    sync.watch({"bad": future(OSError())})["bad"].result()


def times_out_in_asyncio(sync):
    asyncio.run(asyncio.wait_for(sync.gather({"fine": future(), "bad": asyncio.sleep(60)}), 0.05))


def fails_by_itself_after_a_retry(sync):
    with contextlib.suppress(OSError):
        sync.wait({"retried": future(OSError())})
    sync.wait({"retried": future()})
    sync.watch({"unfinished": Future()})
    raise OSError


@pytest.mark.parametrize(
    "body",
    [
        raises_in_wait,
        times_out,
        raises_in_its_part,
        raises_in_the_callers_own_wait,
        times_out_in_asyncio,
        fails_by_itself_after_a_retry,
    ],
)
def test_a_failure_names_the_actor_at_fault_and_no_other(stats, body):
    with pytest.raises((OSError, asyncio.TimeoutError)), probe.weight_sync() as sync:
        body(sync)
    assert recorded(stats).weight_syncs.failed_actors == (() if body is fails_by_itself_after_a_retry else ("bad",))


def test_a_size_may_be_given_before_or_inside_the_block(stats):
    with probe.weight_sync(size_bytes=5):
        pass
    assert recorded(stats).weight_syncs.last.size_bytes == 5
    with probe.weight_sync() as sync:
        sync.size_bytes = 7e9
    assert recorded(stats).weight_syncs.last.size_bytes == 7 * 10**9
