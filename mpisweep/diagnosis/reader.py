"""Reads one node's log as it grows.

Invariants: memory is bounded whatever is fed, and the result doesn't depend on how the text is cut
into blocks. While no evidence is pending, a line without a mark can change nothing but its source's
last line; that is what lets healthy text be skipped.
"""

from __future__ import annotations

from collections.abc import Container

from mpisweep.diagnosis import exit_reports, lines, logged_errors
from mpisweep.diagnosis.bars import Bars, split_open_line
from mpisweep.diagnosis.cause import Cause
from mpisweep.diagnosis.evidence import Evidence
from mpisweep.diagnosis.exit_reports import ExitReports
from mpisweep.diagnosis.exit_status import LastLine
from mpisweep.diagnosis.lines import Line, LineKind
from mpisweep.diagnosis.seen_errors import STEPS_TO_OUTLIVE, SeenErrors, Writer
from mpisweep.diagnosis.tracebacks import Preamble, Tracebacks

_MAX_WRITERS = 256
_SUMMARY = "torchrun's summary"


class ErrorReader:
    """Finds the errors in one node's log, and names the one that explains its end."""

    def __init__(self) -> None:
        self.words_seen = self.steps_seen = 0  # they rise with such lines, though not for each one
        self._errors = SeenErrors()
        self._reports = ExitReports()
        self._bars = Bars()
        self._tracebacks: dict[Writer, Tracebacks] = {}  # only those under way
        self._last_lines: dict[int | None, LastLine] = {}  # the most recent source last
        # The label of each source's previous line, and what it says of a traceback that follows.
        self._preambles: dict[int | None, tuple[str, Preamble]] = {}
        self._counted: set[int | None] = set()  # sources whose previous line was taken for a step

    def feed(self, text: str, source: int | None = None, wordings: str | None = None) -> None:
        """Reads whole lines of a local process. None is the launcher's, or a mixed stream.

        The `wordings` of the text, or of a block that holds it, only make that quicker.
        """
        if not text:
            return
        if not text.endswith("\n"):
            text += "\n"
        at = 0
        for mark in [*lines.marked_lines(text, wordings or text), len(text)]:
            while at < mark and not self._nothing_pending(source):
                at = self._read_at(text, at, source, marked=False)
            if at < mark:
                self._skip(text, at, mark, source)
            if mark < len(text):
                at = self._read_at(text, mark, source, marked=True)

    def progressed(self, source: int | None = None) -> None:
        """Notes a training step from `source`, which shows that it outlived its errors."""
        if source not in self._counted:
            self._step(Writer(source, ""))
        self._counted.discard(source)
        self._note_last_line(source, LastLine("", True, self._errors.clock))

    @property
    def fatal(self) -> Cause | None:
        """What looks like the dying error of a process that has shown no sign of life since."""
        if not self._errors.items:
            return None
        return self._evidence().fatal()

    def cause(
        self, exit_code: int | None, *, oom_killed: bool | None = None, source: int | None = None
    ) -> Cause | None:
        """Gives the node's root cause, or None if nothing shows that it failed.

        `exit_code` is the launcher's or the first failing worker's, negative for a signal, or None
        if the runner ended the processes. `source` is that worker, if known. `oom_killed` tells
        whether the kernel's count of kills for memory rose meanwhile, or is None if unknown.
        """
        return self._evidence().cause(exit_code, oom_killed, source)

    def _evidence(self) -> Evidence:
        return Evidence(self._errors.items, self._reports, self._last_lines)

    def _nothing_pending(self, source: int | None) -> bool:
        """Tells whether no evidence is pending, so that unmarked lines can be skipped."""
        pending = self._tracebacks or source in self._preambles
        return not pending and self._reports.empty and self._errors.settled

    def _skip(self, text: str, start: int, end: int, source: int | None) -> None:
        """Passes over unmarked lines, looking only for the last step or ordinary output."""
        self._counted.discard(source)
        begin = max(text.rfind("\n", start, end - 1) + 1, start)
        if not self._take_last_line(text[begin : end - 1], source) and begin > start:
            for raw in dict.fromkeys(reversed(text[start : begin - 1].split("\n"))):
                if self._take_last_line(raw, source):
                    break

    def _take_last_line(self, raw: str, source: int | None) -> bool:
        line = lines.parse(raw)
        return self._note_output(source, line, _classify(line))

    def _note_output(self, source: int | None, line: Line, line_kind: LineKind) -> bool:
        """Notes a step or ordinary output as its source's last, and tells whether it was such."""
        if line_kind not in (LineKind.STEP, LineKind.OUTPUT):
            return False
        is_step = line_kind is LineKind.STEP
        self._note_last_line(source, LastLine(line.text, is_step, self._errors.clock))
        return True

    def _read_at(self, text: str, at: int, source: int | None, marked: bool) -> int:
        end = text.index("\n", at)
        raw = text[at:end]
        labels: Container[str] = ()
        if source is None and ": " in raw[:100]:
            labels = self._labels()
        if marked:
            self._read_marked(raw, labels, source)
        else:
            self._read(lines.parse(raw, labels), source, marked=False)
        return end + 1

    def _read_marked(self, raw: str, labels: Container[str], source: int | None) -> None:
        """Reads a line that may hold an error, perhaps straight after an open progress bar."""
        first, *glued = (lines.parse(part, labels) for part in split_open_line(raw))
        self._read(first, source, marked=True)
        for line in glued:
            if first.label:  # a launcher labels only the start of a line
                line = line._replace(label=first.label + line.label, local=first.local)
            self._read(line, source, marked=True)

    def _labels(self) -> set[str]:
        pending = (found.writer for found in self._errors.items if found.steps < STEPS_TO_OUTLIVE)
        return {writer.label for writer in (*self._tracebacks, *pending)}

    def _read(self, line: Line, source: int | None, marked: bool) -> None:
        writer = Writer(source, "")
        if source is None:
            writer = Writer(None, line.label)
        label, preamble = self._preambles.pop(source, ("", Preamble.NONE))
        if label != writer.label:
            preamble = Preamble.NONE
        self._counted.discard(source)
        if source is None and self._reports.in_summary and self._read_summary(line, marked):
            return
        if marked and self._reports.read(line, self._errors.clock):
            self._errors.drop_until(self._reports.restart_at)
            return
        if not self._errors.settled and self._is_redrawn_bar(writer, line):
            self._counted.add(source)  # nor is a sample that it repeats a step
            return
        if self._trace(writer, line, marked, preamble):
            return
        line_kind = _classify(line)
        if line_kind is LineKind.STEP:
            self._step(writer)
            self._counted.add(source)
        else:
            self._read_other(writer, line, line_kind, marked)
        self._note_output(source, line, line_kind)

    def _is_redrawn_bar(self, writer: Writer, line: Line) -> bool:
        if lines.EXCEPTION.match(line.text):
            return False
        return self._bars.is_redrawn(writer, line.text, self._errors.clock)

    def _read_other(self, writer: Writer, line: Line, line_kind: LineKind, marked: bool) -> None:
        """Reads a line that is neither a step, a launcher's report nor part of a traceback."""
        if marked:
            preamble = logged_errors.read_preamble(line.text)
            if preamble is not Preamble.NONE:
                self._preambles[writer.source] = writer.label, preamble
            if error := logged_errors.find_error(line, writer):
                self._errors.add(error)
                return
            if preamble is Preamble.IGNORED:
                return
        if exit_reports.is_launcher_logging(line.text):
            return
        recovery = line_kind is not LineKind.TRAILER and lines.speaks_of_recovery(line.text)
        if recovery and not logged_errors.is_library_warning(line.text):
            self._errors.recovered(writer, line.hooked)
            self._reports.final = False
        if line_kind is LineKind.OUTPUT:
            self._errors.printed(writer)
            self._reports.printed()

    def _read_summary(self, line: Line, marked: bool) -> bool:
        quoted = self._reports.read_summary(line.text)
        if quoted:
            inner = Line(quoted, label="", rank=None, local=None, hooked=False)
            self._trace(Writer(None, _SUMMARY), inner, marked, Preamble.LOGGED)
        return quoted is not None

    def _trace(self, writer: Writer, line: Line, marked: bool, preamble: Preamble) -> bool:
        """Offers the line to its writer's traceback, and tells whether it was part of that."""
        tracebacks = self._tracebacks.pop(writer, None)
        if tracebacks is None:
            if not marked:
                return False
            tracebacks = Tracebacks(writer, self._errors)
        taken = tracebacks.read(line, marked, preamble)
        if not tracebacks.idle:
            if len(self._tracebacks) >= _MAX_WRITERS:
                del self._tracebacks[next(iter(self._tracebacks))]
            self._tracebacks[writer] = tracebacks
        return taken

    def _step(self, writer: Writer) -> None:
        self._errors.stepped(writer)
        self._tracebacks = {
            other: tracebacks
            for other, tracebacks in self._tracebacks.items()
            if tracebacks.survives_step()
        }
        if not self._reports.empty:
            self._reports.steps += 1
            self._reports.final = False
            if self._reports.steps >= STEPS_TO_OUTLIVE:
                self._reports = ExitReports()

    def _note_last_line(self, source: int | None, line: LastLine) -> None:
        self.words_seen += 1
        if line.step:
            self.steps_seen += 1
        self._last_lines.pop(source, None)
        if len(self._last_lines) >= _MAX_WRITERS:
            del self._last_lines[next(iter(self._last_lines))]
        self._last_lines[source] = line


def _classify(line: Line) -> LineKind:
    if exit_reports.is_launcher_logging(line.text):
        return LineKind.TRAILER
    return lines.classify(line.text)
