"""Builds a node's job from a launch order: each process's command, variables, devices and cores."""

from __future__ import annotations

import contextlib
import itertools
import os
import uuid
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

from mpisweep.hardware import network
from mpisweep.hardware.binding import Cores
from mpisweep.hardware.devices import VISIBILITY, Accelerators
from mpisweep.hardware.machine import Machine
from mpisweep.host import environment
from mpisweep.host.buffering import line_buffered
from mpisweep.host.jobs import Job, Process, Rendezvous
from mpisweep.host.torchrun import rank_variables
from mpisweep.planning.render import Request
from mpisweep.runtime.attempt_files import write_own
from mpisweep.runtime.early_copies import has_copy
from mpisweep.runtime.inner_launchers import TRACES, could_multiply
from mpisweep.runtime.launch_context import LaunchContext, runnable
from mpisweep.scheduler.messages import Launch
from mpisweep.spec.launchers import Launcher
from mpisweep.store.script import Command

_CACHES = {
    "TRITON_CACHE_DIR": "triton",
    "TORCHINDUCTOR_CACHE_DIR": "inductor",
    "TORCH_EXTENSIONS_DIR": "extensions",
}


@dataclass(frozen=True)
class JobBuilder:
    """Turns launch orders into jobs for one node."""

    context: LaunchContext
    machine: Machine
    node: int
    inherited: Mapping[str, str]

    def build(self, launch: Launch, node_rank: int) -> Job:
        """Gives the job, and writes the node's own files. Raises `OSError` or `InputError`."""
        slots = launch.slots_of(node_rank)
        devices = launch.values["devices_per_node"]
        bound, cores_each = self._cores(launch, slots)
        shared = self._variables(launch, slots)
        shared |= environment.defaults(self.inherited, cores_each)
        rendezvous = Rendezvous(
            launch.values["nodes"], node_rank, launch.master_addr, launch.master_port
        )
        processes = []
        commands = []
        for local_rank, own in enumerate(process_variables(launch.launcher, rendezvous, devices)):
            request = self.context.request(launch, node_rank, local_rank)
            command = Command(runnable(request.command), {**shared, **own, **request.env})
            cpus = tuple(itertools.chain.from_iterable(bound[local_rank]))
            env = self._env({**self._tracing(launch, node_rank), **command.env})
            words = command.words
            if not launch.launcher.first_node_only:
                words = line_buffered(words, env)
            processes.append(Process(words, env, cpus))
            commands.append(command)
        write_own(self.context, launch, node_rank, request, commands)
        if launch.launcher.first_node_only and node_rank > 0:
            processes = []  # the node is only held for the first node's launcher
        attempt = self.context.folder.new_attempt(launch.folder)
        log = attempt.log(node_rank)
        log_copy = ""
        if has_copy(attempt, log):
            log_copy = str(attempt.copy_of(log))
        return Job(
            processes,
            log=str(log),
            log_copy=log_copy,
            devices=devices,
            launcher=launch.launcher,
            rendezvous=rendezvous,
            marker=shared.get(environment.MARKER) or "",
            placed=_slot_variables(request, self.machine),
        )

    def _tracing(self, launch: Launch, node_rank: int) -> dict[str, str | None]:
        """Has any torchrun that the workers start leave a trace."""
        if not could_multiply(launch):
            return {}
        attempt = self.context.folder.new_attempt(launch.folder)
        return {TRACES: str(attempt.launcher_traces(node_rank))}

    def _cores(self, launch: Launch, slots: tuple[int, ...]) -> tuple[list[Cores], int]:
        """Gives the cores that each process is bound to, if any, and how many each device has."""
        devices = launch.values["devices_per_node"]
        cores = self.machine.cores
        if self.context.pack:
            cores = self.machine.cores_of(slots)
        if launch.launcher.forks_each_process:
            shares = self.machine.cores_for_each(slots, devices, cores)
            return shares, min(map(len, shares))
        if self.context.pack:
            return [cores], len(cores) // devices
        return [()], len(cores) // devices

    def _env(self, changes: Mapping[str, str | None]) -> dict[str, str]:
        merged = {**self.inherited, **changes}
        return {name: value for name, value in merged.items() if value is not None}

    def _variables(self, launch: Launch, slots: tuple[int, ...]) -> dict[str, str | None]:
        """Gives the variables that all of a node's processes get."""
        variables: dict[str, str | None] = {}
        if devices := self.machine.accelerators:
            variables |= device_variables(devices, slots, self.inherited)
        elif self.machine.slots and (self.context.pack or self.machine.slots_are_ids):
            # Harmless without devices, and right where CUDA devices went undetected.
            variables[VISIBILITY["cuda"]] = ",".join(self.machine.slots[slot] for slot in slots)
        if self.context.pack:
            cache = self.context.folder.cache(self.node, slots[0])
            variables |= {name: str(cache / folder) for name, folder in _CACHES.items()}
            _clear_build_locks(cache / _CACHES["TORCH_EXTENSIONS_DIR"])
        if launch.master_addr != network.LOOPBACK:
            variables |= gloo_variables(self.machine, self.inherited)
        if launch.launcher.first_node_only:
            name = f"{self.context.run_token}/{launch.key.trial}/{launch.key.number}"
            variables[environment.MARKER] = uuid.uuid5(uuid.NAMESPACE_URL, name).hex
            variables |= environment.for_nested_srun(self.inherited, launch.values["nodes"])
        return variables


def device_variables(
    devices: Accelerators, slots: Iterable[int], inherited: Mapping[str, str]
) -> dict[str, str]:
    """Gives the variables that show a process only the devices in these slots."""
    variables = {devices.variable: ",".join(devices.ids[slot] for slot in slots)}
    if devices.kind == "cuda" and devices.variable not in inherited:
        variables["CUDA_DEVICE_ORDER"] = "PCI_BUS_ID"  # the order that NVML counts in
    if devices.kind == "xpu" and devices.variable not in inherited:
        variables["ZE_ENABLE_PCI_ID_DEVICE_ORDER"] = "1"
    return variables


def gloo_variables(machine: Machine, inherited: Mapping[str, str]) -> dict[str, str]:
    """Names gloo's interface for a trial that spans hosts. Its default follows the host's name."""
    chosen = machine.interface
    if chosen is None or chosen.named or network.GLOO_INTERFACE in inherited:
        return {}
    return {network.GLOO_INTERFACE: chosen.name}


def _slot_variables(request: Request, machine: Machine) -> frozenset[str]:
    """Names the variables that differ between slots, yet change nothing that an import does."""
    names = {*_CACHES, TRACES}
    if not machine.accelerators:
        names.add(VISIBILITY["cuda"])
    return frozenset(names - request.env.keys())


def process_variables(
    launcher: Launcher, rendezvous: Rendezvous, devices: int
) -> list[dict[str, str]]:
    """Gives the variables that set apart each of the processes that a node starts itself."""
    if not launcher.forks_each_process:
        return [{}]
    return [rank_variables(rendezvous, devices, rank) for rank in range(devices)]


def _clear_build_locks(extensions: Path) -> None:
    """Removes what a killed build left to hang the next. No other trial uses this slot's cache."""
    for lock in (*extensions.glob("*/lock"), *extensions.glob("*/*/lock")):
        with contextlib.suppress(OSError):
            os.unlink(lock)
