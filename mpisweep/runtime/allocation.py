"""The checks of how the ranks were launched. Each raises `InputError`, before anything is recorded."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path

from mpisweep.core.problems import Place, mistake
from mpisweep.host import environment
from mpisweep.host.machine import Machine


def check_world(size: int, environ: Mapping[str, str]) -> None:
    expected = environment.expected_ranks(environ)
    if size == 1 and expected and expected[1] > 1:
        raise mistake(
            Place("MPI"),
            f"the launcher started {expected[1]} ranks ({expected[0]}), but each is alone in its world",
            "Use the launcher of the MPI that mpi4py loads; with srun, try --mpi=pmi2 or --mpi=pmix.",
        )


def share_out(
    found: Sequence[Machine], wanted: int | tuple[str, ...] | None, environ: Mapping[str, str]
) -> tuple[list[Machine], list[str]]:
    """Each rank's part of its host, and warnings."""
    ranks, seen = Counter(machine.host for machine in found), Counter[str]()
    machines = []
    for machine in found:
        if machine.version != found[0].version:
            message = f"{machine.host} has version {machine.version}, and rank 0 has {found[0].version}"
            raise mistake(Place("mpisweep"), message, "Use one installation on all nodes.")
        machines.append(machine.share(seen[machine.host], ranks[machine.host], wanted))
        seen[machine.host] += 1
    return machines, []


def check_shared(root: Path, blind: Sequence[str]) -> None:
    """`blind` are the hosts that can't see the output folder."""
    if blind:
        message = f"{len(blind)} node(s) can't see the output folder, among them {blind[0]}"
        raise mistake(Place(str(root)), message, "Put --out on a shared file system.")
