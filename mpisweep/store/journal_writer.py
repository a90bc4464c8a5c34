"""Appends to the journal, and puts it back if something else replaces, edits or removes it.

Only the holder of the lease writes. It keeps a copy of the whole journal in memory,
because its open file is no safeguard: an editor may write over it, and NFS makes it stale.
"""

from __future__ import annotations

import contextlib
import os
import re
import time
import uuid
from collections.abc import Iterable
from pathlib import Path

from mpisweep.history.events import Event
from mpisweep.store import journal_format
from mpisweep.store.journal_format import HEADER_START, encode_events, encode_header

_APPENDING = os.O_WRONLY | os.O_CREAT | os.O_APPEND
_HEADER = re.compile(re.escape(HEADER_START) + rb',"format":(\d+)}\n')


class Journal:
    """The journal, open for appending. Its methods raise `OSError`, and leave no partial line."""

    def __init__(self, path: Path, whole: int) -> None:
        """`whole` is the length of its whole lines; a torn one after those is cut off."""
        self._path = path
        self._file = os.open(path, _APPENDING, 0o666)
        self._length = whole
        self.warnings: list[str] = []
        os.ftruncate(self._file, whole)
        content = path.read_bytes()
        self._copy = [content]
        self._stamp = _stamp(os.fstat(self._file))
        if not content or _latest_format(content) < journal_format.FORMAT:
            self._write(encode_header())
            _sync_folder(path.parent)

    def append(self, events: Iterable[Event]) -> None:
        data = encode_events(events, time=round(time.time(), 3))
        if data:
            self.repair()
            self._write(data)

    def is_intact(self) -> bool:
        """Tells whether the path still leads to the file as it was last written here."""
        try:
            return _stamp(self._path.stat()) == self._stamp
        except OSError:
            return False

    def repair(self) -> None:
        """Makes the path hold all that was written again. What else stood there is kept aside."""
        if self.is_intact():
            return
        content = b"".join(self._copy)
        try:
            found = self._path.read_bytes()
        except FileNotFoundError:
            self._put_back(content)
            self.warnings.append(f"{self._path} was removed, and has been written again in full")
        else:
            if found != content:
                self._replace(found, content)
        reopened = os.open(self._path, _APPENDING, 0o666)
        self.close()
        self._file = reopened
        self._stamp = _stamp(os.fstat(reopened))

    def close(self) -> None:
        with contextlib.suppress(OSError):  # all was synced, but a stale file fails to close
            os.close(self._file)

    def _replace(self, found: bytes, content: bytes) -> None:
        aside = self._path.with_name(f"{self._path.name}.replaced-{uuid.uuid4().hex[:6]}")
        aside.write_bytes(found)
        self._put_back(content)
        self.warnings.append(
            f"{self._path} was changed by another program, and has been written again in full; "
            f"the changed file is now {aside.name}"
        )

    def _put_back(self, content: bytes) -> None:
        draft = self._path.with_suffix(".draft")
        with draft.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(self._path)
        _sync_folder(self._path.parent)

    def _write(self, data: bytes) -> None:
        try:
            rest = memoryview(data)
            while rest:
                written = os.write(self._file, rest)
                rest = rest[written:]
            os.fsync(self._file)
        except BaseException:
            with contextlib.suppress(OSError):
                os.ftruncate(self._file, self._length)
            raise
        self._copy.append(data)
        self._length += len(data)
        # With the length that it should have, so that a change during the write is noticed too.
        inode, _, changed_at = _stamp(os.fstat(self._file))
        self._stamp = inode, self._length, changed_at


def _stamp(status: os.stat_result) -> tuple[int, int, int]:
    return status.st_ino, status.st_size, status.st_mtime_ns


def _latest_format(content: bytes) -> int:
    formats = _HEADER.findall(content)
    return max(map(int, formats), default=1)


def _sync_folder(path: Path) -> None:
    with contextlib.suppress(OSError):  # not every file system can sync a folder
        folder = os.open(path, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)
