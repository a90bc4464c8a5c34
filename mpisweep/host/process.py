"""One job's processes as the rank sees them. `job_states` has their states and transitions."""

from __future__ import annotations

import math
import signal
import time
from dataclasses import replace

import psutil

from mpisweep.hardware import cpus
from mpisweep.host import tree
from mpisweep.host.channel import Channel, Closed
from mpisweep.host.job_states import TRANSITIONS, Event, State
from mpisweep.host.jobs import (
    CleanedUp,
    Exited,
    Job,
    LogFailed,
    PartialOutput,
    Preload,
    Started,
    WarmReport,
    WarmRequest,
)
from mpisweep.host.lessons import Lesson
from mpisweep.host.resident_handle import Resident
from mpisweep.host.starter import Starter

_RESIDENT_TRIES = 3  # after that many deaths of a resident process, the node's jobs start cold
_TRIES = 6  # to get a guardian, where the spawner or the resident process dies just then
_START_S = 30.0  # after that, whatever should have forked the guardian counts as dead
_GUARDIAN_S = 10.0  # for a guardian to answer, beyond its own deadlines


class JobProcesses:
    """Starts a job, hears its guardian and ends it, all without waiting. Call `poll` often."""

    def __init__(self, starter: Starter, job: Job, warm: WarmRequest | str) -> None:
        """`warm` is what `warm_request` gave: how to start warm, or why not to."""
        self._starter = starter
        self._job = job
        self._warm: WarmRequest | None = None
        self._resident: Resident | None = None
        self._lesson: Lesson | None = None
        self._channel: Channel | None = None  # to the guardian
        self._tries = 0
        self._requested_at = 0.0
        self._started_at: float | None = None
        self._give_up_at = math.inf
        self.state = State.WAITING
        self.cold_because = ""
        self.guardian: int | None = None  # its process id
        self.exited: Exited | None = None  # the first exit that we didn't cause
        self.warm_report = WarmReport()
        self.left_out: tuple[str, ...] = ()  # a sentence for each module that isn't kept warm
        self.log_error = ""
        self.unlogged = 0  # signs of output that is not in the log yet
        self.gone: CleanedUp | None = None
        self.wall_s = 0.0
        if warm and starter.never_warm:
            self.cold_because = starter.never_warm
        elif isinstance(warm, str):
            self.cold_because = warm
        else:
            self._warm = warm

    @property
    def warm(self) -> bool:
        return self._warm is not None

    @property
    def lost(self) -> bool:
        """Whether its guardian died, or never came."""
        return self.state in (State.LOST, State.GONE_AFTER_LOSS)

    @property
    def only_holds(self) -> bool:
        """Whether it merely keeps this node for a nested launcher."""
        return not self._job.processes

    @property
    def channels(self) -> list[Channel]:
        """The channels on which its next news comes."""
        if self._channel:
            return [self._channel]
        if self._resident and not self._resident.dead:
            return [self._resident.channel]
        return []

    def poll(self) -> None:
        """Takes every step that is possible now."""
        if self.state is State.WAITING and self._ready_to_start():
            self._request_guardian()
        self._hear_guardian()
        awaits_guardian = self.state in (State.REQUESTED, State.CANCELLED)
        if awaits_guardian and time.monotonic() > self._requested_at + _START_S:
            self._starter.discard(self._resident)  # which closes our channel
        if self.state in (State.CANCELLED, State.ENDING) and self._overdue():
            self._move(Event.OVERDUE)
        if self.state is State.LOST:
            self._clear_up()

    def end(self, grace_s: float) -> None:
        """Has the processes ended: by SIGTERM, and by SIGKILL after the grace period."""
        if self._channel:
            self._channel.send(grace_s)
            allowed_s = grace_s + tree.UNKILLABLE_AFTER_S + _GUARDIAN_S
            self._give_up_at = time.monotonic() + allowed_s
        elif self.state is State.WAITING:
            self.gone = CleanedUp()
        self._move(Event.END)

    def cpu_s(self) -> float:
        """Sums the processor time that its living processes have used or have waited for."""
        if self.guardian is None:
            return 0.0
        try:
            return sum(map(_cpu_s, psutil.Process(self.guardian).children(recursive=True)))
        except psutil.Error:
            return 0.0

    def sigterm_catchers(self) -> set[int]:
        """Finds the processes, other than torchrun, that could answer a SIGTERM with status 0."""
        if self.guardian is None:
            return set()
        pids = tree.descendant_ids(self.guardian)
        if self._job.launcher.uses_torchrun:
            del pids[:1]  # the guardian's first child
        return {pid for pid in pids if _catches(pid, signal.SIGTERM)}

    def _move(self, event: Event) -> None:
        """Follows the table. This is the only place where the state changes."""
        before = self.state
        self.state = TRANSITIONS[before][event]
        if self.state is before:
            return
        if self.state in (State.WAITING, State.LOST, State.GONE):
            self._drop_channel()
        if self.state is State.LOST:
            self._give_up_at = time.monotonic() + tree.UNKILLABLE_AFTER_S

    def _overdue(self) -> bool:
        return time.monotonic() > self._give_up_at

    def _ready_to_start(self) -> bool:
        """Sees to a warm job's resident process. Without a usable one, the job becomes cold."""
        if self._warm is None:
            return True
        if self._resident is None:
            self._resident = self._starter.resident(self._with_lesson(self._warm.preload))
        resident = self._resident
        resident.poll()
        if resident.unsafe:
            self._become_cold(resident.unsafe)
            return True
        if resident.dead:
            self._note_dead_resident()
            return False
        if resident.answer is None:
            return False
        if not resident.serves(self._warm.preload):  # its imports read a variable that differs
            self._resident = None
            return False
        self.left_out = resident.answer.left_out
        return True

    def _with_lesson(self, request: Preload) -> Preload:
        if not request.trainer:
            return request
        self._lesson = self._starter.lessons.setdefault(request.trainer, Lesson(request.env))
        return self._lesson.apply(request)

    def _note_dead_resident(self) -> None:
        self._resident = None
        self._tries += 1
        if self._tries >= _RESIDENT_TRIES:
            self._tries = 0
            self._starter.never_warm = "the preloading process keeps dying"
            self._become_cold(self._starter.never_warm)

    def _become_cold(self, reason: str) -> None:
        self._warm = None
        self._resident = None
        self.cold_because = reason

    def _request_guardian(self) -> None:
        self._tries += 1
        if self._tries > _TRIES:
            self._move(Event.OUT_OF_TRIES)
            return
        self._requested_at = time.monotonic()
        if self._warm:
            learns = bool(self._lesson and not self._lesson.complete)
            job = replace(self._warm.job, learns=learns)
            self._channel = self._starter.start(job, self._resident)
        else:
            self._channel = self._starter.start(self._job)
        self._starter.guardians[self._channel] = None
        self._move(Event.REQUEST)

    def _hear_guardian(self) -> None:
        try:
            while self._channel and self._channel.ready():
                self._hear(self._channel)
        except Closed:
            self._move(Event.HUNG_UP)

    def _hear(self, channel: Channel) -> None:
        message = channel.receive()
        match message:
            case Started(pid):
                self.guardian = pid
                self._starter.guardians[channel] = pid
                self._started_at = time.monotonic()
                self._move(Event.STARTED)
            case Exited() if self.exited is None:
                self.exited = message
            case WarmReport():
                self.warm_report = message
            case PartialOutput():
                self.unlogged += 1
            case LogFailed(reason):
                self.log_error = reason
            case CleanedUp():
                self._finish(message)

    def _clear_up(self) -> None:
        """Does a lost guardian's work, one pass at each call."""
        if self._starter.kill_strays():
            leftover = ""
        elif self._overdue():
            leftover = tree.UNKILLABLE
        else:
            return
        tree.kill_marked([self._job.marker])
        self._finish(CleanedUp(leftover))

    def _finish(self, result: CleanedUp) -> None:
        self.gone = result
        if self._lesson and self.warm:
            succeeded = self.exited is not None and self.exited.code == 0
            self._lesson.learn(self.warm_report.imported, succeeded)
        if self._started_at is not None:
            self.wall_s = time.monotonic() - self._started_at
        self._move(Event.CLEANED_UP)

    def _drop_channel(self) -> None:
        if self._channel:
            self._channel.close()
            self._starter.guardians.pop(self._channel, None)
        self._channel = None
        self._resident = None


def _catches(pid: int, number: int) -> bool:
    mask = cpus.read_setting(f"/proc/{pid}/status").partition("SigCgt:")[2].split()
    return bool(mask) and bool(int(mask[0], 16) >> (number - 1) & 1)


def _cpu_s(process: psutil.Process) -> float:
    times = process.cpu_times()
    return times.user + times.system + cpus.waited_s(process.pid)
