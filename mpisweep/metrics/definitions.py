"""All that a sweep measures, and the metrics that it computes from that."""

from __future__ import annotations

import hashlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

from mpisweep.base.errors import InputError
from mpisweep.base.values import Value
from mpisweep.expressions.expr import Expr
from mpisweep.expressions.template import Template
from mpisweep.metrics import device_metrics
from mpisweep.metrics.bounds import AVERAGES
from mpisweep.metrics.drift import drift_note, should_be_steady
from mpisweep.metrics.samples import Samples
from mpisweep.metrics.source import Metric
from mpisweep.metrics.stats import finite as finite


@dataclass(frozen=True)
class Metrics:
    names: tuple[str, ...] = ()  # in the file's order
    measured: dict[str, Metric] = field(default_factory=dict)
    computed: dict[str, Expr] = field(default_factory=dict)  # each after those that it reads
    built_in: tuple[str, ...] = ()  # those of `names` that mpisweep measures itself on devices

    def with_built_in(self, taken: Iterable[str]) -> Metrics:
        """Adds the built-in metrics, except where the sweep has its own use for the name."""
        used = {*self.own, *taken}
        built_in = tuple(name for name in device_metrics.NAMES if name not in used)
        return replace(self, names=(*self.own, *built_in), built_in=built_in)

    @property
    def own(self) -> list[str]:
        """The names of the metrics that the sweep defines."""
        return [name for name in self.names if name not in self.built_in]

    def of_devices(self, on_devices: Mapping[str, float]) -> dict[str, float]:
        """Picks those of the built-in measurements that are this sweep's metrics."""
        return {name: on_devices[name] for name in self.built_in if name in on_devices}

    @property
    def logged(self) -> dict[str, Metric]:
        """The metrics that are read from the log, and so are known while a trial runs."""
        return {name: metric for name, metric in self.measured.items() if metric.file is None}

    @property
    def files(self) -> dict[str, Template]:
        """The path of each metric that is read from a file."""
        return {name: metric.file for name, metric in self.measured.items() if metric.file}

    @property
    def with_series(self) -> list[str]:
        """The names of the metrics whose samples are kept."""
        return [name for name, metric in self.measured.items() if metric.has_series]

    def digests(self) -> dict[str, str]:
        """Gives each measured metric a text that changes with its definition, not with its name."""
        return dict(self._digests)

    @cached_property
    def _digests(self) -> dict[str, str]:
        return {
            name: hashlib.sha256(ascii(metric.definition()).encode()).hexdigest()[:8]
            for name, metric in self.measured.items()
        }

    def reduce(self, samples: Mapping[str, Sequence[float]]) -> dict[str, float]:
        """Gives the value of each metric whose samples make one."""
        values = {name: self.measured[name].value(found) for name, found in samples.items()}
        return {name: value for name, value in values.items() if value is not None}

    def notes(self, samples: Mapping[str, Sequence[float]]) -> dict[str, str]:
        """Gives what the user should know of how each metric was read."""
        notes = {}
        for name, found in samples.items():
            if isinstance(found, Samples) and found.note:
                notes[name] = found.note
            elif note := self._drift_note(name, found):
                notes[name] = note
        return notes

    def _drift_note(self, name: str, samples: Sequence[float]) -> str:
        metric = self.measured.get(name)
        if metric is None or metric.reduce not in AVERAGES:
            return ""
        if not should_be_steady(name, str(metric.definition())):
            return ""
        return drift_note(metric.counted(samples))

    def complete(self, measured: Mapping[str, float], scope: dict[str, Value]) -> dict[str, float]:
        """Adds the computed metrics to the measured ones, except those that lack an input."""
        given = (*self.measured, *self.built_in)
        values = {name: measured[name] for name in given if name in measured}
        scope.update(values)
        for name, expr in self.computed.items():
            inputs = expr.names.intersection(self.names) - {name}
            if not inputs <= values.keys():
                continue
            try:
                value = finite(expr(scope))
            except InputError:
                continue
            if value is not None:
                scope[name] = values[name] = value
        return {name: values[name] for name in self.names if name in values}

    def with_dependants(self, names: Iterable[str]) -> list[str]:
        """Lists these metrics and all that are computed from them, in the file's order."""
        found = set(names)
        for name, expr in self.computed.items():
            if not found.isdisjoint(expr.names):
                found.add(name)
        return [name for name in self.names if name in found]
