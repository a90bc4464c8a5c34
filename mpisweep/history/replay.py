"""A sweep's state: nothing but a replay of its events."""

from __future__ import annotations

from dataclasses import replace

from mpisweep.base.status import KEPT, Status
from mpisweep.history.events import (
    SEARCH,
    Compared,
    Doubted,
    Ended,
    Event,
    Launched,
    Measured,
    Nominated,
    Planned,
    Rederived,
    Ruled,
    RunBegan,
    RunEnded,
    StopAsked,
    TrialDefined,
)
from mpisweep.history.record import UNPLANNED, Record, Run

KILLED = "killed"  # the rule for an attempt that went down with its job, unasked
KILLED_REASON = "the sweep was killed while it ran"


class History:
    """What the events so far say of a sweep and each of its trials."""

    def __init__(self) -> None:
        self.runs: list[RunBegan] = []
        self.ending: RunEnded | None = None  # of the last run
        self.stop_asked = False  # of the last run, by its user
        self.plan = UNPLANNED
        self.records: dict[str, Record] = {}
        self.finished_launches = 0  # attempts that gave a verdict on their trial
        self.unknown_events: set[str] = set()  # the names of those that a newer release wrote
        self._verdicts = 0

    @property
    def warnings(self) -> list[str]:
        """What a reader should know of the journal itself."""
        if not self.unknown_events:
            return []
        names = ", ".join(sorted(self.unknown_events))
        return [f"a newer mpisweep wrote events that this one passes over ({names}); upgrade it"]

    def apply(self, event: Event) -> None:
        """Takes in the next event. Raises `KeyError` if its trial or attempt is unknown."""
        self.take(event)
        if isinstance(event, Planned):
            self.update_records()
        elif not isinstance(event, (RunBegan, StopAsked, RunEnded)):
            self.records[event.trial].update()

    def update_records(self) -> None:
        for record in self.records.values():
            record.update()

    def take(self, event: Event) -> None:
        """Is `apply` for a whole journal: no record may be read until `update_records` follows."""
        if type(event) is TrialDefined:  # the commonest are spared the cost of `match`
            self._defined(event)
        elif type(event) is Launched:
            self._launched(event)
        elif type(event) is Ended:
            self._ended(event)
        else:
            self._take_other(event)

    def _take_other(self, event: Event) -> None:
        match event:
            case Ruled(status=Status.PENDING):
                self.records[event.trial].ruling = None
            case Ruled():
                self.records[event.trial].ruling = event
            case RunBegan():
                self.runs.append(event)
                self.ending = None
                self.stop_asked = False
            case StopAsked():
                self.stop_asked = True
            case RunEnded():
                self.ending = event
            case Planned():
                self.plan = event
                for trial in event.trials:
                    self.records[trial].plan = event
            case Measured():
                run = self.records[event.trial].run_of(event.attempt)
                if run.ended:
                    run.earlier_ends += (run.ended,)
                    run.stale = tuple(event.stale)
                    run.ended = replace(
                        run.ended,
                        metrics=event.metrics,
                        digests=event.digests,
                        metric_notes=event.metric_notes,
                        reading=event.reading,
                    )
            case Rederived():
                run = self.records[event.trial].run_of(event.attempt)
                run.launched = replace(run.launched, derived=event.derived)
            case Doubted(reason=""):
                self.records[event.trial].doubt = None
            case Doubted():
                self.records[event.trial].doubt = event
            case Compared():
                self.records[event.trial].relative = event.metrics
            case Nominated():
                record = self.records[event.trial]
                record.nomination = event.changes
                record.checks = {}

    def _defined(self, event: TrialDefined) -> None:
        if event.trial in self.records:
            self.records[event.trial].trial = event
        else:
            self.records[event.trial] = Record(event)

    def _launched(self, event: Launched) -> None:
        record = self.records[event.trial]
        run = Run(event, None, event.attempt)
        if before := record.unfinished(event.repeat, event.role):
            run.kills = before.kills
            if not event.afresh:
                _carry_on(before, run)
        if event.role == SEARCH:  # all that rested on its earlier results is void
            record.nomination = None
            record.checks = {}
            record.relative = {}
            if record.outdated or (event.repeat == 0 and run.tries == 1):
                record.doubt = None
            if event.repeat == 0:
                record.runs = {}
        record.runs_in(event.role)[event.repeat] = run
        record.attempts = event.attempt
        record.ruling = None

    def _ended(self, event: Ended) -> None:
        record = self.records[event.trial]
        run = record.run_of(event.attempt)
        run.ended = event
        if event.rule == KILLED:
            run.kills += 1
        if event.status in KEPT:
            self.finished_launches += 1
        if run.launched.role == SEARCH:
            self._verdicts += 1
            record.sequence = self._verdicts

    def current(self) -> list[Record]:
        """Gives the trials of the sweep as it last ran, in its order."""
        return [self.records[trial] for trial in self.plan.trials]

    def retired(self) -> list[Record]:
        """Gives the trials that were launched and are no longer in the sweep."""
        dropped = (record for record in self.records.values() if record.plan is not self.plan)
        return [record for record in dropped if record.runs]

    def abandoned(self, reason: str = KILLED_REASON) -> list[Ended]:
        """Gives verdicts for the attempts that a dead run left open."""
        verdicts = []
        for trial, record in self.records.items():
            if record.attempts == 1 and record.ended:  # the usual case, made quick
                continue
            for run in record.all_runs:
                if run.ended is None:
                    attempt = run.launched.attempt
                    verdicts.append(Ended(trial, attempt, Status.INTERRUPTED, reason, KILLED))
        return verdicts


def _carry_on(before: Run, run: Run) -> None:
    """Makes an attempt the next one of an unfinished run."""
    run.first_attempt = before.first_attempt
    run.tries = before.tries + 1
    if run.launched.fallback:
        run.led_here = before.led_here
        if before.ended and before.ended.fallback_to:
            run.led_here += (replace(before, led_here=()),)
