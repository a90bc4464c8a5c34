"""Keeps rank 0's running attempts, and adds to their messages what only the disk can tell."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Iterator
from dataclasses import replace

from mpisweep.base.errors import InputError
from mpisweep.history.events import Launched
from mpisweep.metrics.matching import SlowPattern
from mpisweep.runtime.code_watch import CodeWatch
from mpisweep.runtime.launch_context import LaunchContext
from mpisweep.runtime.sources import read_series
from mpisweep.scheduler.log_scanner import slow_pattern_cause
from mpisweep.scheduler.messages import AttemptKey, Launch, Reaped, Report
from mpisweep.store.paths import OutputFolder


class Launches:
    def __init__(self, context: LaunchContext, code: CodeWatch) -> None:
        self.running: dict[AttemptKey, Launch] = {}
        self._context = context
        self._code = code

    def describe(self, event: Launched, launch: Launch) -> tuple[Launched, Launch]:
        """Adds what the coordinator can't know of a launch: its folder, command and code."""
        folder = OutputFolder.attempt_name(event.trial, launch.name, event.attempt)
        launch = replace(launch, folder=folder)
        self.running[launch.key] = launch
        command = []
        secrets = self._context.secrets
        with contextlib.suppress(InputError):  # the nodes will fail the attempt with it
            request = self._context.request(launch, 0)
            command = request.command
            event = replace(event, env=secrets.hide_env(request.env))
        event = replace(event, folder=folder, command=secrets.hide(command))
        return self._code.describe(event, command), launch

    def with_series(self, reports: Iterable[Report]) -> Iterator[Report]:
        """Reads from the logs what was too long to send, once for each distinct set of steps."""
        seen = set()
        for report in reports:
            if isinstance(report, Reaped) and report.withheld:
                steps = report.key, report.withheld
                if steps not in seen:
                    seen.add(steps)
                    report = self._with_withheld(report)
            yield report

    def _with_withheld(self, report: Reaped) -> Reaped:
        launch = self.running[report.key]
        node_rank = launch.node_rank(report.node) or 0
        try:
            withheld = read_series(self._context, launch, node_rank)
        except SlowPattern as error:
            return replace(report, phrase=slow_pattern_cause(error))
        return replace(report, series=report.series | withheld)
