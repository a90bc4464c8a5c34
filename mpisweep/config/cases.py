"""Reads a list of cases from a `.jsonl`, `.json` or `.csv` file."""

from __future__ import annotations

import csv
import io
import json
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from itertools import zip_longest
from pathlib import Path

from mpisweep.config.reading import parse_json, plain, read_data, read_document
from mpisweep.core.problems import Place, Problems, mistake
from mpisweep.core.values import Table, Value, brief

_NUMBER = re.compile(r"[+-]?(?:(?:0|[1-9]\d*)(?:\.\d*)?|\.\d+)(?:[eE][+-]?\d+)?", re.ASCII)
_PLAIN_COUNT = re.compile(r"0|[1-9]\d{0,17}", re.ASCII)
_COMMA_NUMBER = re.compile(r"[+-]?\d+,\d+(?:[eE][+-]?\d+)?", re.ASCII)
_COMMA_GROUPS = re.compile(r"[+-]?[1-9]\d{0,2}(?:,\d{3})+(?:\.\d+)?", re.ASCII)
_POINT_GROUPS = re.compile(r"[+-]?[1-9]\d{0,2}(?:\.\d{3})+(?:,\d+)?", re.ASCII)
_GROUPING_SPACE = re.compile(r"(?<=\d)[\xa0\u2009\u202f'\u2019](?=\d{3})")
_TO_ASCII = {0x2212: "-", **{0xFF00 + n: chr(0x20 + n) for n in range(0x0B, 0x1A)}}  # minus; wide digits
_SPREADSHEET_ERROR = re.compile(r"#(?:DIV/0!|N/A|NAME\?|NULL!|NUM!|REF!|VALUE!|SPILL!)")
_TOTAL = re.compile(r"(?:grand )?totals?:?", re.I)
_NOT_QUITE_A_NUMBER = re.compile(r"\([\d.,]+\)|[\d.,]+-|n/?a|[-\u2013\u2014?]", re.I)
_WORDS = ("true", "false", "null")
_MOST_LINES = 500_000
_UNIT = re.compile(r"-+|\(\D*\)|\[[A-Za-z/%]+\]|")
_Row = tuple[int, list[str]]  # its first line, and its cells
_END = "\x01end"


def read_cases(path: Path, named_by: Place) -> list[Table]:
    place = Place(str(path))
    kind = path.suffix.lower()
    problems = Problems()
    rows: list[tuple[Place, Value]] = []
    if kind in (".csv", ".tsv"):
        rows = _read_csv(_read_lines(path, named_by), place, problems)
    elif kind in (".jsonl", ".ndjson"):
        source = _read_lines(path, named_by)
        if re.match(r"\s*\[", source):
            raise mistake(place, "it holds one list, not an object on each line", "Name the file *.json.")
        for number, line in enumerate(source.split("\n"), 1):
            if line.strip() and not line.lstrip().startswith(("//", "#")):
                with problems.catching():
                    here = place.child(f"line {number}")
                    rows.append((here, parse_json(line.rstrip().removesuffix(","), here)))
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


def _read_lines(path: Path, named_by: Place) -> str:
    source = read_data(path, named_by)
    if source.count("\n") > _MOST_LINES:
        raise mistake(Place(str(path)), f"it has more than {_MOST_LINES:,} lines", "Split the sweep.")
    return source


def _read_csv(source: str, place: Place, problems: Problems) -> list[tuple[Place, Table]]:
    """An empty cell leaves its key out of the case."""
    if declared := re.match(r"sep=([,;|\t])\n", source):
        source, delimiter = source[declared.end() - 1 :], declared[1]
    else:
        delimiter = max(",;\t", key=lambda candidate: _fit(_rows(source[:20_000], candidate, place)))
    *rows, (line, last) = _rows(f"{source}\n{_END}", delimiter, place)
    if last != [_END]:
        raise mistake(place.child(f"line {line}"), "a quote is never closed", 'Close it, or double it: "".')
    rows = _without_title(rows)
    if not rows:
        return []
    (line, header), *body = rows
    if not _fit(rows[:1]) and any(map(_NUMBER.fullmatch, header)):
        raise mistake(place.child(f"line {line}"), "there is no header", "Name the columns in a first row.")
    for name in sorted(name for name, uses in Counter(header).items() if name and uses > 1):
        problems.add(place.child(f"line {line}"), f"two columns are named '{name}'", "Rename one of them.")
    decimal_commas = delimiter != "," and any(_COMMA_NUMBER.fullmatch(c) for _, cells in body for c in cells)
    cases = []
    for position, (line, cells) in enumerate(body):
        here = place.child(f"line {line}")
        with problems.catching():
            if position == 0 and all(map(_UNIT.fullmatch, cells)):
                raise mistake(here, "this row holds units or rules, not a case", "Remove it.")
            if position == len(body) - 1 and position and _TOTAL.fullmatch(cells[0]):
                raise mistake(here, "this row holds totals, not a case", "Remove it.")
            if cells != header:  # as where files were joined
                cases.append((here, _case(header, cells, delimiter, decimal_commas, here)))
    for line, cell in () if problems else _odd_among_numbers(body):
        mend = "Write a plain number, or leave the cell empty for the value in `params`."
        problems.add(place.child(f"line {line}"), f"{brief(cell)} stands in a column of numbers", mend)
    return cases


