"""Judges whether an attempt hangs, across all of its nodes and by rank 0's clock alone."""

from __future__ import annotations

from dataclasses import dataclass

from mpisweep.core.messages import Progress
from mpisweep.core.values import span

_GAP_FACTOR = 5
_QUIET_S = 15.0


@dataclass(frozen=True)
class Limits:
    """In seconds. None is no limit."""

    startup: float | None = 600.0
    stall: float | None = 180.0
    timeout: float | None = None
    quiet: float | None = None  # after a fatal error or `done`; None: 15 s, or longer for a slow trainer
    stall_adapts: bool = True


@dataclass(frozen=True)
class Expiry:
    rule: str  # the limit's name
    at: float
    reason: str


class Watcher:
    """The clock starts when every node has started its processes, so preloading counts against no limit."""

    def __init__(self, limits: Limits, nodes: int, by_marks: bool) -> None:
        self._limits, self._nodes, self._by_marks = limits, nodes, by_marks
        self._latest: dict[int, Progress] = {}
        self._began: float | None = None
        self._last_progress: float | None = None
        self._longest_gap = 0.0
        self._by_samples = False
        self._done_at: float | None = None
        self._fatal_since: dict[int, float] = {}

    @property
    def done(self) -> bool:
        return self._done_at is not None

    def see(self, report: Progress, now: float) -> None:
        before = self._latest.get(report.node) or Progress(report.key, report.node)
        self._latest[report.node] = report
        if self._began is None and len(self._latest) == self._nodes:
            self._began = now
        self._by_samples |= report.longest_series >= 2
        if self._count(report) > self._count(before):
            if self._last_progress is not None:
                self._longest_gap = max(self._longest_gap, now - self._last_progress)
            self._last_progress = now
        if report.done and self._done_at is None:
            self._done_at = now
        if report.fatal is None:
            self._fatal_since.pop(report.node, None)
        else:
            self._fatal_since.setdefault(report.node, now)

    def _count(self, report: Progress) -> int:
        return report.marks if self._by_marks else report.samples if self._by_samples else report.output

    def next_expiry(self) -> Expiry | None:
        if self._began is None:
            return None
        limits = self._limits
        last = max(self._began, self._last_progress or self._began)
        expiries = []
        if limits.timeout is not None:
            reason = f"still running after {span(limits.timeout)}"
            expiries.append(Expiry("timeout", self._began + limits.timeout, reason))
        if self._last_progress is None and limits.startup is not None:
            reason = f"no progress within {span(limits.startup)} of the start"
            expiries.append(Expiry("startup", self._began + limits.startup, reason))
        if self._last_progress is not None and limits.stall is not None:
            stall = max(limits.stall, _GAP_FACTOR * self._longest_gap if limits.stall_adapts else 0)
            expiries.append(Expiry("stall", last + stall, f"no progress for {span(stall)}"))
        quiet = limits.quiet or max(_QUIET_S, _GAP_FACTOR * self._longest_gap)
        if self._done_at is not None:
            expiries.append(Expiry("quiet", max(last, self._done_at) + quiet, ""))
        elif self._fatal_since:
            since = min(self._fatal_since.values())
            if self._by_marks or self._by_samples:  # any other output may be a hung job's warnings
                since = max(since, last)
            expiries.append(Expiry("quiet", since + quiet, ""))
        return min(expiries, key=lambda expiry: expiry.at, default=None)
