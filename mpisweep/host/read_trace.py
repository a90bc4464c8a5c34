"""Tells which variables the imports look up, and whether they read the command line."""

from __future__ import annotations

import contextlib
import os
import sys
import types
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

from mpisweep.host.environment import NVML_CHECK, is_torchruns
from mpisweep.host.libraries import FRAMEWORKS, is_standard, package_of

_ENVIRON_MODULES = ("os", "collections.abc", "_collections_abc")  # they implement `os.environ`
_PASS_IT_ON = ("platform", "subprocess")  # they read the environment only for another program


@dataclass
class Reads:
    """The settings on which one module's import depends."""

    values: dict[str, str | None] = field(default_factory=dict)  # those seen, by variable
    prefixes: tuple[str, ...] = ()  # of the variables that it may have read unobserved
    command_line: bool = False

    def __bool__(self) -> bool:
        return bool(self.values or self.prefixes)

    def would_see(self, variable: str, value: str | None) -> bool:
        """Says whether the import might go otherwise if the variable were changed to the value."""
        if variable in self.values:
            return self.values[variable] != value
        return variable.startswith(self.prefixes)

    def add_own_prefix(self, module: str) -> None:
        """Guesses that a package's variables begin with its name. torch's are listed in full."""
        prefix = f"{package_of(module).strip('_').upper()}_"
        if not is_standard(module) and prefix not in ("TORCH_", *self.prefixes):
            self.prefixes += (prefix,)


class ReadTrace:
    """`current` gives the reads of the module that is being imported, if one is."""

    def __init__(self, current: Callable[[], Reads | None]) -> None:
        self._current = current
        self._listing = (0, 0)  # the frame and instruction that last listed all variables

    @contextlib.contextmanager
    def installed(self) -> Iterator[None]:
        environ_class: Any = type(os.environ)
        real_look_up = environ_class.__getitem__
        real_list = environ_class.__iter__

        def look_up(environ: Any, name: Any) -> Any:
            reader = _caller()
            try:
                value = real_look_up(environ, name)
            except KeyError:
                self._note_lookup(os.fsdecode(name), None, reader)
                if name == NVML_CHECK and _module_of(reader) == "torch.cuda" and self._is_on():
                    return "1"  # only torch sees it, so a module that sets it is still noticed
                raise
            self._note_lookup(os.fsdecode(name), os.fsdecode(value), reader)
            return value

        def list_all(environ: Any) -> Any:
            self._note_listing(_caller())
            return real_list(environ)

        if not isinstance(sys.argv, _CommandLine):
            sys.argv = _CommandLine(sys.argv)
        sys.argv.on_read = self._note_command_line
        environ_class.__getitem__ = look_up
        environ_class.__iter__ = list_all
        yield
        environ_class.__getitem__ = real_look_up
        environ_class.__iter__ = real_list

    def _is_on(self) -> bool:
        return self._current() is not None

    def _reads_of(self, reader: types.FrameType) -> Reads | None:
        module = _module_of(reader)
        if module in _PASS_IT_ON or module.startswith("mpisweep.host."):
            return None
        return self._current()

    def _note_lookup(self, variable: str, value: str | None, reader: types.FrameType) -> None:
        reads = self._reads_of(reader)
        is_copying = (id(reader), reader.f_lasti) == self._listing
        # The frameworks read torchrun's variables at import only to label their logs and caches.
        only_labels = is_torchruns(variable) and package_of(_module_of(reader)) in FRAMEWORKS
        if reads is not None and not is_copying and not only_labels:
            reads.values.setdefault(variable, value)

    def _note_listing(self, reader: types.FrameType) -> None:
        self._listing = id(reader), reader.f_lasti
        reads = self._reads_of(reader)
        if reads is not None:
            reads.add_own_prefix(_module_of(reader))

    def _note_command_line(self) -> None:
        reads = self._current()
        if reads is not None:
            reads.command_line = True


class _CommandLine(list[str]):
    """Stands for `sys.argv`."""

    on_read: Callable[[], None]

    def __getitem__(self, index: Any) -> Any:
        self.on_read()
        return super().__getitem__(index)

    def __iter__(self) -> Iterator[str]:
        self.on_read()
        return super().__iter__()

    def __contains__(self, word: object) -> bool:
        self.on_read()
        return super().__contains__(word)


def _caller() -> types.FrameType:
    """Finds the frame that uses `os.environ`, from inside one of the hooks."""
    frame = sys._getframe(2)
    while frame.f_back and _module_of(frame) in _ENVIRON_MODULES:
        frame = frame.f_back
    return frame


def _module_of(frame: types.FrameType) -> str:
    return str(frame.f_globals.get("__name__"))
