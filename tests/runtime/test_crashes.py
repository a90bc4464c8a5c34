"""An exception at any step of rank 0 leaves a journal that resumes to the same results.

The real leader, journal and output folder are driven by simulated nodes.
"""

import itertools
import json
import os
import shutil
import sys
from array import array
from pathlib import Path

import pytest

import mpisweep
from mpisweep.base.errors import ErrorCollector
from mpisweep.base.status import Status
from mpisweep.config.load import load_sweep
from mpisweep.history.replay import History
from mpisweep.host import provenance
from mpisweep.metrics.samples import Series
from mpisweep.planning.planner import make_plan
from mpisweep.runtime.leader import Leader
from mpisweep.runtime.options import Options
from mpisweep.runtime.prepare import Prepared
from mpisweep.scheduler.messages import Finish, Launch, NodeInfo, Reaped
from mpisweep.search.registry import search_for
from mpisweep.spec.scope import Context
from mpisweep.store.journal import read_events, read_history
from mpisweep.store.paths import OutputFolder
from support.simulation import CAUSES, TIMED

SWEEP = {
    "command": ["run", "${size}", "${lean}"],
    "params": {"lean": 0},
    "grid": {"size": [1, 2, 3, 4]},
    "pack": True,
    "nodes": 1,
    "repeats": 2,
    "fallback": {"on": ["oom"], "set": {"lean": 1}, "while": "size == 2"},
    "prune": {"memory": {"rises_with": ["size"]}},
    "confirm": {"top": 1, "repeats": 1},
    **TIMED,
}
CONTEXT = Context(2, 1, 2, 8, "/", "/", {})
NODES = [NodeInfo(f"n{n}", f"10.0.0.{n}", (20000 + n,), 1, "gpu") for n in range(2)]
PACKAGE = str(Path(mpisweep.__file__).parent)


class Crash(Exception):
    pass


def outcome_of(launch):
    node, values = launch.nodes[0].start, launch.values
    if values["size"] > 1 + values.get("lean", 0):
        return Reaped(launch.key, node, launch.master_port, 1, CAUSES["oom"])
    series = {"t": Series(array("d", [1 / values["size"]]), None)}
    return Reaped(launch.key, node, launch.master_port, 0, series=series)


class Rank0:
    def __init__(self, folder):
        self._path = folder / "grid.json"
        self._path.write_text(json.dumps(SWEEP))
        errors = ErrorCollector()
        self._plan = make_plan(load_sweep(self._path, [], errors), CONTEXT, errors)
        self.folder = OutputFolder(folder / "out")

    def run(self, arm=lambda: None, disarm=lambda: None):
        """Runs the sweep as the loop does, and tells whether it came to its end."""
        prepared = Prepared(self._plan, search_for(self._plan), self.folder, CONTEXT, [], [])
        leader = Leader(prepared, Options(self._path, walltime_s=1e6), {})
        try:
            try:
                arm()
                self._drive(leader)
            finally:
                disarm()
        except Crash:
            leader.abandon("it crashed")
            return False
        finally:
            leader.close()
        return True

    def _drive(self, leader):
        leader.begin(NODES, started_at=0)
        running = []
        orders = leader.decide([])
        while not any(isinstance(order, Finish) for order in orders):
            running += [order for order in orders if isinstance(order, Launch)]
            orders = leader.decide([outcome_of(running.pop(0))])
        leader.chores.do_all()

    def table(self):
        history, _ = read_history(self.folder.journal)
        return [
            (record.trial.name, record.status, record.metrics, record.confirmed)
            for record in history.current()
        ]

    def finished_runs(self):
        events = read_events(self.folder.journal)
        return sum(getattr(event, "status", None) is Status.OK for event in events)

    def check_crashes(self, crash_at, places):
        """Crashes a fresh sweep at each place in turn, resumes it, and counts the crashes."""
        assert self.run()
        expected = self.table(), self.finished_runs()
        assert [row[1] for row in expected[0]][:3] == [Status.OK, Status.OK, Status.OOM]
        for crashes, place in enumerate(places):
            shutil.rmtree(self.folder.root)
            if self.run(*crash_at(place)):
                return crashes
            assert not read_history(self.folder.journal)[0].abandoned()
            assert self.run()
            table = [row for row in self.table() if row[1] is Status.OK]
            assert table == [row for row in expected[0] if row[1] is Status.OK], place
            assert self.finished_runs() == expected[1], f"a run was lost or repeated at {place}"
        raise AssertionError("the sweep never ends")


@pytest.fixture
def rank0(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "fsync", lambda file: None)
    monkeypatch.setattr(provenance, "git_revision", lambda *_: None)
    monkeypatch.setattr(provenance, "versions", lambda *_: {})
    return Rank0(tmp_path)


def test_a_crash_after_any_event_resumes(rank0, monkeypatch):
    apply = History.apply

    def crash_at(place):
        count = itertools.count()

        def crashing(history, event):
            apply(history, event)
            if next(count) == place:
                raise Crash

        return (
            lambda: monkeypatch.setattr(History, "apply", crashing),
            lambda: monkeypatch.setattr(History, "apply", apply),
        )

    assert rank0.check_crashes(crash_at, itertools.count()) >= 20


def test_a_crash_in_any_function_resumes(rank0):
    """It crashes once in each function of the store and of rank 0's side, at its second call."""
    tried = set()
    folders = tuple(f"{PACKAGE}/{name}/" for name in ("store", "runtime"))

    def crash_at(_place):
        called = set()

        def trace(frame, _event, _argument):
            code = frame.f_code
            if code.co_filename.startswith(folders) and code not in tried:
                if code in called:
                    tried.add(code)
                    raise Crash
                called.add(code)

        return lambda: sys.settrace(trace), lambda: sys.settrace(None)

    assert rank0.check_crashes(crash_at, itertools.count()) >= 20
