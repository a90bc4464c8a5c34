"""One node's part of a running attempt: its processes, its log, and the reports that they give."""

from __future__ import annotations

import contextlib
import math
import time
import zlib
from dataclasses import replace

from mpisweep.base.status import Status
from mpisweep.diagnosis import Cause, Weight
from mpisweep.hardware import cpus
from mpisweep.host.logs import LogTail
from mpisweep.host.process import JobProcesses
from mpisweep.metrics.bounds import Bounds, bounds
from mpisweep.metrics.curves import Curve, CurveReporter
from mpisweep.metrics.latest import LatestReporter
from mpisweep.metrics.samples import Series
from mpisweep.runtime.inner_launchers import LauncherWatch
from mpisweep.runtime.launch_context import LaunchContext
from mpisweep.runtime.sources import follow_files, sample_reader, series_in_trial_dir
from mpisweep.scheduler.log_scanner import LogScanner
from mpisweep.scheduler.messages import End, Failing, Launch, Progress, Reaped

_READ_EVERY_S = 0.2  # a read costs about 1 ms of a core, however few its lines
_READ_FOR_S = 0.05  # at a stretch, so that a flood of output never keeps the rank from collectives
_MAX_SAMPLES_SENT = 4_000_000  # by all nodes of a trial; rank 0 reads longer series from the logs
_SIGNAL_LAG_S = 1.0  # a scheduler's SIGTERM may reach a trainer so much sooner than mpisweep
_BUSY_CORES = 0.5
_BOUNDS_GROWTH = (
    1.02  # of the samples before bounds are worked out anew, so long trials cost little
)

_UNREAD = Cause(Status.FAILED, Weight.CRASH, "", "")  # stands in until the log has been read
_GUARDIAN_LOST = Cause(
    Status.INFRA, Weight.SPECIFIC, "the trial's guardian process was killed", "guardian-lost"
)


