"""The guided search: the most promising trial first, until another launch is unlikely to pay.

A group is judged on the results up to its own latest one, whatever other groups have found since.
So a replay of the journal closes it exactly where the first run did.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import numpy as np

from mpisweep.base.status import KEPT, Status
from mpisweep.base.values import Table
from mpisweep.expressions.expr import names_read
from mpisweep.history.events import Ruled
from mpisweep.history.replay import History
from mpisweep.metrics import device_metrics, stats
from mpisweep.metrics.definitions import finite
from mpisweep.planning.baselines import Baselines
from mpisweep.planning.plan import Plan, Trial
from mpisweep.search.guided.acquisition import Acquisition, Ranking
from mpisweep.search.guided.candidates import Candidates, Result
from mpisweep.search.guided.eligibility import Limits
from mpisweep.search.guided.loss_acquisition import LossAcquisition, seeks_a_loss
from mpisweep.search.strategy import Backlog, Fits, Strategy, first_fit

_FIRST_BATCH = 4  # configurations of a group that may run side by side before any result


@dataclass
class _Group:
    """The search's state for one group of `objective.per`."""

    number: int
    waiting: dict[str, Trial] = field(default_factory=dict)
    required: dict[str, Trial] = field(default_factory=dict)  # these run whatever their rank
    running: dict[str, Trial] = field(default_factory=dict)
    results: int = 0
    cutoff: int | None = None  # how many results the sweep had after this group's latest
    ranking: Ranking | None = None  # None when it is out of date
    ranked_after: int = 0  # how many results the ranking rests on


