"""A metric that the user's own regex reads from the log.

Nothing is known of such lines, so steps and ranks are guessed from them. A guess is acted on only
if the whole series bears it out.
"""

from __future__ import annotations

import re
from array import array
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace

from mpisweep.base.errors import Place
from mpisweep.base.values import Value
from mpisweep.metrics.line_labels import NO_RANK, find_step, is_echo, labelled_rank, likely_rank
from mpisweep.metrics.matching import Match, Matcher
from mpisweep.metrics.missed_nan import misses_nan
from mpisweep.metrics.numbers import Numbers
from mpisweep.metrics.repeats import count_once
from mpisweep.metrics.samples import MAX_PROCESSES, NO_STEP, Series, merge
from mpisweep.metrics.source import Metric, Reader, Writers

_AFTER_ALL_STEPS = 2**63
_UNKNOWN_PLACE = Place("metrics")


@dataclass(frozen=True)
class RegexMetric(Metric):
    pattern: re.Pattern[str]  # the sample is its group `value`, or else its first but `step`
    reduce: str = "last"
    warmup: int = 0
    place: Place = _UNKNOWN_PLACE

    def definition(self) -> Value:
        return self.pattern.pattern, self.reduce, self.warmup

    def reader(self, writers: Writers) -> Reader:
        return _RegexReader(self.pattern, self.place, writers)


class _RegexReader(Reader):
    def __init__(self, pattern: re.Pattern[str], place: Place, writers: Writers) -> None:
        self._pattern = pattern
        self._matcher = Matcher(pattern, place)
        self._value_group = value_group(pattern) or 0
        self._writers = writers
        self._numbers = Numbers()
        self._by_process: dict[int, Series] = defaultdict(Series)
        self._likely_ranks = array("i")  # of the samples that no label gives a process
        self._ranks_are_bare = False
        self._last = NO_STEP, ""  # the last sample's step and wording
        self._steps_have_several = False  # one process gives a step several samples
        self._highest_step = NO_STEP
        self._hidden_nan = NO_STEP

    def feed_lines(self, block: str, source: int | None) -> int:
        last = 0
        for match, end in self._matcher.find(block):
            if match[self._value_group] is None:
                continue
            value = self._numbers.read_group(match, self._value_group)
            if value is None:
                continue
            self._add(match, value, source)
            last = end
            self._hidden_nan = NO_STEP
        if self._hidden_nan == NO_STEP and misses_nan(
            self._matcher, self._value_group, block[last:]
        ):
            self._hidden_nan = _AFTER_ALL_STEPS
        return last

    def _add(self, match: Match, value: float, source: int | None) -> None:
        process = source
        if process is None:
            process = labelled_rank(match.string)
            if process not in self._by_process and len(self._by_process) >= MAX_PROCESSES:
                process = NO_RANK
        step, wording = find_step(match, self._value_group)
        series = self._by_process[process]
        series.add(step, value, mixed=False)
        if process == NO_RANK:
            rank, is_bare = likely_rank(match.string)
            self._likely_ranks.append(rank)
            self._ranks_are_bare |= is_bare
            last_step, last_wording = self._last
            if step == last_step and not is_echo(wording, last_wording):
                self._steps_have_several = True
            self._last = step, wording
        self.count += 1
        if process != NO_RANK or step == NO_STEP:
            self.longest = max(self.longest, len(series.values))
        elif step > self._highest_step:  # any other may be an echo
            self._highest_step = step
            self.longest += 1
        else:
            self.longest = max(self.longest, len(series.values) // self._writers.sharing)

    def series(self) -> Series:
        trusted = "step" in self._pattern.groupindex
        corrections = self._numbers.corrections()
        merged = merge(
            count_once(series.corrected(corrections), sharing, trusted=trusted)
            for series, sharing in self._streams()
        )
        note = self._numbers.note(bool(merged.values)) or merged.note
        return replace(merged, hidden_nan=self._hidden_nan, note=note)

    def _streams(self) -> Iterator[tuple[Series, int]]:
        """Yields the series in the order of ranks, each with how many processes may share it."""
        for process, series in sorted(self._by_process.items()):
            if process == NO_RANK and self._ranks_are_real():
                yield from ((one, 1) for one in _split(series, self._likely_ranks))
            elif process != NO_RANK or self._steps_have_several:
                yield series, 1
            else:
                yield series, self._writers.sharing

    def _ranks_are_real(self) -> bool:
        """Real ranks are on every line, are the trial's, and print about as often as each other."""
        counts = Counter(self._likely_ranks)
        if len(counts) < 2 or NO_RANK in counts:
            return False
        exist = max(counts) < max(*self._writers, len(counts))
        if self._ranks_are_bare:  # such a number may as well be a step or an epoch
            exist &= len(counts) == self._writers.sharing
        return exist and 2 * min(counts.values()) >= max(counts.values())


def _split(series: Series, ranks: array[int]) -> list[Series]:
    by_rank: dict[int, Series] = defaultdict(Series)
    steps = series.steps or series.unordered_steps or [NO_STEP] * len(ranks)
    for rank, step, value in zip(ranks, steps, series.values, strict=True):
        by_rank[rank].add(step, value, mixed=False)
    return [by_rank[rank] for rank in sorted(by_rank)]


def value_group(pattern: re.Pattern[str]) -> int | None:
    """Gives the number of the group that holds the sample, if there is one."""
    named = pattern.groupindex
    others = (group for group in range(1, pattern.groups + 1) if group != named.get("step"))
    return named.get("value") or next(others, None)
