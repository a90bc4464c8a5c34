"""The guardian of one attempt on one node starts the job, logs its output and ends its whole tree.

It says `CleanedUp` only when `waitpid` finds no child. If the rank's channel closes, it kills the
tree at once. The only order that it takes is a grace period, which means "end it".
"""

from __future__ import annotations

import contextlib
import math
import os
import pickle
import shutil
import signal
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import replace
from typing import NoReturn

from mpisweep.hardware import cpus
from mpisweep.host import direct, torchrun, tree
from mpisweep.host.channel import Channel, Closed, readable
from mpisweep.host.housekeeper import Housekeeper
from mpisweep.host.jobs import (
    CleanedUp,
    Exited,
    Job,
    LogFailed,
    PartialOutput,
    Process,
    Started,
    WorkerMain,
    boot_command,
)
from mpisweep.host.output import Output, redirect_output
from mpisweep.host.worker_notes import START_UP_PAUSE_S, read_report

NESTED_GRACE_S = 2.0  # for a nested launcher, when the rank has died
_LINGER_S = 0.2  # for a `tee` or the like to finish after the job's first process has
_DYING_S = 0.05  # for a killed process group to go, before we search for what is left
_GATHER_S = 0.1  # a wake for each line of a trainer with short steps would cost it 1% of a core
_PARTIAL_OUTPUT_EVERY_S = 0.25

# Runs in the job's first process, given the guardian's channel and the workers' pipes.
# It returns only in a warm worker.
Launch = Callable[[Job, Channel, list[int]], WorkerMain]


def guard(job: Job, rank: Channel, launch: Launch) -> WorkerMain:
    """Makes a freshly forked process the job's guardian. It returns only in a warm worker."""
    os.setsid()
    tree.become_subreaper()
    tree.outlast_signals()
    rank.send(Started(os.getpid()))
    output = _open_output(job, rank)
    if job.warm or job.launcher.uses_torchrun:  # left to itself, torchrun leaves a folder behind
        with contextlib.suppress(OSError):
            job = replace(job, scratch=tempfile.mkdtemp(prefix="mpisweep-"))
    from_job, to_guardian = Channel.pair()
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    housekeeper = Housekeeper(job)
    first_pid = os.fork()
    if first_pid:
        to_guardian.close()
        for descriptor in output.writing_ends:
            os.close(descriptor)
        _Guardian(job, first_pid, rank, from_job, output, housekeeper).run()

    # From here on, this is the job's first process.
    os.setsid()
    for guardians_own in (rank, from_job, output):
        guardians_own.close()
    shared_pipe, *worker_pipes = output.writing_ends
    redirect_output(shared_pipe)
    os.close(shared_pipe)
    tree.default_signals()
    while not job.processes:  # it only holds this node for a nested launcher
        signal.pause()
    return launch(job, to_guardian, worker_pipes)


def _open_output(job: Job, rank: Channel) -> Output:
    """Opens the log and the pipes. If it can't, it tells the rank and exits."""
    workers = 0
    if job.launcher.starts_workers and job.devices > 1:
        workers = job.devices
    try:
        return Output(job.log, workers, job.log_copy)
    except OSError as error:
        rank.send(LogFailed(error.strerror or str(error)))
        rank.send(CleanedUp())
        os._exit(0)


def launch_cold(job: Job, guardian: Channel, pipes: list[int]) -> WorkerMain:
    """Executes the job's commands as new programs, and so never returns."""
    if job.launcher.forks_each_process:
        return direct.start_each(job, guardian, pipes, _execute)
    process = job.processes[0]
    if job.launcher.uses_torchrun:
        for descriptor in (guardian.fileno(), *pipes):
            os.set_inheritable(descriptor, True)
        command = [*boot_command("torchrun"), *torchrun.cold_arguments(job, guardian, pipes)]
        process = replace(process, command=command)
    return _execute(process)


def _execute(process: Process) -> NoReturn:
    """Executes the command, or exits as a shell would if it can't be run."""
    command = process.command
    cpus.bind(process.cpus)
    try:
        os.execvpe(command[0], command, process.env)
    except OSError as error:
        print(f"error: {command[0]} can't be run: {error.strerror}", file=sys.stderr, flush=True)
        if isinstance(error, FileNotFoundError):
            os._exit(127)
        os._exit(126)


