"""Orders trials into groups, each with a winner. Nothing is ranked across different hardware."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import takewhile

from mpisweep.base.status import Status
from mpisweep.base.values import Table
from mpisweep.history.events import Planned
from mpisweep.history.groups import group_records
from mpisweep.history.leaders import is_overtaken
from mpisweep.history.record import Record
from mpisweep.results.averages import Averaged, averaged
from mpisweep.results.edges import Edge, edges_of
from mpisweep.results.ties import in_a_tie_with, is_tied, trial_ids
from mpisweep.spec.goal import Goal

STATUS_ORDER = {status: position for position, status in enumerate(Status)}


@dataclass(frozen=True)
class Group:
    """The trials that compete with each other, in their order of merit."""

    values: Table  # of the objective's `per`
    hardware: str | None  # None for trials that never ran, where the group has several kinds
    records: list[Record]  # the best first
    winner: Record | None
    tied: tuple[Record, ...] = ()  # those that can't be told from the winner, the best first
    edges: tuple[Edge, ...] = ()  # of the axes' ranges, where the winner lies on one

    @property
    def tie(self) -> str:
        """Says with whom the winner is tied, and is empty if it won clearly."""
        return in_a_tie_with([rival.trial.name for rival in self.tied])

    @cached_property
    def ties(self) -> dict[str, list[str]]:
        """Gives, by id, the winner's tied rivals, and for each of those the winner."""
        if not self.winner or not self.tied:
            return {}
        winner = [self.winner.trial.trial]
        rivals = [rival.trial.trial for rival in self.tied]
        ties = {trial: winner for rival in self.tied for trial in trial_ids(rival)}
        return ties | dict.fromkeys(trial_ids(self.winner), rivals)


def rank(records: Iterable[Record], plan: Planned) -> list[Group]:
    """Ranks each group. A trial that is no longer in the sweep is listed, but never wins."""
    goal = plan.goal
    records = list(records)
    listed = {record.trial.trial for record in records}
    whole_sweep = listed.issuperset(plan.trials)  # no --only
    groups = []
    for competitors in group_records(records, plan):
        entries = _on_equal_terms(competitors.records, plan)
        if goal.mean_over:
            entries = averaged(entries, competitors.whole)
        ranked = sorted(entries, key=lambda record: _sort_key(record, goal))
        eligible = candidates(ranked, plan)
        winner = next(eligible, None)
        tied: tuple[Record, ...] = ()
        if winner:
            tied = tuple(_tied_with(winner, eligible))
        edges: tuple[Edge, ...] = ()
        if winner and whole_sweep:
            edges = tuple(edges_of(winner, entries))
        values, hardware = competitors.values, competitors.hardware
        groups.append(Group(values, hardware, ranked, winner, tied, edges))
    return groups


def _tied_with(winner: Record, rivals: Iterable[Record]) -> Iterator[Record]:
    plan = winner.plan
    if plan.repeats == 1 and not plan.confirm_repeats and not plan.mean_over:
        return takewhile(partial(is_tied, winner), rivals)  # single runs tie only if they are equal
    return filter(partial(is_tied, winner), rivals)


def _on_equal_terms(records: list[Record], plan: Planned) -> list[Record]:
    """Sets confirming runs aside until all are done, or the first trial to finish would win."""
    if all(record.nomination is None and not record.checks for record in records):
        return records
    current = [record for record in records if record.plan is plan]
    if not any(record.awaits_confirming for record in current) and not is_overtaken(current):
        return records
    return [record.searched if record.confirmed else record for record in records]


def _sort_key(record: Record, goal: Goal) -> tuple[float, ...]:
    value = None
    if record.status is Status.OK:
        value = record.metrics.get(goal.metric)
    incomplete = isinstance(record, Averaged) and not record.complete
    return (
        STATUS_ORDER[record.status],
        value is None,
        record.unmet is not None,
        incomplete,
        not record.confirmed,
        goal.cost(value or 0),
    )


def candidates(ranked: list[Record], plan: Planned) -> Iterator[Record]:
    """Yields the trials that may win."""
    metric = plan.goal.metric
    for record in ranked:
        measured = record.status is Status.OK and record.metrics.get(metric) is not None
        if measured and record.plan is plan and not record.unmet:
            yield record