class NodeAttempt:
    def __init__(
        self,
        context: LaunchContext,
        launch: Launch,
        node: int,
        processes: JobProcesses,
        next_port: int,
    ) -> None:
        node_rank = launch.node_rank(node)
        assert node_rank is not None
        self.processes = processes
        self.slots = launch.slots_of(node_rank)
        self.behind = False  # the log holds more than has been read
        self._context = context
        self._launch = launch
        self._node = node
        self._next_port = next_port
        self._label = f"{launch.name} node{node_rank}"
        samples = sample_reader(context, launch, context.metrics.logged)
        self._scanner = LogScanner(samples, context.watch, context.secrets)
        self._log = LogTail(context.folder.attempt(launch.folder).log(node_rank), context.secrets)
        self._files = follow_files(context, launch, node_rank)
        self._rereadable = {
            *context.metrics.logged,
            *series_in_trial_dir(context, launch, node_rank),
        }
        samples.add(self._files)
        traces = context.folder.new_attempt(launch.folder).launcher_traces(node_rank)
        self._launchers = LauncherWatch(launch, traces)
        self._oom_kills = cpus.oom_kills()
        self._next_read = 0.0
        self._log_matters = True  # a verdict may rest on it
        self._failing: Failing | None = None
        self._cpu: tuple[float, float] | None = None  # a time, and the CPU seconds used until then
        self._busy = False
        self._sigterm_catchers: set[int] | None = None  # looked up once training has begun
        self._exited_at = math.inf
        self._lingering = False
        self._bounds: dict[str, Bounds] = {}
        self._curves = CurveReporter(context.metrics.measured, context.curves)
        self._bounded_samples = 0
        self._latest = LatestReporter(samples)

    def end(self, order: End) -> None:
        self._log_matters &= order.evidence
        if order.clear_up or not self.processes.only_holds:
            self.processes.end(order.grace_s)

    @property
    def over(self) -> bool:
        return self.processes.gone is not None and not self.behind and not self._lingering

    def poll(self, now: float) -> Failing | None:
        """Moves things on, and gives news of a failure once."""
        processes = self.processes
        processes.poll()
        if self.behind or processes.exited or processes.gone or now >= self._next_read:
            self._read_log(now)
        for files in self._files.values():
            files.follow()
        self._count_rows()
        self._linger(now)
        if self.over:
            return None
        self._launchers.poll(processes.guardian, now)
        failing = self._new_failure()
        if failing:
            self._failing = failing
        return failing

    def _count_rows(self) -> None:
        self._scanner.health.rows = sum(files.count for files in self._files.values())

    def _linger(self, now: float) -> None:
        """Holds back an exit with 0 that may be a trainer's silent answer to being pre-empted."""
        exited = self.processes.exited
        has_begun = self._scanner.pulse.training or self._scanner.samples.longest
        if exited is None and has_begun and self._sigterm_catchers is None:
            self._sigterm_catchers = self.processes.sigterm_catchers()
        if exited and exited.code == 0 and self._sigterm_catchers:
            self._exited_at = min(self._exited_at, now)
            in_doubt = not self._sigterm_catchers <= self.processes.warm_report.unsignalled
            is_early = now < self._exited_at + _SIGNAL_LAG_S
            self._lingering = self._log_matters and in_doubt and is_early

    def _new_failure(self) -> Failing | None:
        processes = self.processes
        if self._failing and self._failing.cause is None:
            return None  # rank 0 already knows that the trial has to end
        if self._launchers.cause or self._scanner.phrase or processes.warm_report.mismatch:
            return Failing(self._launch.key, self._node, None)
        died = processes.lost or (processes.exited and processes.exited.code)
        if self._failing or not died:
            return None
        if self.behind:
            return Failing(self._launch.key, self._node, _UNREAD)
        return Failing(self._launch.key, self._node, self._cause())

    def _read_log(self, now: float) -> None:
        self._next_read = now + _READ_EVERY_S
        self.behind = False
        while self._log_matters and (blocks := self._log.more()) is not None:
            for lines, source in blocks:
                self._feed(lines, source)
            if time.monotonic() > now + _READ_FOR_S:
                self.behind = True
                return

    def _feed(self, lines: str, source: int | None) -> None:
        self._scanner.feed(lines, source)
        if self._context.follow:
            self._echo(lines, source)

    def _echo(self, lines: str, source: int | None) -> None:
        label = f"[{self._label}] "
        if source is not None:
            label = f"[{self._label} proc{source}] "
        labelled = label + lines[:-1].replace("\n", f"\n{label}") + "\n"
        with contextlib.suppress(OSError, ValueError):
            print(labelled, end="", flush=True)

    def progress(self, now: float) -> Progress:
        scanner = self._scanner
        rows = scanner.health.rows
        unlogged = self.processes.unlogged + rows
        output = scanner.pulse.output + unlogged
        if self._log.holds_back:  # as a row of dots does
            output += self._log.unfinished
        fatal = None
        if not self.behind:
            fatal = scanner.errors.fatal
        return Progress(
            self._launch.key,
            self._node,
            output=output,
            samples=scanner.samples.count,
            longest_series=scanner.samples.longest,
            marks=scanner.marks,
            steps=scanner.errors.steps_seen + rows,
            words=scanner.errors.words_seen + unlogged + self._log.unfinished,
            moves=scanner.pulse.moves,
            training=scanner.pulse.training,
            done=scanner.done,
            fatal=fatal,
            busy=fatal is not None and fatal.status is Status.FAILED and self._is_computing(now),
            unread=self.behind or self._log.holds_back,
            bounds=self._watched_bounds(),
            curves=self.curves(),
            latest=self._latest.latest(now),
        )

    def curves(self) -> dict[str, Curve]:
        """Gives the curves that `early_stop` watches: the same object, until they change."""
        return self._curves.curves(self._scanner.samples, self._scanner.errors.steps_seen)

    def _watched_bounds(self) -> dict[str, Bounds]:
        """Bounds the metrics that `early_stop` watches."""
        reader = self._scanner.samples
        if self._context.watched and reader.count > _BOUNDS_GROWTH * self._bounded_samples:
            self._bounded_samples = reader.count
            self._bounds = {}
            series = reader.series()
            for name in self._context.watched:
                found = bounds(self._context.metrics.measured[name], series[name].samples())
                if found:
                    self._bounds[name] = found
        return self._bounds

    def _is_computing(self, now: float) -> bool:
        """Tells whether the processes kept a core busy, as measured at most once a second."""
        if self._cpu is None:
            self._cpu = now, self.processes.cpu_s()
        then, used_then = self._cpu
        if now - then >= 1:
            used = self.processes.cpu_s()
            self._busy = used - used_then > _BUSY_CORES * (now - then)
            self._cpu = now, used
        return self._busy

    def _cause(self) -> Cause | None:
        exited = self.processes.exited
        errors = self._scanner.errors
        if exited is None and self.processes.lost:
            return _GUARDIAN_LOST
        if exited is None:
            return errors.cause(None, oom_killed=self._oom_killed())
        source = exited.local_rank
        if self._launch.values["devices_per_node"] == 1:
            source = None  # a lone process's lines carry no prefix
        return errors.cause(exited.code, oom_killed=self._oom_killed(), source=source)

    def _oom_killed(self) -> bool | None:
        """Tells whether the kernel has killed for memory meanwhile, if its count can be read."""
        kills = cpus.oom_kills()
        if kills is None or self._oom_kills is None:
            return None
        return kills > self._oom_kills

    def reaped(self) -> Reaped:
        """Gives the last report, once the processes are gone."""
        processes = self.processes
        scanner = self._scanner
        for lines, source in self._log.close():
            self._feed(lines, source)
        self._launchers.read_traces()
        report = Reaped(
            self._launch.key,
            self._node,
            self._next_port,
            exit_code=None,
            cause=self._cause(),
            fatal=scanner.errors.fatal,
            phrase=self._launchers.cause or scanner.phrase,
            done=scanner.done,
            warm=processes.warm,
            cold_because=processes.cold_because,
            unfaithful=processes.warm_report.mismatch,
            suspects=processes.warm_report.suspects,
            left_out=processes.left_out,
            wall_s=processes.wall_s,
            log_bytes=self._log.read,
        )
        if processes.exited:
            report = replace(report, exit_code=processes.exited.code)
        if processes.gone:
            report = replace(report, warning=processes.gone.leftover)
            report = replace(report, foreign_locks=processes.gone.foreign_locks)
        found = scanner.health.findings(report.exit_code, scanner.errors.cause(None))
        report = replace(report, hidden=found.failure, notes=(*report.notes, *found.notes))
        return self._with_samples(report)

    def _with_samples(self, report: Reaped) -> Reaped:
        metrics = self._context.metrics
        for files in self._files.values():
            files.finish(whole=report.exit_code == 0)
        found = self._scanner.samples.series()
        single = {
            name: one.values for name, one in found.items() if name not in metrics.with_series
        }
        series = {name: one for name, one in found.items() if name in self._rereadable}
        report = replace(report, filed=metrics.reduce(single))
        nodes = self._launch.values["nodes"]
        samples = sum(len(one.values) for one in series.values())
        if nodes > 1 and samples * nodes > _MAX_SAMPLES_SENT:
            rest = {name: one for name, one in found.items() if name not in series}
            return replace(report, series=rest, withheld=_outline(series))
        return replace(report, series=found)


def _outline(series: dict[str, Series]) -> str:
    """Gives a short text that is equal for nodes whose series have the same steps."""
    parts = []
    for name, one in series.items():
        parts.append((name, len(one.values), one.steps and zlib.crc32(one.steps)))
    return repr(parts)
