"""Spares a warm worker the last part of its exit, in which torch unregisters all its operators.

That part has no effect outside the process, and is half of a worker's shutdown. C's exit handlers
run in the reverse order of their registration. So one that is registered just after torch's import,
and ends the process, comes after all those of the trainer and of other libraries.

It would also pass over the loader's handler, which runs the functions that libraries have marked as
destructors. Profilers write their files from those. So a worker that holds any compiled code but
that of installed packages, and what they load at import, runs all handlers after all.
"""

from __future__ import annotations

import atexit
import ctypes
import os

from mpisweep.hardware.cpus import read_setting
from mpisweep.host.libraries import is_library_file

_NAME_SERVICE = "/libnss_"  # the C library loads these by itself, to look up a host
_trusted: set[str] = set()


def shorten_exit() -> None:
    """Call it in the resident process, when torch is the only library there."""
    libc = ctypes.CDLL(None)
    if not hasattr(libc, "on_exit") or os.environ.get("LD_PRELOAD"):  # only glibc has it
        return
    libc.on_exit(libc._exit, None)  # it is called with the exit status
    libc.on_exit(libc.fcloseall, None)
    atexit.register(_reconsider, libc)


def trust_loaded_code() -> None:
    """Call it while the resident process has imported only installed packages."""
    _trusted.update(_foreign_code())


def _reconsider(libc: ctypes.CDLL) -> None:
    if not _foreign_code() <= _trusted:
        # This runs every handler but those of `on_exit`.
        libc["__cxa_atexit"](libc["__cxa_finalize"], None, None)


def _foreign_code() -> set[str]:
    """Lists the files of compiled code in this process that belong to no installed package."""
    mappings = (line.split(maxsplit=5) for line in read_setting("/proc/self/maps").splitlines())
    files = {fields[5] for fields in mappings if len(fields) == 6 and "x" in fields[1]}
    return {file for file in files if not is_library_file(file) and _NAME_SERVICE not in file}
