"""Which trials compete with which: those of one group that ran on one kind of hardware."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, replace

from mpisweep.base.values import Table, fingerprint
from mpisweep.history.events import Planned
from mpisweep.history.record import Record
from mpisweep.spec.goal import Goal


@dataclass(frozen=True)
class Competitors:
    """The trials among which one winner is chosen."""

    values: Table  # of the objective's `per`
    hardware: str | None  # None for trials that never ran, where the group has several kinds
    records: list[Record]
    whole: int  # how many trials a configuration has, under `mean_over`


def in_each_group(records: Iterable[Record]) -> list[Record]:
    """Lists a trial once more for each further group that it counts in, with that point."""
    found = []
    for record in records:
        found.append(record)
        for twin in record.trial.twins:
            defined = replace(record.trial, **twin, twins=[])
            defined = replace(defined, notes=[*record.trial.notes, *defined.notes])
            found.append(replace(record, trial=defined))
    return found


def group_records(records: Iterable[Record], plan: Planned) -> list[Competitors]:
    """Splits trials by the goal's groups, and each group by hardware."""
    goal = plan.goal
    found = []
    for members in _by_group(list(records), goal):
        values = goal.group(members[0].searched.values)
        whole = _count_replicates(members, plan)
        for hardware, alike in _by_hardware(members).items():
            found.append(Competitors(values, hardware, alike, whole))
    return found


def by_configuration(records: Iterable[Record]) -> list[list[Record]]:
    """Gathers the trials that differ only in `mean_over`.

    One that `fallback` changed is another configuration.
    """
    alike = defaultdict(list)
    for record in records:
        plan = record.plan
        configuration = plan.goal.configuration({**plan.constants, **record.point})
        alike[id(plan), fingerprint(configuration)].append(record)
    return list(alike.values())


def _by_group(records: list[Record], goal: Goal) -> list[list[Record]]:
    if records and not goal.per:  # a trial's values take time to gather
        return [records]
    groups = defaultdict(list)
    for record in records:
        groups[goal.group_key(record.searched.values)].append(record)
    return list(groups.values())


def _count_replicates(records: list[Record], plan: Planned) -> int:
    """Counts the combinations of `mean_over` among the trials that are still in the sweep."""
    goal = plan.goal
    if not goal.mean_over:
        return 1
    current = [record for record in records if record.plan is plan]
    return len({goal.replicate_key(record.searched.values) for record in current})


def _by_hardware(records: list[Record]) -> dict[str | None, list[Record]]:
    """Splits a group by hardware. Trials that never ran join the rest, if those are of one kind."""
    kinds = {record.launched.hardware for record in records if record.launched}
    if len(kinds) == 1:
        return {kinds.pop(): records}
    by_kind = defaultdict(list)
    for record in records:
        by_kind[_hardware(record)].append(record)
    return by_kind


def _hardware(record: Record) -> str | None:
    if launched := record.launched:
        return launched.hardware
    return None
