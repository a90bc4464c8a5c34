"""Notes which modules a warm worker has to import itself, for the resident process to learn."""

from __future__ import annotations

import sys
import threading
import time
import traceback
import types
from collections.abc import Callable, Mapping

from mpisweep.host.jobs import Wanted
from mpisweep.host.libraries import is_library_file, is_standard
from mpisweep.host.worker_notes import START_UP_PAUSE_S, WorkerNotes

_MACHINERY = ("importlib", "_frozen_importlib", "mpisweep.host.")


class ImportLog:
    """A finder that finds nothing. The interpreter asks it first about each new module."""

    def __init__(
        self, notes: WorkerNotes, changed_settings: Callable[[], Mapping[str, str | None]]
    ) -> None:
        self._notes = notes
        self._changed_settings = changed_settings
        self._last_import = time.monotonic()
        self._thread = threading.get_ident()  # what others import depends on their timing

    def install(self) -> None:
        sys.meta_path.insert(0, self)

    def find_spec(self, name: str, *_: object, **__: object) -> None:
        now = time.monotonic()
        is_starting = now < self._last_import + START_UP_PAUSE_S
        if not is_starting or threading.get_ident() != self._thread:
            return
        self._last_import = now
        frame = sys._getframe(2)
        only_asks = frame.f_code.co_name != "_find_and_load_unlocked"  # whether it is installed
        if not only_asks and not is_standard(name) and not _is_part_of_an_import(frame):
            changed = tuple(self._changed_settings().items())
            wanted = Wanted(name, changed=changed, by_user=_is_asked_by_user(frame))
            self._notes.update(imported=(*self._notes.report.imported, wanted))


def _is_part_of_an_import(start: types.FrameType) -> bool:
    """Says whether a library's module is being loaded, which will bring this one along anyway."""
    for frame, _ in traceback.walk_stack(start):
        if frame.f_code.co_name == "<module>":
            is_trainer = frame.f_globals.get("__name__") == "__main__"
            return not is_trainer and is_library_file(frame.f_code.co_filename)
    return False


def _is_asked_by_user(start: types.FrameType) -> bool:
    for frame, _ in traceback.walk_stack(start):
        module = str(frame.f_globals.get("__name__"))
        if not module.startswith(_MACHINERY):
            return module == "__main__" or not is_library_file(frame.f_code.co_filename)
    return False
