"""Picks the command, and turns bad input into a message and exit status 2."""

from __future__ import annotations

import argparse
import errno
import gc
import io
import os
import signal
import sys
from collections.abc import Sequence

from mpisweep import __version__
from mpisweep.base.errors import InputError, Place, input_error, suggest
from mpisweep.base.status import ExitStatus
from mpisweep.cli import (
    compare,
    doctor,
    dynapipe,
    export,
    init,
    job,
    logs,
    plan,
    promote,
    report,
    results,
    run,
    skip,
    stop,
)
from mpisweep.cli import status as status_command
from mpisweep.report.streams import drop_if_unwritable, show_errors

# A large sweep is millions of long-lived objects, which the default would walk again and again.
GC_THRESHOLDS = (200_000, 20, 100)
_WRITE_ERRORS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EIO, errno.EBADF)
_COMMANDS = {
    module.__name__.rpartition(".")[2]: module
    for module in (
        *(run, plan, status_command, results, report, compare, export, logs),
        *(promote, skip, stop, init, job, doctor, dynapipe),
    )
}


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="mpisweep",
        description="Runs a sweep of training configurations over MPI, one rank on each node.",
        epilog="example: mpisweep init demo && mpiexec -n 2 mpisweep grid.json",
        allow_abbrev=False,
    )
    parser.add_argument("--version", action="version", version=f"mpisweep {__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, module in _COMMANDS.items():
        summary = module.__doc__
        command = commands.add_parser(
            name,
            help=summary,
            description=summary,
            epilog=f"example: {module.EXAMPLE}",
            allow_abbrev=False,
        )
        module.add_arguments(command)
    return parser


def _with_command(words: list[str]) -> list[str]:
    """Puts in the word `run`, which may be left out."""
    if not words:
        return ["--help"]
    first = words[0]
    if first in (*_COMMANDS, "-h", "--help", "--version"):
        return words
    if first.isalpha() and not os.path.isfile(first):
        message = "there is no such command or sweep file"
        raise input_error(Place(first), message, suggest(first, _COMMANDS))
    return ["run", *words]


def _run_command(words: list[str]) -> int:
    try:
        arguments = _parser().parse_args(_with_command(words))
        return int(_COMMANDS[arguments.command].main(arguments))
    finally:
        sys.stdout.flush()  # so that a table which was cut short never passes for a whole one


def _system_error(error: OSError) -> InputError:
    """Names the file that the system refused. An error without a name came from printing."""
    if error.filename:
        return input_error(Place(str(error.filename)), str(error.strerror), "Check that path.")
    message = f"it can't be written: {error.strerror}"
    return input_error(Place("the output"), message, "Free some space, or send it elsewhere.")


def main(argv: Sequence[str] | None = None) -> int:
    gc.set_threshold(*GC_THRESHOLDS)
    if argv is None:
        argv = sys.argv[1:]
    sys.stdout = sys.stdout or io.TextIOWrapper(io.FileIO(os.devnull, "w"))  # it may be closed
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        return _run_command(list(argv))
    except InputError as error:
        show_errors(error)
    except BrokenPipeError:  # as under `| head`
        return 0
    except OSError as error:
        if not error.filename and error.errno not in _WRITE_ERRORS:
            raise
        show_errors(_system_error(error))
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    finally:
        drop_if_unwritable(sys.stdout)
    return ExitStatus.BAD_INPUT.value
