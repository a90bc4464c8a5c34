"""Checks how the ranks were launched, and gives each its share of its host.

Each check raises `InputError`, before anything is recorded.
"""

from __future__ import annotations

import functools
import operator
import re
import time
from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NoReturn

from mpisweep.base.errors import AlreadyReported, Place, input_error
from mpisweep.hardware import holders, network
from mpisweep.hardware.binding import equal_shares
from mpisweep.hardware.machine import Machine
from mpisweep.hardware.vendors.driver import Device
from mpisweep.host import environment

Wanted = int | tuple[str, ...] | None  # as --devices gives it

_SPEAKERS_HEAD_START_S = 3.0  # some launchers kill every rank as soon as one fails
_MAX_NAMED = 3


def check_library(description: str, environ: Mapping[str, str]) -> None:
    """Comes before MPI_Init, where an MPICH without PMIx aborts if the launcher has only that."""
    launched = environment.launched(environ)
    if launched is None or not launched.variable.startswith(("OMPI", "SLURM")):
        return
    configured = re.search(r"^MPICH configure:(.*)", description, re.MULTILINE)
    if configured and "pmi" not in configured[1] and "PMIX_RANK" in environ:
        _refuse_launcher(launched, "mpi4py loads an MPICH that can't join them")


def check_world(size: int, environ: Mapping[str, str]) -> None:
    """Refuses a launch of several ranks in which each has found itself alone."""
    launched = environment.launched(environ)
    if size == 1 and launched and (launched.ranks or launched.rank + 1) > 1:
        _refuse_launcher(launched, "each is alone in its world")


def _refuse_launcher(launched: environment.Launched, fault: str) -> NoReturn:
    """The ranks can't agree on anything, so the first that can see the error names it."""
    first_to_know = 0
    if not launched.ranks:
        first_to_know = 1  # without a count, rank 0 can't tell that it has company
    if launched.rank > first_to_know:
        time.sleep(_SPEAKERS_HEAD_START_S)
        raise AlreadyReported()
    hint = (
        "Use the launcher of the MPI library that mpi4py loads; "
        "pip's mpich package hides a site's own."
    )
    if launched.variable.startswith("SLURM"):
        hint = (
            "Give srun --mpi=pmi2 for MPICH, or --mpi=pmix for Open MPI; "
            "`srun --mpi=list` shows the choices."
        )
    started = f"the launcher started {launched.ranks or 'several'} ranks ({launched.variable})"
    raise input_error(Place("MPI"), f"{started}, but {fault}", hint)


def share_out(
    found: Sequence[Machine], wanted: Wanted, environ: Mapping[str, str]
) -> tuple[list[Machine], list[str]]:
    """Gives each rank's part of its host, with the address where others reach it; and warnings."""
    if versions := differences(found, (machine.version for machine in found)):
        message = f"the nodes differ in version: {versions}"
        raise input_error(Place("mpisweep"), message, "Use one installation on all nodes.")
    _check_drivers(found, [machine.driver_error for machine in found])
    warnings = [*_compare_hardware(found, wanted), *_placement(found, environ), *_pinning(found)]
    if folders := differences(found, (machine.cwd for machine in found)):
        warnings.append(
            f"trials will run in different folders: {folders}. Start in one that all nodes have."
        )
    interfaces = _choose_interfaces(found)
    # A launcher may have given each rank of a host its own cores, or its own devices, already.
    by_devices = _positions([(machine.host, _device_ids(machine)) for machine in found])
    machines = [
        replace(
            machine.share(*position, wanted),
            interfaces=(),  # no longer needed, and every rank is sent every machine
            interface=interfaces.get(machine.host),
        )
        for machine, position in zip(found, by_devices, strict=True)
    ]
    _check_drivers(machines, [_device_error(machine) for machine in machines])
    return _share_cores(machines), [*warnings, *_crowding(machines), *_held_memory(machines)]


