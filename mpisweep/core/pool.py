"""The allocation's nodes: which ones a trial gets, and which ones keep causing faults."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence

from mpisweep.core.messages import NodeInfo
from mpisweep.core.plan import Trial

_STRIKES = 2  # `infra` verdicts in a row that make a node suspect


class Pool:
    def __init__(self, nodes: Sequence[NodeInfo]) -> None:
        self.nodes = nodes
        self.ports = [node.port for node in nodes]
        self.faults: Counter[int] = Counter()
        self._in_a_row: Counter[int] = Counter()
        self._devices = min((node.devices for node in nodes if node.devices is not None), default=None)
        self._alike = len({node.hardware for node in nodes}) == 1

    def too_large(self, trial: Trial) -> str:
        """Why the trial can't run here, or nothing."""
        if trial.nodes > len(self.nodes):
            return f"it needs {trial.nodes} nodes, and this run has {len(self.nodes)}"
        if self._devices is not None and trial.devices_per_node > self._devices:
            return f"it needs {trial.devices_per_node} devices a node, and this run has {self._devices}"
        return ""

    def place(self, trial: Trial) -> list[int]:
        """The first nodes, with suspects only where the trial doesn't fit without them."""
        suspects = self.suspects()
        sound = [node for node in range(len(self.nodes)) if node not in suspects]
        return sorted((sound + sorted(suspects, key=suspects.__getitem__))[: trial.nodes])

    def suspects(self) -> dict[int, int]:
        return {node: count for node, count in self._in_a_row.items() if count >= _STRIKES}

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

    def hardware_for(self, trial: Trial) -> str:
        return self.nodes[0].hardware if self._alike else self.hardware(self.place(trial))

    def master_address(self, nodes: Sequence[int]) -> str:
        first = self.nodes[nodes[0]]
        return "127.0.0.1" if all(self.nodes[node].host == first.host for node in nodes) else first.address
