"""The allocation: its free devices and ports, and the nodes that keep causing faults.

A node without accelerators or --devices has one slot, which holds as many processes as a trial asks for.
"""

from __future__ import annotations

from collections import Counter, deque
from collections.abc import Collection, Iterable, Sequence

from mpisweep.core.messages import NodeInfo
from mpisweep.core.plan import Trial

Placement = dict[int, tuple[int, ...]]  # each node, in the order of node ranks, to its device slots

_STRIKES = 2  # `infra` verdicts in a row that make a node suspect


class Pool:
    def __init__(self, nodes: Sequence[NodeInfo]) -> None:
        self.nodes = nodes
        self.ports = [deque(node.ports) for node in nodes]
        self.faults: Counter[int] = Counter()
        self._free = [set(range(node.devices or 1)) for node in nodes]
        self._in_a_row: Counter[int] = Counter()
        self._placed = 0
        self._sizes = Counter(node.devices for node in nodes)
        self._kinds = {node.hardware for node in nodes}

    @property
    def idle(self) -> bool:
        return self._placed == 0

    def too_large(self, trial: Trial) -> str:
        """Why the trial can't run here, or nothing."""
        if trial.nodes > len(self.nodes):
            return f"it needs {trial.nodes} nodes, and this run has {len(self.nodes)}"
        small = {size: count for size, count in self._sizes.items() if size and size < trial.devices_per_node}
        if trial.nodes > len(self.nodes) - sum(small.values()):
            return f"it needs {trial.devices_per_node} devices a node, and this run has {max(small)}"
        return ""

    def _need(self, trial: Trial, node: int) -> int:
        return trial.devices_per_node if self.nodes[node].devices else 1

    def _eligible(self, trial: Trial) -> list[int]:
        """Suspects only where the trial doesn't fit without them."""
        able = [n for n, node in enumerate(self.nodes) if (node.devices or 1) >= self._need(trial, n)]
        suspects = sorted((n for n in able if self._in_a_row[n] >= _STRIKES), key=self._in_a_row.__getitem__)
        left_out = set(suspects[max(trial.nodes - (len(able) - len(suspects)), 0) :])
        return [node for node in able if node not in left_out]

    def place(self, trial: Trial, reserved: Collection[int] = ()) -> Placement | None:
        """On the fullest nodes that have room, which keeps others whole for large trials."""
        options = {
            node: slots
            for node in self._eligible(trial)
            if node not in reserved and self.ports[node] and (slots := self._slots(trial, node))
        }
        chosen = sorted(options, key=lambda node: len(self._free[node]))[: trial.nodes]
        return {node: options[node] for node in sorted(chosen)} if len(chosen) == trial.nodes else None

    def _slots(self, trial: Trial, node: int) -> tuple[int, ...]:
        """Neighbouring devices if there are any, since those usually have the faster links."""
        free, need = self._free[node], self._need(trial, node)
        if len(free) < need:
            return ()
        blocks = [range(start, start + need) for start in range(0, self.nodes[node].devices or 1, need)]
        if trial.launcher == "head" and trial.nodes > 1:  # its launcher gives every node the same variables
            return tuple(blocks[0]) if free.issuperset(blocks[0]) else ()
        return tuple(next((block for block in blocks if free.issuperset(block)), sorted(free)[:need]))

    def nearest_to_free(self, trial: Trial) -> list[int]:
        """The nodes to keep for a trial that has to wait."""
        return sorted(self._eligible(trial), key=lambda node: -len(self._free[node]))[: trial.nodes]

    def take(self, placement: Placement) -> int:
        """Marks the devices as used, and gives the first node's port."""
        for node, slots in placement.items():
            self._free[node].difference_update(slots)
        self._placed += 1
        return self.ports[next(iter(placement))].popleft()

    def release(self, placement: Placement) -> None:
        self._placed -= 1
        for node, slots in placement.items():
            self._free[node].update(slots)

    def blame(self, node: int) -> None:
        self.faults[node] += 1
        self._in_a_row[node] += 1

    def clear(self, nodes: Iterable[int]) -> None:
        for node in nodes:
            self._in_a_row.pop(node, None)

    def repeat_offenders(self) -> list[int]:
        return sorted(node for node, count in self.faults.items() if count >= _STRIKES)

    def hardware(self, nodes: Iterable[int]) -> str:
        return " + ".join(sorted({self.nodes[node].hardware for node in nodes}))

    def is_ours(self, hardware: str, trial: Trial) -> bool:
        """Whether the trial would surely meet that hardware here."""
        if len(self._kinds) > 1 and trial.nodes < len(self.nodes):
            return False
        return hardware == " + ".join(sorted(self._kinds))

    def master_address(self, nodes: Sequence[int]) -> str:
        first = self.nodes[nodes[0]]
        return "127.0.0.1" if all(self.nodes[node].host == first.host for node in nodes) else first.address
