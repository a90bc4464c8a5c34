"""The acquisition function for a loss or a score: the expected improvement under `LossModel`.

The constants were tuned on the learning-rate tables that docs/internals/search.md lists.
"""

from __future__ import annotations

import re
from collections.abc import Sequence

import numpy as np

from mpisweep.base.status import Status
from mpisweep.planning.plan import Plan
from mpisweep.search.guided.acquisition import Ranking
from mpisweep.search.guided.candidates import Candidates, Result
from mpisweep.search.guided.eligibility import Eligibility
from mpisweep.search.guided.feasibility import Feasibility
from mpisweep.search.guided.kernels import Floats, Rows, logistic_cdf
from mpisweep.search.guided.loss_model import LossModel, scaled
from mpisweep.search.guided.step_time import is_a_speed

STOP_THRESHOLD = 0.05  # the least chance of a gain that pays for a launch
_FIRST_WINNER_THRESHOLD = 0.005  # and the least chance of a winner, while there is none
_MARGIN = 0.02  # a smaller gain isn't sought: in the model's units, and mostly 0.06% of the loss
_MIN_RESULTS = 4  # in a group, and as many again for each axis
_MAX_RESULTS = 100  # that one decision weighs: the best and the latest
_TIE_BREAK = 0.1  # the seed's say in a score
# A failure may be a mere crash, and a trial that was cut would have gone on to improve.
_DOUBTS = {Status.OK: 0.0, Status.FAILED: 0.1, Status.CUT: 0.3}

_QUALITY = re.compile(
    r"loss|ppl|perplex|nll|entropy|bp[bc]|err|mse|mae|[wc]er$"
    r"|acc(?!um|el)|score|reward|bleu|f1|auc",
    re.IGNORECASE,
)
_COST = re.compile(r"mem|gib|energy|cost", re.IGNORECASE)
_LEARNING_RATE = re.compile(r"(?<![a-z])(lr|learning.?rate)(?![a-z])", re.IGNORECASE)
_LABEL = re.compile(r"run|id|idx|index|row|(\w*_)?seed", re.IGNORECASE)


def seeks_a_loss(plan: Plan) -> bool:
    """Goes by the objective's name. If that says nothing, by whether a learning rate is swept."""
    goal = plan.sweep.goal
    if is_a_speed(goal) or _COST.search(goal.metric):
        return False
    sweeps_a_rate = any(map(_LEARNING_RATE.search, plan.sweep.space.axes))
    return sweeps_a_rate or bool(_QUALITY.search(goal.metric))


class LossAcquisition:
    """Ranks each group on its own results, since the best rate moves with the model and data."""

    def __init__(self, plan: Plan, candidates: Candidates) -> None:
        random = np.random.default_rng(plan.sweep.search.seed)
        self._goal = plan.sweep.goal
        self._candidates = candidates
        self._tie_breaks = 1 + _TIE_BREAK * random.random(len(candidates.members))
        self._feasibility = Feasibility(candidates, plan.sweep.memory, random)
        self._eligibility = Eligibility(plan, candidates)
        self._models: dict[int, LossModel] = {}  # by group

    def rank(
        self, group: int, rows: Rows, results: Sequence[Result], running: Sequence[int]
    ) -> Ranking:
        """Depends only on its arguments, so that a resumed sweep decides as the first run did."""
        own = [result for result in results if self._candidates.groups[result.row] == group]
        own = self._best_and_latest(own)
        feasibility = self._chances_to_run(rows, own)
        chances = feasibility * self._eligibility.chances(rows, own)
        improvement, expected_gain = self._improvement(group, rows, own, running)
        improvement = chances * improvement
        scores = chances * expected_gain * self._tie_breaks[rows]

        worthwhile = improvement >= STOP_THRESHOLD
        if not any(result.may_win for result in own):
            worthwhile = chances >= _FIRST_WINNER_THRESHOLD
        if worthwhile.any() or self._is_too_early_to_stop(group, own):
            worthwhile |= (scores == scores.max()) & self._eligibility.allowed[rows]
        order = np.lexsort((-scores, ~worthwhile))
        return Ranking(rows[order], feasibility[order], improvement[order], int(worthwhile.sum()))

    def _is_too_early_to_stop(self, group: int, own: Sequence[Result]) -> bool:
        enough = _MIN_RESULTS * (1 + self._model(group).dimensions)
        has_result = any(result.status is Status.OK for result in own)
        return len(own) < min(enough, _MAX_RESULTS) or not has_result

    def _cost(self, result: Result) -> float:
        if result.value is None:
            return np.inf
        return self._goal.cost(result.value)

    def _best_and_latest(self, results: list[Result]) -> list[Result]:
        best_first = sorted(results, key=lambda result: (not result.may_win, self._cost(result)))
        best = best_first[: _MAX_RESULTS // 2]
        best_rows = {result.row for result in best}
        others = [result for result in results if result.row not in best_rows]
        return best + others[-(_MAX_RESULTS // 2) :]

    def _chances_to_run(self, rows: Rows, own: Sequence[Result]) -> Floats:
        """A trial that failed is taken to have diverged, which the loss model accounts for."""
        evidence = [result for result in own if result.status is not Status.FAILED]
        if all(result.status in (Status.OK, Status.CUT) for result in evidence):
            return np.ones(len(rows))
        return self._feasibility.chances(rows, evidence)

    def _model(self, group: int) -> LossModel:
        if group not in self._models:
            members = self._candidates.members
            points = [members[row][0].point for row in self._rows_of(group)]
            names = [name for name in self._candidates.axes if not _LABEL.fullmatch(name)]
            axes = [[point.get(name) for point in points] for name in names]
            self._models[group] = LossModel.of_axes(axes, len(points))
        return self._models[group]

    def _rows_of(self, group: int) -> Rows:
        return np.flatnonzero(self._candidates.groups == group)

    def _improvement(
        self, group: int, rows: Rows, own: Sequence[Result], running: Sequence[int]
    ) -> tuple[Floats, Floats]:
        """Gives each row's chance to beat the best by the margin, and its expected gain."""
        model = self._model(group)
        in_group = self._rows_of(group).searchsorted
        evidence = [one for one in own if one.value is not None or one.status is Status.FAILED]
        seen = in_group([result.row for result in evidence])
        doubts = [_DOUBTS[result.status] for result in evidence]
        gaps = _gaps(np.array([self._cost(result) for result in evidence]))
        gaps = scaled(gaps)
        best = min(gaps[[result.may_win for result in evidence]], default=1.0)

        if running:  # they are taken to end as expected, which steers the next one elsewhere
            busy = in_group(running[-_MAX_RESULTS:])
            expected, _ = model.predict(busy, seen, gaps, doubts)
            seen = np.append(seen, busy)
            gaps = np.append(gaps, expected)
            doubts += [0.0] * len(busy)
            best = min(best, expected.min())
        mean, deviation = model.predict(in_group(rows), seen, gaps, doubts)
        chance = logistic_cdf((best - _MARGIN - mean) / deviation)
        return chance, deviation * np.logaddexp(0, 1.7 * (best - mean) / deviation)


def _gaps(costs: Floats) -> Floats:
    """Gives how far each cost is behind the lowest, as a share of that."""
    measured = costs[np.isfinite(costs)]
    if not len(measured):
        return costs
    lowest = measured.min()
    return np.asarray((costs - lowest) / (abs(lowest) or np.ptp(measured) or 1))