class _Guardian:
    """The guardian's loop, which waits for output, messages and the ends of its children."""

    def __init__(
        self,
        job: Job,
        first_pid: int,
        rank: Channel,
        from_job: Channel,
        output: Output,
        housekeeper: Housekeeper,
    ) -> None:
        self._job = job
        self._first_pid = first_pid
        self._rank = rank
        self._from_job = from_job
        self._output = output
        self._housekeeper = housekeeper
        self._succeeded = False
        self._had_grace = False
        self._open_channels = {channel.fileno(): channel for channel in (rank, from_job)}
        self._kill_at: float | None = None
        self._told_to_end = False  # from then on, exits are our doing and are not reported
        self._first_reaped = False  # from then on, its id may be another process's
        self._partial_output_sent_at = 0.0
        self._log_error_sent = False
        self._warm_report_due = time.monotonic() + START_UP_PAUSE_S
        self._child_ended, writing = os.pipe()
        os.set_blocking(writing, False)
        signal.set_wakeup_fd(writing, warn_on_full_buffer=False)
        signal.signal(signal.SIGCHLD, lambda *_: None)

    def run(self) -> NoReturn:
        try:
            while self._reap() and not self._time_to_kill():
                self._wait()
        finally:
            leftover = self._kill_all()
        self._housekeeper.clear_up(self._succeeded)
        foreign_locks: tuple[str, ...] = ()
        if self._had_grace:
            foreign_locks = self._housekeeper.foreign_locks()
        self._hear_all(self._rank)
        self._hear_all(self._from_job)
        self._output.drain(last=True)
        self._report_output()
        self._report_warm_start()
        if self._job.scratch:
            shutil.rmtree(self._job.scratch, ignore_errors=True)
        self._rank.send(CleanedUp(leftover, foreign_locks))
        os._exit(0)

    def _time_to_kill(self) -> bool:
        return self._kill_at is not None and time.monotonic() >= self._kill_at

    def _is_open(self, channel: Channel) -> bool:
        return channel.fileno() in self._open_channels

    def _kill_all(self) -> str:
        """Kills every process of the job. Returns a warning if one survives."""
        with contextlib.suppress(OSError):
            self._housekeeper.look()
            self._housekeeper.let_trackers_finish()
            self._kill_group()
        descendants_killed = tree.kill_descendants()
        marked_killed = tree.kill_marked([self._job.marker])
        if descendants_killed and marked_killed:
            return ""
        return tree.UNKILLABLE

    def _kill_group(self) -> None:
        """Spares a search through all processes, as a plain command's group is often its tree."""
        if sys.platform != "linux":  # where there are no subreapers, its group is all we know
            os.killpg(self._first_pid, signal.SIGKILL)
        elif not self._first_reaped and not self._job.launcher.starts_workers:
            os.killpg(self._first_pid, signal.SIGKILL)
            readable([self._child_ended], _DYING_S)

    def _reap(self) -> bool:
        """Reaps children and reports the first process's end. Returns whether any is left."""
        codes, any_left = tree.reap()
        if self._first_pid not in codes:
            return any_left
        self._first_reaped = True
        if not self._told_to_end:
            self._hear_all(self._from_job)  # a worker's own status comes first
            self._output.drain()
            self._succeeded = codes[self._first_pid] == 0
            self._report_exit(Exited(codes[self._first_pid]))
            self._kill_at = time.monotonic() + _LINGER_S
        return any_left

    def _wait(self) -> None:
        if self._housekeeper.pause_s <= 0:
            self._housekeeper.look()
        if time.monotonic() > self._warm_report_due:
            self._report_warm_start()
        timeout_s = self._housekeeper.pause_s
        if self._kill_at is not None:
            timeout_s = min(timeout_s, self._kill_at - time.monotonic())
        copied = False
        sources = [self._child_ended, *self._open_channels, *self._output.pipes]
        for descriptor in readable(sources, timeout_s):
            if descriptor == self._child_ended:
                os.read(descriptor, 4096)
            elif descriptor in self._open_channels:
                self._hear(self._open_channels[descriptor])
            elif descriptor in self._output.pipes:
                copied = self._output.copy(descriptor)
        self._report_output()
        if copied and self._output.can_wait and self._kill_at is None:
            readable([self._child_ended, *self._open_channels], _GATHER_S)

    def _hear_all(self, channel: Channel) -> None:
        while self._is_open(channel) and channel.ready():
            self._hear(channel)

    def _hear(self, channel: Channel) -> None:
        try:
            message = channel.receive()
        except (Closed, pickle.UnpicklingError):
            del self._open_channels[channel.fileno()]
            if channel is self._rank:
                self._end_without_rank()
            return
        if channel is self._rank:
            self._end(grace_s=message)
            return
        if self._job.launcher.uses_torchrun:
            self._housekeeper.look()
            channel.send(None)  # torchrun may now end the other workers
        if not self._told_to_end:
            self._output.drain()  # so that the log already says why
            self._report_exit(message)

    def _report_exit(self, exited: Exited) -> None:
        if exited.code:  # a warm worker may have given up
            self._report_warm_start()
        self._rank.send(exited)

    def _report_warm_start(self) -> None:
        """It is repeated for as long as the trainer has yet to import a learnt library."""
        self._warm_report_due = math.inf
        if self._job.warm:
            report = read_report(self._job.scratch)
            self._rank.send(report)
            if report.suspects:
                self._warm_report_due = time.monotonic() + START_UP_PAUSE_S

    def _end_without_rank(self) -> None:
        if self._job.marker:
            self._end(NESTED_GRACE_S)
        else:
            self._end(0.0)

    def _end(self, grace_s: float) -> None:
        self._told_to_end = True
        kill_at = time.monotonic() + grace_s
        if self._kill_at is None or kill_at < self._kill_at:
            self._kill_at = kill_at
        if grace_s:
            self._had_grace = True
            self._housekeeper.look()
            tree.signal_descendants(signal.SIGTERM, signal.SIGCONT)

    def _report_output(self) -> None:
        if self._output.error and not self._log_error_sent:
            self._log_error_sent = True
            self._rank.send(LogFailed(self._output.error))
        now = time.monotonic()
        if self._output.held_back and now > self._partial_output_sent_at + _PARTIAL_OUTPUT_EVERY_S:
            self._output.held_back = False
            self._partial_output_sent_at = now
            self._rank.send(PartialOutput())
