"""The kernel of the Gaussian processes, through which one result speaks for other configurations.

The constants were tuned on the published tables that docs/internals/search.md lists.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from mpisweep.base.values import Value, fingerprint
from mpisweep.metrics.definitions import finite

Floats = NDArray[np.floating[Any]]
Rows = NDArray[np.intp]

_GROUP_CORRELATION = 0.6  # of an effect, between groups
_JOINT_FLOOR = 0.3  # of the joint effect, between rows that are far apart on one axis


@dataclass(frozen=True)
class Feature:
    """An axis, or a value of `model`, as a position for each configuration."""

    positions: Floats
    ordered: bool
    modelled: bool = False

    @classmethod
    def of_axis(cls, values: Sequence[Value]) -> Feature:
        """Numbers stand by their rank, so any spacing will do. Other values are categories."""
        numbers = [finite(value) for value in values]
        if None in numbers:
            codes = np.unique([fingerprint(value) for value in values], return_inverse=True)[1]
            return cls(codes.astype(float), ordered=False)
        ranks = np.unique(np.array(numbers), return_inverse=True)[1]
        return cls(2.5 * ranks / max(1, ranks.max()), ordered=True)

    @property
    def levels(self) -> int:
        return len(np.unique(self.positions))

    def between(self, rows: Rows, others: Rows) -> NDArray[np.float32]:
        """Gives the correlations: Matérn 3/2 for numbers, and equality for categories."""
        levels, at = np.unique(self.positions[rows], return_inverse=True)
        distance = np.abs(levels[:, None] - self.positions[others])
        if self.ordered:
            correlation = (1 + distance) * np.exp(-distance)
        else:
            correlation = distance == 0
        return np.asarray(correlation, dtype=np.float32)[at]


class KernelTerms(NamedTuple):
    """The terms that a covariance is a weighted sum of. Each is a matrix over configurations."""

    modelled: Floats  # the sum of the separate effects of what `model` knows
    unmodelled: Floats  # the same for the other axes
    joint: Floats  # the effect of all axes together
    group: Floats


class Kernel:
    """Compares configurations by their features and their groups."""

    def __init__(self, features: Sequence[Feature], groups: Rows) -> None:
        self.features = features
        self._groups = groups
        modelled = sum(feature.modelled for feature in features)
        # The terms of any configuration with itself.
        self.diagonal = KernelTerms(*np.array([modelled, len(features) - modelled, 1.0, 1.0]))

    def between(self, rows: Rows, others: Rows) -> KernelTerms:
        group = (self._groups[rows, None] == self._groups[others]).astype(np.float32)
        modelled = np.zeros_like(group)
        unmodelled = np.zeros_like(group)
        joint = np.ones_like(group)
        for feature in self.features:
            correlation = feature.between(rows, others)
            if feature.modelled:
                modelled += correlation
            else:
                unmodelled += correlation
            joint *= _JOINT_FLOOR + (1 - _JOINT_FLOOR) * correlation
        shared = _GROUP_CORRELATION + (1 - _GROUP_CORRELATION) * group
        return KernelTerms(modelled * shared, unmodelled * shared, joint * shared, group)


def covariance(terms: KernelTerms, scales: Sequence[float]) -> Floats:
    """Sums the terms, given a standard deviation for each."""
    total = sum(scale**2 * term for scale, term in zip(scales, terms, strict=True))
    return np.asarray(total, dtype=float)


def logistic_cdf(z_scores: Floats) -> Floats:
    """Stands in for the normal distribution function, with longer tails."""
    return np.asarray(0.5 + 0.5 * np.tanh(0.85 * z_scores))
