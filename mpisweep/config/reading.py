"""Reads text, JSON and YAML files as people save them, into plain JSON-like values."""

from __future__ import annotations

import codecs
import json
import re
from collections.abc import Iterable
from pathlib import Path

from mpisweep.core.problems import InputError, Place, mistake
from mpisweep.core.values import Table, Value, text

MOST_BYTES = 64 * 2**20
MOST_DEPTH = 64
_MOST_VALUES = 5_000_000
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)


def read_text(path: Path, named_by: Place | None = None) -> str:
    """The file's text, with any byte-order mark gone and every line ended by a line feed."""
    place = Place(str(path))
    try:
        with path.open("rb") as file:
            data = file.read(MOST_BYTES + 1)
    except (OSError, ValueError) as error:
        why = getattr(error, "strerror", error)
        if named_by:
            mend = "Check the path, which is relative to the file that names it."
            raise mistake(named_by, f"{path} can't be read: {why}", mend) from None
        raise mistake(place, f"it can't be read: {why}", "Check the path.") from None
    if len(data) > MOST_BYTES:
        raise mistake(place, f"it is larger than {MOST_BYTES >> 20} MiB", "Check that it is the right file.")
    encoding = next((name for mark, name in _MARKS if data.startswith(mark)), "utf-8-sig")
    if encoding == "utf-8-sig" and b"\0" in data[:2]:
        encoding = "utf-16-be" if data[0] == 0 else "utf-16-le"
    try:
        return data.decode(encoding).replace("\r\n", "\n").replace("\r", "\n")
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise mistake(
            place.child(f"line {line}"), "this is not UTF-8 text", "Save the file as UTF-8."
        ) from None


def read_document(path: Path, named_by: Place | None = None) -> Value:
    source, place = read_text(path, named_by), Place(str(path))
    if not source.strip():
        raise mistake(place, "the file is empty", "`mpisweep init demo` writes an example.")
    return (
        _parse_yaml(source, place) if path.suffix.lower() in (".yaml", ".yml") else parse_json(source, place)
    )


def parse_json(source: str, place: Place) -> Value:
    """JSON, with comments and trailing commas."""

    def table(pairs: Iterable[tuple[str, Value]]) -> Table:
        result: Table = {}
        for key, value in pairs:
            if key in result:
                raise mistake(place, f"the key '{key}' is given twice in one object", "Remove one of them.")
            result[key] = value
        return result

    try:
        try:
            return _plain(json.loads(source, object_pairs_hook=table), place)
        except ValueError:
            import json5  # far slower, so only for the files that need it

            return _plain(json5.loads(source, object_pairs_hook=table), place)
    except ValueError as error:
        message = str(error)
        if found := re.match(r"<string>:(\d+) (.*) at column (\d+)", message, re.S):
            where = f"column {found[3]}" if place.key else f"line {found[1]}, column {found[3]}"
            place = Place(place.file, f"{place.key}, {where}" if place.key else where)
            message = found[2].replace("Unexpected", "unexpected")
        mend = "Look for a missing comma, quote or bracket just before it."
        raise mistake(place, f"this is not JSON: {message}", mend) from None
    except RecursionError:
        raise _too_deep(place) from None


def _parse_yaml(source: str, place: Place) -> Value:
    from ruamel.yaml import YAML
    from ruamel.yaml.error import YAMLError

    yaml = YAML(typ="safe", pure=True)
    yaml.constructor.add_constructor("tag:yaml.org,2002:timestamp", lambda _, node: node.value)
    try:
        return _plain(yaml.load(source), place)
    except (YAMLError, ValueError, TypeError) as error:
        if mark := getattr(error, "problem_mark", None):
            place = place.child(f"line {mark.line + 1}, column {mark.column + 1}")
        message = " ".join(str(getattr(error, "problem", None) or error).split())
        mend = "Check the indentation, and quote text that holds ${, ': ' or ' #'."
        raise mistake(place, f"this is not valid YAML: {message}", mend) from None
    except RecursionError:
        raise _too_deep(place) from None


def _too_deep(place: Place) -> InputError:
    return mistake(place, "its lists and objects are nested too deeply", "Flatten them.")


def _plain(document: Value, place: Place) -> Value:
    """A copy with text keys and JSON's types alone, whatever YAML's aliases and tags made."""
    left = _MOST_VALUES

    def copy(value: Value, depth: int) -> Value:
        nonlocal left
        left -= 1
        if depth > MOST_DEPTH:
            raise _too_deep(place)
        if left < 0:
            raise mistake(place, f"it holds more than {_MOST_VALUES:,} values", "Split the sweep.")
        if isinstance(value, dict):
            return {text(key): copy(item, depth + 1) for key, item in value.items()}
        if isinstance(value, (list, tuple)):
            return [copy(item, depth + 1) for item in value]
        if isinstance(value, str):  # json5 leaves the two halves of an escaped emoji apart
            return (
                value
                if value.isascii()
                else value.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
            )
        if value is None or isinstance(value, (bool, int, float)):
            return value
        raise mistake(place, f"it holds a {type(value).__name__}", "Use text, numbers, lists and objects.")

    return copy(document, 0)
