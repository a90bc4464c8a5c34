"""Imports one batch of modules into this process, and judges whether forks of it are sound."""

from __future__ import annotations

import gc
import os
import sys
import tempfile
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, replace

from mpisweep.host import canary, frozen
from mpisweep.host.environment import is_torchruns
from mpisweep.host.import_effects import Effects
from mpisweep.host.import_trace import ImportTrace, Module, closure
from mpisweep.host.jobs import Preload, Wanted
from mpisweep.host.libraries import FRAMEWORKS, is_library, is_library_file, package_of
from mpisweep.host.native_exit import shorten_exit, trust_loaded_code
from mpisweep.host.output import redirect_output

_STARTS_MPI = "mpi4py.MPI"


@dataclass(frozen=True)
class Batch:
    """Modules to import together."""

    wanted: tuple[Wanted, ...]
    chosen: bool = False  # by the user or the default, and not learnt from the trainer
    suspects: frozenset[str] = frozenset()  # a canary is tried after each of these


@dataclass(frozen=True)
class Rejected:
    """The imports have spoilt the process that made them."""

    offenders: dict[str, str]  # each module to leave out, with what it does
    rest: Batch  # what to try next


class BatchImporter:
    """Makes the imports. `announce` hears of each beforehand, in case it ends the process."""

    def __init__(self, batch: Batch, request: Preload, announce: Callable[[str], object]) -> None:
        self._batch = batch
        self._request = request
        self._announce = announce
        self._trace = ImportTrace(self._settle)
        self._brought_by: dict[str, Wanted] = {}
        self._entries: set[str] = set()
        self._offenders: dict[str, str] = {}
        self._frozen = False
        self._spoilt = False  # once a canary has failed, so would all later ones
        self._output = tempfile.TemporaryFile()  # noqa: SIM115
        redirect_output(self._output.fileno())
        os.environ["MPI4PY_RC_INITIALIZE"] = "0"  # outside its launcher, MPI may hang as it starts
        self._effects = Effects(self._output, batch.chosen)

    def run(self) -> dict[str, Module] | Rejected:
        """Returns the new modules if all is well."""
        gc.disable()  # imports make little garbage, and looking for it would take a fifth longer
        with self._trace.installed():
            for wanted in self._batch.wanted:
                self._import(wanted)
        self._output.close()
        modules = {name: one for name, one in self._trace.modules.items() if _is_loaded(name)}
        offenders = self._effects.offenders() | self._offenders
        offenders |= {name: why for name in self._trace.modules if (why := self._misread(name))}
        offenders |= {name: why for name in modules if (why := self._why_unwelcome(name))}
        offenders |= dict.fromkeys(self._request.left_out & self._trace.modules.keys(), "")
        if offenders:
            return Rejected(offenders, self._without(offenders, modules))
        if modules and (why := canary.why_forks_fail(self._request.accelerator)):
            return self._narrow_down(why, modules)
        self._freeze()
        return modules

    def _freeze(self) -> None:
        """It is done once: at the end, or before the first of the user's own modules."""
        if not self._frozen:
            self._frozen = True
            gc.enable()
            frozen.freeze()
            trust_loaded_code()

    def _import(self, wanted: Wanted) -> None:
        self._announce(wanted.module)
        try:
            self._import_if_welcome(wanted)
        except BaseException as error:
            is_absent = isinstance(error, ModuleNotFoundError) and wanted.optional
            if not is_absent:
                failure = f"{type(error).__name__}: {canary.one_line(error)}"
                self._offenders.setdefault(wanted.module, f"fails to import ({failure})")
        if self._batch.chosen and wanted.module == self._batch.wanted[0].module == "torch":
            shorten_exit()
        for name in list(self._trace.modules)[len(self._brought_by) :]:
            self._brought_by[name] = wanted

    def _import_if_welcome(self, wanted: Wanted) -> None:
        is_framework = self._batch.chosen and package_of(wanted.module) in FRAMEWORKS
        if is_framework or is_library(wanted.module):
            __import__(wanted.module, fromlist=wanted.names)
        elif self._batch.chosen:
            self._freeze()
            __import__(wanted.module)

    def _settle(self, entry: str, complete: bool) -> None:
        self._effects.settle(entry, self._trace.modules[entry])
        self._entries.add(entry)
        can_test = complete and not self._spoilt and "torch" not in self._trace.importing
        if can_test and entry in self._batch.suspects:
            why = canary.why_forks_fail(self._request.accelerator)
            if why:
                self._offenders[entry] = f"is unsafe to fork: {why}"
                self._spoilt = True

    def _misread(self, name: str) -> str:
        """Says which of the settings that a module has read a worker will have otherwise."""
        request = self._request
        reads = self._trace.modules[name].reads
        for variable in reads.values:
            is_missing = is_torchruns(variable) and variable not in request.env
            if is_missing or variable in request.varying:
                return f"reads {variable} at import, and each worker has its own"
            if variable in request.unsteady and not self._batch.chosen:
                return f"reads {variable} at import, and that differs between trials"
        for variable, value in self._brought_by[name].changed:
            if reads.would_see(variable, value):
                return f"would miss {variable}, which the trainer sets before importing it"
        return ""

    def _why_unwelcome(self, name: str) -> str:
        if name == _STARTS_MPI:
            return "starts MPI at import"
        if self._batch.chosen:
            return ""
        if self._trace.modules[name].reads.command_line:
            return "reads the command line at import"
        if package_of(name) not in self._request.modules and _is_users_own(name):
            return "is your own code, though a library imports it"
        return ""

    def _without(self, offenders: dict[str, str], modules: dict[str, Module]) -> Batch:
        """Keeps all the modules that can be imported without an offender."""
        needed_by = defaultdict(list)
        for name, module in self._trace.modules.items():
            for needed in module.needs:
                needed_by[needed].append(name)
        tainted = closure(offenders, needed_by.__getitem__)
        rest = []
        for name in modules:
            wanted = self._brought_by[name]
            if name != wanted.module:
                wanted = Wanted(name, changed=wanted.changed, optional=True)
            if name not in tainted:
                rest.append(replace(wanted, names=()))
        return replace(self._batch, wanted=tuple(rest))

    def _narrow_down(self, why: str, modules: dict[str, Module]) -> Rejected:
        """A canary takes seconds on a GPU, so the likely modules are tried before all of them."""
        for suspects in (self._effects.suspects(), self._entries):
            if not suspects <= self._batch.suspects:
                return Rejected({}, replace(self._batch, suspects=frozenset(suspects)))
        offenders = dict.fromkeys(self._entries, f"may be unsafe to fork: {why}")
        return Rejected(offenders, self._without(offenders, modules))


def _is_loaded(name: str) -> bool:
    """The parts of a package whose import has failed don't count."""
    parent = name.rpartition(".")[0]
    return name in sys.modules and (not parent or _is_loaded(parent))


def _is_users_own(name: str) -> bool:
    spec = getattr(sys.modules[name], "__dict__", {}).get("__spec__")
    return spec is not None and spec.has_location and not is_library_file(spec.origin)
