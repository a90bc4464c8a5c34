"""The launcher `direct`: one process for each device, started with no torchrun between."""

from __future__ import annotations

import os
from collections.abc import Callable

from mpisweep.host.channel import Channel
from mpisweep.host.jobs import Exited, Job, Process

Become = Callable[[Process], Callable[[], None]]


def own_output(pipes: list[int], local_rank: int) -> None:
    """In a freshly forked worker: a session of its own, and its own pipe if it has one."""
    os.setsid()
    if pipes:
        os.dup2(pipes[local_rank], 1)
        os.dup2(pipes[local_rank], 2)
    for pipe in pipes:
        os.close(pipe)


def start_each(job: Job, guardian: Channel, pipes: list[int], become: Become) -> Callable[[], None]:
    """Returns only in a worker, with what `become` gave it. This process waits for them all."""
    local_ranks = {}
    for local_rank, process in enumerate(job.each):
        pid = os.fork()
        if pid == 0:
            own_output(pipes, local_rank)
            return become(process)
        local_ranks[pid] = local_rank
    for pipe in pipes:
        os.close(pipe)
    failed = False
    while local_ranks:
        pid, status = os.wait()
        local_rank, code = local_ranks.pop(pid), os.waitstatus_to_exitcode(status)
        if code and not failed:
            failed = True
            guardian.send(Exited(code, local_rank))
    os._exit(int(failed))
