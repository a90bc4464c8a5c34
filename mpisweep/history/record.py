"""All that is known of one trial, and what that makes its status and its metrics.

A trial has one run for each repeat, and a run has one attempt or more. The first run leads: the
others start only once it is `ok`, and launching it anew discards them. A trial that is nominated
also has confirming runs. They speak for it once all are `ok`, or one has failed.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from mpisweep.base.status import KEPT, Status
from mpisweep.base.values import Table
from mpisweep.expressions.expr import Expr
from mpisweep.history.events import (
    CONFIRM,
    SEARCH,
    Doubted,
    Ended,
    Launched,
    Planned,
    Ruled,
    TrialDefined,
)
from mpisweep.metrics.confidence import Measures, intervals, means, spreads
from mpisweep.metrics.drift import with_one_drift
from mpisweep.metrics.samples import INCLUDES_WARM_UP

UNPLANNED = Planned(name="", trials=[], constants={}, metrics=[])
_OK, _PENDING = Status.OK, Status.PENDING  # an enum's members are slow to look up

# Of a trial's runs, the one whose status comes first here speaks for the trial.
_PRECEDENCE = [
    Status.RUNNING,
    Status.OOM,
    Status.FAILED,
    Status.STALLED,
    Status.TIMEOUT,
    Status.CUT,
    Status.INFRA,
    Status.INTERRUPTED,
    Status.PENDING,
    Status.OK,
]


@dataclass(slots=True)
class Run:
    """One repeat of a trial, over all its attempts."""

    launched: Launched  # its last attempt
    ended: Ended | None = None
    first_attempt: int = 1
    tries: int = 1
    kills: int = 0  # attempts that went down with their job
    earlier_ends: tuple[Ended, ...] = ()  # `ended` before each change of its metrics, oldest first
    stale: tuple[str, ...] = ()  # metrics that could not be read with their present definition
    led_here: tuple[Run, ...] = ()  # as it stood at each verdict that `fallback` went on from

    @property
    def kept(self) -> bool:
        """Says whether its verdict stands when the sweep is resumed."""
        return self.ended is not None and self.ended.final and self.ended.status in KEPT

    def outcome(self, plan: Planned) -> Status:
        if self.ended is None:
            return Status.RUNNING
        if not self.ended.final:
            return Status.PENDING
        if self._lacks_objective(plan):
            return Status.FAILED
        return self.ended.status

    def verdict(self, plan: Planned) -> Status:
        """Gives the status of its last attempt, which has ended."""
        assert self.ended is not None
        if self._lacks_objective(plan):
            return Status.FAILED
        return self.ended.status

    def reason(self, plan: Planned) -> str:
        if self.ended is None:
            return ""
        if self._lacks_objective(plan):
            why = self.ended.metric_notes.get(plan.goal.metric, "check the log against `metrics`")
            return f"it ran to its end without a finite {plan.objective}; {why}"
        return self.ended.reason

    def notes(self, plan: Planned) -> list[str]:
        """Gives the doubts about its result that `reason` doesn't."""
        if self.ended is None or not (self.ended.notes or self.ended.metric_notes):
            return []
        of_metrics = {}
        if self.ended.status is Status.OK:
            of_metrics = dict(self.ended.metric_notes)
        if self._lacks_objective(plan):
            of_metrics.pop(plan.goal.metric, None)
        notes = list(self.ended.notes)
        for name, note in of_metrics.items():
            # A format's rates come unasked, and a sweep that minimizes is not about them.
            if note != INCLUDES_WARM_UP or plan.objective in (None, name) or plan.maximize:
                notes.append(f"{name}: {note}")
        return notes

    def _lacks_objective(self, plan: Planned) -> bool:
        if self.ended is None or plan.objective is None or plan.objective in self.ended.metrics:
            return False
        return plan.required and self.ended.status is Status.OK


