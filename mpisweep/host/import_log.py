"""Notes which modules a warm worker has to import itself, for the resident process to learn."""

from __future__ import annotations

import sys
import threading
import time
import types
from collections.abc import Callable, Mapping

from mpisweep.host.jobs import Wanted
from mpisweep.host.libraries import is_library_file, is_standard
from mpisweep.host.worker_notes import START_UP_PAUSE_S, WorkerNotes


class ImportLog:
    """A finder that finds nothing. The interpreter asks it first about each new module."""

    def __init__(
        self, notes: WorkerNotes, changed_settings: Callable[[], Mapping[str, str | None]]
    ) -> None:
        self._notes = notes
        self._changed_settings = changed_settings
        self._last_import = time.monotonic()

    def install(self) -> None:
        sys.meta_path.insert(0, self)

    def find_spec(self, name: str, *_: object, **__: object) -> None:
        now = time.monotonic()
        is_starting = now < self._last_import + START_UP_PAUSE_S
        if not is_starting or threading.current_thread() is not threading.main_thread():
            return
        self._last_import = now
        frame = sys._getframe(2)
        if is_standard(name) or frame.f_code.co_name != "_find_and_load_unlocked":
            return  # the latter is `find_spec`, which only asks whether a module is installed
        files = _importing_files(frame)
        if files and (len(files) == 1 or not is_library_file(files[-1])):
            changed = tuple(self._changed_settings().items())
            wanted = Wanted(name, changed=changed, by_user=not is_library_file(files[0]))
            self._notes.update(imported=(*self._notes.report.imported, wanted))


def _importing_files(frame: types.FrameType | None) -> list[str]:
    """Gives the file that makes an import and, unless that is the trainer, the one being loaded."""
    files: list[str] = []
    while frame:
        module = str(frame.f_globals.get("__name__"))
        is_machinery = module.startswith(("importlib", "_frozen_importlib", "mpisweep.host."))
        if not files and not is_machinery:
            files.append(frame.f_code.co_filename)
        if frame.f_code.co_name == "<module>":
            if module != "__main__":
                files.append(frame.f_code.co_filename)
            break
        frame = frame.f_back
    return files
