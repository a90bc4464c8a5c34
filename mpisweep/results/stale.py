"""Warns of results that an edit to the sweep has left behind."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable

from mpisweep.base.status import Status
from mpisweep.history.record import Record

_TRIALS_NAMED = 3
_WHY = "since the log or file is gone, cut short or shared with other trials"
_HINT = "restore it or undo the edit, and run again; or add --rerun all"


def stale_warnings(records: Iterable[Record]) -> list[str]:
    records = list(records)
    return [*_of_metrics(records), *_of_trials(records)]


def _of_trials(records: list[Record]) -> list[str]:
    """Says which trials' results the sweep would not give as it now stands, and why."""
    doubted = defaultdict(list)
    for record in records:
        if record.doubt and not record.ruling:
            doubted[record.doubt.reason, record.doubt.outdated].append(record)
    warnings = []
    for (reason, outdated), alike in doubted.items():
        hint = "--rerun with --only measures them afresh"
        if outdated:
            hint = "run again to replace them"
        warnings.append(f"{_named(alike)}: {reason}; {hint}")
    return warnings


def _of_metrics(records: list[Record]) -> list[str]:
    """Says which values are those of an earlier definition, and which are missing."""
    outdated: list[tuple[Record, str]] = []
    missing: list[tuple[Record, str]] = []
    for record in records:
        if record.ruling or record.run is None:
            continue
        for run in record.good_runs or [record.run]:  # those that give the trial its values
            for metric in run.stale:
                assert run.ended is not None
                if metric in run.ended.metrics:
                    outdated.append((record, metric))
                elif run.ended.status is Status.OK:
                    missing.append((record, metric))
    warnings = []
    if outdated:
        warnings.append(f"{_listed(outdated)}: read with an earlier definition, {_WHY}; {_HINT}")
    if missing:
        warnings.append(f"{_listed(missing)}: not measured, {_WHY}; {_HINT}")
    return warnings


def _listed(found: list[tuple[Record, str]]) -> str:
    metrics = dict.fromkeys(metric for _, metric in found)
    return f"{', '.join(metrics)} of {_named(record for record, _ in found)}"


def _named(records: Iterable[Record]) -> str:
    trials = {record.trial.trial: record.trial.name for record in records}
    names = list(trials.values())[:_TRIALS_NAMED]
    if len(trials) > len(names):
        names.append("...")
    return f"{len(trials)} trial(s) ({'; '.join(names)})"
