"""A Gaussian process for a loss: a bowl over logarithmic axes, with a smooth surface on top.

It models each result's gap to the best, on a scale from 0 to a ceiling of 1. A run that diverged
stands at the ceiling, so it keeps the search away without drowning the small gaps near the bottom.
The constants were tuned on the learning-rate tables that docs/internals/search.md lists.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from mpisweep.base.values import Value, fingerprint
from mpisweep.metrics.definitions import finite
from mpisweep.search.guided.kernels import Floats, Rows

CEILING = 0.06  # the gap at which a result is just bad, where the gaps are of that order
SURFACE_SCALE = 0.35  # the standard deviation of the smooth surface
BOWL_SCALE = 0.15  # and of the quadratic's coefficients
_BOWL_DEPTH = 0.5  # how much worse the corners are taken to be than the middle
_LENGTH_SCALE = 0.7  # on axes that run from -1 to 1
_CURVATURE = 3.0  # of the scale: the higher, the more of it goes to small gaps
_FEW = 3  # gaps, which don't show their scale yet
_NOISE = 0.015


def scaled(gaps: Floats) -> Floats:
    """Turns the gaps to the best, as shares of the best, into the model's units."""
    ceiling = CEILING
    behind = gaps[np.isfinite(gaps) & (gaps > 0)]
    if len(behind) >= _FEW:  # the results may all lie very close together
        ceiling = min(ceiling, float(behind.max()))
    if len(behind):  # or far apart
        ceiling = max(ceiling, float(np.median(behind)))
    shares = np.minimum(gaps / ceiling, 1)
    return np.asarray(np.log1p(_CURVATURE * shares) / math.log1p(_CURVATURE))


@dataclass(frozen=True)
class LossModel:
    """The prior over one group's configurations."""

    numbers: Floats  # a column for each numeric axis, from -1 to 1
    categories: Rows  # and one for each other axis

    @classmethod
    def of_axes(cls, axes: Sequence[list[Value]], size: int) -> LossModel:
        """Leaves out an axis that only restates another, as steps do that follow from a batch."""
        numbers: list[Floats] = []
        categories = []
        for values in axes:
            column = np.array([finite(value) for value in values], dtype=float)
            numeric = ~np.isnan(column)
            kinds = np.where(numeric, "a number", [fingerprint(value) for value in values])
            codes = np.unique(kinds, return_inverse=True)[1]
            if codes.any():
                categories.append(codes)
            if len(np.unique(column[numeric])) > 1:
                positions = np.zeros(size)
                positions[numeric] = _positions(column[numeric])
                if not any(_restates(positions, other) for other in numbers):
                    numbers.append(positions)
        return cls(np.reshape(numbers, (-1, size)).T, np.reshape(categories, (-1, size)).T)

    @property
    def dimensions(self) -> int:
        return int(self.numbers.shape[1] + self.categories.shape[1])

    def prior_mean(self, rows: Rows) -> Floats:
        """People centre a range on what they expect to work."""
        squares = self.numbers[rows] ** 2
        return np.asarray(_BOWL_DEPTH * squares.sum(1) / max(1, squares.shape[1]))

    def predict(
        self, rows: Rows, seen: Rows, gaps: Floats, doubts: Sequence[float]
    ) -> tuple[Floats, Floats]:
        """Gives the posterior's mean and standard deviation, from the scaled gaps of `seen`.

        Each gap's doubt adds to its noise.
        """
        noise = _NOISE + np.array(doubts)
        inverse = np.linalg.inv(self._covariance(seen, seen) + np.diag(noise**2))
        cross = self._covariance(rows, seen)
        mean = self.prior_mean(rows) + cross @ (inverse @ (gaps - self.prior_mean(seen)))
        prior_variance = _quadratic((self.numbers[rows] ** 2).sum(1)) + SURFACE_SCALE**2
        variance = prior_variance - (cross @ inverse * cross).sum(1)
        return mean, np.sqrt(np.maximum(variance, 0) + _NOISE**2)

    def _covariance(self, rows: Rows, others: Rows) -> Floats:
        squares = np.zeros((len(rows), len(others)))
        for column in self.numbers.T:
            squares += (column[rows, None] - column[others]) ** 2
        for codes in self.categories.T:
            squares += codes[rows, None] != codes[others]
        distance = np.sqrt(5 * squares) / _LENGTH_SCALE
        matern = (1 + distance + distance**2 / 3) * np.exp(-distance)
        products = self.numbers[rows] @ self.numbers[others].T
        return np.asarray(_quadratic(products) + SURFACE_SCALE**2 * matern)


def _quadratic(products: Floats) -> Floats:
    return 1 + BOWL_SCALE**2 * (products + products**2)


def _restates(column: Floats, other: Floats) -> bool:
    ranks, other_ranks = (np.unique(one, return_inverse=True)[1] for one in (column, other))
    return bool((ranks == other_ranks).all() or (ranks == other_ranks.max() - other_ranks).all())


def _positions(column: Floats) -> Floats:
    """Puts an axis on the scale that spreads its values most evenly: mostly, the logarithmic."""
    levels, at = np.unique(column, return_inverse=True)
    scales = []
    if levels[0] > 0:
        scales.append(np.log(levels))
    elif levels[0] == 0 and len(levels) > 2:  # as a weight decay: zero stands one step below
        logarithms = np.log(levels[1:])
        scales.append(np.append(logarithms[0] - np.diff(logarithms).mean(), logarithms))
    if levels[-1] < 1:  # as a momentum: 0.9, 0.99, 0.999
        scales.append(-np.log1p(-levels))
    spread = [2 * (scale - scale[0]) / np.ptp(scale) - 1 for scale in (*scales, levels)]
    even = np.linspace(-1, 1, len(levels))
    return np.asarray(min(spread, key=lambda scale: np.abs(scale - even).sum())[at])
