"""Trials as `results` gives them: which ones, and with which fields. The fields are public."""

from __future__ import annotations

from mpisweep.core.checks import check_names
from mpisweep.core.expr import Expr
from mpisweep.core.history import Record
from mpisweep.core.problems import InputError, Place, Problems
from mpisweep.core.values import Table
from mpisweep.report.averages import Averaged


def row(record: Record, samples: Table, folder: str | None) -> Table:
    launched, ended = record.launched, record.ended
    return {
        "id": record.trial.trial,
        "name": record.trial.name,
        "params": record.params,
        "status": record.status.value,
        "reason": record.reason,
        "pruned_by": record.ruling.by if record.ruling else None,
        "attempts": record.attempts,
        "metrics": record.metrics,
        "spread": record.spread,
        "runs": len(record.good_runs),
        "confirmed": False,
        "samples": samples,
        "hosts": launched.hosts if launched else [],
        "hardware": launched.hardware if launched else None,
        "start": ended.start if ended else None,
        "wall_s": ended.wall_s if ended else None,
        "dir": folder,
        **({"members": [m.trial.trial for m in record.members]} if isinstance(record, Averaged) else {}),
    }


def matching(records: list[Record], source: str) -> list[Record]:
    """The trials for which an expression over their values, metrics and `status` is true.

    A trial that lacks one of the expression's names, as a pruned one lacks metrics, doesn't match.
    """
    problems = Problems()
    scopes = [
        {"status": r.status.value, "name": r.trial.name, "id": r.trial.trial, **r.values, **r.metrics}
        for r in records
    ]
    known = {name for scope in scopes for name in scope} | {name for r in records for name in r.plan.metrics}
    test = check_names(Expr(source, Place("--only")), known, problems)
    problems.raise_any()
    return [record for record, scope in zip(records, scopes, strict=True) if _holds(test, scope)]


def _holds(test: Expr, scope: Table) -> bool:
    try:
        return bool(test(scope))
    except InputError:
        if test.names <= scope.keys():
            raise
        return False
