"""Small pieces of text that several views share: numbers, counts, paths and padded cells."""

from __future__ import annotations

import math
import os
import shlex
from collections.abc import Iterable, Iterator, Sequence
from itertools import repeat
from pathlib import Path

from mpisweep.history.record import Record
from mpisweep.results.progress import count_statuses
from mpisweep.store.paths import OutputFolder

_WIDEST_COLUMN = 80


def printable(line: str) -> str:
    """Replaces control characters with spaces, so that users' text can't drive a terminal."""
    if line.isprintable():
        return line
    spaces = {ord(char): " " for char in line if not char.isprintable()}
    return line.translate(spaces)


def shortened(line: str, most: int) -> str:
    """Cuts the middle out of a long line, since values such as paths tend to differ at the end."""
    if len(line) <= most:
        return line
    half = most // 2
    return f"{line[: half - 3]}...{line[-half:]}"


def number(value: float) -> str:
    """Gives five significant digits, or all the whole digits where that avoids an exponent."""
    if 1e5 <= abs(value) < 1e15:
        return f"{value:.0f}"
    return f"{value:.5g}"


def spread(value: float) -> str:
    """Gives a standard deviation to two significant digits."""
    digits = f"{value:.2g}"
    if math.isinf(float(digits)):  # rounding went past the largest float
        return digits
    return number(float(digits))


def mean_and_spread(mean: float, deviation: float | None) -> str:
    if deviation is None:
        return number(mean)
    return f"{number(mean)} ± {spread(deviation)}"


def plural(count: int, noun: str) -> str:
    if count == 1:
        return f"1 {noun}"
    return f"{count} {noun}s"


def counts(records: Iterable[Record]) -> str:
    """Says how many trials have each status, as in "3 ok, 1 oom"."""
    return ", ".join(f"{count} {status}" for status, count in count_statuses(records).items())


def short_path(path: Path | str) -> str:
    """Gives the path from the working folder, if it lies inside that."""
    relative = os.path.relpath(path)
    if relative.startswith(".."):
        return str(path)
    return relative


def repeat_command(root: str, attempt_folder: str) -> str:
    script = short_path(OutputFolder(Path(root)).attempt(attempt_folder).script())
    return f"sh {shlex.quote(script)}"


def aligned(rows: Sequence[Sequence[str]], right: Sequence[bool]) -> Iterator[list[str]]:
    """Pads the cells of these rows into columns."""
    columns = map(padded, zip(*rows, strict=True), right)
    return map(list, zip(*columns, strict=True))


def padded(cells: Sequence[str], right: bool) -> Iterator[str]:
    """Pads one column. A very long cell sticks out, rather than widen every row."""
    width = min(max(map(len, cells)), _WIDEST_COLUMN)
    if right:
        return map(str.rjust, cells, repeat(width))
    return map(str.ljust, cells, repeat(width))