def _device_ids(machine: Machine) -> tuple[str, ...]:
    if machine.accelerators:
        return machine.accelerators.ids
    return ()


def _devices(machine: Machine) -> list[Device]:
    if machine.accelerators:
        return machine.accelerators.devices
    return []


def _device_error(machine: Machine) -> str:
    for device in _devices(machine):
        if device.first.error:
            return f"device {device.id}: {device.first.error}"
    return ""


def _check_drivers(machines: Sequence[Machine], errors: Sequence[str]) -> None:
    """A broken driver would otherwise pass for a node without accelerators."""
    if first := next(filter(None, errors), ""):
        hosts = [one.host for one, error in zip(machines, errors, strict=True) if error]
        message = f"the driver doesn't work on {name_hosts(hosts)}: {first.rstrip('.')}"
        hint = (
            "Have it repaired, or leave the node out of the job. To run without some devices "
            "or all, hide them: an empty CUDA_VISIBLE_DEVICES or ZE_AFFINITY_MASK hides all."
        )
        raise input_error(Place("devices"), message, hint)


def _share_cores(machines: Sequence[Machine]) -> list[Machine]:
    """Ranks that see the same cores get equal parts, each as near its devices as can be."""
    rivals: dict[Hashable, list[int]] = {}
    for rank, machine in enumerate(machines):
        rivals.setdefault((machine.host, machine.cores), []).append(rank)
    shared = list(machines)
    for ranks in rivals.values():
        if len(ranks) == 1:
            continue
        near = [functools.reduce(operator.or_, machines[rank].near) for rank in ranks]
        for rank, cores in zip(ranks, equal_shares(machines[ranks[0]].cores, near), strict=True):
            shared[rank] = replace(machines[rank], cores=cores)
    return shared


def _held_memory(machines: Sequence[Machine]) -> Iterator[str]:
    crowded = []
    for machine in machines:
        for device in _devices(machine):
            used, total = device.first.used or 0, device.first.total
            if holders.is_crowded(used, total):
                held = holders.held_text(used, total, device.holders)
                crowded.append(f"on device {device.id} of {machine.host}, {held}")
    if len(crowded) > _MAX_NAMED:
        crowded[_MAX_NAMED:] = [f"and so on {len(crowded) - _MAX_NAMED} more device(s)"]
    if crowded:
        yield f"{'; '.join(crowded)}. Running out of memory there will count as `infra`."


def check_shared(root: Path, blind: Sequence[str]) -> None:
    """Refuses a run in which some hosts, the `blind` ones, can't see the output folder."""
    if blind:
        message = f"{name_hosts(blind)} can't see the output folder"
        raise input_error(Place(str(root)), message, "Put --out on a shared file system.")


def _positions(keys: Sequence[Hashable]) -> Iterator[tuple[int, int]]:
    """Gives each key's position among its equals, and how many those are."""
    totals = Counter(keys)
    seen = Counter[Hashable]()
    for key in keys:
        yield seen[key], totals[key]
        seen[key] += 1


def name_hosts(hosts: Iterable[str]) -> str:
    return first_few(list(dict.fromkeys(hosts)), _MAX_NAMED)


def first_few(names: Sequence[str], most: int) -> str:
    listed = ", ".join(names[:most])
    if len(names) > most:
        listed += f" and {len(names) - most} more"
    return listed


def differences(machines: Sequence[Machine], values: Iterable[str]) -> str:
    """Says which hosts have which value, the rarest first; or nothing where all are alike."""
    kinds: dict[str, list[str]] = {}
    for machine, value in zip(machines, values, strict=True):
        kinds.setdefault(value, []).append(machine.host)
    if len(kinds) < 2:
        return ""
    rarest = sorted(kinds, key=lambda kind: len(kinds[kind]))
    return "; ".join(f"{kind} ({name_hosts(kinds[kind])})" for kind in rarest)


