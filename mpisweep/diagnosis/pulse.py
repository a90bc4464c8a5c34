"""Tells from a log whether the trainer is getting anywhere, without knowing its format.

A line's position is what it says of how far the trainer is: its step, its loss, a bar's count. Only
a new position is progress, so a bar that redraws its clock, or a repeated status line, is none.
"""

from __future__ import annotations

import re
from functools import lru_cache

from mpisweep.diagnosis import lines

ENOUGH_STEPS = 3  # to show that training went on; no more are looked for in one block
_LAST_LINES = 200  # of a block, so that a flood of output costs little
_WIDTH = 600
_REMEMBERED = 4096

_NUMBER = r"""['"]?[ :=#\[]{1,12}['"]?(\d[\d.]{0,20})(?![\d.]|\s?(?:m?s|sec\w*|min\w*)\b)"""
_STEP = re.compile(rf"(?<![a-z])(steps?|iter|iteration|epoch|num_updates|loss){_NUMBER}")
_OPTIMIZER_STEP = re.compile(
    r"""(?:(?<![a-z_])(?:step|iter|iteration)|global_step|num_updates|steps(?=: \d+ loss))"""
    r"""['"]?[ :=#\[]{1,12}['"]?(\d{1,12})(?![\d.]\d)(?: ?/ {0,12}(\d{1,12}))?"""
)
_BAR = re.compile(r"%\||[█━]|\[[=>.#\- ]{5,80}\]|\bit/s|\ds/it|\[\d\d:\d\d[<,]")
_BAR_COUNT = re.compile(r"(?<![\d.])\d[\d.]{0,20}(?:%|\w{0,3}/[\d?]{1,20}| ?\w{1,12} \[(?=\d\d:))")
_UNNAMED_BAR = re.compile(r" {0,2}\d{1,3}%\|[^|]*\| (\d{1,12})/")  # the Hugging Face Trainer's
_COUNTER = re.compile(
    rf"\b(?:batch|processed){_NUMBER}|\[ {{0,8}}(\d{{1,12}}/\d{{1,12}})\]"
    r"|\b(?:eval|val|test|generat|sav|load)[^\d]{0,30}(\d{1,12} ?(?:/|of) ?\d{1,12})(?![\d/])"
)
_MAY_MOVE = re.compile(rb"step|iter|epoch|loss|updates|batch|processed|%|/|of 0|\[00:")
_ZEROS = bytes.maketrans(b"123456789", b"000000000")
_EVALUATION = re.compile(r"\b(?:eval|val|test)")
_HEARTBEAT = re.compile(r"heart.?beat|alive|\bwaiting\b|\bstill (?:running|here)|\bretry")
_NOT_LETTERS = re.compile(r"[^a-z]+")

_Position = tuple[object, ...]


def _may_move(texts: list[str]) -> list[bool]:
    """Tells of each line whether it could hold a position. All at once is much quicker."""
    with_zeros = "\n".join(texts).lower().encode(errors="replace").translate(_ZEROS)
    return list(map(_names_a_position, with_zeros.split(b"\n")))


@lru_cache(maxsize=256)  # lines that differ only in their digits come again and again
def _names_a_position(with_zeros: bytes) -> bool:
    return _MAY_MOVE.search(with_zeros) is not None


class Pulse:
    """Counts the signs of life in one node's log. The counts rise, though not for every line."""

    def __init__(self) -> None:
        self.output = 0  # rises with anything but warnings, heartbeats and bars that stand still
        self.moves = 0  # rises with new positions
        self.steps = 0  # rises with those of training
        self.training = False  # a step has been completed
        self.finished = False  # the latest step is the last, as in "step 30/30"
        self._highest_step = 0
        self._numbered_steps: set[tuple[str, int]] = set()  # each with its epoch
        self._round = 0  # rises with each position that was never seen before
        self._seen_in: dict[_Position, int] = {}  # the round in which each last counted
        self._by_wording: dict[str, _Position] = {}

    @property
    def optimizer_steps(self) -> int:
        """How many there were at least, or 0 if the log doesn't number them."""
        return max(self._highest_step, len(self._numbered_steps))

    def feed(self, text: str) -> None:
        """Reads whole lines, from the last back, until they have shown enough."""
        enough = self.steps + ENOUGH_STEPS
        output = self.output
        moved = []
        last_lines = text.rsplit("\n", _LAST_LINES)[-_LAST_LINES:]
        latest_first = [line[:_WIDTH] for line in reversed(last_lines)]
        for line, may_move in zip(latest_first, _may_move(latest_first), strict=True):
            if not may_move and self.output != output:
                continue
            if self._read(line, line.lower()):
                moved.append(line.lower())
            if self.steps >= enough:
                break
        for lowered in reversed(moved):
            self._note_step_number(lowered)

    def sampled(self, line: str) -> None:
        """Notes a line with a sample. One from a banner, or from step 0, comes before training."""
        self._round += 1
        if not self.training:
            counts = [count for name, count in _STEP.findall(line.lower()) if name != "loss"]
            self.training = any(count.strip("0.") for count in counts)

    def _read(self, line: str, lowered: str) -> bool:
        """Tells whether the line has a new position."""
        if not lowered.strip() or lowered.lstrip().startswith("warnings.warn("):
            return False
        if "loss" not in lowered and _HEARTBEAT.search(lowered):
            return False
        step = tuple(_STEP.findall(lowered))
        is_bar = _BAR.search(lowered) is not None
        if is_bar:
            position = (*step, *_BAR_COUNT.findall(lowered))
        elif lines.level(line) is lines.Level.WARNING and "loss" not in lowered:
            return False
        else:
            position = (*step, *_COUNTER.findall(lowered))
        if position and self._is_new(position):
            self.moves += 1
            self.output += 1
            if step:
                self._note_step(lowered, position)
            return True
        if not is_bar and lines.level(line) is not lines.Level.WARNING:
            self.output += 1
        return False

    def _is_new(self, position: _Position) -> bool:
        """A known position counts once more after anything new, as in the next evaluation."""
        seen_in = self._seen_in.pop(position, None)
        if seen_in is None:
            self._round += 1
        self._seen_in[position] = self._round
        if len(self._seen_in) > _REMEMBERED:
            del self._seen_in[next(iter(self._seen_in))]
        return seen_in != self._round

    def _note_step(self, line: str, position: _Position) -> None:
        """A banner also names steps, so it takes the same words at two positions to be training."""
        self.steps += 1
        if not self.training and len(self._by_wording) < _REMEMBERED:
            wording = _NOT_LETTERS.sub("", line)
            self.training = self._by_wording.setdefault(wording, position) != position

    def _note_step_number(self, line: str) -> None:
        if found := _UNNAMED_BAR.match(line):
            self._highest_step = max(self._highest_step, int(found[1]))
        found = _OPTIMIZER_STEP.search(line)
        if found is None or _EVALUATION.search(line, 0, found.start()):
            return
        epoch = dict(_STEP.findall(line)).get("epoch", "")
        self.finished = found[1] == found[2] and not epoch
        self._highest_step = max(self._highest_step, int(found[1]))
        if len(self._numbered_steps) < _REMEMBERED:
            self._numbered_steps.add((epoch, int(found[1])))
