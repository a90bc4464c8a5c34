"""The ranked lines of a table of results, for one folder or several."""

from __future__ import annotations

import heapq
from collections.abc import Hashable, Iterable, Sequence
from typing import NamedTuple

from mpisweep.base.status import Status
from mpisweep.base.values import Value
from mpisweep.history.record import Record
from mpisweep.results.averages import Averaged
from mpisweep.results.limits import why_it_cannot_win
from mpisweep.results.ranking import STATUS_ORDER, Group
from mpisweep.results.selection import Results

ABSENT = object()  # unlike None, which is a value that an axis can have


class Measure(NamedTuple):
    """A metric's mean, with its standard deviation if there were several runs."""

    value: float
    spread: float | None


class Line:
    """A trial in its place. It keeps what the columns ask of every line."""

    __slots__ = (
        "_own",
        "confirmed",
        "group",
        "metrics",
        "point",
        "record",
        "results",
        "spread",
        "status",
    )

    def __init__(self, results: Results, group: Group, record: Record) -> None:
        self.results = results
        self.group = group
        self.record = record
        self.status = record.status
        self.metrics = record.metrics
        self.spread = record.spread
        self.confirmed = record.confirmed
        self.point = record.point
        self._own = record.trial.point
        is_changed = record.launched and record.launched.fallback
        if is_changed or isinstance(record, Averaged):
            self._own = record.params

    def value(self, name: str) -> Value:
        """Gives an axis, constant, derived value or size, or `ABSENT`."""
        if name in self._own:
            return self._own[name]
        return self.record.values.get(name, self.record.plan.constants.get(name, ABSENT))

    def measure(self, name: str) -> Value:
        """Gives a metric as a `Measure`, or `ABSENT`."""
        if name not in self.metrics:
            return ABSENT
        return Measure(self.metrics[name], self.spread.get(name))

    @property
    def wins(self) -> bool:
        return self.record is self.group.winner

    @property
    def retired(self) -> bool:
        """Whether the trial is no longer in the sweep."""
        return self.record.plan is not self.results.plan

    @property
    def reason(self) -> str:
        """Gives the reason for its status, and the notes on its result."""
        record = self.record
        reason = record.reason
        notes = record.notes
        if notes or record.plan.subject_to:
            reason = "; ".join(filter(None, [reason, why_it_cannot_win(record), *notes]))
        if self.retired:
            return f"(no longer in the sweep) {reason}".strip()
        return reason

    @property
    def wall_s(self) -> float | None:
        ended = self.record.ended
        if ended is None or self.record.ruling:
            return None
        return ended.wall_s


def ranking_key(results: Results, group: Group) -> Hashable:
    """Is equal for those groups, of any folders, whose trials can be ranked together."""
    goal = results.goal
    return goal.group_key(group.values), group.hardware, goal.metric, goal.sign


def blocks_of(folders: Sequence[Results]) -> list[list[Line]]:
    """Gives a block of lines for each group, the best first.

    Several folders' groups with equal values share a block. In it, they are ranked together only
    if they have the same objective and hardware.
    """
    blocks: dict[Hashable, dict[Hashable, list[list[Line]]]] = {}
    for results in folders:
        for group in results.groups:
            block_key: Hashable = results.goal.group_key(group.values)
            if len(folders) == 1:
                block_key = (block_key, group.hardware)
            rankings = blocks.setdefault(block_key, {})
            lines = [Line(results, group, record) for record in group.records]
            rankings.setdefault(ranking_key(results, group), []).append(lines)
    return [_merged(rankings.values()) for rankings in blocks.values()]


def _merged(rankings: Iterable[list[list[Line]]]) -> list[Line]:
    """Interleaves the folders of each ranking by merit, and keeps each folder's own order."""
    lines: list[Line] = []
    for of_each_folder in rankings:
        lines += heapq.merge(*of_each_folder, key=_merit)
    return lines


def _merit(line: Line) -> tuple[int, bool, float]:
    cost = 0.0
    if line.status is Status.OK:
        goal = line.results.goal
        cost = goal.cost(line.metrics.get(goal.metric, 0))
    return STATUS_ORDER[line.status], line.record.unmet is not None, cost


def joined(blocks: Iterable[list[Line]]) -> list[Line]:
    return [line for block in blocks for line in block]


def on_several_kinds_of_hardware(folders: Sequence[Results]) -> bool:
    kinds = {group.hardware for results in folders for group in results.groups}
    return len(kinds - {None}) > 1
