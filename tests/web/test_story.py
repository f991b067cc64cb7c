"""What the page and the terminal are drawn from."""

import re
from dataclasses import replace

import pytest

from fr_exporter.analysis import Policy
from fr_exporter.analysis.verdict import judge
from fr_exporter.cli.terminal_report import report_lines
from fr_exporter.model.rank import Group, Pending, Position, Rank
from fr_exporter.model.sight import Coverage, Sight
from fr_exporter.model.snapshot import Snapshot, WorldStatus
from fr_exporter.model.trace import Frame
from fr_exporter.model.world import World
from fr_exporter.report.lag_map import lag_map
from fr_exporter.report.rank_ranges import fold
from fr_exporter.report.roles import Role, Roles
from fr_exporter.report.sections import sections
from fr_exporter.report.stacks import stacks
from fr_exporter.report.timeline import timelines
from fr_exporter.report.wait_graph import wait_graph
from fr_exporter.web.page import saved_page, served_page
from fr_exporter.web.query import Query
from tests.support.simulation import simulate
from tests.support.story import Story, watched, world_of


def job_of(world):
    return WorldStatus(
        "job", "world", "dumps" if world.coverage is Coverage.MISSING else "probe", world, judge(world, Policy())
    )


def roles_of(story, **options):
    return Roles(job_of(world_of(story.dumps(**options))))


def arrows(roles):
    found = wait_graph(roles)
    return {(found.nodes[edge.waiter].ranks, found.nodes[edge.awaited].ranks) for edge in found.edges}


