"""A trial's time limits, as `watch` sets them."""

from __future__ import annotations

from dataclasses import dataclass

from mpisweep.history.events import Ended

DEFAULT_STALL_S = 180.0


@dataclass(frozen=True)
class Limits:
    """How long a trial may take or be silent, in seconds. None is no limit."""

    startup: float | None = 600.0
    stall: float | None = DEFAULT_STALL_S
    timeout: float | None = None
    # After a fatal error or `done`. Here None is 15 s, or longer for a slow trainer.
    quiet: float | None = None
    ends_when_quiet: bool = True
    stall_adapts: bool = True  # whether `stall` grows with the longest gap seen so far
    output_ends_startup: bool = False  # otherwise it takes a sign of training

    def looser_than(self, ended: Ended) -> bool:
        """Whether the limit that ended an attempt has since been raised or lifted."""
        if ended.limit_s is None:
            return False
        limit = getattr(self, ended.rule)
        return bool(limit is None or limit > ended.limit_s)
