"""One running attempt as rank 0 sees it: a state machine that says when and how to end it.

Invariants:
- An attempt is ordered to end at most once. Under `head`, one order to clear up may follow.
- Once that order is out, only `skip` changes why it was ended.
- In any state, it is over when every node has reported its processes reaped.
"""

from __future__ import annotations

import math
from enum import Enum, auto

from mpisweep.diagnosis import Cause, Weight
from mpisweep.diagnosis.signatures import NO_GPU
from mpisweep.metrics.bounds import Bounds
from mpisweep.metrics.curves import Curve
from mpisweep.scheduler.device_verdict import blame_devices
from mpisweep.scheduler.messages import AttemptKey, End, Failing, Progress, Reaped
from mpisweep.scheduler.pool import Placement
from mpisweep.scheduler.queue import Task
from mpisweep.scheduler.verdict import Intervention, Verdict, decide, doubt_unimported
from mpisweep.scheduler.watchdog import Watchdog

_WAIT_AFTER_CRASH_S = 1.0
_WAIT_AFTER_LOST_PEER_S = 3.0
_WAIT_AFTER_NO_GPU_S = 10.0  # to see if the others find one, though their imports may be slower
_GRACE_S = 2.0
_HEAD_GRACE_S = 4.0  # a nested launcher needs a SIGTERM, and a moment, to end its remote processes


class State(Enum):
    RUNNING = auto()
    FAILING = auto()  # a node has failed, and the others have a moment to report the cause
    STOPPING = auto()  # the sweep is stopping, or the user has skipped the trial
    FAILING_AND_STOPPING = auto()
    ENDING = auto()  # the order to end it is out
    CLEARING_UP = auto()  # under `head`: the other nodes look for processes that are left


class Trigger(Enum):
    FAILURE = auto()  # a node reports one
    STOP = auto()  # a signal, the end of the walltime, or the user
    EARLY_VERDICT = auto()  # `early_stop` has seen enough
    DUE = auto()  # the time that `Attempt.due` gives has come
    HEAD_REAPED = auto()  # under `head`, the first node is done


# A trigger that a state doesn't list is ignored there.
TRANSITIONS: dict[State, dict[Trigger, State]] = {
    State.RUNNING: {
        Trigger.FAILURE: State.FAILING,
        Trigger.STOP: State.STOPPING,
        Trigger.EARLY_VERDICT: State.ENDING,
        Trigger.DUE: State.ENDING,
        Trigger.HEAD_REAPED: State.CLEARING_UP,
    },
    State.FAILING: {
        Trigger.FAILURE: State.FAILING,
        Trigger.STOP: State.FAILING_AND_STOPPING,
        Trigger.DUE: State.ENDING,
        Trigger.HEAD_REAPED: State.CLEARING_UP,
    },
    State.STOPPING: {
        Trigger.FAILURE: State.FAILING_AND_STOPPING,
        Trigger.DUE: State.ENDING,
        Trigger.HEAD_REAPED: State.CLEARING_UP,
    },
    State.FAILING_AND_STOPPING: {
        Trigger.DUE: State.ENDING,
        Trigger.HEAD_REAPED: State.CLEARING_UP,
    },
    State.ENDING: {
        Trigger.HEAD_REAPED: State.CLEARING_UP,
    },
    State.CLEARING_UP: {},
}


