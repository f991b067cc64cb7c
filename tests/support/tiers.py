"""A pytest plugin that keeps each test in its tier, and every real part in CI.

A test with no marker is quick, and fails if it uses torch or an outside server. `slow` tests run in CI too, and
`wide` ones only in `make test-all`.
"""

import os

import pytest

# By the name that a test asks tests/support/rig.py for.
REAL_PARTS = {
    "torch": "torch",
    "nccl": "the older NCCL backend",
    "nccl2": "the latest NCCL backend",
    "prometheus": "Prometheus",
    "chromium": "the browser",
    "kube-apiserver": "the API server",
    "buildah": "the image",
    "slurmctld": "Slurm",
}
# torch refuses to be imported with this value and quotes it, which catches a process that no helper has announced.
_NO_TORCH = ("TORCH_LOGS", "a_test_that_imports_torch_needs_the_marker_slow")

_running = None  # the test in this process
_uses = []  # each part that has been asked for, in order
_fixture_uses = {}  # by a fixture's folder or file and its name, since a shared one asks in its first test alone
_passed_with = set()


def uses(name):
    """Notes that the running test needs this program or library."""
    if _running is None or name not in REAL_PARTS:
        return
    if _is_quick(_running):
        pytest.fail(f"this test uses {REAL_PARTS[name]}, so it needs @pytest.mark.slow", pytrace=False)
    _uses.append(name)
    _running.user_properties.append(("uses", name))


def _is_quick(item):
    return not (item.get_closest_marker("slow") or item.get_closest_marker("wide"))


def pytest_addoption(parser):
    parser.addoption("--every-real-part", action="store_true", help="fail unless a test passed with each real part")


def pytest_itemcollected(item):
    """A file stays with one worker, which shares its fixtures. So do all the tests that use the API server."""
    item.add_marker(
        pytest.mark.xdist_group("cluster" if "kube" in item.fixturenames else item.nodeid.partition(".py")[0])
    )


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(items):
    """Files with slow tests go first, so that no worker starts one while the others have run out of work."""
    slow_files = {item.path for item in items if not _is_quick(item)}
    items.sort(key=lambda item: item.path not in slow_files)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_protocol(item):
    global _running
    _running = item
    with pytest.MonkeyPatch.context() as patch:
        if _is_quick(item) and _NO_TORCH[0] not in os.environ:
            patch.setenv(*_NO_TORCH)
        return (yield)


@pytest.hookimpl(wrapper=True)
def pytest_fixture_setup(fixturedef):
    before = len(_uses)
    value = yield
    if _uses[before:] and fixturedef.scope != "function":
        _fixture_uses[fixturedef.baseid, fixturedef.argname] = _uses[before:]
    return value


def pytest_runtest_call(item):
    for (place, fixture), names in _fixture_uses.items():
        if item.nodeid.startswith(place) and fixture in item.fixturenames:
            for name in names:
                uses(name)


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_teardown():
    """A shared fixture ends in whichever test comes last, which need not have used it."""
    global _running
    _running = None


def pytest_runtest_logreport(report):
    if report.when == "call" and report.passed:
        _passed_with.update(name for key, name in report.user_properties if key == "uses")


def pytest_sessionfinish(session):
    config = session.config
    unused = [part for name, part in REAL_PARTS.items() if name not in _passed_with]
    if unused and config.getoption("--every-real-part") and not hasattr(config, "workerinput"):
        config.get_terminal_writer().line(f"\nNo test passed with {', '.join(unused)}.", red=True)
        session.exitstatus = session.exitstatus or pytest.ExitCode.TESTS_FAILED
