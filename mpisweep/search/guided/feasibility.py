"""The chance that a configuration runs: that it fits in memory, and doesn't crash.

Each is a Gaussian process with a probit likelihood, where a value above zero is a failure. For
memory that value is the logarithm of need over capacity. Only `ok` and `oom` speak of it, and an
`oom` where there should have been room may be put down to a crash.

The constants were tuned on the published tables that docs/internals/search.md lists.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from mpisweep.base.status import Status
from mpisweep.search.guided.candidates import Candidates, Result
from mpisweep.search.guided.kernels import Floats, KernelTerms, Rows, covariance, logistic_cdf
from mpisweep.search.guided.memory_prior import Doubt, memory_prior
from mpisweep.search.guided.probit import ProbitProcess
from mpisweep.spec.model_keys import SIZE_KEYS
from mpisweep.spec.sweep import MemoryOrder

_LIMIT_NOISE = 0.02  # the standard deviation of the limit at which memory runs out
_PEAK_NOISE = 0.07  # and of a reported peak
_LIKELIHOOD_FLOOR = 1e-4  # the chance of what the model rules out
_FALSE_OOM = 0.1  # the likelihood of an `oom` where there is room
_CRASH_MEAN = -2.3
_CRASH_SCALES = (0.3, 0.7, 0.75, 0.3)  # as in `KernelTerms`
_OVERSPLIT_SHIFT = 3.5  # added to the mean for more stages than layers, or more shards than heads
_BROKEN_PRIOR = 0.05  # the chance that some value of an axis never works
_FAILS_AGAIN = 0.4  # the chance that one which can work fails too, where others like it have
_ROOMY = -0.5  # the logarithm of need over capacity, below which an `oom` is a surprise
_CONVINCING_OOMS = 2  # since one may have been a crash
_FITTED = (Status.OK, Status.CUT)


class Feasibility:
    """Predicts which configurations run, from the statuses and peak memory of those that have."""

    def __init__(
        self, candidates: Candidates, order: MemoryOrder | None, random: np.random.Generator
    ) -> None:
        self._kernel = candidates.kernel
        self._memory = memory_prior(candidates, order, random)
        self._crash_mean = np.full(len(candidates.members), _CRASH_MEAN)
        for row, shape in enumerate(candidates.shapes):
            oversplit = shape.pp > shape.layers or shape.tp > shape.heads
            if oversplit and candidates.known[row].keys() >= SIZE_KEYS:
                self._crash_mean[row] += _OVERSPLIT_SHIFT

    def chances(self, rows: Rows, results: Sequence[Result]) -> Floats:
        """Gives each row's chance to run."""
        results = sorted(results, key=self._most_informative_first)
        seen = np.array([result.row for result in results], dtype=int)
        among = self._kernel.between(seen, seen)
        across = self._kernel.between(rows, seen)
        fits, was_full = self._fits(rows, seen, results, among, across)

        crashes = ProbitProcess(self._crash_mean[seen], covariance(among, _CRASH_SCALES))
        for at, result in enumerate(results):
            if result.status in _FITTED:
                crashes.observe_sign(at, if_below=1.0, if_above=_LIKELIHOOD_FLOOR, noise=1.0)
            else:
                without_crash = max(was_full[at], _LIKELIHOOD_FLOOR)
                crashes.observe_sign(at, if_below=without_crash, if_above=1.0, noise=1.0)
        variance = 1 + covariance(self._kernel.diagonal, _CRASH_SCALES)
        cross = covariance(across, _CRASH_SCALES)
        crash_scores = crashes.z_scores(self._crash_mean[rows], variance, cross)
        return fits * logistic_cdf(-crash_scores) * self._not_broken(rows, results)

    def may_fit(self, rows: Rows, results: Sequence[Result]) -> NDArray[np.bool_]:
        """Says which rows the results leave open, whatever the size of the estimates.

        Only their order is trusted, and only after an `oom` that they foresaw. A row is ruled out
        by enough of those that are lighter, need no more of any part, and are otherwise the same.
        """
        prior = self._memory
        lighter = np.zeros(len(rows), dtype=int)
        for result in results:
            has_room = prior.mean[result.row] < _ROOMY and prior.capacity[result.row] > 0
            if prior.loads is None or result.status is not Status.OOM or has_room:
                continue
            more = prior.loads[rows] - prior.loads[result.row]
            rules_out = (more >= 0).all(1) & (more > 0).any(1)
            for feature in self._kernel.features:
                if not feature.modelled:
                    rules_out &= feature.positions[rows] == feature.positions[result.row]
            lighter += rules_out
        return lighter < _CONVINCING_OOMS

    def _most_informative_first(self, result: Result) -> tuple[int, float]:
        """The heaviest that fitted go first, then the lightest that didn't: others add little."""
        memory = float(self._memory.mean[result.row])
        if result.status in _FITTED:
            return 0, -memory
        return 1, memory

    def _not_broken(self, rows: Rows, results: Sequence[Result]) -> Floats:
        """Gives the chance that a row has no value that always fails."""
        ran = [result.row for result in results if result.status in _FITTED]
        failed = [result.row for result in results if result.status is Status.FAILED]
        failures = np.zeros(len(rows))
        if ran and failed:  # while nothing at all has run, no one value is to blame
            for feature in self._kernel.features:
                values = feature.positions
                suspect = values[failed][~np.isin(values[failed], values[ran])]
                failures = np.maximum(failures, (values[rows, None] == suspect).sum(1))
        return np.asarray(1 / (1 + _BROKEN_PRIOR * (_FAILS_AGAIN**-failures - 1)))

    def _memory_covariance(
        self, rows: Rows, seen: Rows, terms: KernelTerms, doubt: Doubt
    ) -> Floats:
        prior = self._memory
        shares = np.outer(prior.activation_share[rows], prior.activation_share[seen])
        activations = doubt.activations**2 * shares * terms.unmodelled
        sampled = prior.factors[rows] @ prior.factors[seen].T
        return np.asarray(sampled + covariance(terms, doubt.scales) + activations + doubt.offset**2)

    def _memory_variance(self, rows: Rows, doubt: Doubt) -> Floats:
        prior = self._memory
        diagonal = self._kernel.diagonal
        sampled = (prior.factors[rows] ** 2).sum(1)
        variance = sampled + covariance(diagonal, doubt.scales) + doubt.offset**2 + _LIMIT_NOISE**2
        variance += (doubt.activations * prior.activation_share[rows]) ** 2 * diagonal.unmodelled
        return np.asarray(variance)

    def _fits(
        self,
        rows: Rows,
        seen: Rows,
        results: Sequence[Result],
        among: KernelTerms,
        across: KernelTerms,
    ) -> tuple[Floats, Floats]:
        """Gives each row's chance to fit, and for each `oom` the chance that it had been due."""
        prior = self._memory
        peaks = np.array([result.peak_gib or np.nan for result in results]) / prior.capacity[seen]
        measured = np.flatnonzero(peaks > 0.1)  # a small peak is mostly the runtime's own
        # The process has a point for each result's status, and then one for each measured peak.
        points = np.concatenate([np.arange(len(seen)), measured])
        is_peak = np.arange(len(points)) >= len(seen)

        fits = []
        was_full = []
        log_evidence = []
        for doubt in prior.doubts:
            observed = self._memory_covariance(seen, seen, among, doubt)[np.ix_(points, points)]
            observed += doubt.peak_bias**2 * np.outer(is_peak, is_peak)
            memory = ProbitProcess(prior.mean[seen][points], observed)
            for at, source in enumerate(measured, len(seen)):
                memory.observe_value(at, np.log(peaks[source]), _PEAK_NOISE)
            was_full.append(_observe_statuses(memory, results))
            cross = self._memory_covariance(rows, seen, across, doubt)[:, points]
            scores = memory.z_scores(prior.mean[rows], self._memory_variance(rows, doubt), cross)
            fits.append(logistic_cdf(-scores))
            log_evidence.append(np.log(doubt.chance) + memory.log_evidence)
        weights = np.exp(np.array(log_evidence) - max(log_evidence))
        weights /= weights.sum()
        return weights @ fits, weights @ was_full


def _observe_statuses(memory: ProbitProcess, results: Sequence[Result]) -> Floats:
    """Gives for each `oom` the chance that it had been due, and 0 for the other results."""
    was_full = np.zeros(len(results))
    for at, result in enumerate(results):
        if result.status in _FITTED and result.as_planned:
            memory.observe_sign(at, if_below=1.0, if_above=_LIKELIHOOD_FLOOR, noise=_LIMIT_NOISE)
        elif result.status is Status.OOM:
            was_full[at] = memory.observe_sign(
                at, if_below=_FALSE_OOM, if_above=1.0, noise=_LIMIT_NOISE
            )
    return was_full
