"""Joins the output of a node's processes into one log, a whole line at a time.

Where a node has several workers, each has its own pipe and its lines get the prefix `[proc N] `. So
two workers' lines never run into each other, and a reader knows who printed what.
"""

from __future__ import annotations

import fcntl
import os
from dataclasses import dataclass

_CHUNK = 1 << 16
_PIPE_BYTES = 1 << 20  # where the system doesn't tell a pipe's capacity


def prefix(local_rank: int | str) -> str:
    return f"[proc {local_rank}] "


def whole_lines_end(data: bytes) -> int:
    """Finds where the last whole line ends. A final CR may be half of CR LF, so it ends none."""
    return max(data.rfind(b"\n"), data.rfind(b"\r", 0, -1)) + 1


def redirect_output(descriptor: int) -> None:
    """Sends this process's stdout and stderr to the descriptor."""
    os.dup2(descriptor, 1)
    os.dup2(descriptor, 2)


def _capacity(pipe: int) -> int:
    if hasattr(fcntl, "F_GETPIPE_SZ"):
        return fcntl.fcntl(pipe, fcntl.F_GETPIPE_SZ)
    return _PIPE_BYTES


@dataclass
class _Stream:
    """One pipe's prefix, and the start of a line that has not ended yet."""

    prefix: bytes
    partial: bytes = b""


@dataclass
class _LogCopy:
    """A copy of the log in the trainer's folder, until the trainer removes it or writes to it.

    It is opened for each write, because NFS won't remove a folder in which a file is open.
    """

    path: str  # empty if there is none
    size: int = 0

    def append(self, data: bytes) -> None:
        if self.path and not self._try_to_append(data):
            self.path = ""

    def _try_to_append(self, data: bytes) -> bool:
        flags = os.O_WRONLY | os.O_APPEND | os.O_NOFOLLOW | os.O_NONBLOCK
        try:
            with open(os.open(self.path, flags), "ab") as file:
                if file.tell() != self.size:
                    return False
                self.size += file.write(data)
        except OSError:
            return False
        return True


class Output:
    """A job's pipes, and the log into which the guardian copies them."""

    def __init__(self, log: str, workers: int, log_copy: str = "") -> None:
        """`workers` is how many get a pipe of their own, beside the launcher's."""
        self.error = ""  # why the log can't be written
        self.held_back = False  # output has come that is not a whole line yet
        self._whole_lines = workers > 0
        # Whether lines may gather in the pipe for a moment: it has never been near full, and it is
        # the only one, so no order is lost.
        self.can_wait = workers == 0
        self._streams: dict[int, _Stream] = {}
        self.writing_ends: list[int] = []  # the launcher's first
        for label in ["", *map(prefix, range(workers))]:
            reading, writing = os.pipe()
            os.set_blocking(reading, False)
            self._streams[reading] = _Stream(label.encode())
            self.writing_ends.append(writing)
        self._log = os.open(log, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o666)
        self._log_copy = _LogCopy(log_copy)

    @property
    def pipes(self) -> list[int]:
        return list(self._streams)

    def close(self) -> None:
        """Closes the guardian's side."""
        for descriptor in (self._log, *self._streams):
            os.close(descriptor)

    def copy(self, pipe: int) -> bool:
        """Copies one chunk. False if there was none."""
        stream = self._streams[pipe]
        try:
            data = os.read(pipe, _CHUNK)
        except BlockingIOError:
            return False
        if len(data) >= _CHUNK // 4:
            self.can_wait = False
        if not data:
            self._finish(stream)
            del self._streams[pipe]
            os.close(pipe)
        elif self._whole_lines:
            self._copy_whole_lines(stream, stream.partial + data)
        else:
            self._write(data)
        return bool(data)

    def _copy_whole_lines(self, stream: _Stream, data: bytes) -> None:
        end = whole_lines_end(data)
        if end == 0 and len(data) >= _CHUNK:  # an endless line is broken, to bound our memory
            end = len(data)
        if end == 0:
            self.held_back = True
        stream.partial = data[end:]
        self._write_lines(stream, data[:end])

    def drain(self, *, last: bool = False) -> None:
        """Copies all that has been written so far, however fast more comes."""
        for pipe in self.pipes:
            for _ in range(_capacity(pipe) // _CHUNK + 2):
                if not self.copy(pipe):
                    break
        if last:
            for stream in self._streams.values():
                self._finish(stream)

    def _finish(self, stream: _Stream) -> None:
        self._write_lines(stream, stream.partial)
        stream.partial = b""

    def _write_lines(self, stream: _Stream, data: bytes) -> None:
        if data:
            lines = data.replace(b"\r\n", b"\n").replace(b"\r", b"\n").removesuffix(b"\n")
            self._write(stream.prefix + lines.replace(b"\n", b"\n" + stream.prefix) + b"\n")

    def _write(self, data: bytes) -> None:
        self._log_copy.append(data)
        try:
            while data and not self.error:
                data = data[os.write(self._log, data) :]
        except OSError as error:
            self.error = error.strerror or str(error)
