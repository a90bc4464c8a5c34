"""What the command line says of a run."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

from mpisweep.core.status import Status

RANK_TIMEOUT_S = 120.0


@dataclass(frozen=True)
class Options:
    sweep: Path
    out: Path | None = None
    settings: tuple[str, ...] = ()
    only: str | None = None
    rerun: frozenset[Status] = frozenset()
    devices: int | tuple[str, ...] | None = None
    rank_timeout_s: float = RANK_TIMEOUT_S
