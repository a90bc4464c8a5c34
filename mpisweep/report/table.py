"""Results as plain text: a table for each group, and its winner with the command to reuse it."""

from __future__ import annotations

import shlex
from collections.abc import Sequence

from mpisweep.base.durations import span
from mpisweep.base.values import Value, describe, text
from mpisweep.report.text import (
    counts,
    number,
    padded,
    printable,
    repeat_command,
    short_path,
    shortened,
    spread,
)
from mpisweep.report.winners import (
    command_line,
    confidence_note,
    edge_note,
    how_run,
    name_of,
    tie_note,
)
from mpisweep.results.columns import Column, columns_of
from mpisweep.results.leaderboard import (
    ABSENT,
    Line,
    Measure,
    blocks_of,
    joined,
    on_several_kinds_of_hardware,
)
from mpisweep.results.ranking import Group
from mpisweep.results.selection import Results

_WIDEST_CELL = 40
_LINES_AT_ONCE = 250  # so few that their records stay in the processor's cache for all columns


def render(
    folders: Sequence[Results], chosen: Sequence[str] = (), *, most: int | None = None
) -> list[str]:
    """Gives the lines to print.

    With `most`, each table has only that many of the trials that ran, and no reasons.
    """
    blocks = blocks_of(folders)
    columns = [
        Column("id", lambda line: line.record.trial.trial),
        *columns_of(folders, joined(blocks), chosen, titled=True),
        Column("time", _time, right=True),
    ]
    by_hardware = len(folders) == 1 and on_several_kinds_of_hardware(folders)
    output: list[str] = []
    for block in blocks:
        shown = block
        if most is not None:
            ran = [line for line in block if line.record.launched and not line.record.ruling]
            shown = ran[:most]
        if not shown:
            continue
        title = _title(block[0].group, by_hardware=by_hardware)
        if title:
            output.append(printable(f"== {title}"))
        output += _table(shown, columns, with_reasons=most is None)
        if len(shown) < len(block):
            listed = set(shown)
            output.append(f"and {counts(line.record for line in block if line not in listed)}")
        for line in block:
            if line.wins and line.record.launched:
                output += ["", *_winner(line, labelled=len(folders) > 1)]
        output.append("")
    return output


def _title(group: Group, *, by_hardware: bool) -> str:
    parts = []
    if group.values:
        parts.append(describe(group.values))
    if by_hardware and group.hardware:
        parts.append(f"on {group.hardware}")
    elif by_hardware:
        parts.append("not launched")
    return " ".join(parts)


def _time(line: Line) -> Value:
    wall_s = line.wall_s
    if wall_s is None:
        return ABSENT
    return span(wall_s)


def _cell_text(cell: Value) -> str:
    if cell is ABSENT:
        return "-"
    if not isinstance(cell, Measure):
        return shortened(printable(text(cell)), _WIDEST_CELL)
    if cell.spread is None:
        return number(cell.value)
    return f"{number(cell.value)} +-{spread(cell.spread)}"


def _cell_texts(cells: list[Value]) -> list[str]:
    """Writes a column. Most have few distinct values, each of which is written only once."""
    if not set(map(type, cells)) <= {str, int, type(ABSENT)}:  # 1 and true are equal, yet differ
        return list(map(_cell_text, cells))
    texts = {cell: _cell_text(cell) for cell in set(cells)}
    return list(map(texts.__getitem__, cells))


def _table(lines: Sequence[Line], columns: Sequence[Column], *, with_reasons: bool) -> list[str]:
    texts = [[printable(column.title)] for column in columns]
    reasons = []
    for start in range(0, len(lines), _LINES_AT_ONCE):
        some = lines[start : start + _LINES_AT_ONCE]
        for column, own in zip(columns, texts, strict=True):
            own += _cell_texts(list(map(column.cell, some)))
        reasons += [printable(line.reason) for line in some]
    cells = [padded(own, column.right) for column, own in zip(columns, texts, strict=True)]
    if with_reasons and any(reasons):
        cells.append(iter(["reason", *reasons]))
    return list(map(str.rstrip, map("  ".join, zip(*cells, strict=True))))


def _winner(line: Line, *, labelled: bool) -> list[str]:
    record = line.record
    metric = line.results.goal.metric
    heading = "best"
    if labelled:
        heading += f" in {line.results.label}"
    output = [f"{heading}: {name_of(record)}  {metric}={_cell_text(line.measure(metric))}"]
    for note in (
        confidence_note(record),
        tie_note(line.group),
        edge_note(line.group),
        *record.notes,
    ):
        if note:
            output.append(f"  {note}")
    if record.point:
        output.append(f"  values:  {describe(record.point)}")
    output = list(map(printable, output))
    launched = record.launched
    if launched and launched.command:
        root = line.results.root
        promote = shlex.join(["mpisweep", "promote", short_path(root), record.trial.trial])
        output += [
            f"  command: {command_line(launched, root)}",
            f"           ({how_run(launched)})",
            f"  repeat:  {repeat_command(root, launched.folder)}",
            f"  promote: {promote} -o FOLDER  # with its env and files",
        ]
    return output
