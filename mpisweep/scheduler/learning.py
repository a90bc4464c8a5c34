"""Passes finished trials on to all that learns from them: baselines, `early_stop` and the search.

Only a trial's final verdict, measured on this run's hardware, is told to the search.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection

from mpisweep.base.status import Status
from mpisweep.history.events import SKIPPED_BY_USER, Ruled
from mpisweep.history.replay import History
from mpisweep.planning.baselines import Baselines
from mpisweep.planning.plan import Plan, Trial
from mpisweep.scheduler.early_stop import EarlyStopper
from mpisweep.scheduler.pool import Pool
from mpisweep.scheduler.resume import make_backlog
from mpisweep.scheduler.step import StepWriter
from mpisweep.search.strategy import Backlog, Strategy


class Learners:
    """Records what follows from results: comparisons, and the trials that are pruned or skipped."""

    def __init__(
        self, plan: Plan, history: History, search: Strategy, pool: Pool, writer: StepWriter
    ) -> None:
        self._plan = plan
        self._history = history
        self._search = search
        self._pool = pool
        self._writer = writer
        self._baselines = Baselines(plan, history)
        self.stopper = EarlyStopper(plan)

    def compare_all(self) -> None:
        """Brings the metrics that need a baseline up to date."""
        self._writer.record(*self._baselines.compare(self._plan.trials))
        if lacking := self._baselines.lacking:
            self._writer.say(f"warning: {lacking} trial(s) have no baseline in this sweep")

    def catch_up(self, rerun: Collection[Status]) -> Backlog:
        """Learns from earlier runs, and decides again what is pruned or skipped."""
        records = self._history.records
        backlog = make_backlog(self._plan, self._history, rerun)
        if self._plan.sweep.early_stop:
            for trial in backlog.finished:
                self.stopper.learn(trial, records[trial.id])
        rulings = self._hold_too_large(backlog)
        rulings += self._search.begin(backlog)
        for trial in backlog.finished:
            rulings += self._tell_search(trial)
        rulings += self._search.settle()

        decided = {ruling.trial: ruling for ruling in rulings}
        for trial in self._plan.trials:
            ruling = decided.get(trial.id)
            if ruling != records[trial.id].ruling:
                self._writer.record(ruling or Ruled(trial.id, Status.PENDING))
        backlog.held.update(decided)
        self._announce_outdated(backlog)
        return backlog

    def _announce_outdated(self, backlog: Backlog) -> None:
        to_run = [trial for trial in backlog.open if trial.id not in backlog.held]
        doubts = [self._history.records[trial.id].doubt for trial in to_run]
        reasons = Counter(doubt.reason for doubt in doubts if doubt and doubt.outdated)
        for reason, count in reasons.items():
            self._writer.say(f"{count} trial(s) will run again: {reason}")

    def learn(self, trial: Trial) -> None:
        """Takes a trial whose runs have all ended."""
        self._writer.record(*self._baselines.after(trial))
        self.stopper.learn(trial, self._history.records[trial.id])
        self._writer.record(*self._tell_search(trial))
        self._writer.record(*self._search.settle())

    def _hold_too_large(self, backlog: Backlog) -> list[Ruled]:
        """Holds back the trials that this run is too small for, and skips those with no result."""
        rulings = []
        for trial in backlog.open:
            if reason := self._pool.too_large(trial):
                backlog.held.add(trial.id)
                if not any(run.kept for run in self._history.records[trial.id].runs.values()):
                    rulings.append(Ruled(trial.id, Status.SKIPPED, reason))
        return rulings

    def _tell_search(self, trial: Trial) -> list[Ruled]:
        record = self._history.records[trial.id].searched
        if record.launched is None or not self._pool.is_ours(record.launched.hardware, trial):
            return []
        if record.ended and record.ended.rule == SKIPPED_BY_USER:  # it says nothing of the others
            return self._search.tell(trial, Status.INTERRUPTED, {})
        seen = dict(record.metrics)
        if record.launched.fallback:
            seen = {**record.point, **seen}
        seconds = sum(run.ended.wall_s or 0 for run in record.runs.values() if run.ended)
        return self._search.tell(trial, record.outcome, seen, seconds)
