"""What warm workers find out, on its way to their guardian.

It goes by a small file for each worker. So it outlasts a kill, and the trainer meets no open
descriptor of ours.
"""

from __future__ import annotations

import glob
import os
import pickle
import threading
import time
from dataclasses import replace
from typing import Any, NoReturn

from mpisweep.host.jobs import WarmReport

# A trainer that has imported nothing for so long has finished starting. A library that it imports
# later is not learnt, and a learnt one that it hasn't imported after several such pauses is not
# waited for. That bounds the time that is lost when the trial must be repeated without it.
START_UP_PAUSE_S = 30.0
_OVERDUE_S = 4 * START_UP_PAUSE_S
_SUFFIX = ".worker"


class WorkerNotes:
    """A worker's side."""

    def __init__(self, folder: str) -> None:
        self.report = WarmReport()
        self._folder = folder
        self._pid = os.getpid()

    def update(self, **changes: Any) -> None:
        """Changes fields of the report. The trainer's own child processes have no say in it."""
        if os.getpid() == self._pid:
            self._save(replace(self.report, **changes))

    def give_up(self, reason: str, modules: list[str]) -> NoReturn:
        self._save(WarmReport(reason, tuple(modules)))
        os._exit(1)

    def _save(self, report: WarmReport) -> None:
        self.report = report
        path = f"{self._folder or os.devnull}/{os.getpid()}"  # with no folder, the warm start fails
        draft = f"{path}.{threading.get_ident()}"
        with open(draft, "wb") as file:
            pickle.dump(report, file)
        os.replace(draft, path + _SUFFIX)


def read_report(folder: str) -> WarmReport:
    """Joins the workers' reports. Only what all of them have imported counts as imported."""
    reports = []
    for path in sorted(glob.glob(f"{glob.escape(folder)}/*{_SUFFIX}")):
        with open(path, "rb") as file:
            report: WarmReport = pickle.load(file)
        if report.mismatch:
            return report
        if report.suspects and time.time() > os.path.getmtime(path) + _OVERDUE_S:
            return WarmReport(f"not every trial imports {report.suspects[0]}", report.suspects)
        reports.append(report)
    if not reports:
        return WarmReport()
    common = set.intersection(*({one.module for one in report.imported} for report in reports))
    return WarmReport(
        suspects=tuple(sorted({name for report in reports for name in report.suspects})),
        imported=tuple(one for one in reports[0].imported if one.module in common),
        unsignalled=frozenset().union(*(report.unsignalled for report in reports)),
    )
