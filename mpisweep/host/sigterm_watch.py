"""Lets a warm worker vouch that it got no SIGTERM, although its trainer would have caught one.

Without that, an exit with 0 may be the trainer's silent answer to being pre-empted, and its verdict
has to wait a second for the same signal to reach mpisweep.
"""

from __future__ import annotations

import atexit
import os
import signal
from typing import Any

from mpisweep.host.worker_notes import WorkerNotes

_MOST_SIGNALS = 4096  # a pipe holds at least so many; with more, some may have been dropped


class SigtermWatch:
    """When the trainer sets its handler, has the interpreter write each signal into a pipe."""

    def __init__(self, notes: WorkerNotes) -> None:
        self._notes = notes
        self._real_signal = signal.signal
        self._pipe: tuple[int, int] | None = None

    def install(self) -> None:
        signal.signal = self._signal
        atexit.register(self._vouch)

    def _signal(self, signalnum: int, handler: Any) -> Any:
        previous = self._real_signal(signalnum, handler)
        if signalnum == signal.SIGTERM and callable(handler) and self._pipe is None:
            self._pipe = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
            trainers_own = signal.set_wakeup_fd(self._pipe[1], warn_on_full_buffer=False)
            if trainers_own != -1:
                signal.set_wakeup_fd(trainers_own)
        return previous

    def _vouch(self) -> None:
        if self._pipe is None:
            return
        reading, writing = self._pipe
        if signal.set_wakeup_fd(-1) != writing:
            return
        try:
            signals = os.read(reading, _MOST_SIGNALS)
        except BlockingIOError:
            signals = b""
        if signal.SIGTERM not in signals and len(signals) < _MOST_SIGNALS:
            self._notes.update(unsignalled=frozenset({os.getpid()}))
