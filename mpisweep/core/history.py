"""A sweep's state: nothing but a replay of its events.

A trial has one run for each repeat, and a run has one attempt or more. The first run leads: the others
start only once it is `ok`, and launching it anew discards them.
"""

from __future__ import annotations

import statistics
from dataclasses import dataclass, field, replace

from mpisweep.core.events import (
    Compared,
    Ended,
    Event,
    Launched,
    Measured,
    Planned,
    Ruled,
    RunBegan,
    TrialDefined,
)
from mpisweep.core.status import KEPT, Status
from mpisweep.core.values import Table

KILLED = "killed"  # the rule for an attempt that went down with its job, unasked
KILLED_REASON = "the sweep was killed while it ran"
UNPLANNED = Planned("", [], {}, [])

# Of a trial's runs, the one whose status comes first here speaks for the trial.
_SPEAKS_FIRST = [Status.RUNNING, Status.OOM, Status.FAILED, Status.STALLED, Status.TIMEOUT]
_SPEAKS_FIRST += [Status.INFRA, Status.INTERRUPTED, Status.PENDING, Status.OK]


@dataclass
class Run:
    launched: Launched  # its last attempt
    ended: Ended | None = None
    first_attempt: int = 1
    tries: int = 1
    kills: int = 0  # attempts that went down with their job

    @property
    def kept(self) -> bool:
        return self.ended is not None and self.ended.final and self.ended.status in KEPT

    def outcome(self, plan: Planned) -> Status:
        if self.ended is None:
            return Status.RUNNING
        if not self.ended.final:
            return Status.PENDING
        return Status.FAILED if self._lacks_objective(plan) else self.ended.status

    def reason(self, plan: Planned) -> str:
        if self._lacks_objective(plan):
            return f"it ran to its end without a finite {plan.objective}; check the log against `metrics`"
        return self.ended.reason if self.ended else ""

    def _lacks_objective(self, plan: Planned) -> bool:
        if self.ended is None or self.ended.status is not Status.OK or plan.objective is None:
            return False
        return plan.required and plan.objective not in self.ended.metrics


def mean_and_spread(tables: list[dict[str, float]]) -> tuple[dict[str, float], dict[str, float]]:
    """Of the metrics that all the tables have. One table has no spread."""
    if len(tables) < 2:
        return dict(*tables), {}
    columns = {
        name: [table[name] for table in tables] for name in tables[0] if all(name in t for t in tables)
    }
    means = {name: float(statistics.mean(column)) for name, column in columns.items()}
    return means, {name: statistics.stdev(column) for name, column in columns.items()}


