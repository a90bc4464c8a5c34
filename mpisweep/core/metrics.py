"""What a sweep measures, and how samples become one number."""

from __future__ import annotations

import hashlib
import math
import re
import statistics
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from mpisweep.core.expr import Expr
from mpisweep.core.problems import InputError
from mpisweep.core.template import Template
from mpisweep.core.values import Value, is_number

REDUCERS: dict[str, Callable[[Sequence[float]], float]] = {
    "median": statistics.median,
    "mean": statistics.fmean,
    "min": min,
    "max": max,
    "last": lambda samples: samples[-1],
    "std": statistics.stdev,
}


@dataclass(frozen=True)
class LogMetric:
    pattern: re.Pattern[str]
    reduce: str
    warmup: int = 0

    def value(self, samples: Sequence[float]) -> float | None:
        """None if too few samples follow the warm-up, or if one that counts isn't finite."""
        counted = samples[self.warmup :]
        if self.reduce == "last":
            counted = counted[-1:]
        if len(counted) < (2 if self.reduce == "std" else 1) or not all(map(math.isfinite, counted)):
            return None
        try:
            return float(REDUCERS[self.reduce](counted))
        except OverflowError:
            return None


@dataclass(frozen=True)
class FileMetric:
    path: Template
    key: str

    def value(self, document: Value) -> float | None:
        """`key` is a key of the document, or else a dotted path into it."""
        if isinstance(document, dict) and self.key in document:
            return finite(document[self.key])
        for step in self.key.split("."):
            try:
                document = document[int(step) if isinstance(document, list) else step]
            except (LookupError, TypeError, ValueError):
                return None
        return finite(document)


@dataclass(frozen=True)
class Metrics:
    names: tuple[str, ...] = ()  # in the file's order
    logged: dict[str, LogMetric] = field(default_factory=dict)
    filed: dict[str, FileMetric] = field(default_factory=dict)
    computed: dict[str, Expr] = field(default_factory=dict)  # each after those that it reads

    def digests(self) -> dict[str, str]:
        """For each measured metric, a text that changes when finished attempts have to be read again."""
        definitions: dict[str, Value] = {
            **{name: (m.pattern.pattern, m.reduce, m.warmup) for name, m in self.logged.items()},
            **{
                name: ([getattr(p, "source", p) for p in m.path.parts], m.key)
                for name, m in self.filed.items()
            },
        }
        return {
            name: hashlib.sha256(ascii(given).encode()).hexdigest()[:8] for name, given in definitions.items()
        }

    def reduce(self, samples: Mapping[str, Sequence[float]]) -> dict[str, float]:
        values = {name: metric.value(samples.get(name, ())) for name, metric in self.logged.items()}
        return {name: value for name, value in values.items() if value is not None}

    def complete(self, measured: Mapping[str, float], scope: dict[str, Value]) -> dict[str, float]:
        """The measured values and those computed from them. One that lacks an input is left out."""
        values = {name: measured[name] for name in (*self.logged, *self.filed) if name in measured}
        scope.update(values)
        for name, expr in self.computed.items():
            if not (expr.names & set(self.names)) - {name} <= values.keys():
                continue
            try:
                value = finite(expr(scope))
            except InputError:
                continue
            if value is not None:
                scope[name] = values[name] = value
        return {name: values[name] for name in self.names if name in values}


def finite(value: Value) -> float | None:
    try:
        return float(value) if is_number(value) and math.isfinite(value) else None
    except OverflowError:
        return None
