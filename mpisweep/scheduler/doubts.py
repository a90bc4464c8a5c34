"""Finds the results that the sweep, as it now stands, would not give.

A result is outdated if it is partial or is that of another configuration: its trial runs again.
One that is true as far as it goes, or of which an early release recorded too little, is only
doubted. Either is shown with the results until the trial is launched or the edit is undone.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from mpisweep.base.errors import InputError
from mpisweep.base.status import Status
from mpisweep.base.values import fingerprint, strict_json
from mpisweep.diagnosis import DIVERGED
from mpisweep.expressions.expr import names_read
from mpisweep.history.events import CONFIRM, Doubted, Ended
from mpisweep.history.record import Record, Run
from mpisweep.history.replay import History
from mpisweep.planning.plan import Plan, Trial
from mpisweep.scheduler.curve_stop import HOPELESS
from mpisweep.scheduler.early_stop import PRECISE, WORSE, EarlyStopper
from mpisweep.scheduler.fallback import FallbackRule
from mpisweep.scheduler.pool import Pool
from mpisweep.scheduler.review import blamed_metric, deciding_digests
from mpisweep.scheduler.variants import has_changed, may_have_changed, variant_of
from mpisweep.search.pruning.pruner import ruled_out

_TEARDOWN_S = 10.0  # by so much an attempt that kept to `timeout` may seem to have outlasted it


class _Doubt(NamedTuple):
    reason: str
    outdated: bool = True


LOOSENED = _Doubt("ended by a limit of `watch` that has since been loosened")
_OTHER_RULE = _Doubt("ended early, under another objective or `early_stop`")
_OTHER_METRIC = _Doubt("failed for the samples of a metric that no longer decides that")
_NOT_BEHIND = _Doubt("cut, but no longer known to be so far behind its group's best")
_OTHER_VALUES = _Doubt("not run with the values that `fallback` now leads to")
_OTHER_VARIANT = _Doubt("run with `fallback` values that now give another command, env or files")
_UNKNOWN_VARIANT = _Doubt(
    "run with values from `fallback` or `confirm.set` by an earlier release, whose record doesn't "
    "show that they still give the same command, env and files",
    outdated=False,
)
_TOO_SLOW = _Doubt("took longer than `watch.timeout` now allows", outdated=False)
_RULED_OUT = _Doubt("finished, though `prune.rules` now rules it out", outdated=False)


class Auditor:
    """Holds each trial's runs against today's sweep."""

    def __init__(self, plan: Plan, history: History, pool: Pool) -> None:
        self._plan = plan
        self._history = history
        self._pool = pool
        self._ruled_out = ruled_out(plan)
        goal, earlier = plan.sweep.goal, history.plan.goal
        self._has_new_goal = (goal.metric, goal.sign) != (earlier.metric, earlier.sign)

    def audit(self) -> list[Doubted]:
        """Gives an event for each trial whose doubt is new, has changed or is gone."""
        records = self._history.records
        launched = [trial for trial in self._plan.trials if records[trial.id].runs]
        if not self._plan.sweep.early_stop:  # with it, even those may be what another lost to
            launched = [trial for trial in launched if not self._is_plain(trial, records[trial.id])]
        stopper = EarlyStopper(self._plan)
        doubts = {}
        for trial in launched:
            record = records[trial.id]
            found = doubts[trial.id] = list(self._of_trial(trial, record, stopper))
            if not any(doubt.outdated for doubt in found):
                stopper.learn(trial, record)
        events = []
        for trial in launched:
            record = records[trial.id]
            found = [*doubts[trial.id], *self._of_cut(trial, record.searched, stopper)]
            if not found and record.doubt is None:
                continue
            gravest = max(found, key=lambda doubt: doubt.outdated, default=_Doubt("", False))
            event = Doubted(trial.id, *gravest)
            if event != (record.doubt or Doubted(trial.id)):
                events.append(event)
        return events

    def _is_plain(self, trial: Trial, record: Record) -> bool:
        """Says whether a trial just ran and exited, so that none of the checks below can bite."""
        if record.doubt or record.checks or self._plan.sweep.fallback:
            return False
        if trial.id in self._ruled_out:
            return False
        for run in record.runs.values():
            ended = run.ended
            if ended is None or run.launched.fallback or run.launched.variant:
                return False
            if ended.rule != "exit-0" or ended.grounds or _is_too_slow(trial, ended):
                return False
        return True

    def _of_trial(self, trial: Trial, record: Record, stopper: EarlyStopper) -> Iterator[_Doubt]:
        """Yields `LOOSENED` after all else that is outdated, since other repeats survive it."""
        plan = self._plan
        if 0 in record.runs:
            yield from self._of_fallback(trial, record.runs[0], stopper)
        counted = [run for repeat, run in record.runs.items() if repeat < plan.sweep.repeats]
        is_loosened = False
        for run in (*counted, *record.checks.values()):
            variant = variant_of(plan, trial, run.launched)
            if variant and may_have_changed(plan, trial, run.launched, variant):
                yield _UNKNOWN_VARIANT
            if variant and run.ended and _is_too_slow(variant, run.ended):
                yield _TOO_SLOW
            if run.launched.role == CONFIRM:  # `Confirmation.outdated` sees to the rest
                continue
            if variant is None or has_changed(run.launched, variant):
                yield _OTHER_VARIANT._replace(outdated=bool(run.launched.variant))
            elif run.ended and run.kept:
                yield from self._of_verdict(variant, run, stopper)
                is_loosened |= variant.limits.looser_than(run.ended)
        if is_loosened:
            yield LOOSENED
        if trial.id in self._ruled_out and record.searched.outcome is Status.OK:
            yield _RULED_OUT

    def _of_verdict(self, variant: Trial, run: Run, stopper: EarlyStopper) -> Iterator[_Doubt]:
        """Checks a verdict that rests on `early_stop`, or on a metric's samples."""
        ended = run.ended
        first = (*run.earlier_ends, ended)[0]
        assert ended is not None and first is not None
        sweep = self._plan.sweep
        if ended.rule == DIVERGED and (blamed := blamed_metric(first)):
            if first.digests[blamed] not in deciding_digests(sweep.metrics, sweep.goal.metric):
                yield _OTHER_METRIC
            ended = replace(ended, rule=PRECISE)  # any grounds are those on which it was ended
        if ended.grounds:
            if not stopper.still_applies(variant, ended):
                yield _OTHER_RULE
        elif first.rule in (PRECISE, WORSE) and not self._seems_to_apply(first, ended):
            yield _OTHER_RULE._replace(outdated=self._may_rerun(variant))

    def _may_rerun(self, trial: Trial) -> bool:
        """An upgrade alone reruns no early release's verdict, but a new objective since does."""
        return self._has_new_goal or self._history.records[trial.id].outdated

    def _seems_to_apply(self, first: Ended, latest: Ended) -> bool:
        """Judges an early release's verdict by its words, and by the value that it was given on."""
        settings = self._plan.sweep.early_stop
        metric = self._plan.sweep.goal.metric
        if not settings or first.metrics.get(metric) != latest.metrics.get(metric):
            return False
        if first.rule == WORSE:
            return first.reason.startswith(f"{metric} was over")
        return f": {metric} was known to {100 * (settings.precision or 0):g}%" in first.reason

    def _of_cut(self, trial: Trial, record: Record, stopper: EarlyStopper) -> Iterator[_Doubt]:
        ended = record.ended
        if ended is None or not ended.final or ended.rule not in (WORSE, HOPELESS):
            return
        if not all(stopper.stays_cut(point, record) for point in trial.in_each_group):
            yield _NOT_BEHIND
        elif ended.bound is None and not stopper.is_far_behind(trial, record):
            yield _NOT_BEHIND._replace(outdated=self._may_rerun(trial))

    def _of_fallback(self, trial: Trial, last: Run, stopper: EarlyStopper) -> Iterator[_Doubt]:
        """Follows today's `fallback` through the recorded verdicts, to see if it leads here."""
        plan = self._plan
        fallback = plan.sweep.fallback
        if not fallback and not last.led_here:
            return
        reads_count = fallback and "progress_count" in names_read(fallback.exprs())
        rule = FallbackRule(plan)
        for run in (*last.led_here, last):
            ended = run.ended
            if ended is None or not (ended.fallback_to or run.kept) or ended.rule == "adopted":
                return
            is_recorded = ended.progress_count is not None
            if reads_count and not is_recorded:
                return
            variant = variant_of(plan, trial, run.launched)
            if variant is None or has_changed(run.launched, variant):
                yield _OTHER_VARIANT._replace(outdated=is_recorded)
                return
            if ended.fallback_to and not self._stands(variant, run, stopper):
                yield _OTHER_VALUES._replace(outdated=is_recorded)
            if not self._leads_on(rule, variant, run):
                yield _OTHER_VALUES._replace(outdated=is_recorded)

    def _stands(self, variant: Trial, run: Run, stopper: EarlyStopper) -> bool:
        """Says whether a verdict that `fallback` went on from would be given again."""
        ended = run.ended
        if ended is None or any(self._of_verdict(variant, run, stopper)):
            return False
        if ended.status is Status.OK:  # it lacked the objective, and its log is not read again
            sweep = self._plan.sweep
            return (
                sweep.goal.metric not in ended.metrics and ended.digests == sweep.metrics.digests()
            )
        return not variant.limits.looser_than(ended)

    def _leads_on(self, rule: FallbackRule, variant: Trial, run: Run) -> bool:
        """Says whether `fallback` goes from a verdict to where it went then, or ends as it did."""
        assert run.ended is not None
        ended = run.ended
        status = run.verdict(self._history.plan)
        try:
            changed = rule.next(variant, status, ended.progress_count or 0)
        except InputError:
            changed = None
        if changed is None:
            return not ended.fallback_to
        if not ended.fallback_to:  # it may have been too large for that run
            return _is_larger(changed, variant) and bool(self._pool.too_large(changed))
        values = self._plan.secrets.hide(strict_json(changed.fallback))
        return fingerprint(values) == fingerprint(ended.fallback_to)


def _is_larger(trial: Trial, other: Trial) -> bool:
    return trial.nodes > other.nodes or trial.devices_per_node > other.devices_per_node


def _is_too_slow(trial: Trial, ended: Ended) -> bool:
    timeout = trial.limits.timeout
    if timeout is None or ended.rule not in ("exit-0", PRECISE):
        return False
    return (ended.wall_s or 0) > timeout + _TEARDOWN_S
