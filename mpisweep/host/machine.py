"""What a rank finds on its node, and its share where several ranks stand on one host."""

from __future__ import annotations

import socket
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import TypeVar

from mpisweep import __version__
from mpisweep.core.problems import Place, mistake
from mpisweep.host import cpus, devices, network
from mpisweep.host.cpus import Core
from mpisweep.host.devices import Accelerators

T = TypeVar("T")


def portion(items: tuple[T, ...], position: int, parts: int) -> tuple[T, ...]:
    """One of several equal parts. Where there are too few items, the parts share them."""
    each = len(items) // parts
    return items[position * each : (position + 1) * each] if each else (items[position % len(items)],)


@dataclass(frozen=True)
class Machine:
    host: str
    address: str
    version: str
    cores: tuple[Core, ...]
    cpu: str
    accelerators: Accelerators | None
    slots: tuple[str, ...] = ()  # without accelerators, what --devices gives
    slots_are_ids: bool = False

    @classmethod
    def find(cls, environ: Mapping[str, str]) -> Machine:
        cores, found = cpus.cores(cpus.current_mask()), devices.detect(environ)
        return cls(
            socket.gethostname(), network.reachable_address(), __version__, cores, cpus.cpu_model(), found
        )

    @property
    def devices(self) -> int | None:
        return len(self.accelerators.ids) if self.accelerators else len(self.slots) or None

    @property
    def hardware(self) -> str:
        return self.accelerators.model if self.accelerators else self.cpu

    def cores_of(self, slots: Iterable[int]) -> tuple[Core, ...]:
        return tuple(
            sorted({core for slot in slots for core in portion(self.cores, slot, self.devices or 1)})
        )

    def share(self, position: int, ranks: int, wanted: int | tuple[str, ...] | None) -> Machine:
        """The part for one of the host's `ranks`, cut down to what --devices asks for."""
        mine = replace(self, cores=portion(self.cores, position, ranks))
        if self.accelerators is None:
            named = wanted if isinstance(wanted, tuple) else tuple(map(str, range(wanted or 0)))
            return replace(mine, slots=named, slots_are_ids=isinstance(wanted, tuple))
        ids, place = self.accelerators.ids, Place("--devices")
        if isinstance(wanted, tuple):
            if missing := [name for name in wanted if name not in ids]:
                raise mistake(
                    place, f"{self.host} has no device {missing[0]}", f"Choose from {', '.join(ids)}."
                )
            ids = wanted
        ids = portion(ids, position, ranks)
        if isinstance(wanted, int):
            if wanted > len(ids):
                raise mistake(place, f"a rank on {self.host} has only {len(ids)}", "Ask for fewer.")
            ids = ids[:wanted]
        return replace(mine, accelerators=replace(self.accelerators, ids=ids))
