"""Reads text files as people save them: in any Unicode encoding, with any line ends."""

from __future__ import annotations

import difflib
import itertools
import json
import re
from pathlib import Path

from mpisweep.base.errors import InputError, Place, input_error
from mpisweep.config.plain_values import check_value_count

MAX_BYTES = 32 * 2**20
_SEPARATORS = ",;\t\n[{\\"
_MARKDOWN_FENCE = re.compile(r"(\s*)```\w*[ \t]*(\n.*\n)```", re.S)


def read_text(path: Path, named_by: Place | None = None) -> str:
    """Returns the file's text, with no byte-order mark and every line ended by a line feed.

    `named_by` is the key that gave the path, unless the command line did.
    """
    place = Place(str(path))
    try:
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
    except (OSError, ValueError) as error:
        raise _unreadable(path, named_by, error) from None
    if len(data) > MAX_BYTES:
        message = f"it is larger than {MAX_BYTES >> 20} MiB"
        raise input_error(place, message, "Check that it is the right file.")
    try:
        source = data.decode(json.detect_encoding(data))
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        place = place.child(f"line {line}")
        raise input_error(place, "this is not UTF-8 text", "Save the file as UTF-8.") from None
    return source.replace("\r\n", "\n").replace("\r", "\n")


def read_data(path: Path, named_by: Place | None = None) -> str:
    """Returns the text of a sweep or of cases, without a Markdown fence that was copied with it."""
    source = read_text(path, named_by)
    # A rough count, before a parser fills the memory with values.
    check_value_count(sum(map(source.count, _SEPARATORS)) / 2, Place(str(path)))
    fenced = _MARKDOWN_FENCE.fullmatch(source.rstrip())
    if fenced:
        return fenced[1] + fenced[2]  # every line keeps its number
    return source


def _unreadable(path: Path, named_by: Place | None, error: Exception) -> InputError:
    why = getattr(error, "strerror", error)
    hint = _spelling_hint(path)
    if named_by is None:
        return input_error(Place(str(path)), f"it can't be read: {why}", hint or "Check the path.")
    hint = hint or "Check the path, which is relative to the file that names it."
    return input_error(named_by, f"{path} can't be read: {why}", hint)


def _spelling_hint(path: Path) -> str | None:
    try:
        siblings = [other.name for other in itertools.islice(path.parent.iterdir(), 1000)]
    except (OSError, ValueError):
        return None
    near = difflib.get_close_matches(path.name, siblings, n=1, cutoff=0.8)
    if not near or path.name in siblings:
        return None
    return f"Did you mean '{near[0]}'?"
