"""The rank's handle on one resident process."""

from __future__ import annotations

import contextlib
import time
from dataclasses import replace

import psutil

from mpisweep.host.channel import Channel, Closed
from mpisweep.host.environment import differing_names, is_read_at_start
from mpisweep.host.jobs import Preload, Preloaded, Started

_PRELOAD_S = 600.0


class Resident:
    """It never waits: `poll` takes in whatever the process has said."""

    def __init__(self, request: Preload, channel: Channel) -> None:
        self.channel = channel
        self.processes: list[psutil.Process] = []  # the first, and each fork that tries imports
        self.dead = False
        self._read: frozenset[str] = frozenset()
        self._request = request
        self._ask(request)

    def _ask(self, request: Preload) -> None:
        self.answer: Preloaded | None = None
        self._learnt = request.learnt
        self._deadline = time.monotonic() + _PRELOAD_S
        self.channel.send(request)

    def catch_up(self, request: Preload) -> None:
        """Has it import what has been learnt since it was last asked, unless it is busy."""
        if request.learnt != self._learnt and not self.importing and not self.unsafe:
            self._ask(request)

    @property
    def importing(self) -> bool:
        return self.answer is None

    @property
    def unsafe(self) -> str:
        """Why nothing may be forked from it, once that is known."""
        if self.answer is None:
            return ""
        return self.answer.unsafe

    def poll(self) -> None:
        """Takes in its messages, and gives it up if the imports take too long."""
        try:
            while not self.dead and self.channel.ready():
                self._hear(self.channel.receive())
        except Closed:
            self.close()
        if self.importing and time.monotonic() > self._deadline:
            self.answer = Preloaded(frozenset(), f"preloading took more than {_PRELOAD_S:g} s")
            self.close()

    def _hear(self, message: Started | Preloaded) -> None:
        if isinstance(message, Started):
            with contextlib.suppress(psutil.NoSuchProcess):
                self.processes.append(psutil.Process(message.pid))
        else:
            self.answer = message
            self._read = message.read

    def serves(self, request: Preload) -> bool:
        """Says whether the imports would have come out the same in the request's environment."""
        ours = self._request
        alike = replace(request, env=ours.env, varying=ours.varying, placed=ours.placed)
        if replace(alike, learnt=ours.learnt, unsteady=ours.unsteady) != ours:
            return False
        differing = differing_names(request.env, ours.env) - (request.placed & ours.placed)
        differing |= request.varying - ours.varying
        return not any(name in self._read or is_read_at_start(name) for name in differing)

    def close(self) -> None:
        self.dead = True
        self.channel.close()
        for process in self.processes:
            with contextlib.suppress(psutil.Error):  # psutil makes sure that the id wasn't reused
                process.kill()
