"""What the journal records: one event a line, under the name in `EVENTS` and with these fields.

Old journals must always open. So a field is never removed or given a new meaning, and a new one
has a default.

No event is ever changed. The kinds that every trial has are not `frozen` only because that takes
several times as long to make one.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cache, cached_property

from mpisweep.base.errors import Place
from mpisweep.base.status import Status
from mpisweep.base.values import Table
from mpisweep.expressions.expr import Expr
from mpisweep.spec.goal import NO_GOAL, Goal

SEARCH, CONFIRM = "search", "confirm"  # the roles of a run
SKIPPED_BY_USER = "skip"  # the rule of an attempt that `mpisweep skip` has cut
READING = 1  # rises when a release reads users' regexes better, so that old logs are read again


@dataclass(frozen=True)
class RunBegan:
    """`mpisweep run` has taken the folder, in an allocation of this size."""

    version: str
    nodes: int
    devices_per_node: int
    cores_per_node: int
    site: str = "local"
    walltime_s: float | None = None  # that was left
    time: float | None = None  # on this and other events: filled in by the journal
    sweep: str = ""  # the sweep file's path; with the next two, what `promote --set` renders from
    settings: list[str] = field(default_factory=list)  # of `--set`
    cwd: str = ""


@dataclass(slots=True)
class TrialDefined:
    """A trial is new, or its name or values have changed."""

    trial: str
    name: str
    point: Table
    derived: Table
    nodes: int
    devices_per_node: int
    twins: list[Table] = field(default_factory=list)  # these fields, for its other groups' points
    notes: list[str] = field(default_factory=list)  # doubts that come from outside its own runs


@dataclass(frozen=True)
class Planned:
    """The sweep is new or has changed, and now stands like this."""

    name: str
    trials: list[str]
    constants: Table
    metrics: list[str]
    objective: str | None = None
    maximize: bool = False
    per: list[str] = field(default_factory=list)
    mean_over: list[str] = field(default_factory=list)
    required: bool = True  # whether a run without the objective has failed
    repeats: int = 1
    confirm_repeats: int = 0
    baseline: Table = field(default_factory=dict)
    subject_to: list[str] = field(default_factory=list)
    tables: Table = field(default_factory=dict)  # the lookup tables that `subject_to` reads
    computed_axes: list[str] = field(default_factory=list)  # their ranges can't just be widened
    ruled_out_ends: Table = field(default_factory=dict)  # of the axes that `where` may cut short

    @cached_property
    def goal(self) -> Goal:
        if self.objective is None:
            return NO_GOAL
        per, mean_over = tuple(self.per), tuple(self.mean_over)
        subject_to = tuple(map(_compiled, self.subject_to))
        return Goal(self.objective, self.maximize, per, mean_over, self.required, subject_to)


@cache
def _compiled(source: str) -> Expr:
    return Expr(source, Place("objective.subject_to"))


@dataclass(slots=True)
class Launched:
    """An attempt is about to start. This is on disk before any of its processes exists."""

    trial: str
    attempt: int
    folder: str
    hosts: list[str]
    hardware: str
    size: list[int]  # nodes, and devices on each
    command: list[str] = field(default_factory=list)
    launcher: str = "torchrun"
    versions: dict[str, str] = field(default_factory=dict)
    revision: str | None = None
    script_hash: str | None = None
    role: str = SEARCH
    repeat: int = 0
    fallback: Table = field(default_factory=dict)  # what `fallback` and `confirm.set` changed
    derived: Table = field(default_factory=dict)  # only where there are such
    file_hashes: dict[str, str] = field(default_factory=dict)  # of the code that `command` names
    variant: str = ""  # with `fallback`: the id that a trial with those values would have
    afresh: bool = False  # it begins a run, even if an earlier one is unfinished
    env: Table = field(default_factory=dict)  # the sweep's, for its first process; None unsets
    time: float | None = None


@dataclass(slots=True)
class Ended:
    """An attempt has its verdict."""

    trial: str
    attempt: int
    status: Status  # `ok` says nothing of the objective, which may change later
    reason: str
    rule: str  # what decided
    final: bool = True  # False if the run meant to try again
    start: str | None = None
    wall_s: float | None = None
    metrics: dict[str, float] = field(default_factory=dict)
    digests: dict[str, str] = field(default_factory=dict)  # of the definitions of `metrics`
    limit_s: float | None = None  # the limit that `rule` names
    factor: float | None = None  # the `worse_than_best` that cut it
    bound: float | None = None  # the best that it could have reached, if it was cut
    curve: list[list[float]] = field(default_factory=list)  # for `hopeless`: steps and values
    curve_of: str = ""  # the digest of the metric that `bound` and `curve` are of
    node_rank: int | None = None  # where the cause was seen
    fallback_to: Table = field(default_factory=dict)  # the values for the next attempt
    time: float | None = None
    log_bytes: list[int] = field(default_factory=list)  # read of each node's log; empty if unknown
    notes: list[str] = field(default_factory=list)  # doubts about a result that stands, a line each
    metric_notes: dict[str, str] = field(default_factory=dict)  # on how each metric was read
    reading: int = 0  # the `READING` of the release that read its metrics
    on_devices: dict[str, float] = field(default_factory=dict)  # even if `metrics` hides the name
    grounds: str = ""  # if `early_stop` ended it: a digest of what that rested on
    precision: float | None = None  # the `precision` that ended it
    progress_count: int | None = None  # as `fallback` sees it


@dataclass(frozen=True)
class Measured:
    """An attempt's metrics were read again, after their definitions changed."""

    trial: str
    attempt: int
    metrics: dict[str, float]
    digests: dict[str, str]
    stale: list[str] = field(default_factory=list)  # metrics whose log or file could not be read
    metric_notes: dict[str, str] = field(default_factory=dict)
    reading: int = 0


