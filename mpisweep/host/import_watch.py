"""Follows a warm worker's imports of modules that are already there.

At the moment when a cold worker would have loaded a module, it checks that this would have come out
the same, and repeats what the module printed and the variables that it set.
"""

from __future__ import annotations

import builtins
import importlib.machinery
import os
import random
import sys
from collections.abc import Iterable, Mapping
from typing import Any

from mpisweep.hardware.cpus import current_mask
from mpisweep.host.environment import CPU_MASK, NVML_CHECK, RANDOM_SEED, changes
from mpisweep.host.import_trace import Module, closure
from mpisweep.host.libraries import BOOTSTRAP, is_standard, named_modules
from mpisweep.host.worker_notes import WorkerNotes

# These are often set before an import, and their names suggest that they affect it. They don't.
_HARMLESS = (NVML_CHECK, "KMP_DUPLICATE_LIB_OK", "KMP_INIT_AT_FORK", "TOKENIZERS_PARALLELISM")


class ImportWatch:
    """The resident process makes it, and each worker installs its own copy."""

    def __init__(
        self, modules: Mapping[str, Module], expected: Iterable[str], torchruns: Iterable[str] = ()
    ) -> None:
        """A trainer must import the `expected` modules. It needn't import those of torchrun."""
        self._modules = modules
        self._unseen = set(modules)
        self._expected = set(expected)
        self._order = {name: at for at, name in enumerate(modules)}
        self._notable = {name for name, module in modules.items() if _matters(name, module)}
        self._awaited = self._notable.difference(torchruns)  # the watch ends when all are seen
        self._real_import = builtins.__import__
        self._real_import_by_name = BOOTSTRAP._gcd_import

    def install(self, notes: WorkerNotes) -> None:
        self._notes = notes
        self._settings = _settings()
        self._path = list(sys.path)
        notes.update(suspects=tuple(sorted(self._expected)))
        builtins.__import__ = self._import
        BOOTSTRAP._gcd_import = self._import_by_name

    def changed_settings(self) -> dict[str, str | None]:
        """Gives what the trainer has set so far."""
        changed = changes(self._settings, _settings())
        return {name: value for name, value in changed.items() if name not in _HARMLESS}

    def _uninstall(self) -> None:
        BOOTSTRAP._gcd_import = self._real_import_by_name
        if builtins.__import__ == self._import:  # the trainer may have put its own hook over ours
            builtins.__import__ = self._real_import

    def _import(
        self, name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0
    ) -> Any:
        self._see(named_modules(name, globals, fromlist, level))
        return self._real_import(name, globals, locals, fromlist, level)

    def _import_by_name(self, name: str, package: str | None = None, level: int = 0) -> Any:
        """Stands for the step that `importlib.import_module` takes."""
        self._see(named_modules(name, {"__package__": package}, (), level))
        return self._real_import_by_name(name, package, level)

    def _unseen_needs(self, name: str) -> set[str]:
        return self._modules[name].needs & self._unseen

    def _see(self, names: list[str]) -> None:
        while names[0] and names[0] not in self._modules:  # a new module's parents may be there
            names[0] = names[0].rpartition(".")[0]
        if self._unseen.isdisjoint(names):
            return
        new = closure(self._unseen.intersection(names), self._unseen_needs)
        self._unseen -= new
        self._awaited -= new
        notable = sorted(new & self._notable, key=self._order.__getitem__)
        if notable:
            self._check(notable)
            self._repeat_effects(notable)
        if not self._expected.isdisjoint(new):
            self._expected -= new
            self._notes.update(suspects=tuple(sorted(self._expected)))
        if not self._awaited and not self._expected:
            self._uninstall()

    def _check(self, names: list[str]) -> None:
        blamed: dict[str, str] = {}
        for variable, value in self.changed_settings().items():
            for name in names:
                if self._modules[name].reads.would_see(variable, value):
                    blamed.setdefault(name, f"sets {variable} before it imports {name}")
        if sys.path != self._path:
            for name in filter(_finds_another, names):
                blamed[name] = f"puts another {name} on sys.path"
        if blamed:
            deed = blamed.get("torch") or next(iter(blamed.values()))
            self._notes.give_up(f"the trainer {deed}", list(blamed))

    def _repeat_effects(self, names: Iterable[str]) -> None:
        for name in names:
            module = self._modules[name]
            if module.printed:
                os.write(1, module.printed)
            for variable, value in module.env_changes.items():
                if value is None:
                    os.environ.pop(variable, None)
                else:
                    os.environ[variable] = value


def _settings() -> dict[str, str]:
    others = {CPU_MASK: str(current_mask()), RANDOM_SEED: str(hash(random.getstate()[1]))}
    return os.environ.copy() | others


def _matters(name: str, module: Module) -> bool:
    """Says whether there is anything to check or to repeat at a module's import."""
    is_package = "." not in name and not is_standard(name)
    return bool(is_package or module.reads or module.env_changes or module.printed)


def _finds_another(name: str) -> bool:
    """Says whether `sys.path` now leads to another copy of a package than the imported one."""
    if "." in name:
        return False
    found = importlib.machinery.PathFinder.find_spec(name)
    if not found or not found.origin:
        return False
    return found.origin != getattr(sys.modules.get(name), "__file__", None)
