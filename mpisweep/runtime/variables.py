"""Gives every node's trials the same user variables and a TMPDIR, or says where that fails.

Every rank calls `settle`, which joins collectives.
"""

from __future__ import annotations

import socket
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from mpisweep.comm.world import World
from mpisweep.host import environment
from mpisweep.host.node_variables import NodeVariables, given_to_rank, lacks_tmpdir, make_tmpdir
from mpisweep.runtime.allocation import first_few, name_hosts

_MAX_NAMED = 20


@dataclass(frozen=True)
class _Faults:
    """What is wrong on one node. It holds no variable's value, since that may be a secret."""

    host: str
    differing: set[str]
    lacks_tmpdir: bool


def settle(
    world: World, environ: Mapping[str, str], *, only_looking: bool = False
) -> tuple[dict[str, str], list[str]]:
    """Returns the variables that this node's trials inherit, and on rank 0 the warnings.

    Over ssh, Open MPI passes on only what -x names. The other launchers pass on everything, so a
    difference there is someone's choice, and only `doctor` (`only_looking`) tells it.
    """
    mine = NodeVariables(socket.gethostname(), environment.cleared(environ), given_to_rank(environ))
    first = world.broadcast(mine)
    under_open_mpi = "OMPI_COMM_WORLD_SIZE" in environ
    if under_open_mpi:
        mine = mine.following(first)
    differing = set()
    if under_open_mpi or only_looking:
        differing = mine.differing(first)
    values = dict(mine.values)
    if not only_looking:
        make_tmpdir(values)
    faults = _Faults(mine.host, differing, lacks_tmpdir(values))
    if faults.lacks_tmpdir:
        del values["TMPDIR"]
    return values, list(_warnings(world.gather(faults), only_looking))


def _warnings(nodes: Sequence[_Faults], only_looking: bool) -> Iterator[str]:
    if odd_hosts := [node.host for node in nodes if node.differing]:
        names = sorted({name for node in nodes for name in node.differing})
        listed = first_few(names, _MAX_NAMED)
        yield (
            f"variables differ between {nodes[0].host} and {name_hosts(odd_hosts)}: {listed}. "
            "If the trainer reads one, set or unset it in the sweep's `env`."
        )
    if bare_hosts := [node.host for node in nodes if node.lacks_tmpdir]:
        outcome = "It can't be made, so trials there run with TMPDIR unset."
        if only_looking:
            outcome = "A run makes it if it can, and otherwise unsets TMPDIR there."
        yield f"TMPDIR is missing or can't be written on {name_hosts(bare_hosts)}. {outcome}"
