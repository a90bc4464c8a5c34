"""Which points are at least as heavy as which, by `prune.memory`.

Points that are equal on every axis outside `prune.memory` form a family. Only inside a family can
one point's out-of-memory say anything of another.
"""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence

from mpisweep.base.values import Value, fingerprint, is_number
from mpisweep.planning.plan import Plan, Trial
from mpisweep.spec.sweep import SIZE_NAMES, MemoryOrder

Weights = tuple[int, ...]  # a point's rank on each axis of `prune.memory`; higher is heavier

_MISSING = ("missing",)


class _Family:
    """Points that can be compared. A set of them is a bit mask, with a bit for each member."""

    def __init__(self) -> None:
        self.members: list[Trial] = []
        self.weights: list[Weights] = []
        self.taken = 0  # the mask of those that have been given out as too heavy
        self._masks: dict[tuple[int, int], int] = {}  # by axis and least weight

    def at_least(self, lightest: Weights) -> int:
        """Gives the mask of the members that are at least so heavy on every axis."""
        mask = (1 << len(self.members)) - 1
        for axis, least in enumerate(lightest):
            mask &= self._axis_mask(axis, least)
        return mask

    def _axis_mask(self, axis: int, least: int) -> int:
        if (axis, least) not in self._masks:
            digits = ["0"] * len(self.weights)
            for position, weights in enumerate(self.weights):
                if weights[axis] >= least:
                    digits[position] = "1"
            self._masks[axis, least] = int("".join(reversed(digits)), 2)
        return self._masks[axis, least]

    def members_in(self, mask: int) -> list[Trial]:
        lowest_bit_first = f"{mask:b}"[::-1]
        return [self.members[bit.start()] for bit in re.finditer("1", lowest_bit_first)]


class MemoryRanking:
    """The partial order of a plan's trials by the memory that they need."""

    def __init__(self, plan: Plan, order: MemoryOrder) -> None:
        directions = dict.fromkeys(order.rises_with, 1) | dict.fromkeys(order.falls_with, -1)
        named = {*directions, *order.ignores}
        other_axes = [axis for axis in plan.sweep.space.axes if axis not in named]
        weight_columns = []
        key_columns: list[list[Hashable]] = []
        for axis in other_axes:
            key_columns.append([fingerprint(trial.point.get(axis)) for trial in plan.trials])
        for name, direction in directions.items():
            values = [_value(plan, trial, name) for trial in plan.trials]
            ranks = _ranks(plan.sweep.space.listed.get(name, []) + values)
            weight_columns.append([direction * ranks[fingerprint(value)] for value in values])
            # A point that lacks a weighed axis can be compared only with others that lack it.
            key_columns.append([value is _MISSING for value in values])

        self._weights: dict[str, Weights] = {}
        self._families: dict[str, _Family] = {}
        families: defaultdict[Hashable, _Family] = defaultdict(_Family)
        count = len(plan.trials)
        rows = plan.trials, _rows(key_columns, count), _rows(weight_columns, count)
        for trial, key, weights in zip(*rows, strict=True):
            family = families[key]
            family.members.append(trial)
            family.weights.append(weights)
            self._families[trial.id] = family
            self._weights[trial.id] = weights

    def take_at_least_as_heavy(self, trial: Trial) -> list[Trial]:
        """Gives the points that are at least as heavy, but none that an earlier call gave."""
        family = self._families[trial.id]
        fresh = family.at_least(self._weights[trial.id]) & ~family.taken
        family.taken |= fresh
        return family.members_in(fresh)

    def lighter_first(self, trials: list[Trial]) -> list[Trial]:
        """Each family keeps its places in the list, and fills them from its lightest point up."""
        members: defaultdict[_Family, list[Trial]] = defaultdict(list)
        for trial in trials:
            members[self._families[trial.id]].append(trial)
        ordered = {
            family: iter(sorted(own, key=lambda trial: self._weights[trial.id]))
            for family, own in members.items()
        }
        return [next(ordered[self._families[trial.id]]) for trial in trials]


def _rows(columns: Sequence[Sequence[Value]], count: int) -> Iterable[tuple[Value, ...]]:
    if not columns:
        return [()] * count
    return zip(*columns, strict=True)


def _value(plan: Plan, trial: Trial, name: str) -> Value:
    if name in trial.point and name not in SIZE_NAMES:
        return trial.point[name]
    scope = plan.scope(trial)
    if name in scope or name in plan.names.derive:
        return scope[name]
    return _MISSING


def _ranks(listed: list[Value]) -> dict[str, int]:
    """Values rank as first listed, but numbers, and booleans, rank by size among themselves."""
    distinct = list({fingerprint(value): value for value in listed}.values())
    for is_of_kind in (is_number, _is_boolean):
        positions = [at for at, value in enumerate(distinct) if is_of_kind(value)]
        by_size = sorted(distinct[at] for at in positions)
        for at, value in zip(positions, by_size, strict=True):
            distinct[at] = value
    return {fingerprint(value): rank for rank, value in enumerate(distinct)}


def _is_boolean(value: Value) -> bool:
    return isinstance(value, bool)
