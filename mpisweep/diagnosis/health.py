"""Finds in one node's log what went wrong without a bad exit status.

That is a loss that ends as NaN, an out-of-memory error or a signal that ended the training, and
optimizer steps that were skipped.
"""

from __future__ import annotations

import re
from collections import Counter
from dataclasses import dataclass

from mpisweep.base.status import Status
from mpisweep.diagnosis import lines
from mpisweep.diagnosis.bars import split_open_line
from mpisweep.diagnosis.cause import DIVERGED, Cause, Tier, one_line
from mpisweep.diagnosis.messages import recognise
from mpisweep.diagnosis.pulse import ENOUGH_STEPS, Pulse

_WIDTH = 2000
_QUOTED = 120  # characters of an error that a note shows
_LAST_MARKS = 200  # of a block, so that a flood of output costs little
_FEW_STEPS = 2  # may be skipped in a run of any length

# All patterns are for lower-cased text.
_IS = r"""['"]?(?: is|[ :=])[ :=]{0,8}['"]?(?:tensor\()?"""
_NOT_FINITE = r"[-+]?(?:nan|inf)\b"
_LOSS = re.compile(
    r"(?<![\w/])(?<!best )(?<!min )(?<!lowest )"
    r"(?P<name>(?:(?:reduced_train|train|training|lm|total|(?P<held_out>val\w{0,7}|eval))[ _/])?"
    rf"loss(?:_step)?){_IS}(?:(?P<bad>{_NOT_FINITE})|[-+]?\d)"
)
_BAD_LOSS = re.compile(rf"loss(?:_step)?{_IS}{_NOT_FINITE}")
_BAD_NORM = re.compile(rf"grad[ _]norm{_IS}{_NOT_FINITE}")
_ZERO_LOSS = re.compile(r"""['"]loss['"]: '?0(?:\.0)?'?,""")  # the Trainer's word for NaN
_SKIPS_IN_INTERVAL = re.compile(r"skipped[ _]iterations[:=] {0,8}([1-9]\d{0,8})")  # Megatron
_SKIPS_SO_FAR = re.compile(r", skipped=([1-9]\d{0,8})")  # DeepSpeed
_SKIP = re.compile(
    r"overflow detected|(?:overflow|\bnan|\binf\b|finite|out of memory|\boom\b).{0,200}"
    r"skipp(?:ing|ed) (?:\w{1,12} ){0,2}(?:step|update|batch|iter)"
    r"|skipp(?:ing|ed) (?:\w{1,12} ){0,2}(?:step|update|batch).{0,40}(?:overflow|finite|\bnan\b)"
)
_LAST_NUMBER = re.compile(r"(?<![\d.])[\d.]+\D*$")
_SIGNAL = r"(?:sig(?:term|usr[12]|int|hup)\b|signal:? \(?\d|(?:termination|stop|shutdown) signal)"
_PREEMPTED = re.compile(
    rf"(?:receiv(?:ed|ing)|caught|\bgot|handling|due to) .{{0,24}}{_SIGNAL}"
    rf"|{_SIGNAL}.{{0,12}} (?:received|caught|detected)"
    r"|pre-?emption (?:signal |notice )?(?:detected|received|requested)"
    r"|(?:due to|received|\bgot) (?:a )?pre-?emption|(?:was|been|being|is|job) pre-?empted"
    r"|^\W*pre-?empted\b|handling auto-requeue signal|detected keyboardinterrupt"
)
_NOT_YET = re.compile(r"\b(?:if|when|whenever|upon|on|not|no)\b|install|register")
_STOPS_LATER = "jit checkpoint"  # the Trainer goes on for some seconds before it saves and exits

# Only a line that holds one of these is read. Each begins with literal text, which is found fast,
# and needs no digit to match.
_MARKS: tuple[re.Pattern[str], ...] = (
    re.compile(r"skipp(?!ed[ _]iterations[:=] {0,8}0|ed=0)"),
    re.compile(r"overflow detected"),
    re.compile(r"memory(?:(?<=of[ _]memory)|(?<=ofmemory)|(?<=allocate memory)|error)"),
    re.compile(r"_alloc(?:_failed|(?<=bad_alloc))"),
    re.compile(r"sig(?:nal|term|usr|int|hup)"),
    re.compile(r"empt(?:ed|ion)"),
    re.compile(r"keyboardinterrupt"),
)
_ANY_LOSS = re.compile("loss")


@dataclass(frozen=True)
class Findings:
    """What a node's log holds against an attempt that seems to have succeeded."""

    failure: Cause | None = None
    notes: tuple[str, ...] = ()


@dataclass(frozen=True)
class _Incident:
    """Something that ends training, unless steps follow it."""

    cause: Cause
    steps_before: int
    rows_before: int
    in_training: bool