@dataclass(frozen=True)
class Rederived:
    """An attempt with `fallback` values has other derived ones now, though it ran the same."""

    trial: str
    attempt: int
    derived: Table


@dataclass(frozen=True)
class Doubted:
    """A trial's result is not what the sweep would now give; an empty reason lifts that."""

    trial: str
    reason: str = ""
    outdated: bool = False  # it has to run again


@dataclass(frozen=True)
class Compared:
    """A trial's metrics that need its baseline were computed."""

    trial: str
    metrics: dict[str, float]


@dataclass(slots=True)
class Ruled:
    """A trial is `pruned` or `skipped`; `pending` lifts that."""

    trial: str
    status: Status
    reason: str = ""
    by: str | None = None


@dataclass(frozen=True)
class Nominated:
    """A trial is to be confirmed with these values changed; None withdraws it.

    Either way, its earlier confirming runs are discarded.
    """

    trial: str
    changes: Table | None


@dataclass(frozen=True)
class StopAsked:
    """`mpisweep stop` has reached this run. However the run ends, no job script may go on."""

    now: bool = False


@dataclass(frozen=True)
class RunEnded:
    """`mpisweep run` is about to exit. A run that was killed has no such event."""

    exit_status: int
    reason: str = ""
    time: float | None = None


Event = (
    RunBegan
    | TrialDefined
    | Planned
    | Launched
    | Ended
    | Measured
    | Rederived
    | Doubted
    | Compared
    | Ruled
    | Nominated
    | StopAsked
    | RunEnded
)

EVENTS: dict[str, type[Event]] = {
    "run_began": RunBegan,
    "trial_defined": TrialDefined,
    "planned": Planned,
    "launched": Launched,
    "ended": Ended,
    "measured": Measured,
    "rederived": Rederived,
    "doubted": Doubted,
    "compared": Compared,
    "ruled": Ruled,
    "nominated": Nominated,
    "stop_asked": StopAsked,
    "run_ended": RunEnded,
}
