"""Keeps a warm worker's shutdown away from the libraries that the resident process has imported.

A worker shares their memory until it writes to it. Collecting or clearing their objects would copy
nearly all of it, which takes longer than a short trial trains. The price is that an object which
only their globals hold may never be finalized. So the user's own modules are never frozen.
"""

from __future__ import annotations

import gc
import io
import sys
import types
import weakref

from mpisweep.host.libraries import is_standard

_modules: dict[str, types.ModuleType] = {}


def freeze() -> None:
    """Call it in the resident process, while that has imported only libraries."""
    for finalizer in list(weakref.finalize._registry):  # type: ignore[attr-defined]
        pending = finalizer.peek()  # its object, function and arguments
        if pending and pending[1].__module__ == "torch.library":
            finalizer.atexit = False  # it only takes operators out of the process's own dispatcher
    for name, module in sys.modules.items():
        if not is_standard(name) and name != "__main__":
            _modules[name] = module
    kept: list[object] = [one for one in gc.get_objects() if type(one) is types.FunctionType]
    kept += [kept, _modules]  # a frozen cycle lasts for ever, and so nobody takes these apart
    gc.freeze()


def spare_modules() -> None:
    """Call it in a worker, after the trainer's exit handlers.

    The interpreter clears every module in `sys.modules`, and just before that resets `sys.ps2`. Any
    earlier, a finalizer could still import a library that we had taken out, and load it twice.
    """
    if not any(map(_is_open_for_writing, gc.get_objects())):  # these are the unfrozen ones
        sys.ps2 = _Sparer()


def _is_open_for_writing(thing: object) -> bool:
    """A file that a library's global holds is flushed only by clearing that library."""
    if type(thing) is io.BufferedWriter or type(thing) is io.BufferedRandom:
        return not thing.closed
    return False


class _Sparer:
    def __del__(self) -> None:
        for name in _modules:
            sys.modules.pop(name, None)
