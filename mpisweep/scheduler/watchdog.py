"""Judges whether an attempt hangs, across all of its nodes and by rank 0's clock alone."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from mpisweep.base.durations import span
from mpisweep.diagnosis import Cause
from mpisweep.planning.limits import DEFAULT_STALL_S, Limits
from mpisweep.scheduler.messages import Progress

_GAP_FACTOR = 5  # a limit that adapts allows so many of the longest gap between steps
_QUIET_S = 15.0
_ONLY_WARNINGS_S = 600.0  # where any output is progress, a hung job's warnings would be so for ever
_STRAGGLING_S = 2.0  # processes that haven't noticed an error may make steps for so long after it
_STEPS_TO_OUTLIVE = 2


class Expiry(NamedTuple):
    """When a limit runs out, unless a report comes first."""

    rule: str  # the limit's name
    at: float
    reason: str


def _time(expiry: Expiry) -> float:
    return expiry.at


@dataclass
class _Alarm:
    """A node's seemingly fatal error. It may never print again, so steps on any node clear it."""

    cause: Cause
    since: float
    steps: int = 0
    busy: bool = False

    @property
    def outlived(self) -> bool:
        return self.steps >= _STEPS_TO_OUTLIVE


class Watchdog:
    """Its clock starts once all nodes have their processes, so preloading counts for no limit."""

    def __init__(self, limits: Limits, nodes: int, by_marks: bool) -> None:
        self._limits = limits
        self._nodes = nodes
        self._by_marks = by_marks
        self._latest: dict[int, Progress] = {}
        self._began: float | None = None
        self._last_progress: float | None = None
        self._last_count: float | None = None  # when `_count` last changed
        self._last_step = self._last_words = self._last_move = 0.0
        self._longest_gap = 0.0
        self._by_samples = False
        self._training = by_marks or limits.output_ends_startup  # any progress ends `startup`
        self._done_at: float | None = None
        self._alarms: dict[int, _Alarm] = {}
        self._expiry: Expiry | None = None
        self._has_news = False  # since `_expiry` was worked out

    def see(self, report: Progress, now: float) -> None:
        before = self._latest.get(report.node) or Progress(report.key, report.node)
        self._latest[report.node] = report
        self._has_news = True
        if self._began is None and len(self._latest) == self._nodes:
            self._began = self._last_words = now
        self._note_progress(report, before, now)
        if report.words != before.words:
            self._last_words = now
        if report.steps > before.steps and now > self._last_step:
            self._last_step = now
            for alarm in self._alarms.values():
                if now > alarm.since + _STRAGGLING_S:
                    alarm.steps += 1
        if report.done and self._done_at is None:
            self._done_at = now
        self._update_alarm(report, now)

    def _note_progress(self, report: Progress, before: Progress, now: float) -> None:
        self._by_samples |= report.longest_series >= 2
        self._training |= self._by_samples or report.training
        if report.moves > before.moves and not self._by_marks:
            self._note_gap(self._last_progress, now)
            self._last_move = self._last_progress = now
        if self._count(report) != self._count(before):
            self._note_gap(self._last_count, now)
            self._last_count = self._last_progress = now

    def _note_gap(self, since: float | None, now: float) -> None:
        """A gap longer than `stall`, such as a first compile, says nothing of a step's length."""
        stall = self._stall()
        if since is not None and (stall is None or now - since <= stall):
            self._longest_gap = max(self._longest_gap, now - since)

    def _stall(self) -> float | None:
        stall = self._limits.stall
        if stall is not None and self._limits.stall_adapts:
            return max(stall, _GAP_FACTOR * self._longest_gap)
        return stall

    def _update_alarm(self, report: Progress, now: float) -> None:
        known = self._alarms.get(report.node)
        if report.fatal is None:
            self._alarms.pop(report.node, None)
        elif known is None or known.cause != report.fatal:
            self._alarms[report.node] = _Alarm(report.fatal, now, busy=report.busy)
        elif known.busy != report.busy:
            known.since = now
            known.busy = report.busy

    def _count(self, report: Progress) -> int:
        """Measures progress by the best sign of it that this trial gives."""
        if self._by_marks:
            return report.marks
        if self._by_samples:
            return report.samples
        return report.output

    @property
    def stepped(self) -> bool:
        return any(report.steps for report in self._latest.values())

    @property
    def marks(self) -> int:
        return max((report.marks for report in self._latest.values()), default=0)

    @property
    def alarmed(self) -> bool:
        return any(not alarm.outlived for alarm in self._alarms.values())

    def latest(self) -> dict[int, Progress]:
        return dict(self._latest)

    def outlived_nodes(self) -> set[int]:
        """Gives the nodes whose last error was followed by more training."""
        return {node for node, alarm in self._alarms.items() if alarm.outlived}

    def next_expiry(self) -> Expiry | None:
        """Gives the limit that runs out first, if any applies yet."""
        if self._has_news and self._began is not None:
            self._has_news = False
            expiries = [*self._timeout(self._began), *self._stalls(self._began), *self._quiet()]
            self._expiry = min(expiries, key=_time, default=None)
        return self._expiry

    def _timeout(self, began: float) -> Iterator[Expiry]:
        timeout = self._limits.timeout
        if timeout is not None:
            yield Expiry("timeout", began + timeout, f"still running after {span(timeout)}")

    def _stalls(self, began: float) -> Iterator[Expiry]:
        """`startup` applies until training has shown progress, and `stall` from then on."""
        stall = self._stall()
        if self._last_progress is None:
            yield from self._startup(began)
            return
        if stall is None:
            return
        last = max(began, self._last_progress)
        silence = Expiry("stall", last + stall, f"no progress for {span(stall)}")
        if self._training:
            yield silence
        else:  # a trainer whose steps can't be recognized lives for as long as it prints
            yield from (max(one, silence, key=_time) for one in self._startup(began))
        if not self._by_marks and not self._by_samples:
            limit = max(_ONLY_WARNINGS_S, stall, self._limits.startup or 0)
            since = max(self._last_words, self._last_move)
            if self._training or self._limits.startup is not None:
                yield Expiry("stall", since + limit, f"nothing but warnings for {span(limit)}")

    def _startup(self, began: float) -> Iterator[Expiry]:
        """A bar that advances, as while a model is loaded, starts the limit anew."""
        startup = self._limits.startup
        if startup is not None:
            reason = f"no progress within {span(startup)} of the start"
            yield Expiry("startup", max(began, self._last_move) + startup, reason)

    def _quiet(self) -> Iterator[Expiry]:
        """Ends processes that linger in silence after `watch.done` or a fatal error."""
        since = self._done_at
        if since is None:
            alarms = [one for one in self._alarms.values() if not one.outlived and not one.busy]
            since = min((alarm.since for alarm in alarms), default=None)
        if since is None or not self._limits.ends_when_quiet:
            return
        # Steps put the end off for as long as they come, and other ordinary output for a while.
        quiet = self._limits.quiet or max(_QUIET_S, _GAP_FACTOR * self._longest_gap)
        spoke = min(self._last_words, since + (self._limits.stall or DEFAULT_STALL_S))
        yield Expiry("quiet", max(since, self._last_step, spoke) + quiet, "")
