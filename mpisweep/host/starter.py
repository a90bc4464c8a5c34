"""The rank's side of its processes: it keeps the spawner and the resident processes.

Starting a job never waits, since the rank must keep joining collectives. A spawner or resident
process that has died is replaced when it is next needed.
"""

from __future__ import annotations

import contextlib
import errno
import subprocess
import time
from collections.abc import Mapping

import psutil

from mpisweep.hardware import commands
from mpisweep.host import tree
from mpisweep.host.channel import Channel, Closed, readable
from mpisweep.host.jobs import Job, Preload, boot_command
from mpisweep.host.lessons import Lesson
from mpisweep.host.monitor import MonitorRequest
from mpisweep.host.resident_handle import Resident

_SPAWNER_S = 30.0  # for the spawner to start and to answer, beyond a query's own deadline


class Starter:
    """Has processes started for a rank, and kills those that lose their guardian."""

    def __init__(self, env: Mapping[str, str]) -> None:
        """Make it before MPI_Init: on some fabrics, a later fork can corrupt registered memory."""
        self._env = dict(env)
        self._residents: list[Resident] = []  # the most recently used last
        self._others: set[int] = set()  # children that are not ours to kill
        self.most_residents = 4
        # The running jobs' guardians and the monitor, each with its process id once it has said so.
        self.guardians: dict[Channel, int | None] = {}
        self.never_warm = ""  # why no further resident process is tried
        self.lessons: dict[str, Lesson] = {}  # by trainer
        tree.become_subreaper()
        self._start_spawner()
        commands.set_runner(self._run_query)

    def _start_spawner(self) -> None:
        self._channel, theirs = Channel.pair()
        self._spawner = subprocess.Popen(
            [*boot_command("spawner"), str(theirs.fileno())],
            env=self._env,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,  # an inherited one would keep mpiexec alive
            stderr=subprocess.DEVNULL,
            pass_fds=[theirs.fileno()],
            start_new_session=True,
        )
        theirs.close()

    def spare_other_children(self) -> None:
        """Call it after MPI_Init, which may have started a daemon of its own."""
        self._others = {child.pid for child in psutil.Process().children()} - {self._spawner.pid}

    def _replace_dead_spawner(self) -> None:
        """Starts a new spawner if need be: the only process that a rank starts after MPI_Init.

        On Linux, `Popen` does that by vfork, which neither copies nor write-protects the rank's
        memory. Giving it `preexec_fn`, `user` or `group` would make it a real fork.
        """
        hung_up = self._channel.ready()  # the spawner sends nothing on this channel
        if not hung_up and self._spawner.poll() is None:
            return
        self._channel.close()
        self._spawner.kill()
        self._spawner.wait()
        for resident in self._residents:  # no subreaper would be left between them and init
            resident.close()
        self._start_spawner()

    def _run_query(self, query: commands.Query) -> commands.Answer:
        """Has the spawner run a short command, and waits. That suits set-up, but not the loop."""
        with contextlib.closing(self.start(query)) as channel:
            if not readable([channel], query.timeout_s + _SPAWNER_S):
                raise subprocess.TimeoutExpired(query.command, query.timeout_s)
            try:
                answer: commands.Answer | Exception = channel.receive()
            except Closed:
                raise OSError(errno.EPIPE, "the spawner died") from None
        if isinstance(answer, Exception):
            raise answer
        return answer

    def start(
        self,
        request: Job | Preload | MonitorRequest | commands.Query,
        resident: Resident | None = None,
    ) -> Channel:
        """Returns a channel to the new process. If that never starts, the channel closes."""
        if resident:
            parent = resident.channel
        else:
            self._replace_dead_spawner()
            parent = self._channel
        ours, theirs = Channel.pair()
        parent.send(request, theirs)
        theirs.close()
        return ours

    def resident(self, request: Preload) -> Resident:
        """Finds or starts a resident process for the request. It may be importing, or unsafe."""
        self._replace_dead_spawner()
        for resident in self._residents:
            resident.poll()
        # An unsafe one is remembered, so that its imports are not tried again.
        self._residents = [one for one in self._residents if one.unsafe or not one.dead]
        found = next((resident for resident in self._residents if resident.serves(request)), None)
        if found:
            self._residents.remove(found)
            found.catch_up(request)
        else:
            found = Resident(request, self.start(request))
            if len(self._residents) >= self.most_residents:
                self._residents.pop(0).close()
        self._residents.append(found)
        return found

    def discard(self, resident: Resident | None) -> None:
        """Kills a resident process, or else the spawner, that has stopped answering."""
        if resident:
            resident.close()
        else:
            self._spawner.kill()

    def kill_strays(self) -> bool:
        """Ends what dead guardians left behind, but no living job. True once nothing is left."""
        for resident in self._residents:
            resident.poll()
        keep = {self._spawner.pid}
        keep_trees = set(self._others)
        # Until each of our own has said who it is, any process might be that one.
        for pid in self.guardians.values():
            if pid is None:
                return False
            keep_trees.add(pid)
        for resident in self._residents:
            if resident.dead:
                continue
            if not resident.processes:
                return False
            pids = {process.pid for process in resident.processes if process.is_running()}
            keep |= pids
            if resident.importing:
                keep_trees |= pids
        return tree.kill_strays(keep, keep_trees)

    def close(self) -> None:
        """Ends the spawner and all that it has started."""
        commands.set_runner(commands.run_here)
        for resident in self._residents:
            resident.close()
        self._residents = []
        for channel in self.guardians:
            channel.close()
        self.guardians = {}
        self._channel.close()
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._spawner.wait(timeout=5)
        deadline = time.monotonic() + 2
        while not self.kill_strays() and time.monotonic() < deadline:
            time.sleep(0.01)
