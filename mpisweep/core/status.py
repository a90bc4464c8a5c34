"""The statuses that a trial can have."""

from __future__ import annotations

from enum import Enum


class Status(str, Enum):
    OK = "ok"
    OOM = "oom"
    FAILED = "failed"
    STALLED = "stalled"
    TIMEOUT = "timeout"
    INFRA = "infra"
    INTERRUPTED = "interrupted"
    PRUNED = "pruned"
    SKIPPED = "skipped"
    RUNNING = "running"
    PENDING = "pending"

    def __str__(self) -> str:
        return str(self.value)


# A later run keeps a verdict with one of these statuses; it runs or decides the others again.
KEPT = frozenset({Status.OK, Status.OOM, Status.FAILED, Status.STALLED, Status.TIMEOUT})