class Attempt:
    """Gathers the nodes' reports about one launch, and gives the orders that end it."""

    def __init__(self, key: AttemptKey, task: Task, placement: Placement, by_marks: bool) -> None:
        self.key = key
        self.task = task
        self.placement = placement
        self.nodes = list(placement)
        self.state = State.RUNNING
        self.watchdog = Watchdog(task.trial.limits, len(placement), by_marks)
        self.reaped: dict[int, Reaped] = {}  # by node, in the order of arrival
        self.bounds: dict[str, Bounds] = {}  # from whichever node has the most samples
        self._curves: dict[str, Curve] = {}  # the same
        self._new_curves: dict[str, Curve] = {}
        self._first_node_only = task.trial.launcher.first_node_only
        self._end_at = math.inf  # set by a failure or a stop
        self._intervention = Intervention()

    @property
    def over(self) -> bool:
        return len(self.reaped) == len(self.nodes)

    @property
    def warm(self) -> bool:
        return any(report.warm for report in self.reaped.values())

    @property
    def suspects(self) -> set[str]:
        """The warm modules that may have made the attempt differ from a cold one."""
        reports = self.gave_up or self.reaped.values()  # the others were cut off in mid-start
        return {name for report in reports for name in report.suspects}

    @property
    def gave_up(self) -> list[Reaped]:
        """The reports of the nodes whose warm workers would not go on."""
        return [report for report in self.reaped.values() if report.unfaithful]

    def see(self, report: Progress | Failing | Reaped, now: float) -> None:
        if isinstance(report, Progress):
            self.watchdog.see(report, now)
            self._keep_bounds(report)
            self._keep_curves(report)
        elif isinstance(report, Failing):
            self._fail(report.cause, now)
        else:
            self.reaped[report.node] = report
            if report.phrase or report.unfaithful:
                self._fail(None, now)
            elif report.cause:
                self._fail(report.cause, now)

    def stop(self, reason: str, now: float) -> None:
        """The signal may have reached the trainer too, so no exit from here on can be trusted."""
        if self._fire(Trigger.STOP):
            self._intervention.stop_reason = reason
            self._end_at = now

    def skip(self, now: float) -> None:
        """Makes it `cut` whatever else is ending it, so that no further attempt follows."""
        self._intervention.skipped = True
        self.stop("skipped", now)

    def due(self) -> float | None:
        """Says when the attempt has to be ended, unless a report changes that."""
        if Trigger.DUE not in TRANSITIONS[self.state]:
            return None
        if self.state is not State.RUNNING:
            return self._end_at
        expiry = self.watchdog.next_expiry()
        if expiry is None:
            return None
        return expiry.at

    def order(self, now: float, early: Verdict | None = None) -> End | None:
        """Gives the order that an attempt needs now, if any. It must not be over yet."""
        head_reaped = self._first_node_only and self.nodes[0] in self.reaped
        if head_reaped and self._fire(Trigger.HEAD_REAPED):
            return End(self.key, grace_s=0.0, clear_up=True)
        seems_healthy = not self.reaped and not self.watchdog.alarmed
        if early and seems_healthy and self._fire(Trigger.EARLY_VERDICT):
            self._intervention.early = early
            return self._terminate()

        due = self.due()
        if due is None or now < due:
            return None
        was = self.state
        self._fire(Trigger.DUE)
        if was in (State.FAILING, State.FAILING_AND_STOPPING):
            return self._end(grace_s=0.0)
        if was is State.RUNNING:
            self._intervention.expired = self.watchdog.next_expiry()
        return self._terminate()

    def new_curves(self) -> dict[str, Curve]:
        """Gives each curve once, since judging one takes a while."""
        curves, self._new_curves = self._new_curves, {}
        return curves

    def verdict(self) -> Verdict:
        """Decides the verdict of an attempt that is over."""
        nodes = self.nodes
        if self._first_node_only:
            nodes = nodes[:1]
        reports = [self.reaped[node] for node in nodes]
        verdict = decide(reports, self._intervention, self.watchdog.outlived_nodes())
        verdict = doubt_unimported(verdict, self.suspects, self.watchdog.stepped)
        return blame_devices(verdict, self.reaped, self._first_node_only)

    def _fire(self, trigger: Trigger) -> bool:
        """Makes the trigger's transition, and says whether this state has one."""
        if trigger not in TRANSITIONS[self.state]:
            return False
        self.state = TRANSITIONS[self.state][trigger]
        return True

    def _keep_bounds(self, report: Progress) -> None:
        for name, bounds in report.bounds.items():
            known = self.bounds.get(name)
            if known is None or bounds.samples > known.samples:
                self.bounds[name] = bounds

    def _keep_curves(self, report: Progress) -> None:
        for name, curve in report.curves.items():
            known = self._curves.get(name)
            if known is None or curve.progress > known.progress:
                self._curves[name] = self._new_curves[name] = curve

    def _fail(self, cause: Cause | None, now: float) -> None:
        if self._fire(Trigger.FAILURE):
            self._end_at = min(self._end_at, now + _wait_s(cause))

    def _terminate(self) -> End:
        """Ends processes that have not failed, and notes how they stood before our SIGTERM."""
        self._intervention.before_sigterm = self.watchdog.latest()
        return self._end(_GRACE_S, evidence=not self._intervention.stop_reason)

    def _end(self, grace_s: float, evidence: bool = True) -> End:
        if self._first_node_only:
            grace_s = _HEAD_GRACE_S
        return End(self.key, grace_s, evidence)


def _wait_s(cause: Cause | None) -> float:
    """A failure that explains nothing waits a moment for the one that does."""
    if cause and cause.rule == NO_GPU:
        return _WAIT_AFTER_NO_GPU_S
    if cause is None or cause.weight >= Weight.SPECIFIC:
        return 0.0
    if cause.weight <= Weight.LOST_PEER:
        return _WAIT_AFTER_LOST_PEER_S
    return _WAIT_AFTER_CRASH_S
