"""Results as plain text: a table for each group, and its winner with the command to reuse it."""

from __future__ import annotations

import os
import shlex
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path

from mpisweep.core.events import Planned
from mpisweep.core.history import Record
from mpisweep.core.status import Status
from mpisweep.core.values import describe, fingerprint, span, text
from mpisweep.report.ranking import Group


def number(value: float) -> str:
    return f"{value:.0f}" if 1e5 <= abs(value) < 1e15 else f"{value:.5g}"


def printable(line: str) -> str:
    return line if line.isprintable() else "".join(char if char.isprintable() else " " for char in line)


def counts(records: Iterable[Record]) -> str:
    found = Counter(record.status for record in records)
    return ", ".join(f"{found[status]} {status}" for status in Status if found[status])


def short_path(path: Path) -> str:
    relative = os.path.relpath(path)
    return str(path) if relative.startswith("..") else relative


def _aligned(rows: Sequence[Sequence[str]], right: range) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return [
        "  ".join(
            cell.rjust(width) if n in right else cell.ljust(width)
            for n, (cell, width) in enumerate(zip(row, widths, strict=True))
        ).rstrip()
        for row in rows
    ]


def _table(records: list[Record], plan: Planned, axes: list[str], reasons: bool) -> list[str]:
    metrics = sorted(plan.metrics, key=lambda name: name != plan.objective)
    rows = [["id", *axes, "status", *metrics, "time", *(["reason"] if reasons else [])]]
    for record in records:
        point = record.trial.point
        wall_s = record.ended.wall_s if record.ended and not record.ruling else None
        reason = record.reason if record.plan is plan else f"(no longer in the sweep) {record.reason}"
        cells = [
            record.trial.trial,
            *(text(point[axis])[:40] if axis in point else "-" for axis in axes),
            record.status.value,
            *(number(record.metrics[name]) if name in record.metrics else "-" for name in metrics),
            "-" if wall_s is None else span(wall_s),
            *([reason] if reasons else []),
        ]
        rows.append(list(map(printable, cells)))
    return _aligned(rows, right=range(len(axes) + 2, len(axes) + len(metrics) + 3))


def _winner(record: Record, plan: Planned, script: Path) -> list[str]:
    launched, trial = record.launched, record.trial
    assert launched is not None and plan.objective is not None
    nodes = f"{trial.nodes} node(s) x {trial.devices_per_node} device(s)"
    where = (
        f"each process, under torchrun on {nodes}" if launched.launcher == "torchrun" else f"each of {nodes}"
    )
    return [
        f"best: {printable(trial.name)}  {plan.objective}={number(record.metrics[plan.objective])}",
        *([f"  values:  {describe(trial.point)}"] if trial.point else []),
        f"  command: {shlex.join(launched.command)}",
        f"           (run by {where})",
        f"  repeat:  sh {shlex.quote(short_path(script))}",
    ]


def render_groups(groups: list[Group], plan: Planned, root: Path, *, most: int | None = None) -> list[str]:
    """With `most`, only that many of each group's trials that ran, and no reasons."""
    records = [record for group in groups for record in group.records]
    axes = list(
        dict.fromkeys(axis for record in records for axis in record.trial.point if axis not in plan.per)
    )
    several_kinds = len({group.hardware for group in groups} - {None}) > 1
    several_values = len({fingerprint(group.values) for group in groups}) > 1
    lines: list[str] = []
    for group in groups:
        shown = (
            group.records
            if most is None
            else [r for r in group.records if r.launched and not r.ruling][:most]
        )
        if not shown:
            continue
        title = [describe(group.values)] if several_values or group.values else []
        title += [f"on {group.hardware}" if group.hardware else "not launched"] if several_kinds else []
        lines += [f"== {' '.join(title)}"] if title else []
        lines += _table(
            shown, plan, axes, reasons=most is None and any(r.reason or r.plan is not plan for r in shown)
        )
        if len(shown) < len(group.records):
            left = {id(record) for record in shown}
            lines.append(f"and {counts(record for record in group.records if id(record) not in left)}")
        if group.winner and group.winner.launched:
            lines += ["", *_winner(group.winner, plan, root / group.winner.launched.folder / "repeat.sh")]
        lines.append("")
    return lines
