"""The columns of a table of results: which there are, and what each holds for a line."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from mpisweep.base.errors import ErrorCollector, Place, suggest
from mpisweep.base.status import Status
from mpisweep.base.values import Value, fingerprint
from mpisweep.history.record import Record
from mpisweep.results.averages import Averaged
from mpisweep.results.leaderboard import ABSENT, Line, on_several_kinds_of_hardware
from mpisweep.results.selection import Results, all_records
from mpisweep.spec.sweep import SIZE_NAMES

_STATUS_WORDS = {status: status.value for status in Status}  # `value` is slow to read


@dataclass(frozen=True)
class Column:
    title: str
    cell: Callable[[Line], Value]
    right: bool = False  # whether it is aligned to the right


def columns_of(
    folders: Sequence[Results],
    lines: Sequence[Line],
    chosen: Sequence[str] = (),
    *,
    titled: bool = False,
) -> list[Column]:
    """Gives the columns that every table has. `chosen` is the names in `--columns`, if any.

    With `titled`, each group has a title, and the columns leave out what that says.
    """
    if chosen:
        axes, metrics = split_chosen(chosen, all_records(folders))
    else:
        axes = axis_names(lines)
        metrics = metric_names(folders, lines)
        if titled:
            axes = [name for name in axes if not _names_every_group(name, folders)]
    columns = []
    if len(folders) > 1:
        columns.append(Column("sweep", lambda line: line.results.label))
    hardware_in_title = titled and len(folders) == 1
    if on_several_kinds_of_hardware(folders) and not hardware_in_title:
        columns.append(Column("hardware", lambda line: line.group.hardware or ABSENT))
    columns += map(_value_column, axes)
    columns.append(Column("status", status_text))
    columns += map(_metric_column, metrics)
    columns.append(Column("runs", lambda line: len(line.record.good_runs), right=True))
    if any(line.confirmed for line in lines):
        columns.append(Column("confirmed", _confirmed))
    if any(line.group.tied for line in lines):
        columns.append(Column("tie", _tie))
    return columns


def _names_every_group(name: str, folders: Sequence[Results]) -> bool:
    return all(name in results.goal.per for results in folders)


def _value_column(name: str) -> Column:
    return Column(name, lambda line: line.value(name))


def _metric_column(name: str) -> Column:
    return Column(name, lambda line: line.measure(name), right=True)


def status_text(line: Line) -> str:
    record = line.record
    if isinstance(record, Averaged) and record.good and not record.complete:
        return f"{line.status} ({len(record.good)} of {record.expected})"
    if record.unmet:
        return f"{line.status} (misses a limit)"
    return _STATUS_WORDS[line.status]


def _confirmed(line: Line) -> Value:
    if line.confirmed:
        return "yes"
    return ABSENT


def _tie(line: Line) -> Value:
    if line.results.tied_with(line.record):
        return "yes"
    return ABSENT


def axis_names(lines: Sequence[Line]) -> list[str]:
    """Lists the groups' names, the axes, then the constants and sizes in which sweeps differ."""
    names = {name: None for line in lines for name in line.results.goal.per}
    names |= {name: None for line in lines for name in line.point}
    names |= dict.fromkeys(_differences_between_sweeps(lines))
    return list(names)


def _differences_between_sweeps(lines: Sequence[Line]) -> list[str]:
    first_of_each: dict[int, Line] = {}
    for line in lines:
        first_of_each.setdefault(id(line.record.plan), line)
    seen: dict[str, set[str]] = defaultdict(set)
    for line in first_of_each.values():
        size = {name: line.value(name) for name in SIZE_NAMES}
        for name, value in (line.record.plan.constants | size).items():
            seen[name].add(fingerprint(value))
    return [name for name, values in seen.items() if len(values) > 1]


def metric_names(folders: Sequence[Results], lines: Iterable[Line]) -> list[str]:
    """Lists the objectives, then the other metrics that any trial has."""
    measured = {name for line in lines for name in line.metrics}
    names = [results.plan.objective for results in folders if results.plan.objective]
    for results in folders:
        names += [name for name in results.plan.metrics if name in measured]
    return list(dict.fromkeys(names))


def split_chosen(chosen: Sequence[str], records: Sequence[Record]) -> tuple[list[str], list[str]]:
    """Checks the names in `--columns`, and sorts them into values and metrics."""
    if not records:
        return list(chosen), []
    metrics = {name for record in records for name in record.plan.metrics}
    values = {name for record in records for name in record.values}
    known = metrics | values
    errors = ErrorCollector()
    for name in chosen:
        if name not in known:
            hint = suggest(name, known)
            errors.add(Place("--columns"), f"there is no value or metric '{name}'", hint)
    errors.raise_any()
    chosen_values = [name for name in chosen if name not in metrics]
    chosen_metrics = [name for name in chosen if name in metrics]
    return chosen_values, chosen_metrics
