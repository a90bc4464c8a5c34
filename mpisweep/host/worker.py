"""Turns a fork of the resident process into a worker that can't be told from a new interpreter.

Workers are forked before torchrun starts, and wait for the environment that it gives them. So they
inherit none of its threads, sockets or signal handlers, and have none of its frames to unwind.
"""

from __future__ import annotations

import atexit
import builtins
import contextlib
import functools
import importlib
import importlib.machinery
import os
import runpy
import signal
import sys
import tempfile
import traceback
import types
from dataclasses import replace
from typing import Any, NoReturn

from mpisweep.hardware import cpus
from mpisweep.host import direct, torchrun
from mpisweep.host.channel import Channel, Closed
from mpisweep.host.frozen import spare_modules
from mpisweep.host.import_log import ImportLog
from mpisweep.host.import_watch import ImportWatch
from mpisweep.host.jobs import Job, Process, PythonCall, WorkerMain
from mpisweep.host.sigterm_watch import SigtermWatch
from mpisweep.host.torch_threads import let_threads_settle
from mpisweep.host.worker_notes import WorkerNotes

_EXPLICIT_SEEDS = 2**32  # torch draws its own seed from 64 bits


class WarmLauncher:
    """Starts jobs warm. The resident process makes it right after the imports."""

    def __init__(self, watch: ImportWatch) -> None:
        self._watch = watch
        self._handlers = {number: signal.getsignal(number) for number in signal.valid_signals()}

    def launch(self, job: Job, guardian: Channel, pipes: list[int]) -> WorkerMain:
        """Runs in the job's first process, and returns only in a worker."""
        self._restore_signal_handlers()
        if job.launcher.forks_each_process:
            become = functools.partial(self._become_worker, job, guardian)
            return direct.start_each(job, guardian, pipes, become)
        if job.launcher.uses_torchrun:
            return self._launch_under_torchrun(job, guardian, pipes)
        return self._become_worker(job, guardian, job.processes[0])

    def _restore_signal_handlers(self) -> None:
        for number, handler in self._handlers.items():
            if handler is not None and handler != signal.getsignal(number):
                signal.signal(number, handler)

    def _launch_under_torchrun(self, job: Job, guardian: Channel, pipes: list[int]) -> WorkerMain:
        process = job.processes[0]
        _take_on_settings(process)
        workers: list[tuple[int, Channel]] = []
        for local_rank in range(job.devices):
            ours, theirs = Channel.pair()
            pid = os.fork()
            if pid == 0:
                ours.close()
                for _, channel in workers:
                    channel.close()
                direct.detach_worker(pipes, local_rank)
                env = _await_torchrun(theirs)
                return self._become_worker(job, guardian, replace(process, env=env))
            theirs.close()
            workers.append((pid, ours))
        for pipe in pipes:
            os.close(pipe)
        return _run_torchrun(job, guardian, workers)

    def _become_worker(self, job: Job, guardian: Channel, process: Process) -> WorkerMain:
        assert process.call is not None
        guardian.close()
        _take_on_settings(process)
        _separate_random_states()
        tempfile.tempdir = None
        importlib.invalidate_caches()
        sys.orig_argv = process.command
        notes = WorkerNotes(job.scratch)
        atexit.register(spare_modules)
        atexit.register(let_threads_settle)  # before the trainer's own, so they run after those
        SigtermWatch(notes).install()
        self._watch.install(notes)
        if job.learns:
            ImportLog(notes, self._watch.changed_settings).install()
        return functools.partial(_run_as_main, process.call)


def _take_on_settings(process: Process) -> None:
    cpus.bind(process.cpus)
    os.environ.clear()
    os.environ.update(process.env)


def _await_torchrun(agent: Channel) -> dict[str, str]:
    """Waits for the environment that torchrun gives this worker."""
    try:
        env: dict[str, str] = agent.receive()
    except Closed:
        os._exit(1)
    agent.close()
    return env


def _run_torchrun(job: Job, guardian: Channel, workers: list[tuple[int, Channel]]) -> NoReturn:
    """Runs torchrun over workers that are already forked, each given by its id and channel."""

    def start(local_rank: int, env: dict[str, str]) -> int:
        pid, channel = workers[local_rank]
        channel.send(env)
        channel.close()
        return pid

    code = 0
    try:
        torchrun.run(
            job.processes[0].command,
            processes=job.devices,
            rendezvous=job.rendezvous,
            scratch=job.scratch,
            guardian=guardian,
            start=start,
        )
    except BaseException:
        traceback.print_exc()
        code = 1
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(code)  # the preloaded modules' exit handlers are the workers' to run


def _separate_random_states() -> None:
    """Reseeds torch and numpy, unless a preloaded module seeded them. Python reseeds `random`."""
    torch: Any = sys.modules.get("torch")
    if torch and torch.initial_seed() >= _EXPLICIT_SEEDS:
        torch.default_generator.seed()
    numpy_random: Any = sys.modules.get("numpy.random")
    if numpy_random and not _was_seeded(numpy_random):
        numpy_random.seed()


def _was_seeded(numpy_random: Any) -> bool:
    """Looks into numpy's private state, from which `seed(n)` removes the seed sequence."""
    with contextlib.suppress(AttributeError):
        return numpy_random.mtrand._rand._bit_generator._seed_seq is None
    return False


def _run_as_main(call: PythonCall) -> None:
    """Runs the trainer as the interpreter would. One frame is cut from a traceback: this one."""
    main = types.ModuleType("__main__")
    vars(main).update(
        __builtins__=builtins, __annotations__={}, __loader__=importlib.machinery.BuiltinImporter
    )
    sys.modules["__main__"] = main
    first_word = call.kind
    if call.kind == "script":
        first_word = call.target
    sys.argv[:] = [first_word, *call.arguments]  # for a library that has kept that list
    sys.argv = list(sys.argv)
    try:
        if call.kind == "-m":
            # This is what `python -m` calls.
            runpy._run_module_as_main(call.target)  # type: ignore[attr-defined]
        elif call.kind == "-c":
            exec(compile(call.target, "<string>", "exec", dont_inherit=True), vars(main))
        else:
            path = os.path.join(os.getcwd(), call.target)
            loader = importlib.machinery.SourceFileLoader("__main__", path)
            vars(main).update(__file__=path, __cached__=None, __loader__=loader)
            exec(compile(loader.get_data(path), path, "exec", dont_inherit=True), vars(main))
    except SystemExit:
        raise
    except BaseException as error:
        # Show it, then let the interpreter end as it does for any uncaught exception.
        assert error.__traceback__ is not None
        own_frames = error.__traceback__.tb_next
        sys.excepthook(type(error), error.with_traceback(own_frames), own_frames)
        sys.excepthook = lambda *_: None
        raise
