"""Looks on one node for what would hang or fail a trial as it starts. It changes nothing."""

from __future__ import annotations

import contextlib
import os
import shutil
from collections.abc import Iterator, Mapping, Sequence

import psutil

from mpisweep.hardware.cpus import read_setting
from mpisweep.host import leftovers
from mpisweep.runtime.allocation import name_hosts

_MPS_FOLDER = "CUDA_MPS_PIPE_DIRECTORY"
_DEFAULT_MPS_FOLDER = "/tmp/nvidia-mps"
_NEARLY_FULL = 0.9


def find(env: Mapping[str, str]) -> list[str]:
    """Gives this node's warnings."""
    return [*_stale_locks(env), *_mps_faults(env), *_full_shared_memory()]


def by_host(hosts: Sequence[str], found: Sequence[Sequence[str]]) -> Iterator[str]:
    """Gives each of the ranks' warnings once, with the hosts that it holds for."""
    where: dict[str, list[str]] = {}
    for host, warnings in zip(hosts, found, strict=True):
        for warning in warnings:
            where.setdefault(warning, []).append(host)
    for warning, affected in where.items():
        yield f"{name_hosts(affected)}: {warning}"


def _stale_locks(env: Mapping[str, str]) -> Iterator[str]:
    for lock in leftovers.standing_locks(env):
        if not leftovers.is_held_here(lock):
            yield (
                f"no process here holds the build lock {lock}, and a trial that loads that "
                "extension would wait for it. Remove it, unless another host is building it."
            )


def _mps_faults(env: Mapping[str, str]) -> Iterator[str]:
    """CUDA turns to MPS whenever it finds the control socket."""
    folder = env.get(_MPS_FOLDER) or _DEFAULT_MPS_FOLDER
    control = os.path.join(folder, "control")
    hint = f"Start nvidia-cuda-mps-control -d, or set {_MPS_FOLDER} to an empty folder."
    if not os.path.exists(control):
        if env.get(_MPS_FOLDER) and not os.path.isdir(folder):
            yield f"{_MPS_FOLDER} names {folder}, which is no folder, so MPS will not be used."
    elif not os.access(control, os.W_OK):
        yield f"you may not use the MPS socket {control}, so CUDA may fail with error 805. {hint}"
    elif not _mps_daemon_runs(folder, control):
        yield f"no MPS daemon is behind {control}, so CUDA may fail with error 805. {hint}"


def _mps_daemon_runs(folder: str, control: str) -> bool:
    """A container may hide the daemon's process or its socket, so either will do."""
    pid = read_setting(os.path.join(folder, "nvidia-cuda-mps-control.pid"))
    if pid.isdecimal() and psutil.pid_exists(int(pid)):
        return True
    return control in read_setting("/proc/net/unix").split()


def _full_shared_memory() -> Iterator[str]:
    with contextlib.suppress(OSError):
        usage = shutil.disk_usage(leftovers.SHARED_MEMORY)
        if usage.used > _NEARLY_FULL * usage.total:
            yield (
                f"{leftovers.SHARED_MEMORY} is {usage.used / usage.total:.0%} full, and NCCL and "
                "data loaders need room there. Remove what earlier jobs of yours have left."
            )
