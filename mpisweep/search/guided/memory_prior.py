"""The prior over each configuration's memory, as the logarithm of need over capacity.

It is the mean and covariance over many sampled trainers. The constants were tuned on the published
tables that docs/internals/search.md lists.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from mpisweep.search.guided.candidates import Candidates
from mpisweep.search.guided.kernels import Floats
from mpisweep.spec.memory_parts import GIB, memory_parts
from mpisweep.spec.model_keys import SIZE_KEYS
from mpisweep.spec.sweep import MemoryOrder

_TRAINERS = 96  # each has its own factor for each of the `MemoryParts`
_PART_DEVIATIONS = (0.15, 0.15, 0.15, 0.35, 0.5, 0.7, 0.3)  # of those factors' logarithms
_GRADIENTS, _OPTIMIZER, _ACTIVATIONS, _LOGITS, _UNSPLIT, _SCORES = range(1, 7)  # their positions
_USABLE = 0.88  # of a device's memory: the rest goes to the runtime and to fragments


class Doubt(NamedTuple):
    """One opinion of how wrong the estimates are. All but `chance` are standard deviations."""

    chance: float
    offset: float  # of the error that all rows share
    scales: tuple[float, float, float, float]  # of the smooth error, as in `KernelTerms`
    activations: float = 0.0  # of those and the logits, by axes that `model` doesn't know
    peak_bias: float = 0.1  # of the error that all reported peaks share, against the capacity


_CLOSE = (0.03, 0.05, 0.04, 0.03)
_OTHER_AXES_MATTER = (0.05, 0.5, 0.1, 0.1)  # as where one turns on offloading or quantization
_FAR = (0.25, 0.4, 0.2, 0.3)


class MemoryPrior:
    """Its arrays have a row for each configuration."""

    def __init__(self, samples: Floats, doubts: list[Doubt]) -> None:
        self.mean = samples.mean(1)
        # The covariance of two rows is the product of their factors.
        self.factors = ((samples - self.mean[:, None]) / np.sqrt(_TRAINERS)).astype(np.float32)
        self.doubts = doubts  # a mixture, which the results weigh
        self.capacity: Floats = np.full(len(samples), np.nan)  # in GiB, where it is known
        self.activation_share: Floats = np.zeros(len(samples))
        self.loads: Floats | None = None  # columns: the states, activations with logits, and scores


def memory_prior(
    candidates: Candidates, order: MemoryOrder | None, random: np.random.Generator
) -> MemoryPrior:
    if candidates.shapes:
        return _from_model(candidates, random)
    return _from_axes(candidates, order, random)


def _from_model(candidates: Candidates, random: np.random.Generator) -> MemoryPrior:
    known = candidates.known
    parts = np.array([memory_parts(shape) for shape in candidates.shapes]) / GIB
    parts[:, _UNSPLIT] *= ["seq_parallel" not in values for values in known]
    needs = parts @ _trainers(candidates, random).T
    states = parts[:, :_ACTIVATIONS].sum(1)
    passing = parts[:, _ACTIVATIONS] + parts[:, _LOGITS]
    capacity = np.array([_USABLE * values.get("device_memory_gib", np.nan) for values in known])

    if np.isnan(capacity).any() or not all(values.keys() >= SIZE_KEYS for values in known):
        guessed = 2 * np.median(states + passing)
        prior = MemoryPrior(np.log(needs / guessed), _doubts(usual_offset=1.0))
    else:
        usual_offset = 0.4
        if all(values.keys() >= {"zero", "recompute"} for values in known):
            usual_offset = 0.1
        prior = MemoryPrior(np.log(needs / capacity[:, None]), _doubts(usual_offset))
        prior.capacity = capacity
    prior.activation_share = passing / (states + passing)
    prior.loads = np.column_stack([states, passing, parts[:, _SCORES]])
    return prior


def _trainers(candidates: Candidates, random: np.random.Generator) -> Floats:
    """Gives a row of factors for each sampled trainer."""
    factors = random.lognormal(0, _PART_DEVIATIONS, (_TRAINERS, len(_PART_DEVIATIONS)))
    factors[::2, _GRADIENTS] /= 2  # half of the trainers have 16-bit gradients
    if any("lora_rank" in values for values in candidates.known):
        factors[::2, _OPTIMIZER] /= 2  # those for fine-tuning may then keep nothing in 32 bits
    is_old = random.random(_TRAINERS) < candidates.old_chance  # it fuses and splits nothing
    factors[:, _UNSPLIT] *= is_old | (random.random(_TRAINERS) < 0.5)
    factors[:, _SCORES] *= is_old
    return factors


def _doubts(usual_offset: float) -> list[Doubt]:
    return [
        Doubt(0.8, usual_offset, _CLOSE, activations=0.25),
        Doubt(0.06, 1.0, _CLOSE, activations=0.25),  # offloading makes all estimates far too high
        Doubt(0.01, 1.0, _CLOSE, activations=0.25, peak_bias=1.0),  # the capacity is wrong
        Doubt(0.1, max(0.3, usual_offset), _OTHER_AXES_MATTER, activations=0.5),
        Doubt(0.03, 1.0, _FAR, activations=0.5),
    ]


def _from_axes(
    candidates: Candidates, order: MemoryOrder | None, random: np.random.Generator
) -> MemoryPrior:
    """Memory may rise or fall along each axis of numbers, and `prune.memory` may say which."""
    samples = np.full((len(candidates.members), _TRAINERS), -0.7)
    for name, axis in candidates.axes.items():
        if axis.ordered:
            mean, deviation = _slope_prior(name, order)
            slopes = random.normal(mean, deviation, _TRAINERS)
            samples += np.outer(axis.positions - axis.positions.mean(), slopes)
    return MemoryPrior(samples, [Doubt(1.0, 0.7, scales=(0.0, 0.3, 0.3, 0.3))])


def _slope_prior(axis: str, order: MemoryOrder | None) -> tuple[float, float]:
    """Gives the mean and the standard deviation of memory's slope along an axis."""
    if order and axis in order.rises_with:
        return 0.6, 0.3
    if order and axis in order.falls_with:
        return -0.6, 0.3
    return 0.0, 0.5
