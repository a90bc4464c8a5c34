"""Looks at what imports do to the process, and blames the modules that can't be kept warm."""

from __future__ import annotations

import contextlib
import fcntl
import os
import random
import sys
import threading
from typing import Any, BinaryIO

from mpisweep.hardware.cpus import read_setting
from mpisweep.host.environment import RANDOM_SEED, changes
from mpisweep.host.import_trace import Module
from mpisweep.host.libraries import package_of

_MAX_PRINTED = 1 << 15
_DRAW_HARMLESSLY = ("rich",)  # many libraries import it, and its number only tells links apart
_RANDOM = "uses `random` at import"
_THREAD = "starts a thread at import, which a fork would lose"
_PROCESS = "starts a process at import"
_OPEN_FILE = "keeps a file or a socket open, which all trials would share"
_NATIVE = ""  # a native thread or an open device may be harmless: only a canary can tell


class Effects:
    """Compares the process before and after each stretch of imports.

    `chosen` says that the user listed the modules. Then only what a fork breaks is blamed, and not
    what a module does too soon, such as setting a seed.
    """

    def __init__(self, output: BinaryIO, chosen: bool) -> None:
        self._output = output
        self._chosen = chosen
        self._printed = 0
        self._env = _raw_env()
        self._states = self._shared_states()
        self._owners: dict[tuple[object, str], str] = dict.fromkeys(self._resources(), "")
        self._blamed: dict[str, str] = {}

    def settle(self, name: str, module: Module) -> None:
        """Puts all that has changed since the last call down to the module."""
        env = _raw_env()
        if env != self._env:
            module.env_changes |= changes(_decoded(self._env), _decoded(env))
            self._env = env
        sys.stdout.flush()
        sys.stderr.flush()
        printed = os.pread(self._output.fileno(), _MAX_PRINTED, self._printed)
        module.printed += printed
        self._printed = os.fstat(self._output.fileno()).st_size
        states = self._shared_states()
        for deed, state in states.items():
            if self._states.get(deed, state) == state:
                continue
            if deed == _RANDOM and package_of(name) in _DRAW_HARMLESSLY:
                module.reads.values[RANDOM_SEED] = None
            else:
                self._blamed.setdefault(name, deed)
        self._states = states
        self._owners = {one: self._owners.get(one, name) for one in self._resources()}

    def offenders(self) -> dict[str, str]:
        """Gives the modules that can't be kept warm, each with what it does."""
        holders = {name: deed for (_, deed), name in self._owners.items() if name and deed}
        return self._blamed | holders

    def suspects(self) -> set[str]:
        """Gives the modules that have left a trace of the kind that a device's driver leaves."""
        return {name for (_, deed), name in self._owners.items() if name and deed == _NATIVE}

    def _shared_states(self) -> dict[str, object]:
        """Reads what a trainer may set before an import, each under the deed of changing it."""
        states: dict[str, object] = {_RANDOM: random.getstate()}
        if self._chosen:
            return states
        modules: Any = sys.modules
        with contextlib.suppress(KeyError, AttributeError):
            _, keys, position, *_ = modules["numpy.random"].get_state()
            states["uses numpy's random numbers at import"] = keys.tobytes(), position
        with contextlib.suppress(KeyError, AttributeError):
            state = modules["torch"].default_generator.get_state()
            states["uses torch's random numbers at import"] = state.numpy().tobytes()
        with contextlib.suppress(KeyError, AttributeError, RuntimeError):
            states["changes torch's settings at import"] = _torch_settings(modules["torch"])
        with contextlib.suppress(KeyError, AttributeError):
            root = modules["logging"].root
            states["sets up the root logger at import"] = root.level, list(root.handlers)
        return states

    def _resources(self) -> list[tuple[object, str]]:
        """Lists what the process holds, each with the deed of holding it."""
        held: list[tuple[object, str]] = [(thread, _THREAD) for thread in threading.enumerate()]
        children = read_setting("/proc/thread-self/children").split()
        held += [(child, _PROCESS) for child in children]
        with contextlib.suppress(FileNotFoundError):
            held += [(task, _NATIVE) for task in os.listdir("/proc/self/task")]
            for descriptor in os.listdir("/proc/self/fd"):
                with contextlib.suppress(OSError):  # the listing's own is closed by now
                    held.append(self._descriptor(int(descriptor)))
        return held

    def _descriptor(self, descriptor: int) -> tuple[object, str]:
        target = os.readlink(f"/proc/self/fd/{descriptor}")
        read_only = fcntl.fcntl(descriptor, fcntl.F_GETFL) & os.O_ACCMODE == os.O_RDONLY
        is_shared = target.startswith(("/", "socket:")) and not target.startswith("/dev/")
        if is_shared and not read_only and not self._chosen:
            return (descriptor, target), _OPEN_FILE
        return (descriptor, target), _NATIVE


def _raw_env() -> dict[bytes, bytes]:
    """Copies the variables without passing the hooks that note each lookup."""
    return dict(os.environ._data)  # type: ignore[attr-defined]


def _decoded(env: dict[bytes, bytes]) -> dict[str, str]:
    return {os.fsdecode(name): os.fsdecode(value) for name, value in env.items()}


def _torch_settings(torch: Any) -> tuple[object, ...]:
    return (
        torch.get_default_dtype(),
        torch.is_grad_enabled(),
        torch.are_deterministic_algorithms_enabled(),
        torch.backends.cudnn.benchmark,
        torch.get_float32_matmul_precision(),
    )
