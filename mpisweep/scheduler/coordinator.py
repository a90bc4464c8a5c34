"""Rank 0's decisions. Time and reports come in; events and orders for the nodes go out.

Invariants:
- A step's events are applied to the history here, and must be synced before its orders are sent.
- Devices are free only when every node of their trial has reported its processes reaped.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace

from mpisweep.base.status import ExitStatus, Status
from mpisweep.history.events import SEARCH, Ended, Event, Launched, RunEnded, StopAsked
from mpisweep.history.replay import History
from mpisweep.planning.plan import Plan, Trial
from mpisweep.scheduler.attempt import Attempt
from mpisweep.scheduler.confirm import Confirmation
from mpisweep.scheduler.doubts import Auditor
from mpisweep.scheduler.launching import launch_order
from mpisweep.scheduler.learning import Learners
from mpisweep.scheduler.messages import (
    AttemptKey,
    Finish,
    Launch,
    NodeInfo,
    Reaped,
    Report,
    Skip,
    Stop,
    UserStop,
)
from mpisweep.scheduler.next_attempt import NextAttempt
from mpisweep.scheduler.pool import Placement, Pool
from mpisweep.scheduler.queue import Task, TaskQueue
from mpisweep.scheduler.recording import describe_end, launched, merged_samples, not_final
from mpisweep.scheduler.resume import close_abandoned, plan_events
from mpisweep.scheduler.retry import GiveUpRule
from mpisweep.scheduler.review import review
from mpisweep.scheduler.step import Step, StepWriter
from mpisweep.scheduler.variants import rederive
from mpisweep.scheduler.verdict import Verdict
from mpisweep.scheduler.walltime import TimeBudget, Walltime
from mpisweep.search.strategy import Strategy

__all__ = ["Coordinator", "Describe", "Step", "Update"]

# Adds what only the outside world knows to a launch: its folder, command and code.
Describe = Callable[[Launched, Launch], tuple[Launched, Launch]]
# Gives events that only the outside world knows of, such as metrics read again from the logs.
Update = Callable[[], list[Event]]


class Coordinator:
    """Runs one sweep: `begin` once, then `step` until it orders the nodes to finish."""

    def __init__(
        self,
        plan: Plan,
        history: History,
        search: Strategy,
        nodes: Sequence[NodeInfo],
        describe: Describe,
        walltime: Walltime | None = None,
    ) -> None:
        self._plan = plan
        self._history = history
        self._search = search
        self._describe = describe
        self.pool = Pool(nodes)
        self.launchable: set[str] = set()  # what this run would launch if it pruned nothing more
        self._writer = StepWriter(history, plan.secrets)
        self._budget = TimeBudget(plan, history, walltime)
        self._queue = TaskQueue(plan, history, search, self.pool, self._budget)
        self._confirmation = Confirmation(plan, history, self.pool, self._budget)
        self._auditor = Auditor(plan, history, self.pool)
        self._learners = Learners(plan, history, search, self.pool, self._writer)
        self._next_attempt = NextAttempt(plan, self.pool, self._writer)
        self._give_up = GiveUpRule(plan.sweep.give_up_after)
        self._active: dict[AttemptKey, Attempt] = {}
        self._searching = True  # until confirming begins
        self._halt: RunEnded | None = None  # why nothing more is launched
        self._stopping = False  # the running attempts are being interrupted too

    def begin(self, rerun: Collection[Status] = (), updates: Sequence[Update] = ()) -> Step:
        """Brings the history in line with the plan, and decides again what is pruned or skipped."""
        step = self._writer.start_step()
        self._writer.record(*close_abandoned(self._history))
        self._writer.record(*plan_events(self._plan, self._history))
        for update in updates:
            self._writer.record(*update())
        self._writer.record(*rederive(self._plan, self._history))
        self._learners.compare_all()
        self._writer.record(*self._confirmation.outdated())
        self._writer.record(*self._auditor.audit())
        backlog = self._learners.catch_up(rerun)
        self._queue.afresh = backlog.afresh
        self.launchable = {trial.id for trial in backlog.open} - backlog.held
        return step

    def due(self) -> float | None:
        """Says when `step` has to be called even if no node has news."""
        times = [attempt.due() for attempt in self._active.values()]
        if not self._stopping and self._budget.stop_at < math.inf:
            times.append(self._budget.stop_at)
        return min((time for time in times if time is not None), default=None)

    def step(self, now: float, reports: Sequence[Report]) -> Step:
        """Takes the nodes' news, ends or concludes attempts, and launches what then fits."""
        step = self._writer.start_step()
        for report in reports:
            if isinstance(report, Stop):
                self._stop(f"{self.pool.nodes[report.node].host}: {report.reason}", now)
            elif isinstance(report, UserStop):
                self._stop_for_user(report, now)
            elif isinstance(report, Skip):
                self._skip(report.key, now)
            elif report.key in self._active:
                self._active[report.key].see(report, now)
        if now >= self._budget.stop_at:
            self._stop("the walltime is nearly over", now)
        active_before = len(self._active)
        for attempt in list(self._active.values()):
            if attempt.over:
                self._conclude(attempt, now)
            elif order := attempt.order(now, self._early_verdict(attempt)):
                step.orders.append(order)
        if len(self._active) < active_before or not self._active:
            self._go_on(now)
        self._writer.say(*self._search.warnings, *self._confirmation.warnings)
        return step

    def _stop(self, reason: str, now: float) -> None:
        if not self._stopping:
            self._stopping = True
            self._halt = RunEnded(ExitStatus.STOPPED, reason)
            self._writer.say(f"stopping: {reason}")
            for attempt in self._active.values():
                attempt.stop(reason, now)

    def _stop_for_user(self, report: UserStop, now: float) -> None:
        self._writer.record(StopAsked(report.now))
        if report.now:
            self._stop("`mpisweep stop --now` was run", now)
        elif not self._halt:
            self._halt = RunEnded(ExitStatus.STOPPED, "`mpisweep stop` was run")
            self._writer.say(f"stopping once the running trials have finished: {self._halt.reason}")

    def _skip(self, key: AttemptKey, now: float) -> None:
        """Ends the attempt, unless it has ended, and the repeats that run beside it."""
        if key not in self._active:
            return
        for attempt in self._active.values():
            if attempt.key.trial == key.trial:
                attempt.skip(now)

    def _early_verdict(self, attempt: Attempt) -> Verdict | None:
        task = attempt.task
        curves = attempt.new_curves()
        if task.role != SEARCH or not (attempt.bounds or curves):
            return None
        hardware = self.pool.hardware(attempt.nodes)
        stopper = self._learners.stopper

        def judge(trial: Trial, may_cut: bool) -> Verdict | None:
            by_curve = stopper.curves.judge(trial, hardware, curves, may_cut)
            return by_curve or stopper.judge(trial, hardware, attempt.bounds, may_cut)

        in_other_groups = (judge(twin, may_cut=True) for twin in task.trial.twins)
        is_behind_there = all(one and one.status is Status.CUT for one in in_other_groups)
        return judge(task.trial, may_cut=task.repeat == 0 and is_behind_there)

    def _go_on(self, now: float) -> None:
        """Launches the search's trials, then those of `confirm`, and then ends the run."""
        self._fill(now)
        if not self._active:
            nominations, tasks = self._confirmation.next_round()
            if not self._halt:
                self._writer.record(*nominations)
            if tasks:
                self._queue.ready += tasks
                self._searching = False
            self._fill(now)
        if not self._active:
            self._writer.record(*self._auditor.audit())  # a cut's rival may be disqualified now
            ending = self._ending()
            self._writer.record(ending)
            self._writer.step.orders.append(Finish(ending.exit_status))

    def _fill(self, now: float) -> None:
        while not self._halt and (self._plan.sweep.pack or not self._active):
            found = self._queue.next(self._budget.left(now), self._left_for_search(now))
            if found is None:
                return
            task, placement = found
            self._launch(task, placement, now)

    def _left_for_search(self, now: float) -> float | None:
        """Gives the seconds that new trials may take, or None once the search is over."""
        if not self._searching:
            return None
        if self._budget.must_reserve(now):
            return self._budget.left(now, self._confirmation.reserve_s())
        return self._budget.left(now)

    def _ending(self) -> RunEnded:
        records = self._history.current()
        statuses = {record.status for record in records}
        unconfirmed = any(record.awaits_confirming for record in records)
        broken_off = unconfirmed or Status.INTERRUPTED in statuses
        if self._halt and (broken_off or self._queue.has_work()):
            return self._halt
        refusal = self._budget.refusal or self.pool.hosts.refusal
        if refusal and self._queue.has_work():
            return RunEnded(ExitStatus.STOPPED, self._plan.secrets.hide(refusal))
        if Status.OK in statuses:
            return RunEnded(ExitStatus.FINISHED)
        return RunEnded(ExitStatus.NO_RESULT)

    def _launch(self, task: Task, placement: Placement, now: float) -> None:
        order = launch_order(task, self._history.records[task.trial.id], placement, self.pool)
        if self._next_attempt.all_cold:
            order = replace(order, cold=True)
        elif self._next_attempt.left_out:
            order = replace(order, left_out=self._next_attempt.left_out)
        hosts = [self.pool.nodes[node].host for node in placement]
        event = launched(self._plan, task, order.key.number, hosts, self.pool.hardware(placement))
        event, order = self._describe(event, order)
        by_marks = self._plan.sweep.watch.progress is not None
        self._active[order.key] = Attempt(order.key, task, placement, by_marks)
        self._writer.record(event)
        self._budget.launched(event, now)
        self._writer.step.orders.append(order)

    def _conclude(self, attempt: Attempt, now: float) -> None:
        """Frees the devices of an attempt that is over, records it, and queues what follows."""
        del self._active[attempt.key]
        self.pool.release(attempt.placement)
        for report in attempt.reaped.values():
            self._take_node_news(report)
        task = attempt.task
        samples = merged_samples(self._plan, attempt)
        verdict = review(attempt.verdict(), attempt.reaped, samples, self._plan.sweep.goal.metric)
        verdict = self.pool.hosts.reconsider(task.trial, attempt.reaped, verdict)
        ended = describe_end(self._plan, attempt, verdict, self.pool.nodes, samples)
        run = replace(self._history.records[task.trial.id].run_of(attempt.key.number), ended=ended)
        self._writer.step.samples[run.launched.folder] = samples
        self._budget.ended(task.trial, run, now)
        outcome = run.outcome(self._history.plan)
        if outcome is not verdict.status:
            verdict = Verdict(outcome, "no-objective", run.reason(self._history.plan))
        self.pool.note_verdict(task.trial, attempt.nodes, verdict)

        again = self._next_attempt.after(attempt, verdict, samples)
        if again:
            self._writer.record(not_final(self._plan, ended, task, again))
            self._queue.ready.insert(0, again)
        else:
            self._finish_run(task, ended, verdict)

    def _finish_run(self, task: Task, ended: Ended, verdict: Verdict) -> None:
        self._writer.record(ended)
        self._queue.follow(task, verdict.status)
        all_ended = all(run.ended for run in self._history.records[task.trial.id].all_runs)
        if task.role == SEARCH and all_ended and not self._queue.holds(task.trial):
            self._learners.learn(task.trial)
        if self._give_up.runs_out(verdict) and not self._halt:
            reason = f"{self._plan.sweep.give_up_after} trials failed alike before any succeeded"
            self._halt = RunEnded(ExitStatus.NO_RESULT, reason)

    def _take_node_news(self, report: Reaped) -> None:
        if report.port:
            self.pool.ports[report.node].append(report.port)
        if report.cold_because:
            self._writer.say(f"starting cold: {report.cold_because}")
        for sentence in report.left_out:
            self._writer.say(f"not kept warm: {sentence}")
        if report.warning:
            self._writer.say(f"warning: {self.pool.nodes[report.node].host}: {report.warning}")
