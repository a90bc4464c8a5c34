"""Drives the real coordinator and the real journal format with simulated nodes and a simulated clock."""

import heapq
import itertools
import json
import random
from array import array
from dataclasses import dataclass, replace

from mpisweep.config.load import load_sweep
from mpisweep.core.coordinator import Coordinator
from mpisweep.core.diagnosis import Cause, Weight
from mpisweep.core.events import RunBegan
from mpisweep.core.history import History
from mpisweep.core.messages import End, Failing, Finish, Launch, NodeInfo, Progress, Reaped, Stop
from mpisweep.core.plan import make_plan
from mpisweep.core.problems import Problems
from mpisweep.core.samples import Series
from mpisweep.core.scope import Context
from mpisweep.core.status import Status
from mpisweep.search.grid import GridSearch

LOST_PEER = Cause(Status.INFRA, Weight.LOST_PEER, "connection closed by peer", "lost-peer")
CAUSES = {
    "oom": Cause(Status.OOM, Weight.SPECIFIC, "out of memory", "oom", 35),
    "failed": Cause(Status.FAILED, Weight.SPECIFIC, "ValueError", "exception", 31),
    "infra": Cause(Status.INFRA, Weight.SPECIFIC, "ECC error", "ecc", 36),
}
TIMED = {"metrics": {"t": {"regex": "t=(.*)", "reduce": "last"}}, "objective": {"minimize": "t"}}


def plan_of(folder, nodes, **keys):
    names = [*keys.get("grid", {})]
    path = folder / "sweep.json"
    path.write_text(json.dumps({"command": ["run", *(f"${{{name}}}" for name in names)], **TIMED, **keys}))
    problems = Problems()
    return make_plan(load_sweep(path, [], problems), Context(nodes, 1, nodes, 8, "/", "/", {}), problems)


@dataclass(frozen=True)
class Fate:
    """What an attempt does: "ok", "hang", "endless", or a key of CAUSES on one node."""

    kind: str
    value: float = 1.0
    node_rank: int = 0


class Simulation:
    """`fate(values, launch)` says what happens to an attempt; the seed only shuffles delays and reports."""

    def __init__(self, plan, nodes, fate, seed=0, history=None, hardware="gpu", stop_at=None, journal=None):
        self.plan, self.fate, self.random = plan, fate, random.Random(seed)
        self.history = history or History()
        self.launches, self.notes, self.rounds = [], [], 0
        self._journal = journal
        infos = [NodeInfo(f"n{node}", f"10.0.0.{node}", 20000, None, hardware) for node in range(nodes)]
        self.coordinator = Coordinator(
            plan, self.history, GridSearch(plan), infos, lambda event, order: (event, order)
        )
        self._queue, self._order = [], itertools.count()
        self._busy = {}  # a node, to the attempt whose processes it still has
        self._ports = itertools.count(20001)
        self.now = 0.0
        if stop_at is not None:
            self._send(stop_at, Stop(nodes - 1, "it got SIGTERM"))

    def run(self, rerun=()):
        began = RunBegan("0", len(self.coordinator.pool.nodes), 1, 8)
        self.history.apply(began)
        self._record([began, *self.coordinator.begin(rerun).events])
        reports = []
        while True:
            self.rounds += 1
            assert self.rounds < 100_000, "the sweep never ends"
            self.random.shuffle(reports)
            step = self.coordinator.step(self.now, reports)
            self._record(step.events)
            self.notes += step.notes
            for order in step.orders:
                if isinstance(order, Finish):
                    assert not self._busy
                    return order.exit_status
                self._launch(order) if isinstance(order, Launch) else self._end(order)
            reports = self._next_reports()

    def _record(self, events):
        if self._journal:
            self._journal.append(events)

    def _send(self, delay, report):
        heapq.heappush(self._queue, (self.now + delay, next(self._order), report))

    def _next_reports(self):
        times = [self._queue[0][0]] if self._queue else []
        times += [] if self.coordinator.due() is None else [self.coordinator.due()]
        assert times, "the coordinator waits for something that will never come"
        self.now = max(self.now, min(times)) + self.random.uniform(0, 0.1)
        reports = []
        while self._queue and self._queue[0][0] <= self.now:
            report = heapq.heappop(self._queue)[2]
            current = isinstance(report, Stop) or self._busy.get(report.node) == report.key
            if isinstance(report, Reaped) and current:
                del self._busy[report.node]
            if current or report.key not in self._busy.values():  # a late one, about an attempt that is over
                reports.append(report)
        return reports

    def _launch(self, launch):
        nodes = [node for span in launch.nodes for node in span]
        assert not self._busy.keys() & set(nodes), "a node got a trial before the last one was reaped"
        self.launches.append(launch)
        fate, key, jitter = self.fate(launch.values, launch), launch.key, self.random.random
        self._warm = not launch.cold
        for rank, node in enumerate(nodes):
            self._busy[node] = key
            self._send(0, Progress(key, node, output=1))
            reaped = Reaped(key, node, next(self._ports), 0, warm=self._warm, wall_s=1.0)
            if fate.kind == "ok":
                series = {"t": Series(array("d", [fate.value]), None)} if rank == len(nodes) - 1 else {}
                self._send(1 + jitter(), replace(reaped, series=series))
            elif fate.kind == "endless" and rank == 0:
                for beat in range(1, 20):
                    self._send(beat * 100, Progress(key, node, output=1 + beat, words=beat))
            elif fate.kind in CAUSES:
                culprit = rank == fate.node_rank % len(nodes)
                if culprit or jitter() < 0.5:  # a peer may hang, or fail first
                    cause, delay = CAUSES[fate.kind] if culprit else LOST_PEER, 1 + 2 * jitter()
                    self._send(delay, Failing(key, node, cause))
                    self._send(delay + jitter(), replace(reaped, exit_code=1, cause=cause))

    def _end(self, order: End):
        coming = {
            report.node: (at, report)
            for at, _, report in self._queue
            if isinstance(report, Reaped) and report.key == order.key
        }
        failed = {
            report.node for at, _, report in self._queue if isinstance(report, Failing) and at > self.now
        }
        for node, key in self._busy.items():
            exited = node in coming and coming[node][1].exit_code and node not in failed
            if key == order.key and not exited:
                self._send(
                    self.random.random() * 0.2, Reaped(key, node, next(self._ports), None, warm=self._warm)
                )

    def results(self):
        return {
            record.trial.name: (record.status, record.metrics, record.ruling and record.ruling.by)
            for record in self.history.current()
        }
