"""Tries a fork of the resident process: only one that really computes can tell if forks work."""

from __future__ import annotations

import importlib
import os
import signal
import sys
import time
from typing import Any

_DEVICE_PATIENCE_S = 60.0
_CPU_PATIENCE_S = 10.0


def why_forks_fail(accelerator: str | None) -> str:
    """Says why a forked process can't compute or allocate on the device, or "" if it can."""
    if "torch" not in sys.modules:
        return ""
    patience_s = _CPU_PATIENCE_S
    if accelerator:
        patience_s = _DEVICE_PATIENCE_S
    reading, writing = os.pipe()
    pid = os.fork()
    if pid == 0:
        try:
            _compute(accelerator)
        except BaseException as error:
            os.write(writing, one_line(error).encode(errors="replace"))
            os._exit(1)
        os._exit(0)
    os.close(writing)
    with os.fdopen(reading, "rb") as pipe:
        status = _wait_or_kill(pid, patience_s)
        if status is None:
            return "a forked process hangs in its first tensor operation"
        if status == 0:
            return ""
        said = pipe.read().decode(errors="replace")
    return f"a forked process can't use the device ({said or 'it crashed'})"


def one_line(error: BaseException) -> str:
    """Shortens an exception's text, to be part of the reason for a cold start."""
    return " ".join(str(error).split())[:200]


def _wait_or_kill(pid: int, patience_s: float) -> int | None:
    """Returns the child's wait status, or None if it had to be killed."""
    deadline = time.monotonic() + patience_s
    while True:
        ended, status = os.waitpid(pid, os.WNOHANG)
        if ended:
            return status
        if time.monotonic() > deadline:
            os.kill(pid, signal.SIGKILL)
            os.waitpid(pid, 0)
            return None
        time.sleep(0.005)


def _compute(accelerator: str | None) -> None:
    torch: Any = importlib.import_module("torch")

    torch.ones(1 << 18).sum()  # large enough for torch to use its threads
    if accelerator == "xpu" and torch.xpu._is_compiled():
        torch.ones(1, device="xpu").sum().item()
    elif accelerator in ("cuda", "rocm") and torch.backends.cuda.is_built():
        torch.ones(1, device="cuda").sum().item()
