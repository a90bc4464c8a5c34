"""The step and the process that a line of an unknown trainer names, or seems to."""

from __future__ import annotations

import re

from mpisweep.metrics.matching import Match
from mpisweep.metrics.numbers import step_number
from mpisweep.metrics.samples import EPOCH_STEPS, NO_STEP

NO_RANK = -1

_STEP = re.compile(
    r"(?<![a-z/])(?<!per[ _-])(?<!max[ _-])(?:step|iter|iteration)[\"']?[\s:=#\[]{0,12}"
    r"(\d{1,3}(?:,\d{3}){1,3}(?![\d,])|\d{1,12})(?![\d.]\d|\d|\s?m?s\b)",
    re.I,
)
_EPOCH = re.compile(r"\bepoch[\"']?[\s:=#\[]{0,12}(\d{1,6})(?![\d.]\d|\d)", re.I)
_NOT_WORDING = re.compile(r"[^a-z]+|nan|inf|(?<=\d)e")
# As torch, torchrun and Open MPI label lines: `[rank3]`, `[default3]`, `[1,3]<stdout>`.
_LABEL = re.compile(r"\[(?:rank|default)\s?(\d{1,6})\]|\[[\w@.-]{1,64},(\d{1,6})\]<std", re.I)
_RANK = re.compile(
    r"(\b[a-z]{1,20} )?\b(?i:(?:local_|global_)?rank)[\s:=]{0,2}(\d{1,6})(?![.,]?\d)"
)
_BEFORE_A_RANK = (None, "local ", "global ", "on ", "from ")  # and not as in `mean rank`
_BARE_RANK = re.compile(r" {0,8}(?:(\d{1,6}): |\[(\d{1,6})\] )")  # of srun and MPICH


def find_step(match: Match, group: int) -> tuple[int, str]:
    """Gives a sample's step, and the text between the two."""
    line = match.string
    if "step" in match.re.groupindex:
        step = step_number(match["step"])
        at = match.end("step")
    else:
        found = _STEP.search(line)
        start, end = match.span(group)
        if found is None or (start < found.end(1) and found.start(1) < end):  # it is the sample
            return NO_STEP, ""
        step = int(found[1].replace(",", ""))
        at = found.end(1)
    if step == NO_STEP:
        return NO_STEP, ""
    if "epoch" in line.lower() and (epoch := _EPOCH.search(line)):
        step += int(epoch[1]) * EPOCH_STEPS
    return step, line[at : match.start(group)]


def is_echo(text: str, other: str) -> bool:
    """Says whether two texts between a step and its sample differ only in numbers."""
    return text == other or _NOT_WORDING.sub("", text) == _NOT_WORDING.sub("", other)


def labelled_rank(line: str) -> int:
    """Gives the rank in a label that can be nothing else, or `NO_RANK`."""
    if "[" in line and (label := _LABEL.search(line)):
        return int(label[1] or label[2])
    return NO_RANK


def likely_rank(line: str) -> tuple[int, bool]:
    """Gives what may be a rank, or `NO_RANK`, and whether it is a bare number."""
    if bare := _BARE_RANK.match(line):
        return int(bare[1] or bare[2]), True
    if "rank" in line.lower():
        for named in _RANK.finditer(line):
            if named[1] in _BEFORE_A_RANK:
                return int(named[2]), False
    return NO_RANK, False
