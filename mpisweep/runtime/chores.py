"""Rank 0's slow work, which waits until the orders have gone out: links, exports, the summary."""

from __future__ import annotations

import functools
from collections import deque
from collections.abc import Callable, Sequence

from mpisweep.history.events import Ended, Event, Measured
from mpisweep.history.replay import History
from mpisweep.metrics.matching import SlowPattern
from mpisweep.planning.plan import Plan
from mpisweep.runtime.export import export_attempt
from mpisweep.scheduler.messages import Launch
from mpisweep.store.attempts import link_runner_files
from mpisweep.store.paths import OutputFolder


class Chores:
    """A queue of work. None of it bears on a result, which is in the journal by then."""

    def __init__(self, plan: Plan, folder: OutputFolder, say: Callable[[str], None]) -> None:
        self._plan = plan
        self._folder = folder
        self._say = say
        self._trials = {trial.id: trial for trial in plan.trials}
        self._waiting: deque[Callable[[], None]] = deque()

    def __bool__(self) -> bool:
        return bool(self._waiting)

    def add(self, chore: Callable[[], None]) -> None:
        self._waiting.append(chore)

    def do_all(self) -> None:
        while self._waiting:
            chore = self._waiting.popleft()
            chore()

    def after_resuming(self, history: History, events: Sequence[Event]) -> None:
        """Links the files of the attempts that were closed, adopted or measured on resuming."""
        for event in events:
            if isinstance(event, (Ended, Measured)):
                run = history.records[event.trial].run_of(event.attempt)
                self.add(functools.partial(self._link, run.launched.folder))

    def after_attempt(self, launch: Launch) -> None:
        self.add(functools.partial(self._link, launch.folder))
        if self._plan.sweep.export:
            self.add(functools.partial(self._export, launch))

    def _link(self, name: str) -> None:
        link_runner_files(self._folder.attempt(name))

    def _export(self, launch: Launch) -> None:
        trial = self._plan.variant(self._trials[launch.key.trial], launch.fallback)
        try:
            export_attempt(self._plan, trial, self._folder.attempt(launch.folder))
        except (OSError, SlowPattern) as error:
            self._say(f"warning: {launch.name} can't be exported: {error}")
