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
from mpisweep.report.averages import Averaged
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


def _measure(record: Record, name: str) -> str:
    value, spread = record.metrics.get(name), record.spread.get(name)
    return "-" if value is None else number(value) + ("" if spread is None else f" +-{spread:.2g}")


def _table(records: list[Record], plan: Planned, axes: list[str], reasons: bool) -> list[str]:
    metrics = sorted(plan.metrics, key=lambda name: name != plan.objective)
    metrics = [name for name in metrics if name == plan.objective or any(name in r.metrics for r in records)]
    runs = plan.repeats > 1 or any(isinstance(record, Averaged) for record in records)
    rows = [
        [
            "id",
            *axes,
            "status",
            *metrics,
            *(["runs"] if runs else []),
            "time",
            *(["reason"] if reasons else []),
        ]
    ]
    for record in records:
        point = {**record.plan.constants, **record.point}
        wall_s = record.ended.wall_s if record.ended and not record.ruling else None
        reason = record.reason if record.plan is plan else f"(no longer in the sweep) {record.reason}"
        cells = [
            record.trial.trial,
            *(text(point[axis])[:40] if axis in point else "-" for axis in axes),
            record.status.value,
            *(_measure(record, name) for name in metrics),
            *([str(len(record.good_runs))] if runs else []),
            "-" if wall_s is None else span(wall_s),
            *([reason] if reasons else []),
        ]
        rows.append(list(map(printable, cells)))
    return _aligned(rows, right=range(len(axes) + 2, len(axes) + len(metrics) + runs + 3))


_RUN_BY = {
    "torchrun": "by each process, under torchrun on",
    "direct": "by each process on",
    "node": "once on each of",
    "head": "once, on the first of",
}


def _winner(record: Record, plan: Planned, root: Path) -> list[str]:
    launched = record.launched
    assert launched is not None and plan.objective is not None
    name = printable(record.trial.name)
    if isinstance(record, Averaged):
        name += f" (mean over {', '.join(plan.mean_over)})"
    lines = [f"best: {name}  {plan.objective}={_measure(record, plan.objective)}"]
    lines += [f"  values:  {describe(record.point)}"] if record.point else []
    if launched.command:
        nodes, devices = launched.size
        script = root / launched.folder / "repeat.sh"
        lines += [
            f"  command: {shlex.join(launched.command)}",
            f"           (run {_RUN_BY[launched.launcher]} {nodes} node(s) x {devices} device(s))",
            f"  repeat:  sh {shlex.quote(short_path(script))}",
        ]
    return lines


def render_groups(groups: list[Group], plan: Planned, root: Path, *, most: int | None = None) -> list[str]:
    """With `most`, only that many of each group's trials that ran, and no reasons."""
    records = [record for group in groups for record in group.records]
    axes = list(dict.fromkeys(axis for record in records for axis in record.point if axis not in plan.per))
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
            lines += ["", *_winner(group.winner, plan, root)]
        lines.append("")
    return lines
