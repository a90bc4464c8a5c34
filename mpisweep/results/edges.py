"""Finds the axes on whose edge a winner lies, so that a wider range might hold a better one."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from mpisweep.base.values import Table, is_number
from mpisweep.history.record import Record

_MIN_VALUES = 3  # of two, either is an edge
_NO_SCALE = re.compile(r"zero|stage|level|seed|bits|(^|_)(id|idx|index|run|row|fold|repeat)$")
_SHARE = re.compile(r"frac|ratio|prob|dropout|momentum|beta|warmup|cooldown|smoothing|top_p")
_DEGREE = re.compile(r"(^|_)[tpdce]p($|_)|parallel")
_BY_HARDWARE = ("nodes", "devices_per_node", "world_size", "gpus")


class Edge(NamedTuple):
    axis: str
    value: float
    end: str  # "lowest" or "highest"


def edges_of(winner: Record, group: Sequence[Record]) -> Iterator[Edge]:
    """Values that ran out of memory, or were pruned or skipped, count as part of the range."""
    plan = winner.plan
    point = winner.point
    points = [record.trial.point for record in group if record.plan is plan]
    metric = plan.goal.metric
    best = winner.metrics[metric]
    equals = [record for record in group if record.metrics.get(metric) == best and record.runs]
    for axis, value in point.items():
        if axis not in winner.trial.point or not is_number(value):
            continue
        if _NO_SCALE.search(axis.lower()) or axis in _BY_HARDWARE or axis in plan.computed_axes:
            continue
        if any(record.point.get(axis) != value for record in equals):
            continue  # another value does exactly as well
        values = {one[axis] for one in points if type(one.get(axis)) in (int, float)}
        if len(values) < _MIN_VALUES:
            continue
        values.update(plan.ruled_out_ends.get(axis, ()))
        if value == min(values) and _can_fall(value, values):
            yield Edge(axis, value, "lowest")
        if value == max(values) and _can_rise(axis.lower(), value, winner.values):
            yield Edge(axis, value, "highest")


def _can_fall(value: float, values: set[float]) -> bool:
    is_a_count = all(isinstance(one, int) for one in values)
    return value != 0 and not (value == 1 and is_a_count)


def _can_rise(axis: str, value: float, others: Table) -> bool:
    if _DEGREE.search(axis):
        return bool(2 * value <= others["world_size"])
    return value != 1 or not _SHARE.search(axis)
