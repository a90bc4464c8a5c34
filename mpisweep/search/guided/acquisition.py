"""The acquisition function: a configuration's chance to run and to beat its group's best.

It ranks the configurations, and says which are worth a launch. The constants were tuned on the
published tables that docs/internals/search.md lists, with benchmarks/replay.py.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from mpisweep.base.status import Status
from mpisweep.planning.plan import Plan
from mpisweep.search.guided.candidates import Candidates, Result
from mpisweep.search.guided.cost_model import CostPosterior
from mpisweep.search.guided.eligibility import Eligibility
from mpisweep.search.guided.feasibility import Feasibility
from mpisweep.search.guided.kernels import Floats, Rows, logistic_cdf
from mpisweep.search.guided.step_time import StepTimes, is_a_speed, may_be_a_speed

STOP_THRESHOLD = 0.008  # the least score that pays for a launch, in a group of 100
_MARGIN = 0.02  # a smaller gain isn't sought
_LARGE_GAIN = 4.5  # margins
_LARGE_GAIN_WEIGHT = 3.0  # what the chance of that adds to a score
_FINE_MARGIN = 0.1  # of the results' spread: for a loss, 1% may be all the difference there is
_MAX_OWN = 80  # results of its own group that one decision weighs
_MAX_BORROWED = 30  # and of other groups
_BORROWED_WEIGHT = 0.3
_MIN_LAUNCHES = 3  # in a group
_MIN_SHARE = 0.1  # of a group, since a few slow runs can make the model sure and wrong
_ENOUGH_LAUNCHES = 16  # however large that share is
_SPEED_WEIGHT = 4.0  # at first, a configuration 1% slower must be this many percent likelier to run
_LOCAL_PENALTY = 0.7  # of the score, for a configuration just like one that is running
_ROWS_AT_ONCE = 4096  # this bounds the memory of a decision


@dataclass(frozen=True)
class Ranking:
    """A group's waiting configurations, the most wanted first."""

    rows: Rows
    feasibility: Floats  # each one's chance to run
    improvement: Floats  # and to beat the best as well
    worthwhile: int  # how many, from the first on, are worth a launch

    def skip_reasons(self, has_limits: bool) -> dict[int, str]:
        """Says, by row, why each of the others is not worth a launch."""
        reasons = {}
        for at in range(self.worthwhile, len(self.rows)):
            if self.feasibility[at] < 0.1:
                goal = f"run, by the results so far ({_percent(self.feasibility[at])})"
            elif has_limits:
                goal = f"beat the best within `subject_to` ({_percent(self.improvement[at])})"
            else:
                goal = f"beat the best ({_percent(self.improvement[at])})"
            reasons[self.rows[at]] = f"guided search: unlikely to {goal}"
        return reasons


