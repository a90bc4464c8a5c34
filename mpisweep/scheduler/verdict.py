"""Decides an attempt's verdict, once every node has reported its processes reaped.

A verdict depends on the set of final reports and on why the attempt was ended, never on the order
in which the reports came. What a node did only because we ended it is not held against it.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

from mpisweep.base.status import Status
from mpisweep.diagnosis import Cause, Weight, root_cause
from mpisweep.history.events import SKIPPED_BY_USER
from mpisweep.scheduler.messages import Progress, Reaped
from mpisweep.scheduler.watchdog import Expiry

UNFAITHFUL = "warm-unfaithful"
_BUFFER_BYTES = 4096  # a program that buffers its output writes multiples of this
_MAX_LOCKS = 4
_PHRASE_ORDER = (Status.OOM, Status.INFRA, Status.FAILED)


@dataclass(frozen=True)
class Verdict:
    """An attempt's status, with the rule that gave it."""

    status: Status
    rule: str
    text: str = ""
    node: int | None = None  # where the cause was seen
    weight: Weight | None = None
    notes: tuple[str, ...] = ()  # doubts about a result that stands
    bound: float | None = None  # of a cut: the best that the trial could have reached
    grounds: str = ""  # of an early stop: a digest of what it rests on


@dataclass
class Intervention:
    """Why rank 0 ended an attempt, other than for a failure. It is empty if rank 0 didn't."""

    stop_reason: str = ""  # the whole sweep is stopping
    skipped: bool = False  # by the user
    early: Verdict | None = None  # `early_stop` had seen enough
    expired: Expiry | None = None  # a limit ran out
    before_sigterm: dict[int, Progress] = field(default_factory=dict)  # each node's last report


def decide(
    reports: Sequence[Reaped], intervention: Intervention, outlived: Collection[int]
) -> Verdict:
    """Weighs the final reports, which are in the order of node ranks. The first rule to apply wins.

    `outlived` holds the nodes whose last error was followed by more training.
    """
    if intervention.skipped:
        return Verdict(Status.CUT, SKIPPED_BY_USER, "ended by `mpisweep skip`")
    if intervention.stop_reason:
        return Verdict(Status.INTERRUPTED, "stopped", intervention.stop_reason)
    for report in reports:
        if report.unfaithful:
            return Verdict(Status.INTERRUPTED, UNFAITHFUL, report.unfaithful)
    if by_phrase := _by_phrase(reports, intervention):
        return by_phrase
    if any(_is_done(report, intervention) for report in reports):
        return Verdict(Status.OK, "done")

    by_error = _by_error(reports, intervention, outlived)
    all_exited_0 = all(report.exit_code == 0 for report in reports)
    if intervention.early and not all_exited_0 and not _is_plain_oom(by_error):
        # Other errors come of our ending it: the nodes that end last lose their peers.
        return intervention.early
    if by_error:
        return by_error
    if all_exited_0:
        return Verdict(Status.OK, "exit-0")
    return _by_limit(intervention.expired, reports)


def doubt_unimported(verdict: Verdict, unimported: Collection[str], stepped: bool) -> Verdict:
    """Voids a verdict that was reached beside a learnt library which the trainer never imported.

    Its import may have patched others. A trial that failed before its first step is believed: it
    has more likely not got as far as that import.
    """
    is_measured = verdict.status is not Status.INTERRUPTED and verdict.rule != SKIPPED_BY_USER
    if unimported and is_measured and (stepped or verdict.status is Status.OK):
        text = f"not every trial imports {min(unimported)}"
        return Verdict(Status.INTERRUPTED, UNFAITHFUL, text)
    return verdict


def _blame(report: Reaped, cause: Cause) -> Verdict:
    return Verdict(cause.status, cause.rule, cause.text, report.node, cause.weight)


def _by_phrase(reports: Sequence[Reaped], intervention: Intervention) -> Verdict | None:
    """Gives the verdict of the sweep's own `watch` phrases, if one was printed in time."""
    for status in _PHRASE_ORDER:
        for report in reports:
            phrase = report.phrase
            if phrase and phrase.status is status and _phrase_counts(report, status, intervention):
                return _blame(report, phrase)
    return None


def _phrase_counts(report: Reaped, status: Status, intervention: Intervention) -> bool:
    """A phrase that had been read before our SIGTERM would have ended the attempt itself."""
    before = intervention.before_sigterm.get(report.node)
    if before is None or before.unread:
        return True
    return intervention.early is not None and status is Status.OOM


def _is_done(report: Reaped, intervention: Intervention) -> bool:
    """A trainer that prints `watch.done` as it winds up on SIGTERM has not done its work."""
    if not report.done:
        return False
    before = intervention.before_sigterm.get(report.node)
    return before is None or before.done or before.unread or report.exit_code == 0


def _by_error(
    reports: Sequence[Reaped], intervention: Intervention, outlived: Collection[int]
) -> Verdict | None:
    """Gives the verdict of the root cause among the nodes' errors, if there is one."""
    suspects = {}
    for rank, report in enumerate(reports):
        was_handled = report.exit_code is None and report.node in outlived
        if not was_handled and not _failed_on_sigterm(report, intervention):
            suspects[rank] = report
    if intervention.expired and not any(map(_was_failing, suspects.values())):
        return None
    found = root_cause({rank: report.cause for rank, report in suspects.items() if report.cause})
    if found is None:
        return None
    rank, cause = found
    return _blame(reports[rank], cause)


def _was_failing(report: Reaped) -> bool:
    return bool(report.fatal or report.exit_code)


def _failed_on_sigterm(report: Reaped, intervention: Intervention) -> bool:
    """Says whether a node began to fail only on a limit's SIGTERM, as by losing its peers."""
    before = intervention.before_sigterm.get(report.node)
    if intervention.expired is None or before is None:
        return False
    if before.fatal or not _was_failing(report):
        return False
    if before.unread and report.cause:  # the error may have been waiting in the log
        return report.cause.weight <= Weight.LOST_PEER
    return True


def _is_plain_oom(verdict: Verdict | None) -> bool:
    if verdict is None:
        return False
    return verdict.status is Status.OOM and verdict.weight == Weight.SPECIFIC


def _lock_hint(reports: Sequence[Reaped]) -> str:
    locks = sorted({lock for report in reports for lock in report.foreign_locks})
    if not locks:
        return ""
    return f"; it may have waited for another's build lock: {', '.join(locks[:_MAX_LOCKS])}"


def _by_limit(expired: Expiry | None, reports: Sequence[Reaped]) -> Verdict:
    if expired is None or not expired.reason:
        text = "it was ended for an error that its logs no longer show"
        return Verdict(Status.INFRA, "unexplained", text)
    text = expired.reason + _lock_hint(reports)
    if expired.rule == "timeout":
        return Verdict(Status.TIMEOUT, expired.rule, text)
    sizes = [report.log_bytes for report in reports]
    in_whole_blocks = any(sizes) and not any(size % _BUFFER_BYTES for size in sizes)
    if expired.rule == "startup" or in_whole_blocks:
        text += "; if it was training, its output may be buffered: flush it, or use stdbuf -oL"
    return Verdict(Status.STALLED, expired.rule, text)
