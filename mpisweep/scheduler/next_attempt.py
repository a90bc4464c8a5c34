"""Decides whether a verdict is final, or a retry or `fallback` gives the run another attempt."""

from __future__ import annotations

from dataclasses import replace

from mpisweep.base.errors import InputError
from mpisweep.history.events import CONFIRM, SKIPPED_BY_USER
from mpisweep.planning.plan import Plan
from mpisweep.scheduler.attempt import Attempt
from mpisweep.scheduler.fallback import FallbackRule
from mpisweep.scheduler.pool import Pool
from mpisweep.scheduler.queue import Task
from mpisweep.scheduler.recording import progress_count
from mpisweep.scheduler.retry import Retries
from mpisweep.scheduler.step import StepWriter
from mpisweep.scheduler.verdict import UNFAITHFUL, Verdict


class NextAttempt:
    """A retry keeps the trial's values and goes first. `fallback` changes them."""

    def __init__(self, plan: Plan, pool: Pool, writer: StepWriter) -> None:
        self._plan = plan
        self._pool = pool
        self._writer = writer
        self._retries = Retries(plan.sweep.retries)
        self._fallback = FallbackRule(plan)
        self.left_out: frozenset[str] = frozenset()  # modules that no node may keep warm

    @property
    def all_cold(self) -> bool:
        """Says whether warm starts have proved unsafe in this run."""
        return bool(self._retries.cold_because)

    def after(
        self, attempt: Attempt, verdict: Verdict, samples: dict[str, list[float]]
    ) -> Task | None:
        """Gives the further attempt, or None if the verdict stands."""
        if verdict.rule == SKIPPED_BY_USER:
            return None
        task = attempt.task
        retry = self._retries.judge(
            f"{task.trial.id}/{task.role}/{task.repeat}",
            verdict,
            warm=attempt.warm,
            progressed=attempt.watchdog.stepped,
        )
        if verdict.rule == UNFAITHFUL:
            self._leave_out(attempt.suspects, verdict.text)
        if self.all_cold:
            self._writer.say(f"starting cold from here on: {self._retries.cold_because}")
        if retry:
            cold = retry.cold or task.role == CONFIRM
            return replace(task, cold=cold, afresh=_spoilt_checkpoints(attempt, verdict))
        if task.repeat or task.role == CONFIRM:  # these keep the values of the first run
            return None
        return self._fall_back(attempt, verdict, samples)

    def _leave_out(self, modules: set[str], reason: str) -> None:
        self.left_out |= modules
        listed = self._plan.sweep.recipe.preload or ("torch",)
        if "torch" in modules or self.left_out.issuperset(listed):
            self._retries.cold_because = self._retries.cold_because or reason
        else:
            self._writer.say(f"not kept warm: {reason}")

    def _fall_back(
        self, attempt: Attempt, verdict: Verdict, samples: dict[str, list[float]]
    ) -> Task | None:
        count = progress_count(self._plan, attempt, samples)
        try:
            changed = self._fallback.next(attempt.task.trial, verdict.status, count)
        except InputError as error:
            self._writer.say(f"warning: `fallback` stops where it fails: {error.details[0]}")
            return None
        if changed is None or self._pool.too_large(changed):
            return None
        return Task(changed)


def _spoilt_checkpoints(attempt: Attempt, verdict: Verdict) -> bool:
    """Says whether a void attempt has trained. Under `fallback`, a run needs its earlier ones."""
    has_trained = attempt.watchdog.stepped or not attempt.gave_up
    return verdict.rule == UNFAITHFUL and has_trained and not attempt.task.trial.fallback
