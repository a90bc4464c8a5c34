"""Decides whether a trial is retried, whether warm starts are trusted, and when to give up.

A run's first warm failure is repeated cold before it is believed, unless it is a plain
out-of-memory. If the cold attempt then succeeds, the rest of the run starts cold.
"""

from __future__ import annotations

import re
from collections import Counter
from dataclasses import dataclass

from mpisweep.base.status import Status
from mpisweep.diagnosis import DIVERGED, Weight
from mpisweep.scheduler.curve_stop import HOPELESS
from mpisweep.scheduler.verdict import UNFAITHFUL, Verdict

_MOST_VOIDED = 3  # warm attempts of one run, each with fewer modules, before a cold one


@dataclass(frozen=True)
class Retry:
    cold: bool


class Retries:
    """Counts the retries after `infra`, and checks warm failures against cold attempts."""

    def __init__(self, retries: int) -> None:
        self._retries = retries
        self._used: Counter[str] = Counter()
        self._voided: Counter[str] = Counter()
        self._doubted: dict[str, Verdict] = {}  # warm failures that are being repeated cold
        self._checked = False  # a cold attempt has shown whether warm failures can be believed
        self._warm_succeeded = False
        self.cold_because = ""

    def judge(self, trial: str, verdict: Verdict, warm: bool, progressed: bool) -> Retry | None:
        """Gives the retry that is due, or None if the verdict stands."""
        status = verdict.status
        if verdict.rule == UNFAITHFUL:
            self._voided[trial] += 1
            return Retry(cold=self._voided[trial] >= _MOST_VOIDED)
        if status is Status.INTERRUPTED:
            return None
        if warm and status is Status.OK:
            self._warm_succeeded = True
        if status is Status.INFRA and self._used[trial] < self._retries:
            self._used[trial] += 1
            if warm and not self._checked and self._used[trial] == self._retries:
                self._doubted[trial] = verdict
            return Retry(cold=trial in self._doubted)
        if doubted := self._doubted.pop(trial, None):
            self._compare(doubted, status)
        elif warm and not self._checked and _needs_checking(verdict, progressed):
            self._doubted[trial] = verdict
            return Retry(cold=True)
        return None

    def _compare(self, warm: Verdict, cold: Status) -> None:
        if warm.status is Status.INFRA and cold is Status.OK and self._warm_succeeded:
            return  # a fault that passed says nothing of warm starts
        if cold is Status.OK:
            self.cold_because = f"a trial that succeeds cold was {warm.status} warm ({warm.text})"
        self._checked = cold in (Status.OK, warm.status)


def _needs_checking(verdict: Verdict, progressed: bool) -> bool:
    """Says whether a warm start may be to blame for a verdict."""
    if verdict.status is Status.OOM:
        return verdict.weight is not None and verdict.weight < Weight.SPECIFIC
    if verdict.status is Status.TIMEOUT:
        return not progressed
    return verdict.status is not Status.OK and verdict.rule not in (DIVERGED, HOPELESS)


def kind_of(error: str) -> str:
    """Gives a text that is the same for errors that differ only in paths and numbers."""
    return re.sub(r"\S*/\S*|\b[0-9a-f]{8,}\b|\d+", "#", error)


class GiveUpRule:
    """Runs out when enough trials have failed alike before any has succeeded.

    Diverging is no such failure: it is one of the answers that a sweep looks for.
    """

    def __init__(self, limit: int | None) -> None:
        self._limit = limit
        self._failures: Counter[str] = Counter()

    def runs_out(self, verdict: Verdict) -> bool:
        if verdict.status is Status.OK:
            self._limit = None
        if verdict.status is not Status.FAILED or verdict.rule == DIVERGED or self._limit is None:
            return False
        kind = kind_of(verdict.text)
        self._failures[kind] += 1
        return self._failures[kind] >= self._limit
