"""Finds a launcher in a command that is itself started once for each device.

Such a trial runs its whole job that many times. It is refused where the command or its shell
script shows the launcher, and otherwise fails as soon as two of a node's workers have started one.
"""

from __future__ import annotations

import contextlib
import functools
import os
import time
from collections.abc import Callable, Sequence
from pathlib import Path

import psutil

from mpisweep.base.errors import InputError, input_error
from mpisweep.base.status import Status
from mpisweep.config.text_files import read_text
from mpisweep.diagnosis import Cause, Weight
from mpisweep.hardware.cpus import read_setting
from mpisweep.host.tree import descendant_ids
from mpisweep.planning.plan import Plan, Trial
from mpisweep.planning.render import render_command, render_file
from mpisweep.scheduler.messages import Launch
from mpisweep.spec import command_words
from mpisweep.spec.command_words import TORCHRUN_INSIDE, InnerLauncher

# torchrun's default for --log-dir. Each torchrun makes a folder there, however briefly it runs.
TRACES = "PET_LOG_DIR"
_MAX_NESTING = 3  # of scripts that call scripts
_FIRST_LOOK_S = 0.25
_LOOK_SHARE = 0.1  # of the trial's age between two looks, so that long trials cost little


def check_inner_launchers(plan: Plan) -> None:
    """Raises `InputError` for the first trial that is seen to start a launcher."""
    space = plan.sweep.space
    states_devices = "devices_per_node" in {*space.names, *space.size}
    read_script = functools.cache(_read_script)
    for trial in plan.examined_trials:
        runs_once = states_devices and trial.devices_per_node == 1
        if runs_once or not trial.launcher.starts_workers:
            continue
        command = render_command(plan.sweep.recipe, plan.evaluator(trial))
        read = functools.partial(_script_text, plan, trial, read_script)
        if found := _find(command, read, _MAX_NESTING):
            inner, words, where = found
            message = (
                f"{where} starts its own launcher, {inner.name}, so under the launcher "
                f"`{trial.launcher.name}` the whole job would run once for each device"
            )
            script = next((word for word in words if word.endswith(".py")), "train.py")
            raise input_error(plan.sweep.cite("command"), message, inner.hint(script))


def _find(
    command: Sequence[str], read: Callable[[str], str], depth: int, where: str = "it"
) -> tuple[InnerLauncher, list[str], str] | None:
    """Returns the launcher, its words, and the script that has them."""
    program = command_words.program_of(command)
    if inner := command_words.launcher_of(program):
        return inner, program, where
    text = command_words.shell_text(program)
    if text is None and (path := command_words.shell_script(program)):
        text, where = read(path), path
    if text and depth:
        for words in _certain_commands(text):
            if found := _find(words, read, depth - 1, where):
                return found
    return None


@functools.lru_cache(maxsize=16)
def _certain_commands(script: str) -> list[list[str]]:
    return list(command_words.certain_commands(script))


def _script_text(plan: Plan, trial: Trial, read_script: Callable[[str], str], path: str) -> str:
    for file in plan.sweep.recipe.files:
        if path.startswith("<trial_dir>/") and path.endswith(f"/{file.name}"):
            return render_file(file, plan.evaluator(trial))
    return read_script(path)


def _read_script(path: str) -> str:
    with contextlib.suppress(InputError):
        if os.path.isfile(path):
            return read_text(Path(path))
    return ""


def could_multiply(launch: Launch) -> bool:
    """Says whether a node starts the command more than once."""
    return launch.launcher.starts_workers and bool(launch.values["devices_per_node"] > 1)


class LauncherWatch:
    """Looks among one node's processes for launchers that its workers have started."""

    def __init__(self, launch: Launch, traces: Path) -> None:
        self.cause: Cause | None = None
        self._is_needed = could_multiply(launch)
        self._traces = traces
        self._began = time.monotonic()
        self._next_look = self._began + _FIRST_LOOK_S
        self._local_ranks: set[str | None] = set()  # of the workers that have started one

    def poll(self, guardian: int | None, now: float) -> None:
        if not self._is_needed or guardian is None or now < self._next_look:
            return
        self._next_look = now + max(_FIRST_LOOK_S, _LOOK_SHARE * (now - self._began))
        with contextlib.suppress(psutil.Error):
            for pid in descendant_ids(guardian):
                self._look_at(pid)
        self.read_traces()

    def _look_at(self, pid: int) -> None:
        words = read_setting(f"/proc/{pid}/cmdline").rstrip("\0").split("\0")  # quicker than psutil
        with contextlib.suppress(psutil.Error, OSError):
            if inner := command_words.launcher_of(words):
                self._local_ranks.add(psutil.Process(pid).environ().get("LOCAL_RANK"))
                if len(self._local_ranks - {None}) > 1:
                    self._found(inner)

    def read_traces(self) -> None:
        """Finds a torchrun that was called as a function, or came and went between two looks."""
        with contextlib.suppress(OSError):
            if self._is_needed and len(os.listdir(self._traces)) > 1:
                self._found(TORCHRUN_INSIDE)

    def _found(self, inner: InnerLauncher) -> None:
        text = (
            f"each process started its own launcher, {inner.name}, so the job ran once for each "
            f'device; set "launcher": "{inner.belongs_under.name}", or leave {inner.name} out'
        )
        self.cause = self.cause or Cause(Status.FAILED, Weight.SPECIFIC, text, "inner-launcher")