class Health:
    """Reads one node's log as it grows, and passes it on to its `pulse`."""

    def __init__(self) -> None:
        self.pulse = Pulse()
        self.rows = 0  # samples in the metrics' files, as set by whoever follows those
        self._bad_losses: dict[str, re.Match[str]] = {}  # by name, until a finite one follows
        self._oom: _Incident | None = None
        self._signal: _Incident | None = None
        self._norms = self._bad_norms = 0
        self._skips: Counter[tuple[str, int | None]] = Counter()  # by wording and process
        self._last_skip: dict[int | None, tuple[list[str], int]] = {}

    def feed(self, block: str, source: int | None, wordings: str | None = None) -> None:
        """Reads whole lines of a local process. None is the launcher's, or a mixed stream.

        The block's `wordings` only make that quicker.
        """
        words = _lowered(wordings or block)
        marks = self._marks_in(words)
        lowered = ""
        if marks or "norm" in words:
            lowered = _lowered(block)
        self._norms += lowered.count("grad_norm") + lowered.count("grad norm")
        at = 0
        for start in _marked_lines(lowered, marks):
            end = lowered.find("\n", start) + 1 or len(block)
            self.pulse.feed(block[at:end])
            self._read(block[start:end][:_WIDTH].strip(), source)
            at = end
        self.pulse.feed(block[at:])

    def findings(self, exit_code: int | None, last_error: Cause | None) -> Findings:
        """Judges the whole log. `last_error` is an error after which nothing more was printed."""
        failure = None
        notes = self._skip_notes()
        for loss in self._bad_losses.values():
            text = f"its {loss['name']} ended as {loss['bad']}"
            if loss["held_out"]:
                notes.append(text)
            else:
                failure = diverged(text)
        if exit_code != 0:
            return Findings(failure, tuple(notes))
        if self._signal and self._ended_training(self._signal) and not self.pulse.finished:
            return Findings(self._signal.cause, tuple(notes))
        if self._oom and self._ended_training(self._oom):
            text = f"it exited 0 after an error: {one_line(self._oom.cause.text, _QUOTED)}"
            is_last_word = last_error is not None and last_error.status is Status.OOM
            is_last_word &= self.pulse.steps == self._oom.steps_before
            if is_last_word and not self.pulse.finished:
                failure = _swallowed(self._oom)
            elif self._oom.in_training:
                notes.append(text)
        return Findings(failure, tuple(notes))

    def _marks_in(self, words: str) -> list[re.Pattern[str]]:
        """Picks the marks that a block may hold. After a NaN, a finite loss matters too."""
        marks = [mark for mark in _MARKS if mark.search(words)]
        if self._bad_losses or _BAD_LOSS.search(words) or _BAD_NORM.search(words):
            marks += [_ANY_LOSS, _BAD_NORM]
        return marks

    def _read(self, line: str, source: int | None) -> None:
        lowered = line.lower()
        if _BAD_NORM.search(lowered):
            self._bad_norms += 1
            lowered = _ZERO_LOSS.sub("loss: nan,", lowered)
        for loss in _LOSS.finditer(lowered):
            if loss["bad"]:
                self._bad_losses[loss["name"]] = loss
            else:
                self._bad_losses.pop(loss["name"], None)
        self._count_skips(lowered, source)
        preempted = _PREEMPTED.search(lowered)
        if preempted and not _NOT_YET.search(lowered, 0, preempted.start()):
            text = f"it exited 0 on a signal from outside: {split_open_line(line)[-1]}"
            self._signal = self._incident(
                Cause.of(Status.INFRA, Tier.TERMINATED, text, "preempted")
            )
        elif "memory" in lowered or "alloc" in lowered:
            cause = recognise(line)
            if cause and cause.status is Status.OOM and not lines.speaks_of_recovery(line):
                self._oom = self._incident(cause)

    def _incident(self, cause: Cause) -> _Incident:
        return _Incident(cause, self.pulse.steps, self.rows, self.pulse.training)

    def _ended_training(self, incident: _Incident) -> bool:
        if _STOPS_LATER in incident.cause.text.lower():
            return True
        if not incident.in_training and self.rows > 2 * incident.rows_before:
            return False  # most of the training came later, and went only to files
        return self.pulse.steps < incident.steps_before + ENOUGH_STEPS

    def _count_skips(self, line: str, source: int | None) -> None:
        """Counts each wording apart, since a trainer may report one skipped step in several."""
        if found := _SKIPS_SO_FAR.search(line):
            self._skips["so far", source] = int(found[1])
        elif found := _SKIPS_IN_INTERVAL.search(line):
            self._skips["interval", source] += int(found[1])
        elif _SKIP.search(line):
            # Processes that share a stream each say it, with the same loss scale.
            skip = _LAST_NUMBER.findall(line), self.pulse.steps
            if skip != self._last_skip.get(source):
                self._skips["one", source] += 1
            self._last_skip[source] = skip

    def _skip_notes(self) -> list[str]:
        skipped = max(self._skips.values(), default=0)
        steps = self.pulse.optimizer_steps
        if steps and _is_most(skipped, steps):
            return [f"it skipped most optimizer steps ({skipped}), which makes it look fast"]
        if _is_most(self._bad_norms, self._norms):
            return ["its gradient norm was mostly not finite, so those steps were skipped or lost"]
        return []


def _lowered(text: str) -> str:
    return text.replace("İ", "I").lower()  # that letter alone would change the length


def _marked_lines(lowered: str, marks: list[re.Pattern[str]]) -> list[int]:
    """Finds where the lines to read begin."""
    starts = set()
    for mark in marks:
        end = 0
        while found := mark.search(lowered, end):
            starts.add(lowered.rfind("\n", 0, found.start()) + 1)
            end = lowered.find("\n", found.start()) + 1 or len(lowered)
    return sorted(starts)[-_LAST_MARKS:]


def diverged(text: str) -> Cause:
    return Cause.of(Status.FAILED, Tier.ERROR, f"diverged: {text}", DIVERGED)


def _swallowed(oom: _Incident) -> Cause:
    """An error before any step may be a probe for the batch size, so it explains less."""
    tier = Tier.VAGUE
    if oom.in_training:
        tier = Tier.MEMORY
    return Cause.of(Status.OOM, tier, f"it exited 0 after an error: {oom.cause.text}", "swallowed")


def _is_most(part: int, whole: int) -> bool:
    return part > _FEW_STEPS and 2 * part > whole