@dataclass
class Record:
    """All that is known of one trial."""

    trial: TrialDefined
    plan: Planned = UNPLANNED  # the last that held it
    runs: dict[int, Run] = field(default_factory=dict)  # by repeat
    attempts: int = 0
    relative: dict[str, float] = field(default_factory=dict)  # the metrics that need its baseline
    ruling: Ruled | None = None
    sequence: int = 0  # orders the verdicts

    @property
    def _counted(self) -> list[Run]:
        return [self.runs[repeat] for repeat in sorted(self.runs) if repeat < self.plan.repeats]

    @property
    def run(self) -> Run | None:
        """The run that speaks for the trial: the one that went wrong, or else the last."""
        runs = self._counted
        if len(runs) < 2:
            return runs[0] if runs else None
        return min(reversed(runs), key=lambda run: _SPEAKS_FIRST.index(run.outcome(self.plan)))

    @property
    def good_runs(self) -> list[Run]:
        return [] if self.ruling else [run for run in self._counted if run.outcome(self.plan) is Status.OK]

    @property
    def launched(self) -> Launched | None:
        return run.launched if (run := self.run) else None

    @property
    def ended(self) -> Ended | None:
        return run.ended if (run := self.run) else None

    @property
    def point(self) -> Table:
        """Its axes and case keys as they last ran, and what else `fallback` changed."""
        return {**self.trial.point, **(launched.fallback if (launched := self.launched) else {})}

    @property
    def params(self) -> Table:
        launched = self.launched
        own = {**self.point, **(launched.derived if launched and launched.fallback else self.trial.derived)}
        return own | {name: value for name, value in self.plan.constants.items() if name not in own}

    @property
    def values(self) -> Table:
        """Its params and its size."""
        launched = self.launched
        nodes, devices = launched.size if launched else (self.trial.nodes, self.trial.devices_per_node)
        return {"nodes": nodes, "devices_per_node": devices, "world_size": nodes * devices, **self.params}

    @property
    def metrics(self) -> dict[str, float]:
        """The mean over its good runs; without any, what its last attempt gave."""
        measured = mean_and_spread([run.ended.metrics for run in self.good_runs if run.ended])[0]
        if not measured and not self.ruling and (ended := self.ended):
            measured = ended.metrics
        return measured | self.relative

    @property
    def spread(self) -> dict[str, float]:
        return mean_and_spread([run.ended.metrics for run in self.good_runs if run.ended])[1]

    @property
    def status(self) -> Status:
        return self.ruling.status if self.ruling else self.outcome

    @property
    def outcome(self) -> Status:
        """The status that the attempts alone give."""
        outcome = run.outcome(self.plan) if (run := self.run) else Status.PENDING
        return Status.PENDING if outcome is Status.OK and len(self._counted) < self.plan.repeats else outcome

    @property
    def reason(self) -> str:
        if self.ruling:
            return self.ruling.reason
        return run.reason(self.plan) if (run := self.run) else ""

    def run_of(self, attempt: int) -> Run:
        return {run.launched.attempt: run for run in self.runs.values()}[attempt]

    def unfinished(self, repeat: int) -> Run | None:
        """The run that a further attempt at this repeat would carry on."""
        run = self.runs.get(repeat)
        return None if run is None or run.kept else run


class History:
    def __init__(self) -> None:
        self.runs: list[RunBegan] = []
        self.plan = UNPLANNED
        self.records: dict[str, Record] = {}
        self._verdicts = 0

    def apply(self, event: Event) -> None:
        match event:
            case RunBegan():
                self.runs.append(event)
            case TrialDefined():
                self.records.setdefault(event.trial, Record(event)).trial = event
            case Planned():
                self.plan = event
                for trial in event.trials:
                    self.records[trial].plan = event
            case Launched():
                self._launched(self.records[event.trial], event)
            case Ended():
                record = self.records[event.trial]
                run = record.run_of(event.attempt)
                run.ended, run.kills = event, run.kills + (event.rule == KILLED)
                record.sequence = self._verdicts = self._verdicts + 1
            case Measured():
                run = self.records[event.trial].run_of(event.attempt)
                if run.ended:
                    run.ended = replace(run.ended, metrics=event.metrics, digests=event.digests)
            case Compared():
                self.records[event.trial].relative = event.metrics
            case Ruled():
                self.records[event.trial].ruling = None if event.status is Status.PENDING else event

    @staticmethod
    def _launched(record: Record, event: Launched) -> None:
        before = record.unfinished(event.repeat)
        if event.repeat == 0:
            record.runs = {}
        record.runs[event.repeat] = (
            Run(event, None, before.first_attempt, before.tries + 1, before.kills)
            if before
            else Run(event, first_attempt=event.attempt)
        )
        record.attempts, record.ruling, record.relative = event.attempt, None, {}

    def current(self) -> list[Record]:
        """The trials of the sweep as it last ran, in its order."""
        return [self.records[trial] for trial in self.plan.trials]

    def retired(self) -> list[Record]:
        """The trials that were launched and are no longer in the sweep."""
        return [record for record in self.records.values() if record.plan is not self.plan and record.runs]

    def abandoned(self, reason: str = KILLED_REASON) -> list[Ended]:
        """Verdicts for the attempts that a dead run left open."""
        return [
            Ended(trial, run.launched.attempt, Status.INTERRUPTED, reason, KILLED)
            for trial, record in self.records.items()
            for run in record.runs.values()
            if run.ended is None
        ]
