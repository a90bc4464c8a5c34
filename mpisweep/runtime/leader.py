"""Rank 0's side of the loop: it gives the coordinator's decisions their effect.

Nothing is ordered or shown until the journal holds it. If the folder can't be written, the sweep
stops, and nothing more is recorded or launched.
"""

from __future__ import annotations

import contextlib
import functools
import math
import os
import sys
import time
from collections.abc import Iterator, Mapping, Sequence

from mpisweep.base.errors import InputError, Place, input_error
from mpisweep.base.status import ExitStatus
from mpisweep.history.events import Ended, Event
from mpisweep.report.console import Console
from mpisweep.results.stale import stale_warnings
from mpisweep.runtime.adopt import adopt
from mpisweep.runtime.chores import Chores
from mpisweep.runtime.code_watch import CodeWatch
from mpisweep.runtime.launches import Launches
from mpisweep.runtime.options import Options
from mpisweep.runtime.prepare import Prepared
from mpisweep.runtime.recorder import Recorder
from mpisweep.runtime.remeasure import remeasure
from mpisweep.runtime.run_start import find_walltime, launch_context, run_began
from mpisweep.runtime.steering import Steering
from mpisweep.scheduler.coordinator import Coordinator
from mpisweep.scheduler.messages import (
    AttemptKey,
    Finish,
    Launch,
    NodeInfo,
    Order,
    Progress,
    Reaped,
    Report,
    Stop,
)
from mpisweep.scheduler.resume import superseded
from mpisweep.store.lease import Lease
from mpisweep.store.paths import OutputFolder


