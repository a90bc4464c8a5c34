"""What a launch order comes to on disk and on a node: its request, its files and its script."""

from __future__ import annotations

import json
import os
import sys
import uuid
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from mpisweep.core.expr import FILE
from mpisweep.core.messages import Launch
from mpisweep.core.metrics import Metrics
from mpisweep.core.render import Request, differs_by_node, file_function, per_node_files, render
from mpisweep.core.scope import Names, Scope
from mpisweep.core.secrets import Secrets
from mpisweep.core.sweep import Recipe, Watch
from mpisweep.host import torchrun
from mpisweep.store.paths import OutputFolder
from mpisweep.store.script import Repeat, repeat_script

_MOST_RESULT_BYTES = 64 * 2**20


def runnable(command: list[str]) -> list[str]:
    return [sys.executable, *command[1:]] if command[0] == "python" else command


@dataclass(frozen=True)
class Materials:
    """Broadcast once, so that each order needs to carry only a point's values."""

    recipe: Recipe
    names: Names
    metrics: Metrics
    watch: Watch
    secrets: Secrets
    folder: OutputFolder

    def scope(self, launch: Launch, node_rank: int) -> Scope:
        attempt, own = self.folder.attempt(launch.folder), per_node_files(self.recipe, self.names)
        known = {
            "trial_dir": str(attempt.root),
            "checkpoint_dir": str(self._checkpoints(launch)),
            "trial_id": launch.key.trial,
            "attempt": launch.key.number,
            "repeat": 0,
            "node_rank": node_rank,
            "master_addr": launch.master_addr,
            "master_port": launch.master_port,
            "hostfile": str(attempt.hostfile),
            FILE: file_function(
                self.recipe, lambda name: str(attempt.file(name, node_rank if name in own else None))
            ),
        }
        return self.names.launch_scope(launch.values, known)

    def _checkpoints(self, launch: Launch) -> Path:
        return self.folder.checkpoints(launch.key.trial, launch.first_attempt)

    def request(self, launch: Launch, node_rank: int) -> Request:
        return render(self.recipe, self.scope(launch, node_rank).evaluate)

    def write_shared(self, launch: Launch, hosts: list[str]) -> None:
        """Rank 0 makes the folder and what all nodes read, before any of them gets the order."""
        attempt = self.folder.attempt(launch.folder)
        if attempt.root.exists():  # its lines are gone from the journal, so none of it may pass as new
            attempt.root.rename(f"{attempt.root}.unrecorded-{uuid.uuid4().hex[:6]}")
        attempt.root.mkdir(parents=True)
        attempt.hostfile.write_text("".join(f"{host}\n" for host in hosts))
        if any("checkpoint_dir" in expr.names for expr in self.recipe.exprs()):
            self._checkpoints(launch).mkdir(parents=True, exist_ok=True)
        own = per_node_files(self.recipe, self.names)
        for name, content in self.request(launch, 0).files.items():
            if name not in own:
                _write(attempt.file(name), content)

    def write_own(
        self, launch: Launch, node_rank: int, request: Request, env: Mapping[str, str | None]
    ) -> None:
        attempt = self.folder.attempt(launch.folder)
        for name in per_node_files(self.recipe, self.names):
            _write(attempt.file(name, node_rank), request.files[name])
        if node_rank and not differs_by_node(self.recipe, self.names):
            return
        nodes, launcher, command = launch.values["nodes"], [], runnable(request.command)
        if request.launcher == "torchrun":
            given = torchrun.options(
                nodes, launch.values["devices_per_node"], "$node_rank", "$master_addr", "$master_port"
            )
            launcher, command = (
                [sys.executable, "-m", "torch.distributed.run", *given],
                torchrun.escaped(command),
            )
        title = f"attempt {launch.key.number} of trial {launch.key.trial}"
        repeat = Repeat(
            title, os.getcwd(), env, launcher, command, nodes, launch.master_addr, launch.master_port
        )
        _write(attempt.script(node_rank), repeat_script(repeat, self.secrets))

    def result_files(self, launch: Launch, node_rank: int) -> dict[str, Path]:
        """The file that each metric of that kind is read from."""
        scope, root = self.scope(launch, node_rank), self.folder.attempt(launch.folder).root
        return {name: root / metric.path.text(scope.evaluate) for name, metric in self.metrics.filed.items()}

    def read_results(self, files: Mapping[str, Path]) -> dict[str, float]:
        values = {}
        for name, path in files.items():
            try:
                if path.is_file() and path.stat().st_size <= _MOST_RESULT_BYTES:
                    values[name] = self.metrics.filed[name].value(json.loads(path.read_bytes()))
            except (OSError, ValueError, RecursionError):
                continue
        return {name: value for name, value in values.items() if value is not None}


def _write(path: Path, content: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(content, encoding="utf-8", errors="surrogateescape")
    if path.suffix == ".sh":
        path.chmod(path.stat().st_mode | 0o110)
