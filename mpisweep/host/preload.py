"""Fills the resident process with modules, and leaves out those that can't be kept warm.

An import can't be undone. So a fork of the process tries each batch. If all is well, the fork is
the resident process from then on, and its parent exits. If not, it says which modules are to blame,
and another fork tries the rest.
"""

from __future__ import annotations

import contextlib
import itertools
import os
import sys
from dataclasses import replace

from mpisweep.host import canary, torchrun, tree
from mpisweep.host.channel import Channel, Closed
from mpisweep.host.import_batch import Batch, BatchImporter, Rejected
from mpisweep.host.import_trace import Module, closure
from mpisweep.host.import_watch import ImportWatch
from mpisweep.host.jobs import Preload, Preloaded, Started, Wanted
from mpisweep.host.libraries import is_library, is_standard, package_of

# These libraries import these modules only on first use, at a cost of seconds. The paths are
# private, so a missing one is passed over.
_LAZY = {
    "torch": ["torch._dynamo"],
    "deepspeed": [
        "deepspeed.runtime.zero.muon.muon_optimizer",
        "deepspeed.runtime.quantization.config",
        "deepspeed.module_inject.auto_ep_config",
    ],
}
_TORCHRUN = "torch.distributed.run"


class Preloader:
    """All that the resident process has imported."""

    def __init__(self, rank: Channel) -> None:
        self._modules: dict[str, Module] = {}
        self._expected: set[str] = set()  # learnt modules, which a trial may turn out not to import
        self._torchruns: set[str] = set()  # modules that only torchrun needs
        self._rank = rank
        self._left_out: dict[str, str] = {}  # modules, each with what it does
        self._unsafe = ""
        self._learnt = 0  # how many of the request's learnt imports have been made
        self._leading: tuple[Wanted, ...] = ()
        self._begun = False

    def fulfil(self, request: Preload) -> Preloaded:
        """Imports what is new in the request. It may return in another process."""
        if not self._begun:
            self._begun = True
            self._unsafe = _shadowed(request.folder)
            sys.path.insert(0, request.folder)
            self._import_chosen(request)
            self._leading = tuple(itertools.takewhile(_is_installed, request.leading))
            self._import(Batch(self._leading), request)
        self._import_learnt(request)
        read = frozenset(
            variable for module in self._modules.values() for variable in module.reads.values
        )
        return Preloaded(read, self._unsafe, self._sentences())

    def watch(self) -> ImportWatch:
        return ImportWatch(self._modules, self._expected, self._torchruns)

    def _sentences(self) -> tuple[str, ...]:
        """Gives one for each package and deed. Those that rank 0 left out have no deed here."""
        sentences: dict[tuple[str, str], str] = {}
        for name, deed in self._left_out.items():
            if deed:
                sentences.setdefault((package_of(name), deed), f"{name} {deed}")
        return tuple(sentences.values())

    def _import_chosen(self, request: Preload) -> None:
        wanted = []
        for name in request.modules:
            wanted.append(Wanted(name))
            wanted += [Wanted(lazy, optional=True) for lazy in _LAZY.get(name, ())]
        trainers = [one.module for one in wanted]
        if "torch" in request.modules:
            wanted.append(Wanted(_TORCHRUN, optional=True))
        self._import(Batch(tuple(wanted), chosen=True), request)
        self._torchruns = self._needed_by([_TORCHRUN]) - self._needed_by(trainers)
        self._unsafe = self._unsafe or self._why_useless(request)

    def _needed_by(self, names: list[str]) -> set[str]:
        return closure(names, lambda name: self._modules.get(name, Module()).needs)

    def _why_useless(self, request: Preload) -> str:
        lacks_torch = "torch" in request.modules and "torch" not in sys.modules
        if lacks_torch or not any(name in sys.modules for name in request.modules):
            return next(iter(self._sentences()), "no module is left to keep warm")
        if _TORCHRUN in self._modules and torchrun.worker_handler() is None:
            return "this version of torch has no hook for forking torchrun's workers"
        return ""

    def _import_learnt(self, request: Preload) -> None:
        tried = {one.module for one in self._leading}
        wanted = tuple(one for one in request.learnt[self._learnt :] if one.module not in tried)
        self._learnt = len(request.learnt)
        named_by_user = {one.module for one in wanted if one.by_user}
        for name in self._import(Batch(wanted), request):
            if not is_standard(name) and (name == package_of(name) or name in named_by_user):
                self._expected.add(name)

    def _import(self, batch: Batch, request: Preload) -> dict[str, Module]:
        """Returns the new modules."""
        while not self._unsafe and not all(map(_is_imported, batch.wanted)):
            known = request.left_out | self._left_out.keys()
            outcome = self._try_in_fork(batch, replace(request, left_out=known))
            if not isinstance(outcome, Rejected):
                self._modules |= outcome
                return outcome
            if not outcome.offenders:  # the canary failed, perhaps for no fault of the batch's
                self._unsafe = canary.why_forks_fail(request.accelerator)
            self._left_out = outcome.offenders | self._left_out
            batch = outcome.rest
        return {}

    def _try_in_fork(self, batch: Batch, request: Preload) -> dict[str, Module] | Rejected:
        """Returns new modules in the fork, or a rejection in this process."""
        to_fork, to_parent = Channel.pair()
        pid = os.fork()
        if pid:
            to_parent.close()
            return _await_fork(pid, to_fork, batch)
        with tree.never_unwinding():
            to_fork.close()
            self._rank.send(Started(os.getpid()))
            outcome = BatchImporter(batch, request, to_parent.send).run()
            if isinstance(outcome, Rejected):
                to_parent.send(outcome)
                tree.kill_descendants()
                os._exit(0)
            to_parent.send(None)
            to_parent.close()
            return outcome


def _await_fork(pid: int, fork: Channel, batch: Batch) -> Rejected:
    """Exits if the fork takes over. It names each import before making it, and then its outcome."""
    last = batch.wanted[0].module
    try:
        while isinstance(message := fork.receive(), str):
            last = message
    except Closed:
        rest = tuple(one for one in batch.wanted if one.module != last)
        message = Rejected({last: "ends the process at import"}, replace(batch, wanted=rest))
    if not isinstance(message, Rejected):
        os._exit(0)
    fork.close()
    with contextlib.suppress(ChildProcessError):
        os.waitpid(pid, 0)  # by then it has given back any memory on the device
    return message


def _is_imported(wanted: Wanted) -> bool:
    contents = getattr(sys.modules.get(wanted.module), "__dict__", None)
    return contents is not None and all(name in contents for name in wanted.names)


def _is_installed(wanted: Wanted) -> bool:
    """Looks only at the package, so as to import nothing."""
    return is_library(package_of(wanted.module))


def _shadowed(folder: str) -> str:
    """Names a module beside the trainer that would lose to one which is already imported here."""
    for name, module in list(sys.modules.items()):
        origin = getattr(module, "__file__", None)
        if "." in name or name == "__main__" or not origin:
            continue
        stem = os.path.join(folder, name)
        for path in (f"{stem}.py", os.path.join(stem, "__init__.py")):
            if os.path.isfile(path) and os.path.realpath(path) != os.path.realpath(origin):
                return f"{path} has the name of a module that is already imported"
    return ""