def _compare_hardware(found: Sequence[Machine], wanted: Wanted) -> Iterator[str]:
    """A node that has lost a device would otherwise shrink every trial of the sweep."""
    differing = differences(found, (machine.equipment for machine in found))
    all_have_some = all(machine.accelerators for machine in found)
    if differing and not (wanted and all_have_some):
        hint = "Leave the odd nodes out of the job."
        if all_have_some:
            hint = (
                "Leave the odd nodes out of the job, or give --devices N to use N of each anyway."
            )
        raise input_error(Place("devices"), f"the nodes differ in devices: {differing}", hint)
    if models := differences(found, (machine.hardware for machine in found)):
        consequence = "Trials on different hardware are not compared."
        yield f"the nodes differ in hardware: {models}. {consequence}"


def _placement(found: Sequence[Machine], environ: Mapping[str, str]) -> Iterator[str]:
    if not environment.in_batch_job(environ):
        return
    ranks = Counter(machine.host for machine in found)
    crowded = [host for host, count in ranks.items() if count > 1]
    faults = []
    if crowded:
        where = name_hosts(crowded)
        faults.append(f"several ranks stand on one host ({where}), and share its cores and devices")
    hosts = environment.job_hosts(environ) or 0
    if hosts > len(ranks):
        faults.append(f"the job has {hosts} nodes, but only {len(ranks)} with a rank")
    if faults:
        start = "Unless the others are down, start"  # a job script leaves out lost nodes
        if crowded:
            start = "Start"
        yield (
            f"{'; '.join(faults)}. {start} one rank on each node: "
            "mpiexec -ppn 1, Open MPI's -N 1, or srun --ntasks-per-node=1."
        )


def _pinning(found: Sequence[Machine]) -> Iterator[str]:
    """Each rank has tried to widen its mask, so what confines it still is the job's cpuset."""
    confined = [
        machine
        for machine in found
        if len(machine.cores) < max(machine.devices or 0, 2)
        and sum(map(len, machine.cores)) < machine.host_cpus
    ]
    if confined:
        first = confined[0]
        hosts = name_hosts([machine.host for machine in confined])
        yield (
            f"ranks on {hosts} are confined to {len(first.cores)} core(s) of {first.host_cpus} "
            "CPUs, and so are their trials. Give each rank its whole node: "
            f"srun -c {first.host_cpus}, or more cores in the job's request."
        )


def _crowding(machines: Sequence[Machine]) -> Iterator[str]:
    users = Counter[tuple[str, str]]()
    for machine in machines:
        if machine.accelerators:
            users.update((machine.host, device) for device in machine.accelerators.ids)
    shared = [host for (host, _), count in users.items() if count > 1]
    if shared:
        yield (
            f"several ranks use the same device on {name_hosts(shared)}, which spoils timings and "
            "can cause a false `oom`. Start no more ranks on a host than it has devices."
        )


def _choose_interfaces(found: Sequence[Machine]) -> dict[str, network.Interface]:
    """Gives each host's interface for trials. Ranks that all stand on one host need none."""
    hosts: dict[str, tuple[network.Interface, ...]] = {}
    for machine in found:
        first = hosts.setdefault(machine.host, machine.interfaces)
        addresses = {interface.address for interface in machine.interfaces}
        if first and not any(interface.address in addresses for interface in first):
            message = f"different hosts have the name {machine.host}"
            raise input_error(Place("network"), message, "Give each host a name of its own.")
    if len(hosts) == 1:
        return {}
    cut_off = [host for host, interfaces in hosts.items() if not interfaces]
    if cut_off:
        where = name_hosts(cut_off)
        message = f"there is no IPv4 address but loopback on {where}, so trials can't meet there"
        hint = "Bring an interface up there, or leave that node out."
        raise input_error(Place("network"), message, hint)
    return dict(zip(hosts, network.choose_interfaces(list(hosts.values())), strict=True))
