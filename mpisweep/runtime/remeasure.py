"""Reads finished attempts again, where the sweep's `metrics` have changed since they ran."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from mpisweep.core.events import Event, Measured
from mpisweep.core.history import History, Record
from mpisweep.core.messages import AttemptKey, Launch
from mpisweep.core.metrics import LogMetric
from mpisweep.core.plan import Plan, Trial
from mpisweep.core.samples import SampleReader, Series, merge_nodes
from mpisweep.core.status import KEPT
from mpisweep.host.logs import read_log
from mpisweep.runtime.materials import Materials
from mpisweep.store.paths import AttemptFolder
from mpisweep.store.samples import read_samples, write_samples


def read_series(
    folder: AttemptFolder, node_rank: int, metrics: Mapping[str, LogMetric], processes: int
) -> dict[str, Series]:
    reader = SampleReader(metrics, processes)
    for block in read_log(folder.log(node_rank)):
        reader.feed(*block)
    return reader.series()


def remeasure(plan: Plan, history: History, materials: Materials) -> list[Event]:
    events: list[Event] = []
    metrics = plan.sweep.metrics
    digests = metrics.digests()
    for trial in plan.trials:
        record = history.records[trial.id]
        if record.ended is None or record.outcome not in KEPT:
            continue
        changed = {name for name, digest in digests.items() if record.ended.digests.get(name) != digest}
        measured = {name: value for name, value in record.ended.metrics.items() if name not in changed}
        if digests != record.ended.digests:
            measured |= _read_again(trial, record, materials, changed)
        values = metrics.complete(measured, plan.scope(trial)) if metrics.computed or changed else measured
        values = {name: value for name, value in values.items() if name in metrics.names}
        if (values, digests) != (record.ended.metrics, record.ended.digests):
            events.append(Measured(trial.id, record.attempts, values, digests))
    return events


def _read_again(trial: Trial, record: Record, materials: Materials, names: Iterable[str]) -> dict[str, float]:
    assert record.launched is not None
    metrics, folder = materials.metrics, materials.folder.attempt(record.launched.folder)
    logged = {name: metrics.logged[name] for name in names if name in metrics.logged}
    nodes = range(trial.nodes if logged else 0)
    samples = merge_nodes(
        (read_series(folder, node, logged, trial.devices_per_node) for node in nodes), logged
    )
    if folder.root.is_dir():
        write_samples(
            folder,
            {name: old for name, old in read_samples(folder).items() if name in metrics.logged} | samples,
        )
    launch = Launch(AttemptKey(trial.id, record.attempts), (), trial.values, record.launched.folder, "", 0)
    # A file outside the attempt's folder may since have been written by another trial.
    files = {
        name: path
        for name, path in materials.result_files(launch, 0).items()
        if name in names and path.resolve().is_relative_to(folder.root.resolve())
    }
    return metrics.reduce(samples) | materials.read_results(files)
