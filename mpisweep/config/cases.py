"""Reads a list of cases from a `.jsonl`, `.json` or `.csv` file."""

from __future__ import annotations

import csv
import io
import json
import re
from pathlib import Path

from mpisweep.config.reading import parse_json, plain, read_document, read_text
from mpisweep.core.problems import Place, Problems, mistake
from mpisweep.core.values import Table, Value, brief

_NUMBER = re.compile(r"[+-]?(?:(?:0|[1-9]\d*)(?:\.\d*)?|\.\d+)(?:[eE][+-]?\d+)?", re.ASCII)
_COMMA_NUMBER = re.compile(r"[+-]?\d+,\d+(?:[eE][+-]?\d+)?", re.ASCII)
_GROUPED = re.compile(r"[+-]?[1-9]\d{0,2}(?:,\d{3})+(?:\.\d+)?", re.ASCII)


def read_cases(path: Path, named_by: Place) -> list[Table]:
    place = Place(str(path))
    kind = path.suffix.lower()
    problems = Problems()
    rows: list[tuple[Place, Value]] = []
    if kind in (".csv", ".tsv"):
        rows = _read_csv(read_text(path, named_by), place, problems)
    elif kind in (".jsonl", ".ndjson"):
        for number, line in enumerate(read_text(path, named_by).split("\n"), 1):
            if line.strip() and not line.lstrip().startswith(("//", "#")):
                with problems.catching():
                    here = place.child(f"line {number}")
                    rows.append((here, parse_json(line, here)))
    elif kind in (".json", ".yaml", ".yml"):
        listed = read_document(path, named_by)
        if not isinstance(listed, list):
            raise mistake(place, "a file of cases holds a list of objects", "Put the cases in [ ].")
        rows = [(place.child(position), case) for position, case in enumerate(listed)]
    else:
        raise mistake(named_by, f"{path} is of no known kind", "Use a .jsonl, .json or .csv file.")
    for here, case in rows:
        if not isinstance(case, dict):
            problems.add(here, f"a case is an object, not {brief(case)}", 'Write it as {"name": value}.')
    if not rows and not problems:
        problems.add(place, "it holds no case", "Add one, or remove `cases` from the sweep.")
    problems.raise_any()
    return [case for _, case in rows]


def _read_csv(source: str, place: Place, problems: Problems) -> list[tuple[Place, Table]]:
    """An empty cell leaves its key out of the case."""
    if declared := re.match(r"sep=(.)\n", source):
        source, delimiter = source[declared.end() - 1 :], declared[1]
    else:
        delimiter = max(",;\t", key=lambda candidate: _fit(_rows(source, candidate, place)))
    rows = _rows(source, delimiter, place)
    widest = max((sum(map(bool, cells)) for _, cells in rows), default=0)
    while widest > 1 and sum(map(bool, rows[0][1])) == 1 and len(rows) > 2 and _is_header(rows[1:]):
        del rows[0]  # a title
    if not rows:
        return []
    (line, header), cases = rows[0], []
    for name in {name for name in header if name and header.count(name) > 1}:
        problems.add(place.child(f"line {line}"), f"two columns are named '{name}'", "Rename one of them.")
    for line, cells in rows[1:]:
        here, case = place.child(f"line {line}"), {}
        for column, cell in enumerate(cells):
            if cell and (column >= len(header) or not header[column]):
                mend = f"Name the column, or quote a cell that holds {delimiter!r}."
                problems.add(here, f"{brief(cell)} stands in a column with no name", mend)
            elif cell:
                with problems.catching():
                    case[header[column]] = _cell(cell, delimiter, here)
        cases.append((here, case))
    return cases


def _rows(source: str, delimiter: str, place: Place) -> list[tuple[int, list[str]]]:
    reader = csv.reader(io.StringIO(source), delimiter=delimiter, skipinitialspace=True)
    try:
        rows = [(reader.line_num, [cell.strip() for cell in cells]) for cells in reader]
    except csv.Error as error:
        raise mistake(place.child(f"line {reader.line_num}"), str(error), "Check its quotes.") from None
    return [(line, cells) for line, cells in rows if any(cells)]


def _names(cells: list[str]) -> int:
    return sum(cell.isidentifier() for cell in cells)


def _fit(rows: list[tuple[int, list[str]]]) -> int:
    """The right delimiter splits one of the first rows into the most names."""
    return max((_names(cells) for _, cells in rows[:5]), default=0)


def _is_header(rows: list[tuple[int, list[str]]]) -> bool:
    return _fit(rows) > 1


def _cell(cell: str, delimiter: str, place: Place) -> Value:
    if _NUMBER.fullmatch(cell) and len(cell) < 100:
        return int(cell) if cell.lstrip("+-").isdigit() else float(cell)
    if _GROUPED.fullmatch(cell):
        message = f"{cell} could be a number with a decimal comma or with thousands"
        raise mistake(place, message, "Write it with a decimal point and no grouping.")
    if delimiter == ";" and _COMMA_NUMBER.fullmatch(cell):
        return float(cell.replace(",", "."))
    if cell.lower() in ("true", "false"):
        return cell.lower() == "true"
    if cell == "null" or cell[0] in '[{"':
        try:
            return plain(json.loads(cell), place)
        except (ValueError, RecursionError):
            pass
    return cell
