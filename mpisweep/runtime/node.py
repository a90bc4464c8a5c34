"""Every rank's side of the loop: it carries out the orders for its node, and has reports ready."""

from __future__ import annotations

import time
from collections.abc import Mapping
from dataclasses import replace

from mpisweep.core.diagnosis import Cause, Weight
from mpisweep.core.messages import AttemptKey, End, Launch, Order, Progress, Reaped, Report, Stop
from mpisweep.core.problems import InputError
from mpisweep.core.render import Request
from mpisweep.core.status import Status
from mpisweep.host import environment
from mpisweep.host.channel import readable
from mpisweep.host.devices import FREE_WITHIN_S, VISIBILITY, IdleMemory
from mpisweep.host.jobs import Job, Rendezvous
from mpisweep.host.machine import Machine
from mpisweep.host.network import Ports
from mpisweep.host.process import JobProcesses
from mpisweep.host.starter import Starter, warm_request
from mpisweep.runtime.materials import Materials, runnable
from mpisweep.runtime.part import Part

_PROGRESS_EVERY_S = 1.0


class Node:
    def __init__(
        self,
        index: int,
        machine: Machine,
        env: Mapping[str, str],
        starter: Starter,
        ports: Ports,
        materials: Materials,
    ) -> None:
        self._index, self._machine, self._env = index, machine, env
        self._starter, self._ports, self._materials = starter, ports, materials
        self._idle_memory = IdleMemory.measure(machine.accelerators) if machine.accelerators else None
        self._leftover = ""  # what the last trial left on this node
        self._parts: dict[AttemptKey, Part] = {}
        self._sent: dict[AttemptKey, Progress] = {}
        self._last_sent = 0.0
        self._reports: list[Report] = []
        self._stopping = False

    def stop(self, reason: str) -> None:
        """Safe to call from a signal handler."""
        if not self._stopping:
            self._stopping = True
            self._reports.append(Stop(self._index, reason))

    def wait(self, timeout_s: float) -> None:
        """Sleeps, but no longer than until one of its processes has something to say."""
        if not any(part.behind for part in self._parts.values()):
            readable([c for part in self._parts.values() for c in part.processes.channels], timeout_s)

    def poll(self) -> bool:
        """Whether it has news. Mere progress is news once a second."""
        now = time.monotonic()
        news = False
        for key, part in list(self._parts.items()):
            if failing := part.poll(now):
                self._reports.append(failing)
            if part.processes.log_error:
                self.stop(f"a trial's log can't be written: {part.processes.log_error}")
            if part.over:
                self._reports += [part.progress(now), self._doubt(part.reaped(self._ports.reserved))]
                del self._parts[key]
                self._sent.pop(key, None)
            elif part.processes.guardian and (
                key not in self._sent or now >= self._last_sent + _PROGRESS_EVERY_S
            ):
                news |= part.progress(now) != self._sent.get(key)
                self._last_sent = self._last_sent if news else now
        return news or bool(self._reports)

    def take_reports(self) -> list[Report]:
        """Always with the latest progress, so that no limit is ever judged on old counts."""
        now = self._last_sent = time.monotonic()
        reports, self._reports = self._reports, []
        for key, part in self._parts.items():
            if part.processes.guardian and (progress := part.progress(now)) != self._sent.get(key):
                self._sent[key] = progress
                reports.append(progress)
        return reports

    def _doubt(self, report: Reaped) -> Reaped:
        """Memory that an earlier trial still holds would cause a false `oom`, which prunes."""
        held, self._leftover = self._leftover, report.warning
        if self._idle_memory:  # waiting in vain once is enough
            self._idle_memory = replace(
                self._idle_memory, patience_s=2.0 if self._leftover else FREE_WITHIN_S
            )

        def doubted(cause: Cause | None) -> Cause | None:
            if cause and held and cause.status is Status.OOM:
                return replace(
                    cause, status=Status.INFRA, rule="memory-held", text=f"{held}; then: {cause.text}"
                )
            return cause

        return replace(report, cause=doubted(report.cause), phrase=doubted(report.phrase))

    def obey(self, order: Order) -> None:
        if isinstance(order, End) and order.key in self._parts:
            self._parts[order.key].end(order)
        elif isinstance(order, Launch) and (node_rank := order.node_rank(self._index)) is not None:
            if node_rank == 0:
                self._ports.hand_over()
            try:
                self._parts[order.key] = self._launch(order, node_rank)
            except InputError as error:
                cause = Cause(Status.FAILED, Weight.SPECIFIC, str(error.problems[0]), "template")
                self._reports.append(Reaped(order.key, self._index, self._ports.reserved, 1, cause))
            except OSError as error:
                self.stop(f"{error.filename} can't be written: {error.strerror}")
                self._reports.append(Reaped(order.key, self._index, self._ports.reserved, None))

    def _launch(self, launch: Launch, node_rank: int) -> Part:
        materials, accelerators = self._materials, self._machine.accelerators
        request = materials.request(launch, node_rank)
        processes = launch.values["devices_per_node"]
        changes = self._env_changes(request, processes)
        materials.write_own(launch, node_rank, request, changes)
        meeting = Rendezvous(launch.values["nodes"], node_rank, launch.master_addr, launch.master_port)
        job = Job(
            runnable(request.command),
            {name: value for name, value in {**self._env, **changes}.items() if value is not None},
            str(materials.folder.attempt(launch.folder).log(node_rank)),
            processes,
            meeting if request.launcher == "torchrun" else None,
            self._idle_memory,
        )
        warm = (
            ""
            if launch.cold
            else warm_request(job, materials.recipe.preload, accelerators.kind if accelerators else None)
        )
        return Part(materials, launch, self._index, JobProcesses(self._starter, job, warm))

    def _env_changes(self, request: Request, processes: int) -> dict[str, str | None]:
        changes: dict[str, str | None] = {
            **environment.defaults(self._env, self._machine.physical_cores // processes)
        }
        if accelerators := self._machine.accelerators:
            changes[VISIBILITY[accelerators.kind]] = ",".join(accelerators.ids[:processes])
            if accelerators.kind == "cuda" and VISIBILITY["cuda"] not in self._env:
                changes["CUDA_DEVICE_ORDER"] = "PCI_BUS_ID"  # the order that nvidia-smi counts in
        return changes | request.env
