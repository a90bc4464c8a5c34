"""Reads metric samples from logs, so that a step that several processes print counts once.

Each process's samples form a series. Where the lines carry rising step numbers, series are merged by
step, and the first process's value stands. Otherwise the longest series stands alone.
"""

from __future__ import annotations

import re
from array import array
from bisect import bisect_left
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field

from mpisweep.core.metrics import LogMetric

_STEP = re.compile(
    r"(?<![a-z/])(?<!per )(?:step|iter|iteration)[\"']?[\s:=#\[]{0,12}(\d{1,12})(?![\d.]\d|\d|\s?m?s\b)", re.I
)
_EPOCH = re.compile(r"\bepoch[\"']?[\s:=#\[]{0,12}(\d{1,6})(?![\d.]\d|\d)", re.I)
_RANK = re.compile(r"\[(?:rank|default)\s?(\d+)\]|\brank[\s:=]{0,2}(\d+)\b", re.I)
_THOUSANDS = re.compile(r"\d{1,3}(,\d{3})+(\.\d*)?")
_NO_STEP = -1
_MOST_PROCESSES = 1024


@dataclass
class Series:
    values: array[float] = field(default_factory=lambda: array("d"))
    steps: array[int] | None = field(default_factory=lambda: array("q"))  # None unless they all rise

    def add(self, step: int, value: float, mixed: bool) -> None:
        """`mixed` says that several processes write here, so that a step seen before is their echo."""
        steps = self.steps
        if steps is not None and step != _NO_STEP:
            at = len(steps) if not steps or step > steps[-1] else bisect_left(steps, step)
            if at == len(steps) or (mixed and steps[at] != step):
                steps.insert(at, step)
                self.values.insert(at, value)
                return
            if mixed:
                return
        self.steps = None
        self.values.append(value)


def merge(many: Iterable[Series]) -> Series:
    """The series come in the order of their processes."""
    given = [series for series in many if series.values]
    if not given:
        return Series()
    longest = max(given, key=lambda series: len(series.values))
    if any(series.steps is None for series in given) or all(s.steps == longest.steps for s in given):
        return longest
    by_step: dict[int, float] = {}
    for series in reversed(given):
        by_step.update(zip(series.steps or (), series.values, strict=True))
    steps = sorted(by_step)
    return Series(array("d", map(by_step.__getitem__, steps)), array("q", steps))


def merge_nodes(nodes: Iterable[Mapping[str, Series]], names: Iterable[str]) -> dict[str, list[float]]:
    found = list(nodes)
    return {name: merge(node[name] for node in found if name in node).values.tolist() for name in names}


def matches(pattern: re.Pattern[str], block: str) -> Iterator[tuple[re.Match[str], int]]:
    """Each match within one line of the block, with where that line ends. Patterns are MULTILINE."""
    at = 0
    while at < len(block) and (first := pattern.search(block, at)):
        start = block.rfind("\n", 0, first.start()) + 1
        end = block.find("\n", first.start())
        end = len(block) if end < 0 else end
        if start < len(block):
            for match in pattern.finditer(block[start:end]):
                yield match, end + 1
        at = end + 1


def _number(printed: str | None) -> float | None:
    given = (printed or "").strip().rstrip(",;")
    try:
        return float(given.replace(",", "") if _THOUSANDS.fullmatch(given) else given.removesuffix("."))
    except ValueError:
        return None


def _step(match: re.Match[str]) -> int:
    line = match.string
    step = _STEP.search(line)
    if step is None or (match.start(1) < step.end(1) and step.start(1) < match.end(1)):
        return _NO_STEP
    epoch = _EPOCH.search(line)
    return int(step[1]) + (int(epoch[1]) * 10**12 if epoch else 0)


class SampleReader:
    """One node's samples. `processes` is how many may share the stream that names no source."""

    def __init__(self, metrics: Mapping[str, LogMetric], processes: int, world_size: int = 1) -> None:
        self._metrics, self._world_size = metrics, world_size
        self._shared = processes > 1
        self._series: dict[str, dict[int, Series]] = {name: {} for name in metrics}
        self.count = 0  # every sample read
        self.most = 0  # the length of the longest series

    def feed(self, block: str, source: int | None) -> int:
        """Reads whole lines, and returns where the last one with a sample ends (0 if none)."""
        last = 0
        for name, metric in self._metrics.items():
            by_process = self._series[name]
            for match, end in matches(metric.pattern, block):
                value = _number(match[1])
                if value is None:
                    continue
                process = source
                if process is None and (rank := _RANK.search(match.string)):
                    named = int((rank[1] or rank[2])[:9])
                    process = named if named in by_process or len(by_process) < _MOST_PROCESSES else None
                key = -1 if process is None else process
                series = by_process.get(key) or by_process.setdefault(key, Series())
                series.add(_step(match), value, mixed=process is None and self._shared)
                self.count += 1
                self.most = max(self.most, len(series.values))
                last = max(last, end)
        return last

    def series(self) -> dict[str, Series]:
        return {name: merge(found[key] for key in sorted(found)) for name, found in self._series.items()}
