"""`objective.mean_over`: the trials that differ only in those axes, seen as one configuration."""

from __future__ import annotations

from dataclasses import dataclass, field, fields, replace

from mpisweep.base.status import Status
from mpisweep.base.values import Table, text
from mpisweep.history.groups import by_configuration
from mpisweep.history.record import Record
from mpisweep.metrics.confidence import Measures, means


@dataclass
class Averaged(Record):
    """A configuration stands in for its trials, with the id and command of the first `ok` one."""

    members: list[Record] = field(default_factory=list)
    expected: int = 0  # how many trials a whole configuration has

    def update(self) -> None:
        super().update()
        self.good_runs = [run for member in self.good for run in member.good_runs]
        self.metrics = means(self.measurements)
        self.confirmed = self.complete and all(member.confirmed for member in self.members)

    @property
    def good(self) -> list[Record]:
        return [member for member in self.members if member.status is Status.OK]

    @property
    def complete(self) -> bool:
        measured = sum(self.plan.objective in member.metrics for member in self.good)
        return measured >= self.expected

    @property
    def point(self) -> Table:
        return self.plan.goal.configuration(super().point)

    @property
    def params(self) -> Table:
        """Only the values on which all of its `ok` trials agree are kept."""
        of_members = [member.params for member in self.good]
        shared = {}
        for name, value in self.plan.goal.configuration(super().params).items():
            if all(params.get(name) == value for params in of_members):
                shared[name] = value
        return shared

    @property
    def measurements(self) -> list[Measures]:
        return [member.metrics for member in self.good]

    @property
    def searched(self) -> Record:
        if not any(member.checks for member in self.members):
            return self
        members = [member.searched for member in self.members]
        return replace(self, nomination=None, checks={}, members=members)

    @property
    def reason(self) -> str:
        if self.good and not self.complete:
            return f"only {len(self.good)} of {self.expected} trials are ok"
        return super().reason


def trials_of(record: Record) -> list[Record]:
    """Lists the trials for which a row stands: under `mean_over`, those that were averaged."""
    if isinstance(record, Averaged):
        return record.members
    return [record]


def averaged(records: list[Record], expected: int) -> list[Record]:
    """Merges trials into configurations, each of which should have `expected` of them."""
    return [_merge(members, expected) for members in by_configuration(records)]


def _merge(members: list[Record], expected: int) -> Averaged:
    first = next((member for member in members if member.status is Status.OK), members[0])
    point = first.plan.goal.configuration(first.point)
    name = ",".join(f"{axis}={text(value)}" for axis, value in point.items())
    own = {one.name: getattr(first, one.name) for one in fields(first) if one.init}
    notes = [note for member in members for note in member.trial.notes]
    own["trial"] = replace(first.trial, name=name or first.plan.name, notes=notes)
    own["attempts"] = sum(member.attempts for member in members)
    return Averaged(**own, members=members, expected=expected)
