"""What a run has to do, given the plan and what earlier runs recorded."""

from __future__ import annotations

from collections.abc import Collection

from mpisweep.base.status import KEPT, Status
from mpisweep.base.values import fingerprint, strict_json
from mpisweep.expressions.expr import names_read
from mpisweep.history.events import Ended, Event, Planned, TrialDefined
from mpisweep.history.record import Record
from mpisweep.history.replay import KILLED_REASON, History
from mpisweep.planning.axis_limits import computed_axes, ruled_out_ends
from mpisweep.planning.plan import Plan, Trial
from mpisweep.planning.twins import recorded_twins
from mpisweep.scheduler.doubts import LOOSENED
from mpisweep.search.strategy import Backlog

MAX_KILLS = 3


def plan_events(plan: Plan, history: History) -> list[Event]:
    """Gives the events that the journal lacks of the plan."""
    events: list[Event] = []
    for trial in plan.trials:
        record = history.records.get(trial.id)
        if record and _is_plainly_unchanged(plan, trial, record.trial):
            continue
        point = plan.secrets.hide(strict_json(trial.point))
        derived = plan.secrets.hide(strict_json(trial.derived))
        twins = recorded_twins(plan, trial)
        defined = TrialDefined(
            trial.id, trial.name, point, derived, trial.nodes, trial.devices_per_node, twins
        )
        if record is None or record.trial != defined:
            events.append(defined)
    planned = _planned(plan, history.plan)
    if planned != history.plan:
        events.append(planned)
    return events


def _is_plainly_unchanged(plan: Plan, trial: Trial, defined: TrialDefined) -> bool:
    """Spares a resumed run the making of an event for each trial, only to compare it."""
    if trial.twins or defined.twins or defined.notes:
        return False
    values = plan.secrets.hide([trial.point, trial.derived])
    now = trial.name, values, trial.nodes, trial.devices_per_node
    then = defined.name, [defined.point, defined.derived], defined.nodes, defined.devices_per_node
    return now == then


def _metric_names(plan: Plan, earlier: Planned | None) -> list[str]:
    """A built-in metric is a column of the results once any run could measure it."""
    metrics = plan.sweep.metrics
    shown = {*metrics.own, *plan.device_metrics}
    if earlier:
        shown.update(earlier.metrics)
    return [name for name in metrics.names if name in shown]


def _planned(plan: Plan, earlier: Planned | None) -> Planned:
    sweep = plan.sweep
    goal = sweep.goal
    confirm_repeats = 0
    if sweep.confirm:
        confirm_repeats = sweep.confirm.repeats
    read = names_read(goal.subject_to) - plan.constants.keys()
    tables = {name: table for name, table in sweep.space.params.items() if name in read}
    return Planned(
        name=sweep.name,
        trials=[trial.id for trial in plan.trials],
        constants=plan.secrets.hide(strict_json(plan.constants)),
        metrics=_metric_names(plan, earlier),
        objective=goal.metric or None,
        maximize=goal.maximize,
        per=list(goal.per),
        mean_over=list(goal.mean_over),
        required=goal.required and goal.metric not in sweep.relative,
        repeats=sweep.repeats,
        confirm_repeats=confirm_repeats,
        baseline=plan.secrets.hide(strict_json(sweep.baseline)),
        subject_to=[test.source for test in goal.subject_to],
        tables=plan.secrets.hide(strict_json(tables)),
        computed_axes=computed_axes(plan),
        ruled_out_ends=strict_json(ruled_out_ends(plan)),
    )


def close_abandoned(history: History, why: str = KILLED_REASON) -> list[Ended]:
    """Ends the attempts that a dead run left open, and gives up a trial that keeps killing jobs."""
    events = []
    for ended in history.abandoned(why):
        if history.records[ended.trial].run_of(ended.attempt).kills + 1 >= MAX_KILLS:
            reason = (
                f"given up: the job went down {MAX_KILLS} times while it ran; "
                "--rerun failed tries again"
            )
            ended = Ended(ended.trial, ended.attempt, Status.FAILED, reason, "takes-job-down")
        events.append(ended)
    return events


def superseded(plan: Plan, history: History) -> int:
    """Counts the finished trials that run anew, because what their point runs has changed."""
    planned = {trial.id for trial in plan.trials}
    dropped = [history.records[trial] for trial in history.plan.trials if trial not in planned]
    lost = [record.trial.point for record in dropped if _is_kept(record)]
    if not lost:
        return 0
    fresh = [trial.point for trial in plan.trials if not _is_kept(history.records.get(trial.id))]
    if not fresh:
        return 0
    shared = sorted(fresh[0].keys() & lost[0].keys())
    points = {fingerprint([point.get(name) for name in shared]) for point in fresh}
    return sum(fingerprint([point.get(name) for name in shared]) in points for point in lost)


def _is_kept(record: Record | None) -> bool:
    return record is not None and record.searched.outcome in KEPT


def make_backlog(plan: Plan, history: History, rerun: Collection[Status]) -> Backlog:
    """Sorts the trials into those that are finished and those that are open."""
    backlog = Backlog()
    for trial in plan.trials:
        record = history.records[trial.id]
        chosen = plan.chosen is None or trial.id in plan.chosen
        if chosen and rerun and is_asked_again(record, rerun):
            backlog.afresh.add(trial.id)
            backlog.spared.add(trial.id)
        elif _is_void(record):
            backlog.afresh.add(trial.id)
        elif _is_kept(record) and not record.outdated:
            backlog.finished.append(trial)
            continue
        elif record.good_runs:
            backlog.spared.add(trial.id)
        if not chosen:
            backlog.held.add(trial.id)
        backlog.open.append(trial)
    backlog.finished.sort(key=lambda trial: history.records[trial.id].sequence)
    return backlog


def is_asked_again(record: Record, rerun: Collection[Status]) -> bool:
    """Says whether --rerun names a trial. `ok` also names one that still lacks some repeats."""
    if record.status in rerun:
        return True
    return Status.OK in rerun and record.status not in KEPT and bool(record.good_runs)


def _is_void(record: Record) -> bool:
    """Says whether an edit has left nothing of a trial's runs that could be carried on."""
    return record.doubt is not None and record.outdated and record.doubt.reason != LOOSENED.reason
