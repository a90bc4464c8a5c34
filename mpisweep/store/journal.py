"""Reads the journal: a header that gives the format, then one event a line.

A line counts once its line feed is written. Readers pass over a torn last line, and only the holder
of the lease cuts it off.
"""

from __future__ import annotations

import contextlib
import json
from collections.abc import Iterator
from pathlib import Path

from pydantic_core import from_json

from mpisweep.base.errors import InputError, Place, input_error
from mpisweep.base.values import Table, Value
from mpisweep.history.events import Event, RunBegan
from mpisweep.history.replay import History
from mpisweep.store import journal_format
from mpisweep.store.journal_format import HEADER_EVENT, HEADER_START, decode_event

_BUFFER_BYTES = 1 << 18
# What a line raises that is JSON, but not an event that fits its history.
_NONSENSE = (LookupError, TypeError, ValueError, AttributeError)


def read_history(path: Path) -> tuple[History, int]:
    """Gives the history, and the length of the whole lines. A missing journal is an empty one."""
    history = History()
    reader = _Reader(path)
    try:
        for event in reader.events():
            history.take(event)
        history.update_records()
    except _NONSENSE:
        raise _damaged(path, _first_nonsense(path)) from None
    history.unknown_events = reader.unknown
    return history, reader.whole


def _first_nonsense(path: Path) -> int:
    """Replays a damaged journal the slow way, which finds the line that is to blame."""
    history = History()
    reader = _Reader(path)
    with contextlib.suppress(*_NONSENSE):
        for event in reader.events():
            history.apply(event)
    return reader.line


def read_events(path: Path) -> Iterator[Event]:
    return _Reader(path).events()


def first_run(path: Path) -> RunBegan | None:
    return next((event for event in read_events(path) if isinstance(event, RunBegan)), None)


class _Reader:
    """One pass through a journal, which knows how far it has come."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self.line = 0
        self.whole = 0  # the end of the last whole line, in bytes
        self.unknown: set[str] = set()  # the names of the events that this release lacks

    def events(self) -> Iterator[Event]:
        """Gives the events of the whole lines. Only the last lines may be torn."""
        written_in = first_torn = None
        end = 0
        for line in _raw_lines(self._path):
            self.line += 1
            end += len(line)
            record = _parse(line)
            if record is None:
                if self.line == 1 and not _is_torn_header(line):
                    raise _foreign(self._path)
                if line.strip() and not first_torn:
                    first_torn = self.line
                continue
            if first_torn:
                raise _damaged(self._path, first_torn)
            self.whole = end
            if type(record) is dict and record.get("event") == HEADER_EVENT:
                written_in = _format_of(record, self._path)
                continue
            if written_in is None:
                raise _foreign(self._path)
            try:
                event = decode_event(record, written_in)
            except _NONSENSE:
                raise _damaged(self._path, self.line) from None
            if event is None:
                self.unknown.add(record["event"])
            else:
                yield event


def _format_of(header: Table, path: Path) -> int:
    version = header.get("format")
    if not isinstance(version, int) or version < 1:
        raise _foreign(path)
    if version > journal_format.FORMAT:
        message = f"it has format {version}, and this release reads up to {journal_format.FORMAT}"
        raise input_error(Place(str(path), "format"), message, "Upgrade mpisweep.")
    return version


def _raw_lines(path: Path) -> Iterator[bytes]:
    try:
        with path.open("rb", buffering=_BUFFER_BYTES) as file:
            yield from file
    except (FileNotFoundError, NotADirectoryError):
        return
    except OSError as error:
        message = f"it can't be read: {error.strerror}"
        raise input_error(Place(str(path)), message, "Check its permissions.") from None


def _parse(line: bytes) -> Value:
    if not line.endswith(b"\n"):
        return None
    try:
        return from_json(line)  # it is twice as quick, and keeps one copy of a text that recurs
    except ValueError:
        pass  # it refuses a lone surrogate, which stands for a raw byte in a path or a log
    try:
        return json.loads(line)
    except (ValueError, RecursionError):
        return None


def _is_torn_header(line: bytes) -> bool:
    written = line.strip(b"\0\n")
    return HEADER_START.startswith(written[: len(HEADER_START)])


def _damaged(path: Path, line: int) -> InputError:
    hint = "Restore the file, or delete that line and all after it: their trials then run again."
    return input_error(Place(str(path), f"line {line}"), "the journal is damaged", hint)


def _foreign(path: Path) -> InputError:
    message = "this is not a journal of mpisweep's"
    return input_error(Place(str(path)), message, "Choose another output folder.")
