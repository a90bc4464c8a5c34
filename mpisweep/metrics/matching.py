"""Matches a user's pattern against a log, within a limit on time.

Patterns are written for Python's `re`, which can't be interrupted, and are run by `regex`, which
can. The limit is on CPU time, so neither a paused process nor a loaded machine uses it up.
"""

from __future__ import annotations

import functools
import math
import re
import time
from typing import TypeAlias

import regex

from mpisweep.base.errors import ErrorDetail, InputError, Place

Match: TypeAlias = "regex.Match[str]"

_SPARE_S = 2.0
_S_FOR_EACH_CHARACTER = 1e-5  # over a hundred times what ordinary patterns take
_MAX_COUNT = 100_000

_COUNT_OF_ITEM = re.compile(r"[^)]\{(\d+)[,}]")
_COUNT_OF_GROUP = re.compile(r"\)\{(\d+)[,}]")
_ESCAPE = r"\\N\{[^}]*\}|\\."
_SET = r"\[\^?\]?(?:\\.|[^\]\\])*\]"
_TOKEN = re.compile(rf"{_ESCAPE}|{_SET}|\{{(?:\d+|\d*,\d*)\}}|\{{", re.DOTALL)
_LEADING_RUN = re.compile(
    rf"(?:\(\?[aimsu]+\))?(?:\((?:\?:|\?P<\w+>)?)*(?P<run>\\[dDsSwW]|\.|{_SET})(?:\+|\*(?!\?))"
)
_REPEATS_OR_RECALLS_A_GROUP = re.compile(r"\)[+*{]|\\[1-9]|\(\?P=|\(\?\(")


class SlowPattern(InputError):
    """A pattern has used up its time."""


class Matcher:
    """Matches one pattern against one log, and keeps the account of its time."""

    def __init__(self, pattern: re.Pattern[str], place: Place) -> None:
        self.source = pattern.pattern
        self._compiled = timed_pattern(pattern.pattern)
        self._place = place
        self._left_s = _SPARE_S

    def find(self, block: str) -> list[tuple[Match, int]]:
        """Lists each match within one line, with where that line ends. Raises `SlowPattern`."""
        allowed_s = min(self._left_s, _SPARE_S) + _S_FOR_EACH_CHARACTER * len(block)
        deadline = time.thread_time() + allowed_s
        try:
            found = self._find(block, allowed_s, deadline)
        except (TimeoutError, MemoryError):
            message = f"`{self.source[:80]}` passed the time limit for matching"
            hint = "Start it with fixed text, and nest no repeats, as (a+)+ does."
            raise SlowPattern(ErrorDetail(self._place, message, hint)) from None
        self._left_s = max(deadline - time.thread_time(), 0)
        return found

    def _find(self, block: str, left_s: float, deadline: float) -> list[tuple[Match, int]]:
        search, finditer = self._compiled.search, self._compiled.finditer
        found: list[tuple[Match, int]] = []
        start = 0
        matched = False  # the line before; then this one is tried at once, with no search
        # Without `concurrent`, each call would wait its turn among the threads again.
        while start < len(block):
            if not matched:
                first = search(block, start, concurrent=False, timeout=left_s)
                if first is None:
                    break
                start = block.rfind("\n", 0, first.start()) + 1
                if start == len(block):
                    break
            end = block.find("\n", start)
            if end < 0:
                end = len(block)
            matched = False
            for match in finditer(block[start:end], concurrent=False, timeout=left_s):
                found.append((match, end + 1))
                matched = True
            start = end + 1
            left_s = deadline - time.thread_time()
            if left_s <= 0:
                raise TimeoutError
        return found


@functools.cache
def timed_pattern(source: str) -> regex.Pattern[str]:
    """Compiles a pattern that `re` has accepted. Raises `ValueError`."""
    # `regex` writes out each counted repeat, which could take all memory.
    counts = [int(count) or 1 for count in _COUNT_OF_ITEM.findall(source)]
    nested = [int(count) or 1 for count in _COUNT_OF_GROUP.findall(source)]
    if max(counts, default=1) * math.prod(nested) > _MAX_COUNT:
        raise ValueError(f"its counts in {{ }} multiply to more than {_MAX_COUNT:,}")
    source = _TOKEN.sub(_without_extensions, _from_starts_of_runs(source))
    try:
        return regex.compile(source, regex.MULTILINE | regex.VERSION0)
    except regex.error as error:
        raise ValueError(str(error)) from None


def _without_extensions(token: re.Match[str]) -> str:
    """Keeps as plain text what only `regex` has a meaning for, as in a{e} and [[:alpha:]]."""
    text = token[0]
    if text == "{":
        return r"\{"
    if text.startswith("["):
        return text[0] + text[1:].replace("[:", r"[\:")
    return text


def _from_starts_of_runs(source: str) -> str:
    r"""Keeps `(\S+) tokens/s` from trying again at each character of a long word.

    What matches from the middle of a run also matches from its start, and is found there first,
    unless the last match ended within the run. So the matches stay the same.
    """
    leading = _LEADING_RUN.match(source)
    if leading is None or _REPEATS_OR_RECALLS_A_GROUP.search(source):
        return source
    at = leading.start("run")
    return rf"{source[:at]}(?:(?<!{leading['run']})|\G){source[at:]}"
