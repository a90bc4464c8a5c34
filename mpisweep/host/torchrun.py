"""Runs the real torchrun in this process, with one change: how it starts a worker.

`SubprocessHandler._popen` is replaced, so that each worker gets its own pipe, a failure is known
the moment it happens, and a warm worker can stand in for a new interpreter. That hook is private to
torch. Where it is missing, torchrun starts its workers itself: cold, and with their output mixed.
"""

from __future__ import annotations

import json
import os
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from dataclasses import astuple
from typing import Any

from mpisweep.host.channel import Channel, readable
from mpisweep.host.jobs import Exited, Job, Rendezvous

# Starts a worker, given its local rank and its environment, and returns its process id.
Start = Callable[[int, dict[str, str]], int]

_PORT_WAIT_S = 60.0
_GUARDIAN_S = 2.0  # for the guardian to see what the other workers own, before torchrun ends them
_MONITOR_S = 0.2  # how long `_Worker.poll` waits for news


def options(nodes: int, processes: int, node_rank: object, address: str, port: object) -> list[str]:
    """Returns torchrun's options for one node of a trial."""
    return [
        f"--nnodes={nodes}",
        f"--nproc-per-node={processes}",
        f"--node-rank={node_rank}",
        f"--master-addr={address}",
        f"--master-port={port}",
        "--no-python",
    ]


def rank_variables(rendezvous: Rendezvous, count: int, local_rank: int) -> dict[str, str]:
    """Gives what torchrun would set, with `count` processes on each node."""
    rank = rendezvous.node_rank * count + local_rank
    world_size = rendezvous.nodes * count
    variables = {
        "RANK": rank,
        "LOCAL_RANK": local_rank,
        "GROUP_RANK": rendezvous.node_rank,
        "ROLE_RANK": rank,
        "WORLD_SIZE": world_size,
        "LOCAL_WORLD_SIZE": count,
        "GROUP_WORLD_SIZE": rendezvous.nodes,
        "ROLE_WORLD_SIZE": world_size,
        "MASTER_ADDR": rendezvous.address,
        "MASTER_PORT": rendezvous.port,
    }
    return {name: str(value) for name, value in variables.items()}


def escaped(command: list[str]) -> list[str]:
    """Makes a command torchrun's last arguments, in which it expands `$local_rank` and `$$`."""
    return ["--", command[0], *(word.replace("$", "$$") for word in command[1:])]


def worker_handler() -> Any:
    """Returns torchrun's class for one worker, or None if it lacks the hook."""
    from torch.distributed.elastic.multiprocessing import api

    handler = getattr(api, "SubprocessHandler", None)
    if hasattr(handler, "_popen"):
        return handler
    return None


def run(
    command: list[str],
    *,
    processes: int,
    rendezvous: Rendezvous,
    scratch: str,
    guardian: Channel,
    start: Start,
) -> None:
    """Runs torchrun to its end, with `start` as its way to start a worker."""
    from torch.distributed import run as torchrun

    monitor_interval_s = 0.02
    if handler := worker_handler():
        workers = _Workers(guardian, start)
        handler._popen = lambda _handler, _command, env: workers.start(env)
        monitor_interval_s = 0.001  # `_Worker.poll` does the waiting
    if rendezvous.node_rank:
        _wait_for_port(rendezvous.address, rendezvous.port)
    given = options(
        rendezvous.nodes, processes, rendezvous.node_rank, rendezvous.address, rendezvous.port
    )
    if scratch:
        given.append(f"--log-dir={scratch}")
    torchrun.main([f"--monitor-interval={monitor_interval_s}", *given, *escaped(command)])


def _wait_for_port(address: str, port: int) -> None:
    """Waits until the first node listens, as torch's own back-off would lose up to a second."""
    deadline = time.monotonic() + _PORT_WAIT_S
    pause = 0.002
    while time.monotonic() < deadline:
        try:
            socket.create_connection((address, port), timeout=5).close()
        except OSError:
            time.sleep(pause)
            pause = min(pause * 1.2, 0.25)
        else:
            return


class _Workers:
    """A node's workers. A thread waits for each, so that an end is known at once."""

    def __init__(self, guardian: Channel, start: Start) -> None:
        self._guardian = guardian
        self._start = start
        self.changed = threading.Condition()
        self.failed = False

    def start(self, env: dict[str, str]) -> _Worker:
        local_rank = int(env["LOCAL_RANK"])
        worker = _Worker(self._start(local_rank, env), self)
        threading.Thread(target=self._await, args=(worker, local_rank), daemon=True).start()
        return worker

    def _await(self, worker: _Worker, local_rank: int) -> None:
        """Waits for a worker. Only the first failure is reported: torchrun kills the others."""
        _, status = os.waitpid(worker.pid, 0)
        code = os.waitstatus_to_exitcode(status)
        with self.changed:
            if code and not self.failed:
                self.failed = True
                self._guardian.send(Exited(code, local_rank))
                readable([self._guardian], _GUARDIAN_S)
            worker.returncode = code
            self.changed.notify_all()


class _Worker:
    """As much of `subprocess.Popen` as torchrun uses."""

    def __init__(self, pid: int, workers: _Workers) -> None:
        self.pid = pid
        self._workers = workers
        self.returncode: int | None = None

    def poll(self) -> int | None:
        """It stands in for torchrun's sleep between polls, and is cut short when there is news."""
        workers = self._workers
        with workers.changed:
            workers.changed.wait_for(
                lambda: self.returncode is not None or workers.failed, _MONITOR_S
            )
        return self.returncode

    def wait(self, timeout: float | None = None) -> int:
        with self._workers.changed:
            self._workers.changed.wait_for(lambda: self.returncode is not None, timeout)
        if self.returncode is None:
            raise subprocess.TimeoutExpired(str(self.pid), timeout or 0)
        return self.returncode


def cold_arguments(job: Job, guardian: Channel, pipes: list[int]) -> list[str]:
    """Returns the arguments that `main` reads."""
    settings = [job.devices, astuple(job.rendezvous), job.scratch, guardian.fileno(), pipes]
    return [json.dumps(settings), *job.processes[0].command]


def main() -> None:
    """Makes a cold start: this new interpreter is torchrun's, and each worker gets another."""
    processes, rendezvous, scratch, guardian, pipes = json.loads(sys.argv[1])
    command = sys.argv[2:]
    started = []  # a `Popen` that is let go reaps its process behind our back

    def start(local_rank: int, env: dict[str, str]) -> int:
        pipe = None
        if pipes:
            pipe = pipes[local_rank]
        child = subprocess.Popen(command, env=env, stdout=pipe, stderr=pipe, start_new_session=True)
        started.append(child)
        if pipe is not None:
            os.close(pipe)
        return child.pid

    run(
        command,
        processes=processes,
        rendezvous=Rendezvous(*rendezvous),
        scratch=scratch,
        guardian=Channel(guardian),
        start=start,
    )