def mesh_without(absent, size, tp=8):
    """Each rank has a stack of its own, so nothing folds by luck."""
    groups = {"0": Group("0", "default_pg", range(size), True)}
    groups |= {f"tp{n}": Group(f"tp{n}", "tp", range(n * tp, (n + 1) * tp), True) for n in range(size // tp)}

    def rank(number):
        own = f"tp{number // tp}"
        positions = {"0": Position(4, 4), own: Position(9, 9)}
        if number not in absent:
            waits = own if any(other // tp == number // tp for other in absent) else "0"
            at = positions[waits].enqueued
            positions[waits] = Position(at + 1, at, pending=Pending(at + 1))
        stack = tuple(Frame("step", "train.py", number + depth) for depth in range(8))
        return Rank(
            number, 0.0, 60.0, (groups["0"], groups[own]), positions, stack=stack, sight=Sight.at(0.0, watched=True)
        )

    return job_of(World(size, {number: rank(number) for number in range(size)}, groups, Coverage.OUT_OF_SCOPE))


@pytest.mark.parametrize(
    ("ranks", "text"),
    [
        ([5], "5"),
        ([3, 0, 1, 2, 8], "0-3, 8"),
        (range(5, 1024, 8), "5-1021 every 8"),
        ([0, 2, 3, 4], "0, 2-4"),
        ([1, 3, 5], "1, 3, 5"),
        ([n * n for n in range(100)], "0-1, 4, 9, 16, 25, 36, 49, 64, 81, 100, …"),
    ],
)
def test_ranks_fold(ranks, text):
    assert fold(ranks) == text


def test_ranks_that_wait_alike_are_one_node_however_many_they_are():
    peers = tuple(n for n in range(16, 24) if n != 21)
    rest = tuple(n for n in range(1024) if not 16 <= n < 24)
    assert arrows(Roles(mesh_without({21}, 1024))) == {(peers, (21,)), (rest, (21,))}


def test_a_chain_shows_who_waits_through_whom():
    story = Story(4, tp=[[0, 1], [2, 3]], dp=[[0, 2], [1, 3]]).run()
    story.call(group="tp", by=[3], finished=False)
    story.call(group="dp", by=[0, 1], finished=False)
    assert arrows(roles_of(story)) == {((3,), (2,)), ((0,), (2,)), ((1,), (3,))}


def test_a_deadlock_is_a_cycle_and_its_timeline_shows_the_order_that_was_left():
    story = Story(4, tp=[range(4)]).run()
    story.call(group="tp", by=[0, 1, 3], finished=False)
    story.call(by=[2], finished=False)
    roles = roles_of(story)
    assert arrows(roles) == {((0, 1, 3), (2,)), ((2,), (0, 1, 3))}
    order = timelines(roles)[0]
    parted = [(lane.ranks, lane.steps[order.parting].place) for lane in order.lanes]
    assert parted == [((2,), "default_pg #4"), ((0,), "tp #4")]


def test_a_sidecar_that_sees_only_waiters_points_out_of_its_sight_and_at_no_culprit():
    story = Story(4).run()
    story.call(by=[0, 1], finished=False)
    roles = Roles(job_of(watched(world_of(story.dumps(without=[2, 3])))))
    assert {node.ranks: node.role for node in wait_graph(roles).nodes} == {(2, 3): Role.SUSPECT, (0, 1): Role.WAITING}
    assert arrows(roles) == {((0, 1), (2, 3))}


def test_the_timeline_parts_where_the_culprit_stopped():
    story = Story(4).run(steps=9)
    story.call("broadcast", by=[0, 1, 3], finished=False)
    (timeline,) = timelines(roles_of(story))
    assert (timeline.headings, timeline.parting) == (("#7", "#8", "#9", "#10"), 3)
    assert {lane.ranks: [step.state for step in lane.steps[-2:]] for lane in timeline.lanes} == {
        (2,): ["finished", "missing"],
        (0, 1, 3): ["finished", "unfinished"],
    }


def test_the_lag_map_gives_the_culprit_a_column_of_its_own():
    found = lag_map(Roles(mesh_without({21}, 1024)))
    column = found.columns.index((Role.CULPRIT, (21,)))
    assert {kind: [i for i, cell in enumerate(cells) if cell.lag] for kind, cells in found.rows} == {
        "default_pg": [column - 1, column, column + 1],  # its peers are behind there too, through no fault of theirs
        "tp": [column],
    }
    assert {cell.role for _, cells in found.rows for i, cell in enumerate(cells) if i != column} == {Role.WAITING}


def test_equal_stacks_are_one_with_the_culprits_first():
    job = mesh_without({5}, 16)
    ranks = {n: replace(r, stack=(Frame("load" if n == 5 else "step", "a.py", 1),)) for n, r in job.world.ranks.items()}
    shown = stacks(Roles(job_of(replace(job.world, ranks=ranks)))).shown
    assert [(fold(stack.ranks), stack.own.function) for stack in shown] == [("5", "load"), ("0-4, 6-15", "step")]


@pytest.mark.parametrize("seed", range(80))
def test_any_job_is_drawn_with_each_waiter_once_and_none_as_a_culprit(seed):
    job = job_of(world_of(simulate(seed).dumps))
    roles, verdict = Roles(job), job.verdict
    culprits, nodes = {culprit.rank for culprit in verdict.culprits}, wait_graph(Roles(job)).nodes
    drawn = [number for node in nodes for number in node.ranks]
    assert len(drawn) == len(set(drawn))
    assert {*verdict.waiting, *verdict.suspects, *culprits} <= set(drawn)
    for part in (*nodes, *(lane for timeline in timelines(roles) for lane in timeline.lanes)):
        assert part.role is not Role.CULPRIT or set(part.ranks) <= culprits
    snapshot = Snapshot(jobs=(job,))
    assert f'class="card verdict {verdict.state.value}"' in served_page(snapshot, Query(rank="1"))
    first, *_ = report_lines(snapshot)
    assert first[2][0] == verdict.state.value


@pytest.mark.parametrize("absent", [{9000}, set(range(3, 16384, 331))])
def test_the_page_and_the_terminal_stay_small_at_16384_ranks(absent):
    snapshot = Snapshot(jobs=(mesh_without(absent, 16384),))
    assert {culprit.rank for culprit in snapshot.jobs[0].verdict.culprits} == absent
    assert len(served_page(snapshot, Query())) < 200_000
    assert len(saved_page(snapshot)) < 300_000  # with every rank's row
    assert len(list(report_lines(snapshot))) < 80


def test_a_note_is_a_banner():
    assert '<p class="banner waiting" id="note">a &lt;b&gt;</p>' in served_page(Snapshot(note="a <b>"), Query())


def test_the_terminal_has_the_pages_sections_in_the_pages_order():
    story = Story(4).run()
    story.call(by=[0, 1, 3], finished=False)
    story.call("broadcast", by=[2], finished=False)
    snapshot = Snapshot(jobs=(job_of(world_of(story.dumps())),))
    titles = [section.title for section in sections(Roles(snapshot.jobs[0])) if section.title]
    assert titles[:3] == ["Who waits on whom", "Different arguments", "Where they part"]
    for page in (served_page(snapshot, Query()), saved_page(snapshot)):
        assert [title for title in re.findall(r"<h2>([^<]*?)\s*<", page) if title in titles] == titles
    headings = [line[0][0].strip() for line in report_lines(snapshot) if len(line) == 1 and line[0][1] == "bold"]
    assert [heading.split(" ")[:2] for heading in headings] == [
        ["Who", "waits"],
        ["Different", "arguments"],
        ["Last", "collectives"],
    ]