def _odd_among_numbers(body: list[_Row]) -> Iterator[tuple[int, str]]:
    """A spreadsheet's ways to write a negative or a missing number would reach the trainer as text."""
    for column in zip_longest(*(cells for _, cells in body), fillvalue=""):
        odd = {cell for cell in set(column) if cell and not _looks_numeric(cell)}
        if len(odd) < len(set(column) - {""}) and all(map(_NOT_QUITE_A_NUMBER.fullmatch, odd)):
            yield from ((line, cell) for (line, _), cell in zip(body, column, strict=True) if cell in odd)


def _case(header: list[str], cells: list[str], delimiter: str, decimal_commas: bool, place: Place) -> Table:
    case = {}
    for name, cell in zip_longest(header, cells, fillvalue=""):
        if cell and not name:
            mend = f"Name the column in the one header row, or quote a cell that holds {delimiter!r}."
            raise mistake(place, f"{brief(cell)} stands in a column with no name", mend)
        if cell:
            case[name] = _cell(cell, decimal_commas, place)
    return case


def _rows(source: str, delimiter: str, place: Place) -> list[_Row]:
    reader = csv.reader(io.StringIO(source), delimiter=delimiter, skipinitialspace=True)
    rows, line = [], 1
    try:
        for cells in reader:
            rows.append((line, [cell.strip() for cell in cells]))
            line = reader.line_num + 1
    except csv.Error as error:
        raise mistake(place.child(f"line {line}"), str(error), "Check its quotes.") from None
    return [(line, cells) for line, cells in rows if any(cells) and not cells[0].startswith(("# ", "// "))]


def _fit(rows: list[_Row]) -> int:
    """The right delimiter splits one of the first rows into the most names."""
    return max((sum(map(str.isidentifier, cells)) for _, cells in rows[:5]), default=0)


def _without_title(rows: list[_Row]) -> list[_Row]:
    """A title stands above a row that is more like a header."""
    for position, (_, cells) in enumerate(rows[:5]):
        below = rows[position + 1 :][:6]
        if len(below) < 2:
            return rows[position:]
        if sum(map(bool, cells)) == 1:
            is_title = _fit(below) > _fit([rows[position]])
        else:  # a title with the delimiter in it
            is_title = not _is_names(cells) and any(
                _is_names(names) and _heads_numbers(names, below[at + 1 :])
                for at, (_, names) in enumerate(below[:3])
                if len(names) >= sum(map(bool, cells))
            )
        if not is_title:
            return rows[position:]
    return rows


def _is_names(cells: list[str]) -> bool:
    return all(cell.isidentifier() and cell.lower() not in _WORDS for cell in cells if cell)


def _heads_numbers(names: list[str], rows: list[_Row]) -> bool:
    columns = zip(names, *(cells for _, cells in rows), strict=False)
    return any(name and cells and all(map(_looks_numeric, cells)) for name, *cells in columns)


def _looks_numeric(cell: str) -> bool:
    return bool(_NUMBER.fullmatch(cell) or _COMMA_NUMBER.fullmatch(cell))


def _cell(cell: str, decimal_commas: bool, place: Place) -> Value:
    if _PLAIN_COUNT.fullmatch(cell):  # most cells, and what follows is slow
        return int(cell)
    digits = _GROUPING_SPACE.sub("", cell.translate(_TO_ASCII))
    if _COMMA_GROUPS.fullmatch(digits) or (decimal_commas and _POINT_GROUPS.fullmatch(digits)):
        message = f"{cell} could be a number with decimals or with thousands"
        raise mistake(place, message, "Write the file's numbers with a decimal point and no grouping.")
    if _COMMA_NUMBER.fullmatch(digits):
        if not decimal_commas:
            mend = f"Write {digits.replace(',', '.')}, or [{digits}] for a list."
            raise mistake(place, f"{cell} could be one number or two", mend)
        digits = digits.replace(",", ".")
    if _NUMBER.fullmatch(digits) and len(digits) < 100:
        return int(digits) if digits.lstrip("+-").isdigit() else float(digits)
    if _SPREADSHEET_ERROR.fullmatch(cell):
        raise mistake(place, f"{cell} is a spreadsheet's error", "Mend its formula, and save the file again.")
    if cell.lower() in ("true", "false"):
        return cell.lower() == "true"
    if cell == "null" or cell[0] in '[{"':
        with suppress(ValueError, RecursionError):
            return plain(json.loads(cell), place)
    return cell
