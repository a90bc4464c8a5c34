"""The posterior over every configuration's cost, which is lower for a better one.

A cost is a sampled machine's analytic cost, plus a smooth error (a Gaussian process), plus noise;
and a run may be an outlier, slowed by something else. The posterior is a mixture. Each component
fixes a regime, which holds the hyperparameters, and which runs were outliers. Given a component,
all else is exact. Only each regime's likeliest components are kept.

The regimes were tuned on the published tables that docs/internals/search.md lists.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from mpisweep.search.guided.kernels import Floats, Kernel, Rows, covariance
from mpisweep.search.guided.step_time import MACHINES, StepTimes

_DRAWS = 128  # from the posterior, for a prediction
_COMPONENTS = 8  # for each regime
_OFFSET_VARIANCE = 4.0  # of the level that all costs share
_DELAYS = np.array([0.0, 0.25, 1.2])  # added to the cost of an inlier, a mild and a gross outlier
_DELAY_VARIANCES = np.array([0.0, 0.15, 1.0]) ** 2


class Regime(NamedTuple):
    """One setting of the hyperparameters."""

    prior: float
    scales: tuple[float, float, float, float]  # of the smooth error, as in `KernelTerms`
    noise: float
    outlier_rate: float
    analytic_weight: float = 1.0  # 0 where the analytic costs don't apply


# In logarithms of a time.
_ANALYTIC_REGIMES = (
    Regime(0.35, (0.015, 0.07, 0.02, 0.5), noise=0.01, outlier_rate=0.06),
    Regime(0.35, (0.04, 0.1, 0.05, 0.5), noise=0.02, outlier_rate=0.12),
    Regime(0.2, (0.08, 0.15, 0.12, 0.5), noise=0.04, outlier_rate=0.2),
    Regime(0.08, (0.05, 0.1, 0.08, 0.5), noise=0.04, outlier_rate=0.6),
    Regime(0.04, (0.1, 0.15, 0.25, 0.5), noise=0.3, outlier_rate=0.6),  # a crowded network
    Regime(0.02, (0.25, 0.25, 0.25, 0.5), noise=0.03, outlier_rate=0.1, analytic_weight=0.0),
)
# In units of the results' own spread.
_BLACK_BOX_REGIMES = (
    Regime(0.3, (0.6, 0.6, 0.3, 2.0), noise=0.03, outlier_rate=0.05),
    Regime(0.3, (0.5, 0.5, 1.0, 2.0), noise=0.03, outlier_rate=0.05),
    Regime(0.2, (1.2, 1.2, 1.5, 2.0), noise=0.05, outlier_rate=0.1),
    Regime(0.15, (0.4, 0.4, 0.5, 2.0), noise=0.3, outlier_rate=0.15),
    Regime(0.04, (0.05, 0.05, 0.05, 2.0), noise=1.0, outlier_rate=0.05),  # all is noise
    Regime(0.01, (0.005, 0.005, 0.005, 2.0), noise=0.005, outlier_rate=0.05),  # all is the same
)


class Prediction(NamedTuple):
    """Has a row for each configuration, and a column for each draw from the posterior."""

    mean: Floats
    deviation: Floats
    inlier: Floats  # for each draw: the chance that a run is no outlier


class CostPosterior:
    """A mixture of Gaussian processes, updated one observation at a time."""

    def __init__(self, kernel: Kernel, step_times: StepTimes | None) -> None:
        self._kernel = kernel
        self._step_times = step_times
        self.has_analytic_prior = step_times is not None
        self._regimes: Sequence[Regime] = _BLACK_BOX_REGIMES
        self._machines = np.arange(1)
        if step_times:
            self._regimes = _ANALYTIC_REGIMES
            self._machines = np.arange(MACHINES)
        count = len(self._regimes)

        # For each regime:
        self._log_prior = np.log([regime.prior for regime in self._regimes])
        self._term_variances = np.array([regime.scales for regime in self._regimes]) ** 2
        self._noise_variance = np.array([regime.noise for regime in self._regimes]) ** 2
        self._analytic_weight = np.array([regime.analytic_weight for regime in self._regimes])
        outliers = np.array([regime.outlier_rate for regime in self._regimes])
        self._delay_chances = np.column_stack([1 - outliers, outliers / 2, outliers / 2])
        self._prior_variance = _OFFSET_VARIANCE + self._term_variances @ np.array(kernel.diagonal)

        # For each observation:
        self.observations: list[tuple[int, float]] = []  # a row and its cost
        self._analytic = np.zeros((0, len(self._machines)))  # its cost on each machine

        # For each component:
        self._regime = np.arange(count)
        self._log_weights = np.repeat(self._log_prior[:, None], len(self._machines), axis=1)
        self._precision = np.zeros((count, 0, 0))  # the inverse of the observations' covariance
        self._costs = np.zeros((count, 0))  # less the delays

    def _reference(self) -> tuple[int, float]:
        """Costs are kept relative to this row and its cost, which are the first observation's."""
        if self.observations:
            return self.observations[0]
        return 0, 0.0

    def _observed_rows(self) -> Rows:
        return np.array([row for row, _ in self.observations], dtype=int)

    def _analytic_costs(self, rows: Rows, machines: Rows) -> Floats:
        if self._step_times is None:
            return np.zeros((len(rows), len(machines)))
        reference_row, _ = self._reference()
        costs = self._step_times.costs(np.append(rows, reference_row), machines)
        return np.asarray(costs[:-1] - costs[-1])

    def observe(self, observations: Sequence[tuple[int, float]]) -> None:
        """Takes further rows, each with its cost."""
        if not observations:
            return
        before = len(self.observations)
        self.observations += observations
        rows = self._observed_rows()
        analytic = self._analytic_costs(rows[before:], self._machines)
        self._analytic = np.vstack([self._analytic, analytic])
        terms = np.array(self._kernel.between(rows[before:], rows))
        covariances = _OFFSET_VARIANCE + np.tensordot(self._term_variances, terms, 1)
        _, reference_cost = self._reference()
        for at, (_, cost) in enumerate(observations):
            self._update(covariances[:, at, : before + at], cost - reference_cost)

    def _update(self, covariances: Floats, cost: float) -> None:
        """Splits each component by the delay that this run may have had, and keeps the likeliest.

        `covariances` holds, for each regime, those of the new observation with the earlier ones.
        """
        count = covariances.shape[1]
        regime = self._regime
        gain = (self._precision @ covariances[regime, :, None])[:, :, 0]
        explained = (gain * covariances[regime]).sum(1)
        variance = (self._prior_variance + self._noise_variance)[regime] - explained
        variances = variance[:, None] + _DELAY_VARIANCES
        analytic = self._analytic[count] - gain @ self._analytic[:count]
        unexplained = cost - (gain * self._costs).sum(1)
        residual = unexplained[:, None] - self._analytic_weight[regime, None] * analytic

        log_weights = self._split_weights(residual, variances)
        parent, delay = self._likeliest(log_weights)
        self._regime = regime[parent]
        self._log_weights = log_weights[parent, delay] - log_weights.max()
        self._costs = np.column_stack([self._costs[parent], cost - _DELAYS[delay]])

        # The inverse of a matrix that has gained a row and a column.
        border = np.column_stack([gain[parent], -np.ones(len(parent))])
        precision = border[:, :, None] * (border / variances[parent, delay, None])[:, None, :]
        precision[:, :count, :count] += self._precision[parent]
        self._precision = precision

    def _split_weights(self, residual: Floats, variances: Floats) -> Floats:
        """Gives the log weight of each component, delay and machine, after a new observation."""
        log_scale = np.log(self._delay_chances[self._regime]) - 0.5 * np.log(variances)
        log_weights = (residual[:, None, :] - _DELAYS[:, None]).astype(np.float32) ** 2
        log_weights *= (-0.5 / variances)[:, :, None].astype(np.float32)
        log_weights += log_scale[:, :, None].astype(np.float32)
        log_weights += self._log_weights[:, None, :]
        return np.asarray(log_weights)

    def _likeliest(self, log_weights: Floats) -> tuple[Rows, Rows]:
        """Gives the parent and the delay of each regime's likeliest components."""
        ranked = np.argsort(-_logsumexp(log_weights).ravel(), kind="stable")
        regimes = self._regime[ranked // len(_DELAYS)]
        kept = [ranked[regimes == number][:_COMPONENTS] for number in range(len(self._regimes))]
        return np.divmod(np.concatenate(kept), len(_DELAYS))

    def temper(self, weight: float) -> None:
        """Weakens what the observations so far, another group's, say of machine and regime."""
        by_component = _logsumexp(self._log_weights)
        by_machine = weight * (self._log_weights - by_component[:, None])
        numbers = range(len(self._regimes))
        by_regime = np.array([_logsumexp(by_component[self._regime == one]) for one in numbers])
        posterior = np.exp(by_regime - _logsumexp(by_regime))
        blended = np.log(weight * posterior + (1 - weight) * np.exp(self._log_prior))
        tempered = by_component + (blended - by_regime)[self._regime]
        log_weights = by_machine + (tempered - _logsumexp(by_machine))[:, None]
        self._log_weights = log_weights.astype(np.float32)

    def _draw(self) -> tuple[Rows, Rows]:
        """Gives components and machines by systematic sampling, which needs no random numbers."""
        cumulative = np.cumsum(np.exp(self._log_weights - self._log_weights.max(), dtype=float))
        drawn = np.searchsorted(cumulative, (np.arange(_DRAWS) + 0.5) / _DRAWS * cumulative[-1])
        return np.divmod(drawn, len(self._machines))

    def predict(self, rows: Rows) -> Prediction:
        component, machine = self._draw()
        regime = self._regime[component]
        analytic_weight = self._analytic_weight[regime]
        _, reference_cost = self._reference()
        mean = analytic_weight * self._analytic_costs(rows, machine) + reference_cost
        residuals = self._costs[component] - analytic_weight[:, None] * self._analytic.T[machine]
        coefficients = (self._precision[component] @ residuals[:, :, None])[:, :, 0]
        terms = self._kernel.between(rows, self._observed_rows())
        deviation = np.empty_like(mean)
        for number in np.unique(regime):
            draws = regime == number
            cross = _OFFSET_VARIANCE + covariance(terms, self._regimes[number].scales)
            mean[:, draws] += cross @ coefficients[draws].T
            # The regime's likeliest component stands for all of them in the variance.
            likeliest = np.argmax(self._regime == number)
            explained = (cross @ self._precision[likeliest] * cross).sum(1)
            variance = np.maximum(self._prior_variance[number] - explained, 0)
            deviation[:, draws] = np.sqrt(variance + self._noise_variance[number])[:, None]
        return Prediction(mean, deviation, inlier=self._delay_chances[regime, 0])


def _logsumexp(logs: Floats) -> Floats:
    """Sums along the last axis, in logarithms."""
    top = logs.max(-1, keepdims=True)
    return np.asarray(top[..., 0] + np.log(np.exp(np.maximum(logs - top, -60)).sum(-1)))
