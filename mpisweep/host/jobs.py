"""What a rank asks of its spawner and resident processes, and what they and guardians answer."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable
from dataclasses import dataclass

from mpisweep.spec.launchers import Launcher

PACKAGE_ROOT = os.path.dirname(os.path.dirname(os.path.dirname(os.path.abspath(__file__))))

WorkerMain = Callable[[], None]  # runs the trainer in a warm worker


@dataclass(frozen=True)
class PythonCall:
    """A Python command, taken apart."""

    flags: tuple[str, ...]
    kind: str  # "script", "-m" or "-c"
    target: str
    arguments: tuple[str, ...]

    def import_folder(self) -> str:
        """Returns what the interpreter would put first on `sys.path`."""
        if self.kind == "script":
            return os.path.dirname(os.path.realpath(self.target))
        if self.kind == "-m":
            return os.getcwd()
        return ""


@dataclass(frozen=True)
class Rendezvous:
    """Where an attempt's nodes meet, and this node's place among them."""

    nodes: int
    node_rank: int
    address: str
    port: int


@dataclass(frozen=True)
class Process:
    """A command to start, with all of its environment."""

    command: list[str]
    env: dict[str, str]
    cpus: tuple[int, ...] = ()  # none: all of the node's
    call: PythonCall | None = None  # set for a warm start


@dataclass(frozen=True)
class Job:
    """One node's part of an attempt."""

    # One for each device under `direct`, none on the other nodes of a `head`, and otherwise one.
    processes: list[Process]
    log: str
    devices: int
    launcher: Launcher
    rendezvous: Rendezvous
    marker: str = ""  # under `head`: the value by which its processes are known on any node
    placed: frozenset[str] = frozenset()  # variables that a resident process needn't share with it
    scratch: str = ""  # a temporary folder, which the guardian makes and removes
    learns: bool = False  # whether its warm workers note what they import
    notes: str = ""  # begins the paths at which the guardian notes the job's leftovers

    @property
    def warm(self) -> bool:
        return any(process.call for process in self.processes)

    log_copy: str = ""  # an empty file that gets all that the log gets, for the trial to read


@dataclass(frozen=True)
class Wanted:
    """An import for a resident process to make."""

    module: str
    names: tuple[str, ...] = ()  # as in `from module import names`
    changed: tuple[
        tuple[str, str | None], ...
    ] = ()  # the variables that the trainer had set by then
    by_user: bool = False  # the user's own code makes it, and not a library's
    optional: bool = False  # it is passed over if it isn't there


@dataclass(frozen=True)
class Preload:
    """Asks for a resident process, or asks one to import what has been learnt since."""

    modules: tuple[str, ...]
    flags: tuple[str, ...]  # the interpreter's
    folder: str  # goes first on `sys.path`
    env: dict[str, str]
    accelerator: str | None
    varying: frozenset[str] = frozenset()  # variables that differ among the workers
    placed: frozenset[str] = frozenset()  # as in `Job`
    left_out: frozenset[str] = frozenset()  # modules that have spoilt a trial of this run
    trainer: str = ""  # the script or module whose libraries are to be learnt, if they are
    leading: tuple[Wanted, ...] = ()  # the imports with which it begins
    learnt: tuple[Wanted, ...] = ()  # those that its trials have made
    unsteady: frozenset[str] = frozenset()  # variables that have differed among its trials


@dataclass(frozen=True)
class WarmRequest:
    """The resident process that a warm job needs, and the job to give it."""

    preload: Preload
    job: Job


@dataclass(frozen=True)
class Started:
    """The first message of a guardian, and of each process that is or may become the resident."""

    pid: int


@dataclass(frozen=True)
class Preloaded:
    """A resident process has finished its imports."""

    read: frozenset[str]  # the variables that the imports read
    unsafe: str = ""  # why nothing may be forked from it
    left_out: tuple[str, ...] = ()  # a sentence for each module that it doesn't keep warm


@dataclass(frozen=True)
class Exited:
    """A worker failed, or the job's first process ended, before we asked for it."""

    code: int
    local_rank: int | None = None


@dataclass(frozen=True)
class WarmReport:
    """What a job's warm workers have found out so far."""

    mismatch: str = ""  # why the trainer would not have run as it does cold, and so must not go on
    # The modules that are to blame for that, or else learnt ones that it has yet to import.
    suspects: tuple[str, ...] = ()
    imported: tuple[Wanted, ...] = ()  # what the resident process lacked
    unsignalled: frozenset[int] = frozenset()  # workers that have ended without getting a SIGTERM


@dataclass(frozen=True)
class PartialOutput:
    """There was output, though not yet a whole line for the log."""


@dataclass(frozen=True)
class LogFailed:
    """The job's log can't be opened or written."""

    reason: str


@dataclass(frozen=True)
class CleanedUp:
    """A guardian's last message: the job's processes have ended."""

    leftover: str = ""  # what could not be cleared away
    foreign_locks: tuple[str, ...] = ()  # build locks that a job ended at a limit may have awaited


def boot_command(module: str, flags: tuple[str, ...] = ()) -> list[str]:
    """Builds a command that runs `main` of a module here, whatever the folder and PYTHONPATH."""
    statements = [
        "import sys",
        f"sys.path[:] = [{PACKAGE_ROOT!r}, *filter(None, sys.path)]",
        "import mpisweep",
        "del sys.path[0]",
        f"from mpisweep.host.{module} import main",
        "main()",
    ]
    return [sys.executable, *flags, "-c", "; ".join(statements)]
