"""Reads finished attempts again, where the sweep's `metrics` have changed since they ran.

Nothing that was once measured is lost. Values stay in the journal and samples in the attempt's
folder, under their definition's digest, so a definition that comes back needs no log. A metric that
can't be read with its new definition keeps its last value and digest, and is recorded as stale.
What an earlier release read with a user's regex is read again too, as far as the log is there.
"""

from __future__ import annotations

import contextlib
import os
from functools import cached_property
from pathlib import Path

from mpisweep.base.errors import InputError
from mpisweep.base.status import Status
from mpisweep.base.values import Table, strict_json
from mpisweep.history.events import READING, Ended, Event, Measured
from mpisweep.history.record import Run
from mpisweep.history.replay import History
from mpisweep.metrics.regex_metric import RegexMetric
from mpisweep.metrics.samples import Samples, merge_nodes
from mpisweep.planning.plan import Plan, Trial
from mpisweep.runtime.launch_context import LaunchContext
from mpisweep.runtime.sources import file_paths, read_files, read_whole_log
from mpisweep.scheduler.messages import AttemptKey, Launch
from mpisweep.store.paths import AttemptFolder
from mpisweep.store.samples import (
    read_earlier_samples,
    read_samples,
    write_earlier_samples,
    write_samples,
)


def remeasure(plan: Plan, history: History, context: LaunchContext) -> list[Event]:
    """Gives an event for each finished attempt whose metrics are no longer as recorded."""
    digests = context.metrics.digests()
    any_set_aside = context.folder.remeasured.exists()
    events: list[Event] = []
    for trial in plan.trials:
        for run in history.records[trial.id].all_runs:
            ended = run.ended
            if ended is None or not run.kept:
                continue
            # A run that died while it remeasured has changed the samples, but not yet the journal.
            set_aside = any_set_aside and _has_earlier_samples(run, context)
            if not set_aside and _is_up_to_date(run, ended, digests, context):
                continue
            event = _FinishedAttempt(plan, trial, run, context).measure(digests, set_aside)
            recorded = Measured(
                trial.id,
                ended.attempt,
                ended.metrics,
                ended.digests,
                [*run.stale],
                ended.metric_notes,
                ended.reading,
            )
            if event != recorded:
                events.append(event)
    return events


def _is_up_to_date(run: Run, ended: Ended, digests: dict[str, str], context: LaunchContext) -> bool:
    if ended.digests != digests or run.earlier_ends:
        return False
    if ended.reading < READING and _regex_metrics(context):
        return False
    if context.metrics.computed:
        return False  # an `expr` metric has no digest, and its inputs may have changed
    if not ended.on_devices and ended.metrics.keys() <= digests.keys():
        return True
    undigested = {name: value for name, value in ended.metrics.items() if name not in digests}
    return undigested == context.metrics.of_devices(ended.on_devices)


def _has_earlier_samples(run: Run, context: LaunchContext) -> bool:
    return os.path.exists(context.folder.attempt(run.launched.folder).earlier_samples)


def _regex_metrics(context: LaunchContext) -> list[str]:
    measured = context.metrics.measured
    return [name for name, metric in measured.items() if isinstance(metric, RegexMetric)]


