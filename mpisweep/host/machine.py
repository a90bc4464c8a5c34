"""What a rank finds on its node, and its share where several ranks stand on one host."""

from __future__ import annotations

import socket
from collections.abc import Mapping
from dataclasses import dataclass, replace

from mpisweep import __version__
from mpisweep.core.problems import Place, mistake
from mpisweep.host import cpus, devices, network
from mpisweep.host.devices import Accelerators


@dataclass(frozen=True)
class Machine:
    host: str
    address: str
    version: str
    cores: int
    physical_cores: int
    cpu: str
    accelerators: Accelerators | None
    slots: int | None = None  # without accelerators, what --devices gives

    @classmethod
    def find(cls, environ: Mapping[str, str]) -> Machine:
        mask = cpus.current_mask()
        found = devices.detect(environ)
        address = network.reachable_address()
        return cls(
            socket.gethostname(),
            address,
            __version__,
            len(mask),
            cpus.physical_cores(mask),
            cpus.cpu_model(),
            found,
        )

    @property
    def devices(self) -> int | None:
        return len(self.accelerators.ids) if self.accelerators else self.slots

    @property
    def hardware(self) -> str:
        return self.accelerators.model if self.accelerators else self.cpu

    def share(self, position: int, ranks: int, wanted: int | tuple[str, ...] | None) -> Machine:
        """The part for one of the host's `ranks`, cut down to what --devices asks for."""
        mine = replace(
            self, cores=max(self.cores // ranks, 1), physical_cores=max(self.physical_cores // ranks, 1)
        )
        if self.accelerators is None:
            return replace(mine, slots=len(wanted) if isinstance(wanted, tuple) else wanted)
        ids, place = self.accelerators.ids, Place("--devices")
        if isinstance(wanted, tuple):
            if missing := [name for name in wanted if name not in ids]:
                raise mistake(
                    place, f"{self.host} has no device {missing[0]}", f"Choose from {', '.join(ids)}."
                )
            ids = wanted
        each = len(ids) // ranks
        ids = ids[position * each : (position + 1) * each] if each else (ids[position % len(ids)],)
        if isinstance(wanted, int):
            if wanted > len(ids):
                raise mistake(place, f"a rank on {self.host} has only {len(ids)}", "Ask for fewer.")
            ids = ids[:wanted]
        return replace(mine, accelerators=replace(self.accelerators, ids=ids))
