"""What `mpisweep doctor` tries on one node. Nothing here calls a collective."""

from __future__ import annotations

import contextlib
import os
import socket
import sys
import tempfile
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from mpisweep.base.errors import Place, input_error
from mpisweep.base.status import Status
from mpisweep.diagnosis import Cause, ErrorReader, Weight
from mpisweep.doctor import worker
from mpisweep.hardware.machine import Machine
from mpisweep.host import environment
from mpisweep.host.channel import readable
from mpisweep.host.jobs import Job, Process, Rendezvous
from mpisweep.host.logs import read_log
from mpisweep.host.process import JobProcesses
from mpisweep.host.starter import Starter
from mpisweep.host.warm_checks import warm_request
from mpisweep.runtime.job_builder import device_variables, gloo_variables, process_variables
from mpisweep.spec.launchers import Launcher
from mpisweep.store.lease import Lease, Owner, sees_lease
from mpisweep.store.paths import OutputFolder

_PATIENCE_S = 10.0


@dataclass(frozen=True)
class Finding:
    """The result of one check on one node, as a cell of the report."""

    text: str
    ok: bool = True


NOT_SHARED = Finding("folder not shared", ok=False)


@contextlib.contextmanager
def probe_folder(out: Path) -> Iterator[tuple[OutputFolder, Owner]]:
    """Holds a temporary folder as a run would hold `out`, which may be in use or not exist."""
    nearest = next(path for path in (out, *out.parents) if os.path.lexists(path))
    with contextlib.ExitStack() as stack:
        try:
            made = tempfile.TemporaryDirectory(
                prefix=".doctor-", dir=nearest, ignore_cleanup_errors=True
            )
            folder = OutputFolder(Path(stack.enter_context(made)))
            lease = Lease(folder)
        except OSError as error:
            message = f"the output folder can't be written: {error.strerror}"
            raise input_error(Place(str(out)), message, "Choose another --out.") from None
        stack.callback(lease.release)
        yield folder, lease.owner


def check_folder(folder: OutputFolder, owner: Owner, timeout_s: float) -> Finding:
    """Checks that this node sees rank 0's folder, and can write to it."""
    if not sees_lease(folder, owner, min(timeout_s, _PATIENCE_S)):
        return NOT_SHARED
    try:
        with tempfile.TemporaryFile(dir=folder.root) as file:
            file.write(b"log")
    except OSError as error:
        return Finding(f"folder not writable ({error.strerror})", ok=False)
    return Finding("folder shared")


def check_connection(address: str, port: int, timeout_s: float) -> Finding:
    try:
        socket.create_connection((address, port), timeout=min(timeout_s, _PATIENCE_S)).close()
    except OSError as error:
        return Finding(f"can't reach {address}:{port} ({error.strerror or error})", ok=False)
    return Finding("plain TCP rendezvous")


@dataclass(frozen=True)
class Outcome:
    """How a node's part of the all-reduce went. With neither `torch` nor `cause`, we ended it."""

    torch: str = ""  # its version, if the sums were right
    places: str = ""  # where they were made, such as "cpu and cuda"
    cold_because: str = ""
    cause: Cause | None = None


class AllReduce:
    """This node's part of an all-reduce, started and ended as a sweep's trials are."""

    def __init__(
        self,
        starter: Starter,
        machine: Machine,
        *,
        env: Mapping[str, str],
        launcher: Launcher,
        rendezvous: Rendezvous,
        count: int,
        log: Path,
    ) -> None:
        """`count` is the number of processes on each node."""
        self._log = log
        cores_each = len(machine.cores) // count
        env = {**env, **environment.defaults(env, cores_each), **gloo_variables(machine, env)}
        accelerator = None
        if machine.accelerators:
            accelerator = machine.accelerators.kind
            env |= device_variables(machine.accelerators, range(count), env)
        envs = [env | own for own in process_variables(launcher, rendezvous, count)]
        processes = [Process([sys.executable, "-m", worker.__name__], own) for own in envs]
        job = Job(processes, str(log), count, launcher, rendezvous)
        self._processes = JobProcesses(starter, job, warm_request(job, None, accelerator))

    def wait(self, timeout_s: float) -> None:
        readable(self._processes.channels, timeout_s)
        self._processes.poll()

    @property
    def _exit_code(self) -> int | None:
        if self._processes.exited:
            return self._processes.exited.code
        return None

    @property
    def failed(self) -> bool:
        return bool(self._processes.lost or self._processes.log_error or self._exit_code)

    @property
    def over(self) -> bool:
        return self._processes.gone is not None

    def end(self) -> None:
        if not self.over:
            self._processes.end(0.0)

    def outcome(self) -> Outcome:
        errors = ErrorReader()
        done = None
        for lines, source in read_log(self._log):
            errors.feed(lines, source)
            done = done or worker.DONE.search(lines)
        if self.failed:
            reason = self._processes.log_error or "its processes were lost"
            unexplained = Cause(Status.INFRA, Weight.CRASH, reason, "")
            return Outcome(cause=errors.cause(self._exit_code) or unexplained)
        if done:
            return Outcome(torch=done[1], places=done[2], cold_because=self._processes.cold_because)
        return Outcome()