class _FinishedAttempt:
    """What has been read of one attempt so far, and what can still be read."""

    def __init__(self, plan: Plan, trial: Trial, run: Run, context: LaunchContext) -> None:
        assert run.ended is not None
        with contextlib.suppress(InputError):
            trial = plan.variant(trial, run.launched.fallback)
        self._context = context
        self._scope = plan.scope(trial)
        self._launched = run.launched
        self._ended = run.ended
        self._launch = Launch(
            AttemptKey(trial.id, run.launched.attempt),
            nodes=(),
            slots=(),
            values=trial.values,
            name=trial.name,
            launcher=trial.launcher,
            folder=run.launched.folder,
            repeat=run.launched.repeat,
            first_attempt=run.first_attempt,
            tries=run.tries,
        )
        self._node_ranks = range(run.launched.size[0])
        self._values: dict[str, float | None] = {}  # by digest
        self._samples: Table = {}  # by digest
        self._last_digest: dict[str, str] = {}  # by name, also of metrics that were removed
        self._notes: dict[str, str] = {}  # by digest
        self._misread: set[str] = set()  # the digests that an earlier release may have read wrongly
        self._hide = plan.secrets.hide
        for ended in (*run.earlier_ends, run.ended):
            self._last_digest.update(ended.digests)
            for name, digest in ended.digests.items():
                self._values[digest] = ended.metrics.get(name)
                self._notes[digest] = ended.metric_notes.get(name, "")
                self._misread.discard(digest)
                if ended.reading < READING:
                    self._misread.add(digest)

    @cached_property
    def _folder(self) -> AttemptFolder:
        return self._context.folder.attempt(self._launched.folder)

    def measure(self, wanted: dict[str, str], has_earlier_samples: bool) -> Measured:
        """Gives the attempt's metrics by the definitions with these digests, as far as it can."""
        self._misread &= {wanted[name] for name in _regex_metrics(self._context)}
        is_current = wanted == self._ended.digests and not self._misread
        if is_current and not has_earlier_samples:
            return self._event(wanted, wanted)
        shown = read_samples(self._folder)
        earlier = read_earlier_samples(self._folder)
        for name, digest in self._ended.digests.items():
            if name in shown:
                self._samples[digest] = shown[name]
        self._samples.update(earlier)
        self._read_again({name: new for name, new in wanted.items() if self._lacks(name, new)})
        digests = {}
        for name, digest in wanted.items():
            if digest in self._values:
                digests[name] = digest
            elif name in self._last_digest:
                digests[name] = self._last_digest[name]
        if self._folder.samples.parent.is_dir():
            self._save_samples(digests, shown, earlier)
        return self._event(digests, wanted)

    def _event(self, digests: dict[str, str], wanted: dict[str, str]) -> Measured:
        metrics = self._context.metrics
        known = {name: self._values[digest] for name, digest in digests.items()}
        measured = {name: value for name, value in known.items() if value is not None}
        measured |= metrics.of_devices(self._ended.on_devices)
        stale = [name for name in wanted if digests.get(name) != wanted[name]]
        notes = {name: self._notes[digest] for name, digest in digests.items()}
        reading = self._ended.reading
        if self._misread:
            reading = 0
        elif _regex_metrics(self._context):
            reading = READING
        return Measured(
            self._ended.trial,
            self._ended.attempt,
            metrics=metrics.complete(measured, self._scope),
            digests=digests,
            stale=metrics.with_dependants(stale),
            metric_notes={name: note for name, note in notes.items() if note},
            reading=reading,
        )

    def _lacks(self, name: str, digest: str) -> bool:
        """Tells whether a metric's value or samples by this definition have yet to be read."""
        if digest in self._misread:
            return True
        if self._ended.digests.get(name) == digest:
            return False
        if digest not in self._values:
            return True
        return self._context.metrics.measured[name].has_series and digest not in self._samples

    def _had_value(self, name: str) -> bool:
        return self._values.get(self._last_digest.get(name, "")) is not None

    def _read_again(self, wanted: dict[str, str]) -> None:
        metrics = self._context.metrics
        found = self._read_logs([name for name in metrics.logged if name in wanted])
        found |= self._read_files([name for name in metrics.files if name in wanted])
        for name, samples in found.items():
            metric = metrics.measured[name]
            digest = wanted[name]
            if digest in self._misread:
                if not self._ended.log_bytes and _lost_its_end(samples, self._samples.get(digest)):
                    continue
                self._misread.remove(digest)
                if strict_json(samples) == self._samples.get(digest):
                    continue  # it was read rightly, so its folder stays as it is
                del self._values[digest]
            self._values.setdefault(digest, metric.value(samples))
            self._notes[digest] = self._hide(metrics.notes(found).get(name, ""))
            if metric.has_series:
                self._samples[digest] = samples

    def _save_samples(self, digests: dict[str, str], shown: Table, earlier: Table) -> None:
        """Sets aside the samples that are replaced, and only then writes the new ones."""
        replaced = {}
        for name, digest in self._ended.digests.items():
            if digests.get(name) != digest and name in shown and digest not in earlier:
                replaced[digest] = shown[name]
        if replaced:
            self._context.folder.remeasured.touch()
            write_earlier_samples(self._folder, earlier | replaced)
        samples = {
            name: self._samples[digest]
            for name, digest in digests.items()
            if digest in self._samples
        }
        if samples.keys() != shown.keys() or any(samples[n] is not shown[n] for n in shown):
            write_samples(self._folder, samples)

    def _read_logs(self, names: list[str]) -> dict[str, list[float]]:
        """Gives the samples of these metrics, without any that lost output would falsify."""
        if not names:
            return {}
        sizes = [_readable_bytes(self._folder.log(rank)) for rank in self._node_ranks]
        if not self._logs_are_whole(sizes):
            return {}
        nodes = (
            read_whole_log(self._context, self._launch, rank, names) for rank in self._node_ranks
        )
        samples = merge_nodes(nodes, names)
        if self._ended.log_bytes or 0 not in sizes:
            return samples
        # Without recorded sizes, only a loss of samples tells an emptied log from a silent node's.
        if not any(sizes) and any(self._samples.values()):
            return {}
        return {
            name: found for name, found in samples.items() if found or not self._had_value(name)
        }

    def _logs_are_whole(self, sizes: list[int | None]) -> bool:
        if self._ended.log_bytes:
            pairs = zip(sizes, self._ended.log_bytes, strict=False)
            return all((size or 0) >= recorded for size, recorded in pairs)
        adopted = not self._launched.hosts
        if adopted or self._launch.launcher.first_node_only:
            return sizes[0] is not None
        return None not in sizes

    def _read_files(self, names: list[str]) -> dict[str, list[float]]:
        """Gives the samples of those of these metrics whose files can still be read."""
        samples = {}
        for name in names:
            paths = self._own_paths(name)
            whole = self._ended.status is Status.OK
            read = [read_files(self._context, self._launch, name, p, whole=whole) for p in paths]
            nodes = [{name: files.series()} for files in read]
            readable = any(files.readable for files in read)
            never_written = name in self._last_digest and not self._had_value(name)
            if readable or (paths and never_written and self._folder.root.is_dir()):
                samples.update(merge_nodes(nodes, [name]))
        return samples

    def _own_paths(self, name: str) -> list[Path]:
        """Lists a metric's files, without any that another trial may since have written."""
        checkpoints = self._context.folder.checkpoints(
            self._ended.trial, self._launch.first_attempt
        )
        own_folders = [os.path.realpath(self._folder.root)]
        # A series there may begin with an earlier attempt's samples.
        if self._launch.tries == 1 or name not in self._context.metrics.with_series:
            own_folders.append(os.path.realpath(checkpoints))
        try:
            named = [file_paths(self._context, self._launch, n)[name] for n in self._node_ranks]
            paths = [Path(os.path.realpath(path)) for path in dict.fromkeys(named)]
        except (InputError, ValueError):
            return []
        return [path for path in paths if any(map(path.is_relative_to, own_folders))]


def _lost_its_end(samples: list[float], before: Samples | None) -> bool:
    """Tells a log that was cut short from one whose repeated steps now count once."""
    if before is None or len(samples) >= len(before):
        return False
    return not samples or repr(float(samples[-1])) != repr(float(before[-1]))


def _readable_bytes(path: Path) -> int | None:
    """Gives the size of a file, or None if it can't be read."""
    try:
        with path.open("rb") as file:
            return file.seek(0, os.SEEK_END)
    except OSError:
        return None