class Leader:
    """`begin` comes first. Then the loop calls `tick` each round, and `decide` on news."""

    def __init__(self, prepared: Prepared, options: Options, environ: Mapping[str, str]) -> None:
        """Takes the output folder, but records nothing yet. Raises `InputError`."""
        if prepared.missing:
            raise InputError(*prepared.missing)
        self._prepared = prepared
        self._plan = prepared.plan
        self._folder = prepared.folder
        self._options = options
        self.context = launch_context(self._plan, self._folder, follow=options.follow)
        self._code = CodeWatch(prepared, str(options.sweep), environ)
        self._launches = Launches(self.context, self._code)
        self._own_reports: list[Report] = []  # for the next decision
        self._due_at: float | None = -math.inf
        self._recorder: Recorder | None = None
        self._live_display = contextlib.ExitStack()
        with _write_errors_as_input(self._folder):
            self._lease = Lease(self._folder)
            self.owner = self._lease.owner
            self._steering = Steering(self._plan, self._folder, self.owner.token)

    def begin(self, nodes: Sequence[NodeInfo], started_at: float) -> None:
        """Brings the journal in line with the plan. Raises `InputError`."""
        with _write_errors_as_input(self._folder):
            self._recorder = Recorder(self.context, self._lease)
        history = self._recorder.history
        walltime, warnings = find_walltime(self._options, started_at)
        warnings += self._prepared.warnings
        warnings += _superseded_warnings(superseded(self._plan, history))
        self._console = Console(history, self._folder.root)
        self.chores = Chores(self._plan, self._folder, self._console.say)
        self._coordinator = Coordinator(
            self._plan, history, self._prepared.search, nodes, self._launches.describe, walltime
        )
        began = run_began(self._prepared, self._options, nodes, walltime)
        history.apply(began)
        hardware = self._coordinator.pool.hardware(range(len(nodes)))
        updates = [
            functools.partial(adopt, self._plan, history, self._folder, hardware),
            functools.partial(remeasure, self._plan, history, self.context),
        ]
        with _write_errors_as_input(self._folder):
            step = self._coordinator.begin(self._options.rerun, updates)
            self._recorder.begin([began, *step.events])
        self.chores.after_resuming(history, step.events)
        to_run = self._coordinator.launchable
        warnings += stale_warnings(r for r in history.current() if r.trial.trial not in to_run)
        warnings += self._code.warnings(history, to_run, self._options.rerun)
        self._console.begin(began, step.events, warnings, to_run)
        self._console.show([], step.notes)
        if _is_on_a_terminal() and not self._options.follow:
            self._live_display.enter_context(self._console.live())

    def tick(self) -> None:
        assert self._recorder is not None
        self._recorder.check_journal()
        self._show_journal_warnings()
        self._console.tick()
        self._own_reports += self._steering.tick(self._launches.running)

    def is_due(self) -> bool:
        """Tells whether `decide` has to be called even if no node has news."""
        if self._own_reports:
            return True
        return self._due_at is not None and time.monotonic() >= self._due_at

    def decide(self, reports: list[Report]) -> list[Order]:
        assert self._recorder is not None
        reports = [*self._own_reports, *self._launches.with_series(reports)]
        self._own_reports = []
        self._console.hear(report for report in reports if isinstance(report, Progress))
        self._steering.hear(reports)
        step = self._coordinator.step(time.monotonic(), reports)
        self._due_at = self._coordinator.due()
        if not self._recorder.failure:
            recorded = self._recorder.record(step)
            self._show_journal_warnings()
            self._console.show(recorded, step.notes)
            self._follow_up(recorded)
            if self._recorder.failure:
                self._stop_for(self._recorder.failure)
        if self._recorder.failure:
            return self._without_launches(step.orders)
        if any(isinstance(order, Finish) for order in step.orders):
            self.chores.add(self._show_summary)
        return step.orders

    def abandon(self, reason: str) -> None:
        """Records that the job is about to be aborted."""
        self._live_display.close()
        if self._recorder:
            self._recorder.abandon(reason)

    def close(self) -> None:
        self._live_display.close()
        if self._recorder:
            self._recorder.close()
            self._recorder = None
        self._lease.release()

    def _follow_up(self, recorded: list[Event]) -> None:
        for event in recorded:
            if isinstance(event, Ended):
                launch = self._launches.running.pop(AttemptKey(event.trial, event.attempt))
                self.chores.after_attempt(launch)

    def _stop_for(self, failure: str) -> None:
        advice = "All that was recorded is kept; mend that, and run again."
        self._console.say(f"error: {failure}. {advice}")
        self._own_reports.append(Stop(0, failure))

    def _without_launches(self, orders: list[Order]) -> list[Order]:
        """Gives the orders of a step that was not recorded. Its launches end without starting."""
        kept: list[Order] = []
        for order in orders:
            if isinstance(order, Launch):
                nodes = [node for span in order.nodes for node in span]
                self._own_reports += [Reaped(order.key, node, 0, None) for node in nodes]
            elif isinstance(order, Finish):
                kept.append(Finish(ExitStatus.STOPPED))
            else:
                kept.append(order)
        return kept

    def _show_journal_warnings(self) -> None:
        assert self._recorder is not None
        for warning in self._recorder.take_warnings():
            self._console.say(f"warning: {warning}")

    def _show_summary(self) -> None:
        pool = self._coordinator.pool
        faults = {pool.nodes[node].host: pool.faults[node] for node in pool.repeat_offenders()}
        self._live_display.close()
        self._console.finish(faults)


@contextlib.contextmanager
def _write_errors_as_input(folder: OutputFolder) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        message = f"the output folder can't be written: {error.strerror}"
        hint = "Free some space, or choose another --out."
        raise input_error(Place(str(folder.root)), message, hint) from None


def _superseded_warnings(count: int) -> list[str]:
    if not count:
        return []
    return [
        f"{count} finished trial(s) will run anew, because their command, env, files, launcher, "
        "size or version changed; `results --all` still shows the old ones"
    ]


def _is_on_a_terminal() -> bool:
    """Open MPI gives its ranks a terminal even where its own output is a batch log."""
    return sys.stdout.isatty() and "OMPI_COMM_WORLD_SIZE" not in os.environ
