"""Notes what each module needs and reads, as the resident process imports it."""

from __future__ import annotations

import builtins
import contextlib
import importlib.machinery
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

from mpisweep.host.environment import native_prefixes
from mpisweep.host.libraries import BOOTSTRAP, is_standard, named_modules, package_of
from mpisweep.host.read_trace import Reads, ReadTrace


@dataclass
class Module:
    """What importing one module did, apart from what the modules that it imported did."""

    needs: set[str] = field(default_factory=set)  # the modules that it imports
    reads: Reads = field(default_factory=Reads)
    env_changes: dict[str, str | None] = field(default_factory=dict)
    printed: bytes = b""


def closure(starts: Iterable[str], edges: Callable[[str], Iterable[str]]) -> set[str]:
    """Returns the starts, and all that the edges lead to from them."""
    reached = set(starts)
    waiting = list(reached)
    while waiting:
        for name in edges(waiting.pop()):
            if name not in reached:
                reached.add(name)
                waiting.append(name)
    return reached


class ImportTrace:
    """Follows the imports of the main thread.

    Looking for side effects after each of thousands of modules would take too long. So they are put
    down to an "entry": the module by which the imports went into a package. `settle` is called with
    the current entry whenever another takes over, and with whether its import is complete.
    """

    def __init__(self, settle: Callable[[str, bool], None]) -> None:
        self.modules: dict[str, Module] = {}  # in the order in which their imports began
        self.importing: list[str] = []
        self._entries: list[str] = []
        self._settle = settle
        self._thread = threading.get_ident()
        self._real_import = builtins.__import__
        self._real_load = BOOTSTRAP._find_and_load

    @contextlib.contextmanager
    def installed(self) -> Iterator[None]:
        builtins.__import__ = self._import
        BOOTSTRAP._find_and_load = self._load
        with ReadTrace(self._current_reads).installed():
            yield
        BOOTSTRAP._find_and_load = self._real_load
        if builtins.__import__ == self._import:  # a library may have put its own hook over ours
            builtins.__import__ = self._real_import

    def _is_tracing(self) -> bool:
        return bool(self.importing) and threading.get_ident() == self._thread

    def _current_reads(self) -> Reads | None:
        if self._is_tracing():
            return self.modules[self.importing[-1]].reads
        return None

    def _import(
        self, name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0
    ) -> Any:
        """Stands for an import statement, which names a module even if that is already there."""
        module = self._real_import(name, globals, locals, fromlist, level)
        if self._is_tracing():
            names = named_modules(name, globals, fromlist, level)
            self.modules[self.importing[-1]].needs.update(filter(sys.modules.__contains__, names))
        return module

    def _load(self, name: str, import_: Any) -> Any:
        """Stands for the step by which any import gets to a new module."""
        if threading.get_ident() != self._thread:
            return self._real_load(name, import_)
        if self.importing:
            self.modules[self.importing[-1]].needs.add(name)
        parent = name.rpartition(".")[0]
        if parent and parent not in sys.modules and name not in sys.modules:
            import_(parent)  # as the real step would, but not as a part of this module
        if name in sys.modules:
            return self._real_load(name, import_)
        module = self.modules.setdefault(name, Module(needs={parent} - {""}))
        with self._inside(name):
            loaded = self._real_load(name, import_)
        module.reads.prefixes += native_prefixes(name)
        loader = getattr(loaded, "__dict__", {}).get("__loader__")
        if isinstance(loader, importlib.machinery.ExtensionFileLoader):
            module.reads.add_own_prefix(name)
        return loaded

    @contextlib.contextmanager
    def _inside(self, name: str) -> Iterator[None]:
        entries = self._entries
        is_entry = not entries
        if entries and package_of(name) != package_of(entries[-1]) and not is_standard(name):
            is_entry = True
            self._settle(entries[-1], False)
        if is_entry:
            entries.append(name)
        self.importing.append(name)
        try:
            yield
        finally:
            self.importing.pop()
            if is_entry:
                self._settle(entries.pop(), True)
