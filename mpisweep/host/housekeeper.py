"""The guardian's part in clearing leftovers: when to look for them, and whom to let tidy up."""

from __future__ import annotations

import contextlib
import time

import psutil

from mpisweep.host import tree
from mpisweep.host.jobs import Job
from mpisweep.host.leftovers import Leftovers, standing_locks

# Builds happen early, so looks are frequent at first: the pause is a share of the job's age.
_PAUSE_SHARE = 0.1
_SHORTEST_PAUSE_S = 0.1
_LONGEST_PAUSE_S = 5.0
_PAUSE_PER_CPU_S = 500  # keeps looking under 0.2% of a core
_TRACKER_S = 2.0  # for Python's resource tracker to start, if it hasn't yet, and to finish


class Housekeeper:
    """Looks before every signal, and now and then, since a process may also die of itself."""

    def __init__(self, job: Job) -> None:
        self._job = job
        self._leftovers = Leftovers(job.notes)
        self._began = time.monotonic()
        self._next_look = self._began + _SHORTEST_PAUSE_S

    @property
    def pause_s(self) -> float:
        """The time until the next look is due."""
        return self._next_look - time.monotonic()

    def look(self) -> None:
        cpu_before = time.process_time()
        pids = tree.descendant_ids()
        if self._job.marker:
            pids += [process.pid for process in tree.marked({self._job.marker})]
        self._leftovers.look(pids)
        cpu_s = time.process_time() - cpu_before
        now = time.monotonic()
        pause_s = min((now - self._began) * _PAUSE_SHARE, _LONGEST_PAUSE_S)
        self._next_look = now + max(pause_s, _SHORTEST_PAUSE_S, cpu_s * _PAUSE_PER_CPU_S)

    def let_trackers_finish(self) -> None:
        """Kills all but Python's resource trackers, which then remove what was registered."""
        deadline = time.monotonic() + _TRACKER_S
        while self._leftovers.new_segments() and time.monotonic() < deadline:
            spared = [_kill_unless_tracker(pid) for pid in tree.descendant_ids()]
            if not any(spared):
                return
            time.sleep(0.005)

    def clear_up(self, succeeded: bool) -> None:
        """Shared memory that a successful trial has left may be a cache, so it stays."""
        self._leftovers.remove(keep_segments=succeeded)

    def foreign_locks(self) -> tuple[str, ...]:
        """Lists the build locks that are still in the job's way after `clear_up`."""
        if not self._job.processes:
            return ()
        return tuple(standing_locks(self._job.processes[0].env))


def _kill_unless_tracker(pid: int) -> bool:
    """Returns whether the process is a living tracker."""
    with contextlib.suppress(psutil.Error):
        process = psutil.Process(pid)
        if any("resource_tracker import main" in word for word in process.cmdline()):
            return True
        process.kill()
    return False
