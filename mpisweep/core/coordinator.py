"""Rank 0's decisions. Time and reports come in; events for the journal and orders for the nodes go out.

Invariants:
- A step's events are applied to the history here, and must be synced before its orders are sent.
- Nodes are free only when every one of them has reported its processes reaped.
- Only a final verdict, measured on this run's hardware, is told to the search.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field, replace

from mpisweep.core.agenda import Search, close_abandoned, make_agenda, plan_events
from mpisweep.core.attempt import Attempt, Verdict
from mpisweep.core.diagnosis import Weight
from mpisweep.core.events import Ended, Event, Launched, Ruled, RunEnded
from mpisweep.core.history import History
from mpisweep.core.messages import (
    AttemptKey,
    Finish,
    Launch,
    NodeInfo,
    Order,
    Reaped,
    Report,
    Stop,
    as_ranges,
)
from mpisweep.core.plan import Plan, Trial
from mpisweep.core.pool import Pool
from mpisweep.core.retry import Patience, Retries
from mpisweep.core.samples import merge_nodes
from mpisweep.core.status import KEPT, ExitStatus, Status

# Adds what only the outside world knows to a launch's event: its folder, command and code.
Describe = Callable[[Launched, Launch], tuple[Launched, Launch]]


@dataclass
class Step:
    events: list[Event] = field(default_factory=list)
    orders: list[Order] = field(default_factory=list)
    samples: dict[str, dict[str, list[float]]] = field(default_factory=dict)  # by attempt folder
    notes: list[str] = field(default_factory=list)


class Coordinator:
    def __init__(
        self, plan: Plan, history: History, search: Search, nodes: Sequence[NodeInfo], describe: Describe
    ) -> None:
        self._plan, self._history, self._search, self._describe = plan, history, search, describe
        self.pool = Pool(nodes)
        self._retries = Retries(plan.sweep.retries)
        self._patience = Patience(plan.sweep.give_up_after)
        self._active: dict[AttemptKey, Attempt] = {}
        self._again: list[tuple[Trial, bool]] = []  # with whether to start cold
        self._halt: RunEnded | None = None
        self._said: set[str] = set()
        self._step = Step()
        self.launchable: set[str] = set()  # what this run would launch if it pruned nothing more

    def begin(self, rerun: Collection[Status] = (), remeasure: Callable[[], list[Event]] = list) -> Step:
        """Brings the history in line with the plan, and decides again what is pruned or skipped."""
        self._step = Step()
        self._record(*close_abandoned(self._history))
        self._record(*plan_events(self._plan, self._history))
        self._record(*remeasure())
        agenda = make_agenda(self._plan, self._history, rerun)
        skipped = [Ruled(t.id, Status.SKIPPED, why) for t in agenda.open if (why := self.pool.too_large(t))]
        agenda.held.update(ruling.trial for ruling in skipped)
        rulings = [ruling for ruling in skipped if not self._has_result(ruling.trial)]
        rulings += self._search.begin(agenda)
        for trial in agenda.finished:
            rulings += self._tell(trial)
        decided = {ruling.trial: ruling for ruling in rulings}
        self.launchable = {trial.id for trial in agenda.open} - agenda.held - decided.keys()
        for record in self._history.current():
            ruling = decided.get(record.trial.trial)
            if ruling != record.ruling:
                self._record(ruling or Ruled(record.trial.trial, Status.PENDING))
        return self._step

    def _has_result(self, trial: str) -> bool:
        return self._history.records[trial].outcome in KEPT

    def due(self) -> float | None:
        """When `step` has to be called even if no node has news."""
        return min(
            (at for attempt in self._active.values() if (at := attempt.due()) is not None), default=None
        )

    def step(self, now: float, reports: Sequence[Report]) -> Step:
        self._step = Step()
        for report in reports:
            if isinstance(report, Stop):
                self._stop(f"{self.pool.nodes[report.node].host}: {report.reason}")
            elif attempt := self._active.get(report.key):
                attempt.see(report, now)
        for attempt in list(self._active.values()):
            if attempt.over:
                self._conclude(attempt)
            elif order := attempt.order(now):
                self._step.orders.append(order)
        if not self._active:
            self._go_on()
        self._say(*self._search.warnings)
        return self._step

    def _record(self, *events: Event) -> None:
        for event in events:
            self._history.apply(event)
            self._step.events.append(event)

    def _say(self, *notes: str) -> None:
        for note in notes:
            if note not in self._said:
                self._said.add(note)
                self._step.notes.append(self._plan.secrets.hide(note))

    def _stop(self, reason: str) -> None:
        if self._halt is None:
            self._halt = RunEnded(ExitStatus.STOPPED, reason)
            self._say(f"stopping: {reason}")
            for attempt in self._active.values():
                attempt.stop(reason)

    def _go_on(self) -> None:
        trial, cold = self._again.pop() if self._again else (self._search.ask(), False)
        if trial and not self._halt:
            self._launch(trial, cold or bool(self._retries.cold_because))
            return
        records = self._history.current()
        work_left = trial or any(record.status is Status.INTERRUPTED for record in records)
        found = any(record.status is Status.OK for record in records)
        ending = RunEnded(ExitStatus.FINISHED if found else ExitStatus.NO_RESULT)
        if self._halt and work_left:
            ending = self._halt
        self._record(ending)
        self._step.orders.append(Finish(ending.exit_status))

    def _launch(self, trial: Trial, cold: bool) -> None:
        pool, nodes = self.pool, self.pool.place(trial)
        record = self._history.records[trial.id]
        key = AttemptKey(trial.id, record.attempts + 1)
        meeting = pool.master_address(nodes), pool.ports[nodes[0]]
        event, order = self._describe(
            Launched(*key, "", [pool.nodes[node].host for node in nodes], pool.hardware(nodes)),
            Launch(key, as_ranges(nodes), trial.values, "", *meeting, cold, record.first_attempt),
        )
        self._active[key] = Attempt(key, trial, nodes, by_marks=self._plan.sweep.watch.progress is not None)
        self._record(event)
        self._step.orders.append(order)

    def _conclude(self, attempt: Attempt) -> None:
        del self._active[attempt.key]
        trial, record = attempt.trial, self._history.records[attempt.trial.id]
        for report in attempt.reaped.values():
            self._hear(report)
        verdict = attempt.verdict()
        ended, progressed = self._ended(attempt, verdict)
        as_it_stands = replace(record, ended=ended)
        if as_it_stands.outcome is not verdict.status:
            verdict = Verdict(as_it_stands.outcome, "no-objective", as_it_stands.reason)
        if verdict.status is Status.INFRA:
            if verdict.node is not None and (len(attempt.nodes) == 1 or verdict.weight != Weight.LOST_PEER):
                self.pool.blame(verdict.node)
        elif verdict.status is Status.OK:
            self.pool.clear(attempt.nodes)

        again = self._retries.judge(trial.id, verdict, attempt.warm, progressed)
        self._record(replace(ended, final=again is None))
        if self._retries.cold_because:
            self._say(f"starting cold from here on: {self._retries.cold_because}")
        if again:
            self._again.append((trial, again.cold))
            return
        self._record(*self._tell(trial))
        if self._patience.runs_out(verdict.status, verdict.text) and not self._halt:
            count = self._plan.sweep.give_up_after
            self._halt = RunEnded(ExitStatus.NO_RESULT, f"{count} trials failed alike before any succeeded")

    def _hear(self, report: Reaped) -> None:
        self.pool.ports[report.node] = report.port
        if report.cold_because:
            self._say(f"starting cold: {report.cold_because}")
        if report.warning:
            self._say(f"warning: {self.pool.nodes[report.node].host}: {report.warning}")

    def _ended(self, attempt: Attempt, verdict: Verdict) -> tuple[Ended, bool]:
        """The attempt's event, and whether it gave any sample."""
        metrics, reports = self._plan.sweep.metrics, attempt.reaped
        samples = merge_nodes((reports[node].series for node in attempt.nodes), metrics.logged)
        launched = self._history.records[attempt.trial.id].launched
        assert launched is not None
        self._step.samples[launched.folder] = samples
        measured = metrics.reduce(samples)
        for report in reports.values():  # the node that ended last saw the files as they ended
            measured.update(report.filed)
        host = "" if verdict.node is None else f"{self.pool.nodes[verdict.node].host}: "
        by_limit = verdict.status in (Status.STALLED, Status.TIMEOUT)
        ended = Ended(
            *attempt.key,
            verdict.status,
            self._plan.secrets.hide(host + verdict.text),
            verdict.rule,
            start="warm" if attempt.warm else "cold",
            wall_s=round(max(report.wall_s for report in reports.values()), 3),
            metrics=metrics.complete(measured, self._plan.scope(attempt.trial)),
            digests=metrics.digests(),
            limit_s=getattr(attempt.trial.limits, verdict.rule) if by_limit else None,
            node_rank=None if verdict.node is None else attempt.nodes.index(verdict.node),
        )
        return ended, any(samples.values())

    def _tell(self, trial: Trial) -> list[Ruled]:
        record = self._history.records[trial.id]
        if record.launched is None or record.launched.hardware != self.pool.hardware_for(trial):
            return []
        return self._search.tell(trial, record.outcome, record.metrics)