@dataclass(slots=True)
class Record:
    """One trial's definition, runs and rulings. Whoever changes them has to call `update`."""

    trial: TrialDefined
    plan: Planned = UNPLANNED  # the last that held it
    runs: dict[int, Run] = field(default_factory=dict)  # by repeat
    attempts: int = 0
    relative: dict[str, float] = field(default_factory=dict)  # the metrics that need its baseline
    ruling: Ruled | None = None
    sequence: int = 0  # orders the verdicts
    nomination: Table | None = None  # the values that its confirming runs change
    checks: dict[int, Run] = field(default_factory=dict)  # those runs, by repeat
    doubt: Doubted | None = None

    # What `update` works out from those. Every view reads these many times for each trial.
    run: Run | None = field(init=False)  # speaks for it: the one that went wrong, or else the last
    launched: Launched | None = field(init=False)  # of that run
    ended: Ended | None = field(init=False)
    outcome: Status = field(init=False)  # the status by the attempts alone, whatever was ruled
    status: Status = field(init=False)
    confirmed: bool = field(init=False)
    good_runs: Sequence[Run] = field(init=False)
    metrics: Measures = field(init=False)  # their mean; without any, what its last attempt gave

    def __post_init__(self) -> None:
        self.update()

    def update(self) -> None:
        """Brings its status and metrics in line with its runs and rulings."""
        self.run = self.launched = self.ended = None
        self.outcome = self.status = _PENDING
        self.good_runs = ()
        self.metrics = self.relative
        if (self.runs or self.checks) and (runs := self._counted):
            self._sum_up(runs)
        if self.ruling:
            self.status = self.ruling.status
            self.good_runs = ()
            self.metrics = self.relative
        self.confirmed = bool(self.checks and self._deciding_checks) and self.status is _OK

    def _sum_up(self, runs: list[Run]) -> None:
        plan = self.plan
        run = runs[0]
        measured = {}
        if len(runs) > 1:
            run = min(reversed(runs), key=lambda run: _PRECEDENCE.index(run.outcome(plan)))
            self.good_runs = [run for run in runs if run.outcome(plan) is Status.OK]
            measured = means([run.ended.metrics for run in self.good_runs if run.ended])
        if not measured and run.ended:
            measured = run.ended.metrics
        if self.relative:
            measured = measured | self.relative
        outcome = run.outcome(plan)
        if outcome is _OK:
            self.good_runs = runs  # since the run that speaks for them is the worst
            if plan.repeats > 1 and any(at not in self.runs for at in range(plan.repeats)):
                outcome = _PENDING
        self.run, self.launched, self.ended = run, run.launched, run.ended
        self.outcome = self.status = outcome
        self.metrics = measured

    @property
    def outdated(self) -> bool:
        """Says whether an edit to the sweep has left it with a result that doesn't stand."""
        return self.doubt is not None and self.doubt.outdated

    @property
    def _deciding_checks(self) -> list[Run]:
        """Gives the confirming runs, once they are complete or one has failed."""
        if not self.checks:
            return []
        wanted = self.plan.confirm_repeats
        kept = [run for repeat, run in sorted(self.checks.items()) if repeat < wanted and run.kept]
        failed = any(run.outcome(self.plan) is not Status.OK for run in kept)
        if failed or len(kept) == wanted:
            return kept
        return []

    @property
    def _counted(self) -> list[Run]:
        """Gives the runs that its status and metrics are taken from."""
        if not self.checks and len(self.runs) == 1 and 0 in self.runs:  # the usual case, made quick
            return [self.runs[0]]
        elsewhere = {run.launched.attempt for run in self._elsewhere}
        return [run for run in self._deciding if run.launched.attempt not in elsewhere]

    @property
    def _deciding(self) -> list[Run]:
        if checks := self._deciding_checks:
            return checks
        return [run for repeat, run in sorted(self.runs.items()) if repeat < self.plan.repeats]

    @property
    def _elsewhere(self) -> list[Run]:
        """Gives the good runs that can't be averaged with the first, for their other hardware."""
        if self.attempts < 2:
            return []
        runs = self._deciding
        others = [run for run in runs if run.launched.hardware != runs[0].launched.hardware]
        return [run for run in others if run.outcome(self.plan) is Status.OK]

    @property
    def searched(self) -> Record:
        """Gives the trial as it stood before any confirming run."""
        if not self.checks:
            return self
        return replace(self, nomination=None, checks={})

    @property
    def awaits_confirming(self) -> bool:
        if self.nomination is None or self.plan.confirm_repeats <= 0:
            return False
        return not self._deciding_checks

    @property
    def point(self) -> Table:
        """Gives its axes and case keys as they last ran, and what else `fallback` changed."""
        launched = self.searched.launched
        if launched and launched.fallback:
            return self.trial.point | launched.fallback
        return self.trial.point

    @property
    def params(self) -> Table:
        """Gives its point and derived values as they last ran, and then the sweep's constants."""
        launched = self.launched
        if launched and launched.fallback:
            own = {**self.trial.point, **launched.fallback, **launched.derived}
        else:
            own = {**self.trial.point, **self.trial.derived}
        return own | self.plan.constants | own  # its own come first, and win

    @property
    def values(self) -> Table:
        """Gives its params and its size."""
        nodes, devices = self.trial.nodes, self.trial.devices_per_node
        if launched := self.launched:
            nodes, devices = launched.size
        size = {"nodes": nodes, "devices_per_node": devices, "world_size": nodes * devices}
        return size | self.params

    @property
    def measurements(self) -> list[Measures]:
        """Gives what its mean, spread and interval are taken over."""
        return [run.ended.metrics for run in self.good_runs if run.ended]

    @property
    def spread(self) -> dict[str, float]:
        if len(self.good_runs) < 2:
            return {}
        return spreads(self.measurements)

    @property
    def interval(self) -> dict[str, float]:
        if len(self.good_runs) < 2:
            return {}
        return intervals(self.measurements)

    @property
    def reason(self) -> str:
        if self.ruling:
            return self.ruling.reason
        run = self.run
        if run is None:
            return ""
        reason = run.reason(self.plan)
        if run.launched.role == CONFIRM and run.outcome(self.plan) is not Status.OK:
            return f"disqualified by confirming run {run.launched.repeat + 1}: {reason}"
        return reason

    @property
    def notes(self) -> list[str]:
        """Gives the doubts about the runs that its metrics are taken from."""
        runs = self.good_runs
        if not runs and not self.ruling:
            runs = self._counted
        notes = []
        for run in runs:
            notes += run.notes(self.plan)
        if notes:
            notes = with_one_drift(list(dict.fromkeys(notes)), self.plan.objective)
        if self.doubt and self.doubt.outdated and not self.ruling:
            notes.append(f"it is outdated: {self.doubt.reason}")
        if elsewhere := self._elsewhere:
            notes.append(f"{len(elsewhere)} run(s) on other hardware are left out")
        if self.trial.notes:
            notes += dict.fromkeys(self.trial.notes)
        return notes

    @property
    def unmet(self) -> Expr | None:
        """Gives the limit of `subject_to` that keeps an `ok` trial from winning."""
        if not self.plan.subject_to or self.status is not Status.OK:
            return None
        return self.plan.goal.unmet(self.plan.tables | self.values | self.metrics)

    @property
    def all_runs(self) -> list[Run]:
        return [*self.runs.values(), *self.checks.values()]

    def runs_in(self, role: str) -> dict[int, Run]:
        """Gives its runs of one role, by repeat."""
        if role == CONFIRM:
            return self.checks
        return self.runs

    def run_of(self, attempt: int) -> Run:
        """Gives the run whose last attempt has this number. Raises `KeyError`."""
        for runs in (self.runs, self.checks):
            for run in runs.values():
                if run.launched.attempt == attempt:
                    return run
        raise KeyError(attempt)

    def unfinished(self, repeat: int, role: str = SEARCH) -> Run | None:
        """Gives the run that a further attempt at this repeat would carry on."""
        run = self.runs_in(role).get(repeat)
        if run is None or run.kept:
            return None
        return run
