"""How events are written as lines of the journal, in this format and in earlier ones.

A header line gives the format of the lines that follow it. A release may add a field with a
default, or an event that older releases can safely pass over, without a new format. For anything
else it raises `FORMAT` and adds an entry to `MIGRATIONS`. Old lines are never rewritten: they are
migrated as they are read, and a run on an old journal first appends a new header.
"""

from __future__ import annotations

import dataclasses
import io
import json
from collections.abc import Callable, Iterable
from operator import itemgetter

import jsonlines

from mpisweep.base.status import Status
from mpisweep.base.values import Table
from mpisweep.history.events import EVENTS, Event, Launched

FORMAT = 1
HEADER_EVENT = "journal"
HEADER_START = b'{"event":"journal"'

# Each turns a record of that format into one of the next.
MIGRATIONS: dict[int, Callable[[Table], Table]] = {}

_NAMES = {kind: name for name, kind in EVENTS.items()}
_FIELDS = {name: [f.name for f in dataclasses.fields(kind)] for name, kind in EVENTS.items()}
_VALUES_OF = {name: itemgetter(*fields) for name, fields in _FIELDS.items() if len(fields) > 1}
_STATUSES = {status.value: status for status in Status}
_COMPACT = json.JSONEncoder(separators=(",", ":"))


def encode_header() -> bytes:
    return _as_lines([{"event": HEADER_EVENT, "format": FORMAT}])


def encode_events(events: Iterable[Event], time: float) -> bytes:
    return _as_lines(_as_record(event, time) for event in events)


def _as_record(event: Event, time: float) -> Table:
    name = _NAMES[type(event)]
    fields = {key: getattr(event, key) for key in _FIELDS[name]}
    return {"event": name, **fields, "time": time}


def _as_lines(records: Iterable[Table]) -> bytes:
    buffer = io.BytesIO()
    jsonlines.Writer(buffer, dumps=_COMPACT.encode).write_all(records)
    return buffer.getvalue()


def decode_event(record: Table, written_in: int) -> Event | None:
    """Gives the event that a record of that format holds, or None if this release lacks it."""
    if written_in < FORMAT:
        for version in range(written_in, FORMAT):
            record = MIGRATIONS[version](record)
    name = record["event"]
    if name not in EVENTS and name.isidentifier():
        return None
    if name in ("ended", "ruled"):
        record["status"] = _STATUSES[record["status"]]
    try:
        event = EVENTS[name](*_VALUES_OF[name](record))  # much quicker than by name
    except KeyError:  # an earlier release wrote fewer fields
        event = EVENTS[name](**{key: record[key] for key in _FIELDS[name] if key in record})
    if type(event) is Launched and not _has_its_shapes(event):
        raise TypeError("a field has the wrong type")
    return event


def _has_its_shapes(launched: Launched) -> bool:
    has_lists = type(launched.command) is list and type(launched.hosts) is list
    return has_lists and type(launched.versions) is dict
