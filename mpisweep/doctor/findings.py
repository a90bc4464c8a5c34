"""What `mpisweep doctor` has found, as rank 0 keeps and prints it."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from mpisweep.base.durations import span
from mpisweep.base.errors import ErrorCollector, InputError, Place
from mpisweep.cluster.sites import Site
from mpisweep.diagnosis import root_cause
from mpisweep.doctor.device_table import device_lines
from mpisweep.doctor.node_checks import NOT_SHARED, Finding, Outcome
from mpisweep.hardware import cpus
from mpisweep.hardware.machine import Machine
from mpisweep.report.streams import show_errors
from mpisweep.runtime import allocation

_RENDEZVOUS = Place("rendezvous")
_NETWORK_HINT = (
    "Let the nodes reach each other, or name the interface that joins them in GLOO_SOCKET_IFNAME."
)


def _mpi_library() -> str:
    """Finds the MPI library's path, which tells a site's from one that pip has put before it."""
    loaded = re.search(r"/.*/libmpi[^/\n]*\.so[^/\n]*", cpus.read_setting("/proc/self/maps"))
    if loaded:
        return loaded[0]
    return "loaded"


def _trial_finding(launcher: str, outcome: Outcome) -> Finding:
    if outcome.torch:
        return Finding(f"{launcher} all-reduce on {outcome.places}")
    if outcome.cause:
        return Finding(f"{launcher} failed", ok=False)
    return Finding(f"{launcher} did not finish", ok=False)


def _aligned(rows: list[list[str]]) -> Iterator[str]:
    """Pads the cells into columns, and leaves out the columns that are empty."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        cells = [cell.ljust(width) for cell, width in zip(row, widths, strict=True) if width]
        yield "  ".join(cells).rstrip()


class CheckReport:
    """Collects a row for each rank, with the errors and warnings. Findings come in rank order."""

    def __init__(self, machines: list[Machine]) -> None:
        self.machines = machines
        self.errors = ErrorCollector()
        self.warnings: list[str] = []
        self._facts: list[str] = []
        self._columns: dict[str, Sequence[Finding]] = {}

    def note_job(self, site: Site, left_s: float | None, warning: str) -> None:
        self._facts.append(f"site {site.name}")
        if left_s is not None:
            self._facts.append(f"{span(left_s)} left")
        if warning:
            self.warnings.append(warning)
        fewest = min(machine.devices or 0 for machine in self.machines)
        if site.devices and fewest < site.devices:
            self.warnings.append(
                f"a node of {site.name} has {site.devices} devices, "
                f"but a rank here sees only {fewest}. "
                "Ask for all of them in the job, and give them to the rank."
            )

    def note_folder(self, out: Path, findings: Sequence[Finding]) -> None:
        self._columns["folder"] = findings
        blind = []
        barred = []
        for machine, finding in zip(self.machines, findings, strict=True):
            if finding == NOT_SHARED:
                blind.append(machine.host)
            elif not finding.ok:
                barred.append(machine.host)
        with self.errors.catching():
            allocation.check_shared(out, blind)
        if barred:
            message = f"{barred[0]} can't write to the output folder"
            self.errors.add(
                Place(str(out)), message, "Put --out where every node can write its logs."
            )

    def note_connections(self, findings: Sequence[Finding]) -> None:
        self._columns["rendezvous"] = findings
        if failed := sum(not finding.ok for finding in findings):
            self.errors.add(
                _RENDEZVOUS, f"{failed} node(s) can't connect to the next", _NETWORK_HINT
            )

    def note_torch(self, present: Sequence[bool]) -> None:
        labels = ["torch" if has_torch else "no torch" for has_torch in present]
        self._check_same_torch(labels)
        if not any(present):
            self.warnings.append(
                "this Python has no torch, so the rendezvous was only a plain TCP one."
            )

    def _check_same_torch(self, versions: Sequence[str]) -> None:
        if differing := allocation.differences(self.machines, versions):
            self.errors.add(
                Place("torch"),
                f"the nodes differ: {differing}",
                "Use one installation on all nodes.",
            )

    def note_trial(self, launcher: str, outcomes: Sequence[Outcome], took_s: float) -> None:
        self._columns["rendezvous"] = [_trial_finding(launcher, outcome) for outcome in outcomes]
        causes = {rank: outcome.cause for rank, outcome in enumerate(outcomes) if outcome.cause}
        if blamed := root_cause(causes):
            rank, cause = blamed
            message = f"{launcher} failed on {self.machines[rank].host}: {cause.text.rstrip('.')}"
            hint = "Check torch on that node, and GLOO_SOCKET_IFNAME and NCCL's variables."
            self.errors.add(_RENDEZVOUS, message, hint)
        elif not all(outcome.torch for outcome in outcomes):
            hint = f"{_NETWORK_HINT} If torch is only slow to import, raise --timeout."
            self.errors.add(_RENDEZVOUS, f"{launcher} had not finished after {span(took_s)}", hint)
        else:
            self._note_success(outcomes, took_s)

    def _note_success(self, outcomes: Sequence[Outcome], took_s: float) -> None:
        self._check_same_torch([outcome.torch for outcome in outcomes])
        self._facts += [f"torch {outcomes[0].torch}", f"rendezvous in {span(took_s)}"]
        if self.machines[0].accelerators and any(outcome.places == "cpu" for outcome in outcomes):
            self.warnings.append(
                "torch can't use the devices. Install a build of torch that is made for them."
            )
        if cold := max(outcome.cold_because for outcome in outcomes):
            self.warnings.append(f"trials will start cold: {cold}")

    def _row(self, rank: int) -> list[str]:
        machine = self.machines[rank]
        equipment = machine.equipment
        if machine.slots:
            equipment += f", {len(machine.slots)} slot(s)"
        findings = [column[rank] for column in self._columns.values()]
        return [
            f"rank {rank}",
            machine.host,
            self._address(machine),
            f"{len(machine.cores)} core(s)",
            equipment,
            *(finding.text for finding in findings),
            self._verdict(findings),
        ]

    def _address(self, machine: Machine) -> str:
        if "rendezvous" not in self._columns:
            return ""
        if machine.interface:
            return f"{machine.address} on {machine.interface.name}"
        return machine.address

    def _verdict(self, findings: Sequence[Finding]) -> str:
        if not all(finding.ok for finding in findings):
            return "FAULT"
        if "rendezvous" not in self._columns:
            return "no rendezvous tried"
        return "ok"

    def show(self) -> None:
        hosts = len({machine.host for machine in self.machines})
        size = f"{len(self.machines)} rank(s) on {hosts} host(s)"
        rows = [self._row(rank) for rank in range(len(self.machines))]
        lines = [
            "; ".join([f"mpisweep {self.machines[0].version}", size, *self._facts]),
            f"MPI: {_mpi_library()}",
            *_aligned(rows),
            *device_lines(self.machines),
            *(f"warning: {warning}" for warning in self.warnings),
        ]
        print("\n".join(lines), flush=True)
        try:
            self.errors.raise_any()
        except InputError as error:
            show_errors(error)
        else:
            print("no fault found", flush=True)
