"""Orders trials into groups, each with its own winner. Nothing is ranked across different hardware."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

from mpisweep.core.events import Planned
from mpisweep.core.history import Record
from mpisweep.core.status import Status
from mpisweep.core.values import Table, fingerprint
from mpisweep.report.averages import Averaged, averaged

_ORDER = {status: position for position, status in enumerate(Status)}


@dataclass(frozen=True)
class Group:
    values: Table  # of the objective's `per`
    hardware: str | None  # None for trials that never ran, where the group has several kinds
    records: list[Record]  # the best first
    winner: Record | None


def rank(records: Iterable[Record], plan: Planned) -> list[Group]:
    """A trial that is no longer in the sweep is listed, but never wins."""

    def score(record: Record) -> float | None:
        value = record.metrics.get(plan.objective or "") if record.status is Status.OK else None
        return value if value is None or not plan.maximize else -value

    def order(record: Record) -> tuple[int, bool, bool, float]:
        lacks_some, value = isinstance(record, Averaged) and not record.complete, score(record)
        return _ORDER[record.status], value is None, lacks_some, value or 0

    by_values: dict[str, tuple[Table, list[Record]]] = {}
    for record in records:
        values = {name: record.values.get(name) for name in plan.per}
        by_values.setdefault(fingerprint(values), (values, []))[1].append(record)
    groups = []
    for values, members in by_values.values():
        kinds = list(dict.fromkeys(record.launched.hardware for record in members if record.launched))
        by_hardware: dict[str | None, list[Record]] = {}
        for record in members:
            hardware = record.launched.hardware if record.launched else kinds[0] if len(kinds) == 1 else None
            by_hardware.setdefault(hardware, []).append(record)
        expected = len(
            {fingerprint([r.values.get(name) for name in plan.mean_over]) for r in members if r.plan is plan}
        )
        for hardware, alike in by_hardware.items():
            ranked = sorted(averaged(alike, expected) if plan.mean_over else alike, key=order)
            winner = next((r for r in ranked if r.plan is plan and score(r) is not None), None)
            groups.append(Group(values, hardware, ranked, winner))
    return groups


def mixtures(records: Iterable[Record]) -> list[str]:
    """Warnings about results that did not all come from the same hardware and code."""
    ran = [
        r.launched for r in records if r.launched and r.launched.hosts and r.status in (Status.OK, Status.OOM)
    ]
    warnings = []
    hardware = sorted({launched.hardware for launched in ran})
    if len(hardware) > 1:
        warnings.append(f"trials ran on different hardware ({'; '.join(hardware)}), and are ranked apart")
    seen: dict[str, set[str | None]] = {}
    for launched in ran:
        script = " ".join(launched.command[:3] if "-m" in launched.command[:2] else launched.command[:2])
        libraries = {name: version for name, version in launched.versions.items() if name != "mpisweep"}
        for what, version in {
            **libraries,
            "the git revision": launched.revision,
            script: launched.script_hash,
        }.items():
            seen.setdefault(what, set()).add(version)
    if mixed := [what for what, versions in seen.items() if len(versions) > 1]:
        mend = "if that matters, change `version` or add --rerun all"
        warnings.append(
            f"these results come from mixed code: {', '.join(mixed[:4])} changed between trials; {mend}"
        )
    return warnings
