"""What nodes report to rank 0, and what rank 0 orders.

Every message about a trial names its attempt, so a late one can't touch the next. No message
carries a time of day: only rank 0's clock judges.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import NamedTuple

from mpisweep.base.values import Table
from mpisweep.diagnosis import Cause
from mpisweep.metrics.bounds import Bounds
from mpisweep.metrics.curves import Curve
from mpisweep.metrics.latest import Latest
from mpisweep.metrics.samples import Series
from mpisweep.spec.launchers import Launcher


class AttemptKey(NamedTuple):
    trial: str
    number: int  # from 1, over all runs of the sweep


@dataclass(frozen=True)
class NodeInfo:
    """What a node says of itself before the sweep begins."""

    host: str
    address: str
    ports: tuple[int, ...]  # reserved for the next trials that this node leads
    devices: int | None  # None: plain process slots, as many as a trial asks for
    hardware: str


class _Frequent:
    """A report that rank 0 gets from every node, so it is sent without the names of its fields."""

    def __reduce__(self) -> tuple[type, tuple[object, ...]]:
        return type(self), tuple(vars(self).values())


@dataclass
class Progress(_Frequent):
    """A node's running totals. The first one says that its processes have started."""

    key: AttemptKey
    node: int
    output: int = 0  # changes with any output but warnings, heartbeats and bars that stand still
    samples: int = 0
    longest_series: int = 0
    marks: int = 0  # matches of `watch.progress`
    steps: int = 0  # rises with samples, marks and other lines that read like a training step
    words: int = 0  # changes with any output that is more than a warning
    moves: int = 0  # rises as the log's step numbers and progress bars advance
    training: bool = False  # its log shows a completed step
    done: bool = False
    fatal: Cause | None = None  # an error that nothing has followed
    busy: bool = False  # its processes compute, so that error may have been handled
    unread: bool = False  # its log holds more than has been read
    bounds: dict[str, Bounds] = field(default_factory=dict)  # of what `early_stop` watches
    curves: dict[str, Curve] = field(default_factory=dict)  # the same, for its rules on curves
    latest: Latest = field(default_factory=Latest)  # for `status`


@dataclass(frozen=True)
class Failing:
    """A node's part has failed, though its processes may not all be gone."""

    key: AttemptKey
    node: int
    cause: Cause | None  # None where the trial has to end whatever the other nodes say


@dataclass
class Reaped(_Frequent):
    """A node's processes are gone, and its log has been read to the end."""

    key: AttemptKey
    node: int
    port: int  # newly reserved, by the trial's first node; else 0
    exit_code: int | None  # None if we ended it
    cause: Cause | None = None
    fatal: Cause | None = None
    phrase: Cause | None = None  # the first match of the sweep's own `oom`, `infra` or `failed`
    done: bool = False
    warm: bool = False
    cold_because: str = ""
    unfaithful: str = ""  # why a warm worker found that it would not behave as a cold one
    # The modules that are to blame for that, or else warm ones that the trainer has not imported.
    suspects: tuple[str, ...] = ()
    left_out: tuple[str, ...] = ()  # a sentence for each module that can't be kept warm
    wall_s: float = 0.0
    series: dict[str, Series] = field(default_factory=dict)
    withheld: str = ""  # stands for series too long to send: equal where nodes have the same steps
    filed: dict[str, float] = field(default_factory=dict)
    warning: str = ""
    on_devices: dict[str, float] = field(default_factory=dict)  # this node's built-in metrics
    crowding: str = ""  # what others held on its devices, if it was so much that it spoils an `oom`
    foreign_locks: tuple[str, ...] = ()  # build locks that it may have been waiting for
    log_bytes: int = 0  # how much of its log was read
    hidden: Cause | None = None  # a failure that its exit status needn't show
    notes: tuple[str, ...] = ()  # its doubts about the attempt's result


@dataclass(frozen=True)
class Stop:
    """A signal, or an output folder that can't be written."""

    node: int
    reason: str


@dataclass(frozen=True)
class UserStop:
    """`mpisweep stop` was run."""

    now: bool


@dataclass(frozen=True)
class Skip:
    """`mpisweep skip` was run while this attempt was running."""

    key: AttemptKey


Report = Progress | Failing | Reaped | Stop | UserStop | Skip


@dataclass(frozen=True)
class Launch:
    """Starts an attempt. Every node gets the same order, and finds its own part in it."""

    key: AttemptKey
    nodes: tuple[range, ...]  # in the order of their node ranks
    slots: tuple[tuple[int, ...], ...]  # each node's devices; one entry if all have the same
    values: Table
    name: str
    launcher: Launcher
    master_addr: str = ""
    master_port: int = 0
    folder: str = ""  # inside the output folder
    cold: bool = False
    left_out: frozenset[str] = frozenset()  # modules that must not be kept warm
    repeat: int = 0
    first_attempt: int = 1  # of its run; attempts that share it share a checkpoint folder
    tries: int = 1  # its run's attempts, this one included
    fallback: Table = field(default_factory=dict)  # those of its values that `fallback` has changed

    def slots_of(self, node_rank: int) -> tuple[int, ...]:
        return self.slots[node_rank % len(self.slots)]

    def node_rank(self, node: int) -> int | None:
        """Gives a node's rank in the trial, or None if it takes no part."""
        before = 0
        for span in self.nodes:
            if node in span:
                return before + span.index(node)
            before += len(span)
        return None


@dataclass(frozen=True)
class End:
    """Ends an attempt's processes on all of its nodes."""

    key: AttemptKey
    grace_s: float  # between SIGTERM and SIGKILL
    evidence: bool = True  # False: no verdict will rest on the log, so the rest needn't be read
    clear_up: bool = False  # under `head`: the first node is done, so others look for leftovers


@dataclass(frozen=True)
class Finish:
    """Tells every rank to leave the loop."""

    exit_status: int


Order = Launch | End | Finish


def as_ranges(nodes: list[int]) -> tuple[range, ...]:
    """Shortens a list of nodes to its consecutive runs, which keeps a broadcast small."""
    spans: list[range] = []
    for node in nodes:
        if spans and spans[-1].stop == node:
            spans[-1] = range(spans[-1].start, node + 1)
        else:
            spans.append(range(node, node + 1))
    return tuple(spans)
