"""Fixtures for real sweeps, and the split between tests that start processes and the fast ones."""

import sys

import pytest
from hypothesis import settings

from support.sweeps import Sweep, mpi_launcher
from support.wheel import install_wheel

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

PROCESS_FIXTURES = {"sweep", "running_cluster", "browser"}
PROCESS_EVENTS = {"os.fork", "os.forkpty", "os.posix_spawn", "os.system", "subprocess.Popen"}


@pytest.fixture
def sweep(tmp_path):
    made = Sweep(tmp_path)
    yield made
    made.destroy()


@pytest.fixture(params=["mpich", "openmpi"])
def mpi_sweep(request, sweep):
    sweep.launcher = mpi_launcher(request.param)
    return sweep


@pytest.fixture(scope="session")
def installed(tmp_path_factory):
    """The unpacked wheel. Its users are in the xdist group `wheel`, so that it is built once."""
    return install_wheel(tmp_path_factory.mktemp("wheel"))


class ProcessGuard:
    """Fails a test that starts a process without the marker, so that the fast set stays fast."""

    def __init__(self):
        self.armed = False

    def audit(self, event, arguments):
        if self.armed and event in PROCESS_EVENTS:
            pytest.fail(
                f"this test starts a process ({event} {arguments[:2]}): "
                "mark it with @pytest.mark.processes, or call the code in this process"
            )

    @pytest.hookimpl(tryfirst=True)  # before -m selects
    def pytest_collection_modifyitems(self, items):
        for item in items:
            if PROCESS_FIXTURES.intersection(item.fixturenames):
                item.add_marker(pytest.mark.processes)

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_setup(self, item):
        self.armed = item.get_closest_marker("processes") is None

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_teardown(self):
        self.armed = False  # this may also end a wider fixture that other tests have started


def pytest_configure(config):
    guard = ProcessGuard()
    sys.addaudithook(guard.audit)
    config.pluginmanager.register(guard)
