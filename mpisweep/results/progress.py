"""How far a sweep has come, for the console and for `status --json`, whose fields are public."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from mpisweep.base.status import ExitStatus, Status
from mpisweep.base.values import Table
from mpisweep.history.events import CONFIRM, Launched
from mpisweep.history.record import Record
from mpisweep.history.replay import History
from mpisweep.results.limits import unmet_notes
from mpisweep.results.provenance import provenance_warnings
from mpisweep.results.ranking import Group, rank
from mpisweep.results.shown import hidden_warnings, shown_records

UNFINISHED = (Status.PENDING, Status.RUNNING, Status.INTERRUPTED)


@dataclass
class Pace:
    """Counts a running sweep's trials off, and times them to estimate how long the rest take.

    The time for each trial takes in packing, repeats and retries alike. It is counted from the
    start of the first attempt that ended, since preloading, before that, is paid only once.
    """

    total: int
    left: set[str]  # the ids of the trials still to run
    _since: float | None = None
    _finished: int = 0
    _each_s: float = 0.0

    @property
    def done(self) -> int:
        return self.total - len(self.left)

    @property
    def time_left_s(self) -> float:
        """It is 0 until there is a pace to go by."""
        return self._each_s * len(self.left)

    def attempt_ended(self, *, started_at: float) -> None:
        if self._since is None:
            self._since = started_at

    def trial_finished(self, trial: str, *, now: float) -> None:
        self.left.discard(trial)
        self._finished += 1
        if self._since is not None:
            self._each_s = (now - self._since) / self._finished


def count_statuses(records: Iterable[Record]) -> dict[str, int]:
    """Counts the trials of each status that occurs, in the order in which statuses are listed."""
    statuses = {(id(record.plan), record.trial.trial): record.status for record in records}
    found = Counter(statuses.values())
    return {status.value: found[status] for status in Status if found[status]}


def summarize(history: History, *, live: bool, now: float, latest: Table | None = None) -> Table:
    """Says how a sweep stands. `live` is whether a running job holds its folder.

    `latest` has the running attempts' steps and values, by the names of their folders.
    """
    records = history.current()
    groups = rank(shown_records(history), history.plan)
    state = _state(history, live)
    reason = ""
    exit_status = None
    if history.ending:
        reason = history.ending.reason
        exit_status = history.ending.exit_status
    return {
        "name": history.plan.name,
        "state": state,
        "reason": reason,
        "work_left": _has_work_left(history, state),
        "stop_asked": history.stop_asked,
        "exit_status": exit_status,
        "runs": len(history.runs),
        "finished_launches": history.finished_launches,
        "trials": len(records),
        "counts": count_statuses(records),
        "running": list(_running(records, now, latest or {})),
        "objective": history.plan.objective,
        "best": list(_best(groups, history.plan.goal.metric)),
        "unmet": unmet_notes(groups),
        "warnings": [*provenance_warnings(records), *hidden_warnings(history)],
        "time_left_s": _time_left_s(history),
        "walltime_left_s": _walltime_left_s(history, state, now),
    }


def _state(history: History, live: bool) -> str:
    ending = history.ending
    if ending is None:
        if live:
            return "running"
        return "dead"
    if ending.exit_status == ExitStatus.STOPPED:
        return "stopped"
    if ending.exit_status not in (ExitStatus.FINISHED, ExitStatus.NO_RESULT):
        return "dead"
    if ending.reason:
        return "gave_up"
    return "finished"


def _has_work_left(history: History, state: str) -> bool:
    if state == "finished":
        return any(_lacked_nodes(history, record) for record in history.current())
    return state != "gave_up"


def _lacked_nodes(history: History, record: Record) -> bool:
    """Whether a trial was left only because the last run was smaller than an earlier one."""
    if record.status not in (Status.SKIPPED, Status.PENDING):
        return False
    sizes = [run.nodes for run in history.runs]
    return sizes[-1] < record.trial.nodes <= max(sizes)


def _running(records: Iterable[Record], now: float, latest: Table) -> Iterator[Table]:
    for record in records:
        for run in record.all_runs:
            if run.ended is None:
                yield {
                    "id": run.launched.trial,
                    "name": record.trial.name,
                    "hosts": run.launched.hosts,
                    "confirming": run.launched.role == CONFIRM,
                    "elapsed_s": _elapsed_s(run.launched, now),
                    **latest.get(run.launched.folder, {"step": None, "value": None}),
                }


def _elapsed_s(launched: Launched, now: float) -> float | None:
    if not launched.time:
        return None
    return round(max(now - launched.time, 0), 1)


def _best(groups: list[Group], metric: str) -> Iterator[Table]:
    for group in groups:
        if group.winner:
            best: Table = {
                "group": group.values,
                "id": group.winner.trial.trial,
                "name": group.winner.trial.name,
                "value": group.winner.metrics[metric],
                "confirmed": group.winner.confirmed,
            }
            if group.winner.notes:
                best["notes"] = group.winner.notes
            if group.tied:
                best["tied_with"] = [
                    {"id": rival.trial.trial, "name": rival.trial.name} for rival in group.tied
                ]
            if group.edges:
                best["edges"] = {edge.axis: edge.end for edge in group.edges}
            yield best


def _time_left_s(history: History) -> float | None:
    """Estimates it at the pace of the latest run that finished a trial, with no more pruning."""
    unfinished = sum(record.status in UNFINISHED for record in history.current())
    periods = list(_finished_periods(history.current()))
    for began in reversed(history.runs):
        if not began.time:
            continue
        recent = [(start, end) for start, end in periods if start >= began.time]
        if recent:
            starts, ends = zip(*recent, strict=True)
            took: float = max(ends) - min(starts)
            return round(unfinished * took / len(recent), 1)
    if unfinished:
        return None
    return 0.0


def _finished_periods(records: Iterable[Record]) -> Iterator[tuple[float, float]]:
    """Yields the times at which each finished trial's first run began and its last run ended."""
    for record in records:
        if record.status in UNFINISHED:
            continue
        starts = [run.launched.time or 0 for run in record.runs.values() if run.ended]
        ends = [run.ended.time or 0 for run in record.runs.values() if run.ended]
        if starts:
            yield min(starts), max(ends)


def _walltime_left_s(history: History, state: str, now: float) -> float | None:
    if state != "running" or not history.runs:
        return None
    began = history.runs[-1]
    if not began.time or not began.walltime_s:
        return None
    return round(max(began.time + began.walltime_s - now, 0), 1)
