"""Every rank's side of the loop: it carries out its node's orders, and has reports ready."""

from __future__ import annotations

import time
from dataclasses import replace

from mpisweep.base.errors import InputError
from mpisweep.base.status import Status
from mpisweep.diagnosis import Cause, Weight
from mpisweep.hardware.network import Ports
from mpisweep.host import leftovers
from mpisweep.host.channel import readable
from mpisweep.host.process import JobProcesses
from mpisweep.host.sampler import Sampler
from mpisweep.host.starter import Starter
from mpisweep.host.warm_checks import warm_request
from mpisweep.runtime.device_meter import DeviceMeter, ask_if_due
from mpisweep.runtime.job_builder import JobBuilder
from mpisweep.runtime.node_attempt import NodeAttempt
from mpisweep.scheduler.messages import (
    AttemptKey,
    End,
    Launch,
    Order,
    Progress,
    Reaped,
    Report,
    Stop,
)

_TICK_S = 0.05  # each costs about 0.2 ms of a core, and another node's news waits for it
_SHORT_TICK_S = 0.004
# After a trial has ended here, its other nodes' ends and the next launch are near for this long.
_EXPECTING_S = 5.0
_PROGRESS_EVERY_S = 1.0


class Node:
    """The attempts that run on one node."""

    def __init__(self, builder: JobBuilder, starter: Starter, ports: Ports) -> None:
        self._builder = builder
        self._starter = starter
        self._ports = ports
        self._index = builder.node
        self._devices = builder.machine.accelerators
        self._sampler = Sampler(starter, self._devices)
        self._meters: dict[AttemptKey, DeviceMeter] = {}
        self._leftovers: dict[int, str] = {}  # what the last trial left on each slot
        self._attempts: dict[AttemptKey, NodeAttempt] = {}
        self._sent: dict[AttemptKey, Progress] = {}
        self._last_sent = 0.0
        self._expecting_until = 0.0
        self._reports: list[Report] = []
        self._stopping = False
        if builder.context.pack:
            starter.most_residents += 2 * (builder.machine.devices or 1)
        # A killed run's, and so before this run's first launch on any node.
        notes = builder.context.folder.leftovers
        leftovers.remove_noted_locks(notes)
        leftovers.remove_noted(f"{notes}/{builder.machine.host}+")

    def _notes(self, key: AttemptKey) -> str:
        """Gives the start of the paths at which an attempt's guardian notes its leftovers."""
        name = f"{self._builder.machine.host}+{self._index}+{key.trial}+{key.number}+"
        return str(self._builder.context.folder.leftovers / name)

    def stop(self, reason: str) -> None:
        """Asks rank 0, once, to stop the sweep."""
        if not self._stopping:
            self._stopping = True
            self._reports.append(Stop(self._index, reason))

    @property
    def expecting(self) -> bool:
        """Whether it has nothing to do, and a launch is probably near."""
        return not self._attempts and time.monotonic() < self._expecting_until

    def wait(self) -> None:
        """Sleeps for a tick, or until one of its processes has something to say."""
        attempts = self._attempts.values()
        if any(attempt.behind for attempt in attempts):
            return
        tick_s = _TICK_S
        if self.expecting:
            tick_s = _SHORT_TICK_S
        channels = []
        for attempt in attempts:
            channels += attempt.processes.channels
        if any(meter.is_urgent for meter in self._meters.values()):
            channels += self._sampler.channels
        readable(channels, tick_s)

    def poll(self) -> bool:
        """Looks at each attempt, and says if there is news. Mere progress is news once a second."""
        now = time.monotonic()
        progress_is_due = now >= self._last_sent + _PROGRESS_EVERY_S
        news = False
        snapshot = self._sampler.take()
        for key, attempt in list(self._attempts.items()):
            meter = self._meters[key]
            if not meter.admits(snapshot):
                continue
            was_running = attempt.processes.exited is None
            if failing := attempt.poll(now):
                self._reports.append(failing)
            if was_running and attempt.processes.exited is not None:
                news = True  # by the time of the round, it is usually reaped too
            if attempt.processes.log_error:
                self.stop(f"a trial's log can't be written: {attempt.processes.log_error}")
            meter.follow(snapshot)
            if attempt.over and meter.done:
                self._finish(key, now)
            elif progress_is_due or self._cannot_wait(key):
                news |= self._unsent_progress(key, now) is not None
        ask_if_due(self._sampler, self._meters.values(), now)
        if progress_is_due and not news:
            self._last_sent = now
        return news or bool(self._reports)

    def take_reports(self) -> list[Report]:
        """Gives its reports and the latest progress, so that no limit is judged on old counts."""
        now = time.monotonic()
        self._last_sent = now
        reports = self._reports
        self._reports = []
        for key in self._attempts:
            if progress := self._unsent_progress(key, now):
                self._sent[key] = progress
                reports.append(progress)
        return reports

    def obey(self, order: Order) -> None:
        """Carries out an order, if it concerns this node."""
        if isinstance(order, End) and order.key in self._attempts:
            self._attempts[order.key].end(order)
            if not order.evidence:
                self._meters[order.key].abandon()
        elif isinstance(order, Launch):
            node_rank = order.node_rank(self._index)
            if node_rank is not None:
                self._launch(order, node_rank)

    def _cannot_wait(self, key: AttemptKey) -> bool:
        """The first report goes at once. So does a new curve: those get rarer as a run goes on."""
        sent = self._sent.get(key)
        return sent is None or sent.curves is not self._attempts[key].curves()

    def _unsent_progress(self, key: AttemptKey, now: float) -> Progress | None:
        attempt = self._attempts[key]
        if not attempt.processes.guardian:
            return None
        progress = attempt.progress(now)
        if progress == self._sent.get(key):
            return None
        return progress

    def _finish(self, key: AttemptKey, now: float) -> None:
        attempt = self._attempts.pop(key)
        self._sent.pop(key, None)
        if attempt.processes.lost:
            leftovers.remove_noted(self._notes(key))
        self._expecting_until = now + _EXPECTING_S
        self._reports.append(attempt.progress(now))
        reaped = attempt.reaped()
        if held := self._held_memory(attempt.slots):
            cause = _blame_held_memory(reaped.cause, held)
            phrase = _blame_held_memory(reaped.phrase, held)
            reaped = replace(reaped, cause=cause, phrase=phrase)
        self._leftovers |= dict.fromkeys(attempt.slots, reaped.warning)
        self._reports.append(self._meters.pop(key).added_to(reaped))

    def _held_memory(self, slots: tuple[int, ...]) -> str:
        """Describes the memory that earlier trials still hold on these slots, if they hold any."""
        return max(self._leftovers.get(slot, "") for slot in slots)

    def _launch(self, launch: Launch, node_rank: int) -> None:
        next_port = 0
        if node_rank == 0:
            next_port = self._ports.exchange(launch.master_port)
        unstarted = Reaped(launch.key, self._index, next_port, exit_code=None)
        try:
            self._attempts[launch.key] = self._start(launch, node_rank, next_port)
        except InputError as error:
            cause = Cause(Status.FAILED, Weight.SPECIFIC, str(error.details[0]), "template")
            self._reports.append(replace(unstarted, exit_code=1, cause=cause))
        except OSError as error:
            self.stop(f"{error.filename} can't be written: {error.strerror}")
            self._reports.append(unstarted)

    def _start(self, launch: Launch, node_rank: int, next_port: int) -> NodeAttempt:
        context = self._builder.context
        slots = launch.slots_of(node_rank)
        job = self._builder.build(launch, node_rank)
        job = replace(job, notes=self._notes(launch.key))
        device_kind = None
        devices = []
        if self._devices:
            devices = [self._devices.device(slot) for slot in slots]
            device_kind = self._devices.kind
        if launch.cold:
            processes = JobProcesses(self._starter, job, "")
        else:
            warm = warm_request(job, context.recipe.preload, device_kind, launch.left_out)
            processes = JobProcesses(self._starter, job, warm)
        self._meters[launch.key] = DeviceMeter(devices, processes, job.marker)
        return NodeAttempt(context, launch, self._index, processes, next_port)


def _blame_held_memory(cause: Cause | None, held: str) -> Cause | None:
    """Turns an `oom` into `infra`: it may be an earlier trial's fault, and an `oom` prunes."""
    if cause is None or cause.status is not Status.OOM:
        return cause
    return replace(
        cause, status=Status.INFRA, rule="memory-held", text=f"{held}; then: {cause.text}"
    )