class Acquisition:
    """Combines the cost posterior and the feasibility model into a ranking."""

    def __init__(self, plan: Plan, candidates: Candidates) -> None:
        random = np.random.default_rng(plan.sweep.search.seed)
        self._goal = plan.sweep.goal
        self._candidates = candidates
        self._step_times: StepTimes | None = None
        if candidates.shapes and may_be_a_speed(self._goal):
            self._step_times = StepTimes(candidates, self._goal, random)
        self._feasibility = Feasibility(candidates, plan.sweep.memory, random)
        self._eligibility = Eligibility(plan, candidates)
        self._tie_breaks = 1 + 0.01 * random.random(len(candidates.members))
        self._group_sizes = np.bincount(candidates.groups)
        self._posterior = CostPosterior(candidates.kernel, self._step_times)
        self._borrowed = 0  # how many of the posterior's observations are other groups'

    def rank(
        self, group: int, rows: Rows, results: Sequence[Result], running: Sequence[int]
    ) -> Ranking:
        """Depends only on its arguments, so that a resumed sweep decides as the first run did."""
        groups = self._candidates.groups
        own = [result for result in results if groups[result.row] == group]
        borrowed = [result for result in results if groups[result.row] != group][-_MAX_BORROWED:]
        weighed = self._best_and_latest(own)
        margin, best = self._fit(borrowed, weighed)

        chunks = np.array_split(rows, math.ceil(len(rows) / _ROWS_AT_ONCE))
        evidence = [*borrowed, *weighed]
        feasibility = np.concatenate([self._feasibility.chances(one, evidence) for one in chunks])
        chances = feasibility * self._eligibility.chances(rows, weighed)
        if best is None:
            improvement = worth = chances
            scores = chances * self._first_scores(chunks, chances)
        else:
            gains = np.hstack([self._improvement(chunk, best, margin) for chunk in chunks])
            improvement, worth = chances * gains
            scores = worth
        if running:
            similarity = self._candidates.kernel.between(rows, np.array(running[-_MAX_OWN:])).joint
            scores = scores * (1 - _LOCAL_PENALTY * similarity.max(1))

        worthwhile = worth >= self._stop_threshold(group)
        if not any(result.status is Status.OK for result in own):
            worthwhile |= self._feasibility.may_fit(rows, own) & self._eligibility.allowed[rows]
        if self._is_too_early_to_stop(group, own, borrowed):
            worthwhile |= (scores == scores.max()) & self._eligibility.allowed[rows]
        order = np.lexsort((-scores * self._tie_breaks[rows], ~worthwhile))
        return Ranking(rows[order], feasibility[order], improvement[order], int(worthwhile.sum()))

    def _stop_threshold(self, group: int) -> float:
        """In a larger group, one launch is a smaller share, so a smaller chance pays for it."""
        scale = float(100 / self._group_sizes[group])
        return STOP_THRESHOLD * min(6.0, max(0.3, scale))

    def _is_too_early_to_stop(
        self, group: int, own: Sequence[Result], borrowed: Sequence[Result]
    ) -> bool:
        if self._posterior.has_analytic_prior:
            share = min(_ENOUGH_LAUNCHES, int(_MIN_SHARE * self._group_sizes[group]))
            is_little = len(own) + _BORROWED_WEIGHT * len(borrowed) < share
            return len(own) < _MIN_LAUNCHES or (is_little and bool(_measured(own)))
        # With no analytic prior, the scale of the differences has to be seen first.
        observations = len(_measured(own)) or len(own)
        return observations < _MIN_LAUNCHES + 2 * len(self._candidates.kernel.features)

    def _best_and_latest(self, results: list[Result]) -> list[Result]:
        """Picks the results that a decision weighs, and keeps their order."""
        if len(results) <= _MAX_OWN:
            return results
        best_first = sorted(
            (not result.may_win, self._goal.cost(result.value), at)
            for at, result in enumerate(results)
            if result.value is not None
        )
        best = {at for _, _, at in best_first[: _MAX_OWN // 2]}
        others = [at for at in range(len(results)) if at not in best]
        latest = others[-(_MAX_OWN - len(best)) :]
        return [results[at] for at in sorted(best.union(latest))]

    def _fit(self, borrowed: Sequence[Result], own: Sequence[Result]) -> tuple[float, float | None]:
        """Updates the posterior. Gives the margin and the group's best cost, in its units."""
        lent = len(_measured(borrowed))
        measured = _measured([*borrowed, *own])
        rows = [result.row for result in measured]
        values = np.array([result.value for result in measured], dtype=float)
        logarithmic = bool((values > 0).all())
        if logarithmic:
            costs = self._goal.sign * np.log(values)
            step_times = self._step_times
        else:
            costs = self._goal.sign * (values / max(np.abs(values).max(), 1e-300))
            step_times = None
        margin = _MARGIN
        if step_times is None and measured:
            costs, spread = _standardised(costs, self._candidates.groups[rows])
            margin = self._standardised_margin(spread, logarithmic)
        self._observe(list(zip(rows, costs.tolist(), strict=True)), lent, step_times)
        good = [at for at in range(lent, len(measured)) if measured[at].may_win]
        return margin, min(costs[good].tolist(), default=None)

    def _standardised_margin(self, spread: float, logarithmic: bool) -> float:
        if not logarithmic:
            return _FINE_MARGIN
        if is_a_speed(self._goal):
            return _MARGIN / spread
        return min(_MARGIN / spread, _FINE_MARGIN)

    def _observe(
        self, observations: list[tuple[int, float]], lent: int, step_times: StepTimes | None
    ) -> None:
        """Extends the posterior if its observations are the first of these, or else starts anew."""
        known = self._posterior.observations
        extends = known == observations[: len(known)] and lent == self._borrowed
        if not extends or self._posterior.has_analytic_prior != bool(step_times):
            self._posterior = CostPosterior(self._candidates.kernel, step_times)
            self._borrowed = lent
            if lent:
                self._posterior.observe(observations[:lent])
                self._posterior.temper(_BORROWED_WEIGHT)
        self._posterior.observe(observations[len(self._posterior.observations) :])

    def _first_scores(self, chunks: list[Rows], feasibility: Floats) -> Floats:
        """Until one has run, the fastest that is likely to run scores highest."""
        costs = np.concatenate([self._posterior.predict(chunk).mean.mean(1) for chunk in chunks])
        best_likely = costs[feasibility >= feasibility.max() / 2].min()
        return np.asarray(np.exp(np.clip(_SPEED_WEIGHT * (best_likely - costs), -50, 1)))

    def _improvement(self, rows: Rows, best: float, margin: float) -> Floats:
        """Gives two rows: the probability of improvement, and a score that favours large gains."""
        mean, deviation, inlier = self._posterior.predict(rows)

        def chance_to_gain(amount: float) -> Floats:
            return logistic_cdf((best - amount - mean) / deviation) @ inlier / len(inlier)

        small = chance_to_gain(margin)
        large = chance_to_gain(_LARGE_GAIN * margin)
        return np.array([small, small + _LARGE_GAIN_WEIGHT * large])


def _measured(results: Sequence[Result]) -> list[Result]:
    return [result for result in results if result.value is not None]


def _standardised(costs: Floats, groups: Rows) -> tuple[Floats, float]:
    """Gives the costs in units of their spread in groups, the worst drawn in; and that spread."""
    medians = {group: np.median(costs[groups == group]) for group in set(groups)}
    centres = np.array([medians[group] for group in groups])
    distances = np.abs(costs - centres)[costs != centres]
    spread = _MARGIN
    if len(distances):
        spread = 1.5 * float(np.median(distances))
    scaled = (costs - centres) / spread
    return np.where(scaled > 0, np.arcsinh(scaled), scaled), spread


def _percent(chance: float) -> str:
    if chance < 0.01:
        return "under 1%"
    return f"about {chance:.0%}"