class GuidedSearch(Strategy):
    """Bayesian optimisation over the plan's configurations, with a rule for when to stop."""

    def __init__(self, plan: Plan) -> None:
        super().__init__(plan)
        group_of = self.limit.group_of
        self._candidates = Candidates(plan, group_of)
        self._acquisition = _acquisition_for(plan, self._candidates)
        self._limits = Limits(plan)
        self._groups = [_Group(number) for number in range(max(group_of.values()) + 1)]
        self._baseline_of = _baselines(plan)
        self._spared: set[str] = set()
        self._verdicts: dict[str, Result] = {}  # by trial
        self._seen: dict[str, Table] = {}  # by trial
        self._results: list[Result] = []  # one for each configuration that is concluded
        self._concluded: set[int] = set()

    def begin(self, backlog: Backlog) -> list[Ruled]:
        rulings = super().begin(backlog)
        self._spared = backlog.spared
        straddling = self.limit.straddling()  # a poor rank in one group says nothing of the others
        for trial in self.waiting.values():
            self._group(trial.id).waiting[trial.id] = trial
            if trial.id in backlog.spared or trial.id in straddling:
                self._require(trial)
        return rulings

    def choose(self, fits: Fits) -> Trial | None:
        """Groups take turns, so a job that is too short leaves each with a fair answer."""
        for group in sorted(self._groups, key=lambda group: self.limit.used[group.number]):
            trial = first_fit(self._launchable(group), fits)
            if trial and group.cutoff is None and group.ranked_after < len(self._results):
                # It is ranked anew only now that it has room, since many groups may be waiting.
                group.ranking = None
                trial = first_fit(self._launchable(group), fits)
            if trial:
                self._group(trial.id).running[trial.id] = trial
                return trial
        return None

    def tell(self, trial: Trial, status: Status, seen: Table, seconds: float = 0.0) -> list[Ruled]:
        group = self._group(trial.id)
        group.running.pop(trial.id, None)
        group.ranking = None
        rulings = super().tell(trial, status, seen, seconds)
        if status not in KEPT:  # a fault of the machine says nothing of the configuration
            return rulings
        self._verdicts[trial.id] = self._verdict(trial, status, seen)
        self._seen[trial.id] = seen
        if status is Status.OK:  # its result needs its other seeds, and its baseline
            for replicate in self._candidates.replicates(trial):
                self._require(replicate)
            if trial.id in self._baseline_of:
                self._require(self._baseline_of[trial.id])
        return rulings + self._conclude(group, trial)

    def settle(self) -> list[Ruled]:
        finished = []
        needed_baselines: set[str] = set()
        for group in self._groups:
            if self._is_finished(group):
                finished.append(group)
            elif self._baseline_of:
                needed_baselines |= self._baselines_needed_by(group)
        left_out = [pair for group in finished for pair in self._skip_reasons(group)]
        return [
            self.skip(trial, why) for trial, why in left_out if trial.id not in needed_baselines
        ]

    def remove(self, trial_id: str) -> None:
        super().remove(trial_id)
        group = self._group(trial_id)
        group.waiting.pop(trial_id, None)
        group.required.pop(trial_id, None)
        group.ranking = None

    def _group(self, trial_id: str) -> _Group:
        return self._groups[self.limit.group_of[trial_id]]

    def _require(self, trial: Trial) -> None:
        if trial.id in self.waiting:
            self._group(trial.id).required[trial.id] = trial

    def _verdict(self, trial: Trial, status: Status, seen: Table) -> Result:
        fallback = self.plan.sweep.fallback
        as_planned = fallback is None or seen.keys().isdisjoint(fallback.changes)
        result = Result(self._candidates.row_of[trial.id], status, as_planned=as_planned)
        if status in (Status.OK, Status.CUT):
            result = replace(result, value=finite(seen.get(self.plan.sweep.goal.metric)))
        if status is Status.OK and as_planned:
            result = replace(result, peak_gib=self._peak_gib(seen))
        return result

    def _peak_gib(self, seen: Table) -> float | None:
        """Gives the log's peak of memory, or else the one that mpisweep measured."""
        measured = self.plan.sweep.metrics.of_devices(seen)
        return finite(seen.get("peak_mem_gib", measured.get(device_metrics.MEMORY)))

    def _conclude(self, group: _Group, trial: Trial) -> list[Ruled]:
        """A configuration has its result when all of its trials are `ok`, or one is not."""
        result = self._verdicts[trial.id]
        if result.row in self._concluded:
            return []
        replicates = self._candidates.replicates(trial)
        if result.status is Status.OK:
            verdicts = [self._verdicts[one.id] for one in replicates if one.id in self._verdicts]
            if len(verdicts) < len(replicates):
                return []
            values = [verdict.value for verdict in verdicts if verdict.value is not None]
            if values:
                result = replace(result, value=stats.mean(values))
            seen = [self._seen[one.id] for one in replicates]
            result = self._limits.applied(result, trial, seen)
        self._concluded.add(result.row)
        self._results.append(result)
        group.results += 1
        group.cutoff = len(self._results)
        reason = f"{trial.name}, with which it would be averaged, ended as {result.status}"
        rest = [one for one in replicates if one.id in group.waiting and one.id not in self._spared]
        return [self.skip(one, reason) for one in rest]

    def _launchable(self, group: _Group) -> Iterator[Trial]:
        """An objective that compares with the baseline can't be read before that has run."""
        goal = self.plan.sweep.goal
        relative = self.plan.sweep.relative.keys() & {goal.metric, *names_read(goal.subject_to)}
        for trial in self._wanted(group):
            first = trial
            if relative:
                first = self._baseline_of.get(trial.id, trial)
            if first.id in self.waiting and self.limit.allows(first):
                yield first
            elif first.id not in self._group(first.id).running:
                yield trial

    def _wanted(self, group: _Group) -> Iterator[Trial]:
        """Gives the required trials, then one of each configuration that is worth a launch."""
        yield from filter(self.limit.allows, group.required.values())
        batch_size = max(_FIRST_BATCH, group.results, len(group.waiting) // 20)
        if not self.limit.has_room(group.number) or len(group.running) >= batch_size:
            return
        ranking = self._ranking(group)
        if ranking is None:
            return
        for row in ranking.rows[: ranking.worthwhile]:
            members = [one for one in self._candidates.members[row] if one.id in group.waiting]
            # Each running configuration may yet need room for its other seeds.
            needed = len(members) + (len(members) - 1) * len(group.running)
            if self.limit.has_room(group.number, needed) or not self.limit.used[group.number]:
                yield from members[:1]

    def _ranking(self, group: _Group) -> Ranking | None:
        """Ranks the group's waiting configurations, if it has any."""
        if group.ranking is None:
            row_of = self._candidates.row_of
            running = [row_of[trial_id] for trial_id in group.running]
            waiting = {row_of[trial_id] for trial_id in group.waiting}.difference(running)
            if not waiting:
                return None
            results = self._results[: group.cutoff]
            rows = np.array(sorted(waiting))
            group.ranking = self._acquisition.rank(group.number, rows, results, running)
            group.ranked_after = len(results)
        return group.ranking

    def _is_finished(self, group: _Group) -> bool:
        if group.running:
            return False
        if not group.waiting:
            return True
        if not group.results and not self.limit.used[group.number]:
            return False
        return not any(self._wanted(group))

    def _baselines_needed_by(self, group: _Group) -> set[str]:
        unfinished = (*group.waiting, *group.running)
        return {self._baseline_of[one].id for one in unfinished if one in self._baseline_of}

    def _skip_reasons(self, group: _Group) -> Iterator[tuple[Trial, str]]:
        reasons = {}
        if group.waiting and self.limit.has_room(group.number):
            ranking = self._ranking(group)
            if ranking:
                reasons = ranking.skip_reasons(has_limits=bool(self.plan.sweep.goal.subject_to))
        for trial in group.waiting.values():
            yield trial, reasons.get(self._candidates.row_of[trial.id], self.limit.reason)


def _acquisition_for(plan: Plan, candidates: Candidates) -> Acquisition | LossAcquisition:
    if seeks_a_loss(plan):
        return LossAcquisition(plan, candidates)
    return Acquisition(plan, candidates)


def _baselines(plan: Plan) -> dict[str, Trial]:
    """Gives the baseline of each trial that has one, by the trial's id."""
    baselines = Baselines(plan, History())
    found = {}
    for trial in plan.trials:
        if baseline := baselines.base_of(trial):
            found[trial.id] = baseline
    return found
