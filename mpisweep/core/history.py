"""A sweep's state: nothing but a replay of its events."""

from __future__ import annotations

from dataclasses import dataclass, replace

from mpisweep.core.events import Ended, Event, Launched, Measured, Planned, Ruled, RunBegan, TrialDefined
from mpisweep.core.status import KEPT, Status
from mpisweep.core.values import Table

KILLED = "killed"  # the rule for an attempt that went down with its job, unasked
KILLED_REASON = "the sweep was killed while it ran"
UNPLANNED = Planned("", [], {}, [])


@dataclass
class Record:
    """All that is known of one trial."""

    trial: TrialDefined
    plan: Planned = UNPLANNED  # the last that held it
    launched: Launched | None = None  # the last attempt
    ended: Ended | None = None
    ruling: Ruled | None = None
    kills: int = 0  # attempts that went down with their job since the last kept verdict
    sequence: int = 0  # orders the verdicts
    first_attempt: int = 1  # the first since the last kept verdict

    @property
    def attempts(self) -> int:
        return self.launched.attempt if self.launched else 0

    @property
    def params(self) -> Table:
        own = {**self.trial.point, **self.trial.derived}
        return own | {name: value for name, value in self.plan.constants.items() if name not in own}

    @property
    def values(self) -> Table:
        """Its params and its size."""
        nodes, devices = self.trial.nodes, self.trial.devices_per_node
        return {"nodes": nodes, "devices_per_node": devices, "world_size": nodes * devices, **self.params}

    @property
    def metrics(self) -> dict[str, float]:
        return self.ended.metrics if self.ended and not self.ruling else {}

    @property
    def status(self) -> Status:
        return self.ruling.status if self.ruling else self.outcome

    @property
    def outcome(self) -> Status:
        """The status that the attempts alone give."""
        if self.ended is None:
            return Status.RUNNING if self.launched else Status.PENDING
        if not self.ended.final:
            return Status.PENDING
        return Status.FAILED if self._lacks_objective else self.ended.status

    @property
    def reason(self) -> str:
        if self.ruling:
            return self.ruling.reason
        if self._lacks_objective:
            return (
                f"it ran to its end without a finite {self.plan.objective}; check the log against `metrics`"
            )
        return self.ended.reason if self.ended else ""

    @property
    def _lacks_objective(self) -> bool:
        ended, objective = self.ended, self.plan.objective
        return bool(ended and objective and ended.status is Status.OK and objective not in ended.metrics)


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
                record = self.records[event.trial]
                record.launched, record.ended, record.ruling = event, None, None
            case Ended():
                record = self.records[event.trial]
                self._verdicts += 1
                record.ended, record.sequence = event, self._verdicts
                kept = event.final and event.status in KEPT
                record.kills = 0 if kept else record.kills + (event.rule == KILLED)
                record.first_attempt = event.attempt + 1 if kept else record.first_attempt
            case Measured():
                record = self.records[event.trial]
                if record.ended:
                    record.ended = replace(record.ended, metrics=event.metrics, digests=event.digests)
            case Ruled():
                self.records[event.trial].ruling = None if event.status is Status.PENDING else event

    def current(self) -> list[Record]:
        """The trials of the sweep as it last ran, in its order."""
        return [self.records[trial] for trial in self.plan.trials]

    def retired(self) -> list[Record]:
        """The trials that were launched and are no longer in the sweep."""
        return [
            record for record in self.records.values() if record.plan is not self.plan and record.launched
        ]

    def abandoned(self, reason: str = KILLED_REASON) -> list[Ended]:
        """Verdicts for the attempts that a dead run left open."""
        return [
            Ended(trial, record.attempts, Status.INTERRUPTED, reason, KILLED)
            for trial, record in self.records.items()
            if record.outcome is Status.RUNNING
        ]
