"""The allocation: its free devices and ports, and the nodes that keep causing faults.

A node without accelerators or --devices has one slot, which holds as many processes as a trial
asks for.
"""

from __future__ import annotations

from bisect import bisect_left, insort
from collections import Counter, defaultdict, deque
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import islice

from mpisweep.base.status import Status
from mpisweep.diagnosis import Weight
from mpisweep.diagnosis.signatures import NO_GPU
from mpisweep.planning.plan import Trial
from mpisweep.scheduler.device_verdict import DEVICE_LOST
from mpisweep.scheduler.host_faults import HostFaults, is_host_fault
from mpisweep.scheduler.messages import NodeInfo
from mpisweep.scheduler.verdict import Verdict

Placement = dict[int, tuple[int, ...]]  # each node, in the order of node ranks, to its device slots

_STRIKES = 2  # `infra` verdicts in a row that make a node suspect


class Pool:
    """Places trials on free devices. A node is known by its position in `nodes`."""

    def __init__(self, nodes: Sequence[NodeInfo]) -> None:
        self.nodes = nodes
        self.ports = [deque(node.ports) for node in nodes]
        self.faults: Counter[int] = Counter()
        self.hosts = HostFaults(nodes)
        self._free = [set(range(node.devices or 1)) for node in nodes]
        # The nodes, by their count of free slots. They are negated and sorted, so that those
        # taken first are at a list's cheap end.
        self._by_room: defaultdict[int, list[int]] = defaultdict(list)
        for node in reversed(range(len(nodes))):
            self._by_room[len(self._free[node])].append(-node)
        self._in_a_row: Counter[int] = Counter()
        self._placed = 0
        self._sizes = Counter(node.devices for node in nodes)
        self._kinds = {node.hardware for node in nodes}
        self._all_hardware = self.hardware(range(len(nodes)))

    @property
    def idle(self) -> bool:
        return self._placed == 0

    def too_large(self, trial: Trial) -> str:
        """Says why the trial can't run here, and is empty if it can."""
        if trial.nodes > len(self.nodes):
            return f"it needs {trial.nodes} nodes, and this run has {len(self.nodes)}"
        small = {
            size: count
            for size, count in self._sizes.items()
            if size and size < trial.devices_per_node
        }
        if trial.nodes > len(self.nodes) - sum(small.values()):
            return (
                f"it needs {trial.devices_per_node} devices a node, and this run has {max(small)}"
            )
        return ""

    def _need(self, trial: Trial, node: int) -> int:
        """Counts the slots that the trial takes on that node."""
        if self.nodes[node].devices:
            return trial.devices_per_node
        return 1

    def _is_able(self, trial: Trial, node: int) -> bool:
        return node not in self.hosts.out and self._is_large_enough(trial, node)

    def _is_large_enough(self, trial: Trial, node: int) -> bool:
        return (self.nodes[node].devices or 1) >= self._need(trial, node)

    def _count_able(self, trial: Trial) -> int:
        large_enough = sum(
            count
            for size, count in self._sizes.items()
            if not size or size >= trial.devices_per_node
        )
        return large_enough - sum(self._is_large_enough(trial, node) for node in self.hosts.out)

    def lacks_healthy_nodes(self, trial: Trial) -> bool:
        """Says whether the trial has to be left for another run."""
        if self.hosts.out and self._count_able(trial) < trial.nodes:
            return True
        return self.hosts.would_recur(trial)

    def _avoided(self, trial: Trial) -> set[int]:
        """Gives the suspect nodes that the trial can do without, sparing the least suspect."""
        suspects = sorted(
            (count, node)
            for node, count in self._in_a_row.items()
            if count >= _STRIKES and self._is_able(trial, node)
        )
        sound = self._count_able(trial) - len(suspects)
        needed = max(trial.nodes - sound, 0)
        return {node for _, node in suspects[needed:]}

    def _eligible(self, trial: Trial, rooms: Iterable[int]) -> Iterator[int]:
        """Gives the nodes that the trial may use, for each count of free slots in turn."""
        avoided = self._avoided(trial)
        nodes = (-negated for room in rooms for negated in reversed(self._by_room[room]))
        return (node for node in nodes if node not in avoided and self._is_able(trial, node))

    def place(self, trial: Trial, reserved: Collection[int] = ()) -> Placement | None:
        """Picks the fullest nodes that have room, which keeps others whole for large trials."""
        least = trial.devices_per_node
        if None in self._sizes:
            least = 1
        rooms = sorted(room for room in self._by_room if room >= least)
        chosen: Placement = {}
        for node in self._eligible(trial, rooms):
            if node in reserved or not self.ports[node]:
                continue
            if slots := self._slots(trial, node):
                chosen[node] = slots
            if len(chosen) == trial.nodes:
                return dict(sorted(chosen.items()))
        return None

    def _slots(self, trial: Trial, node: int) -> tuple[int, ...]:
        """Prefers neighbouring devices, since those usually have the faster links."""
        free = self._free[node]
        need = self._need(trial, node)
        if len(free) < need:
            return ()
        # Such a launcher gives every node the same variables, and so the same devices.
        only_first_block = trial.launcher.first_node_only and trial.nodes > 1
        for start in range(0, self.nodes[node].devices or 1, need):
            block = range(start, start + need)
            if free.issuperset(block):
                return tuple(block)
            if only_first_block:
                return ()
        return tuple(sorted(free)[:need])

    def nearest_to_free(self, trial: Trial) -> list[int]:
        """Gives the nodes to keep for a trial that has to wait."""
        return list(islice(self._eligible(trial, sorted(self._by_room, reverse=True)), trial.nodes))

    def take(self, placement: Placement) -> int:
        """Marks the devices as used, and gives the first node's port."""
        self._set_free(
            {node: self._free[node].difference(slots) for node, slots in placement.items()}
        )
        self._placed += 1
        return self.ports[next(iter(placement))].popleft()

    def release(self, placement: Placement) -> None:
        self._placed -= 1
        self._set_free({node: self._free[node].union(slots) for node, slots in placement.items()})

    def _set_free(self, changes: dict[int, set[int]]) -> None:
        for node in changes:
            peers = self._by_room[len(self._free[node])]
            del peers[bisect_left(peers, -node)]
        for node, free in reversed(changes.items()):
            self._free[node] = free
            insort(self._by_room[len(free)], -node)

    def note_verdict(self, trial: Trial, nodes: Sequence[int], verdict: Verdict) -> None:
        """Clears the nodes of an `ok`, and blames the node of an `infra` if that is sure."""
        self.hosts.note(trial, nodes, verdict)
        if verdict.status is Status.FAILED and verdict.rule == NO_GPU:
            self.faults.clear()  # what looked like the nodes' faults was the user's
            self._in_a_row.clear()
        elif verdict.status is Status.OK:
            for node in nodes:
                self._in_a_row.pop(node, None)
        elif verdict.status is Status.INFRA and verdict.node is not None:
            may_be_a_peer = verdict.weight == Weight.LOST_PEER or trial.launcher.first_node_only
            if len(nodes) == 1 or not may_be_a_peer or verdict.rule == DEVICE_LOST:
                self.faults[verdict.node] += 1
                self._in_a_row[verdict.node] += 1
                if is_host_fault(verdict):
                    self._in_a_row[verdict.node] += _STRIKES

    def repeat_offenders(self) -> list[int]:
        strikes = self.faults | self._in_a_row
        return sorted(node for node, count in strikes.items() if count >= _STRIKES)

    def hardware(self, nodes: Iterable[int]) -> str:
        return " + ".join(sorted({self.nodes[node].hardware for node in nodes}))

    def is_ours(self, hardware: str, trial: Trial) -> bool:
        """Says whether the trial would surely meet that hardware here."""
        if len(self._kinds) > 1 and trial.nodes < len(self.nodes):
            return False
        return hardware == self._all_hardware

    def master_address(self, nodes: Sequence[int]) -> str:
        first = self.nodes[nodes[0]]
        if all(self.nodes[node].host == first.host for node in nodes):
            return "127.0.0.1"
        return first.address
