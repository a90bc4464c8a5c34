"""All that one node learns from its log: samples, progress, the sweep's own phrases, and errors."""

from __future__ import annotations

from mpisweep.base.secrets import Secrets
from mpisweep.base.status import Status
from mpisweep.diagnosis import Cause, ErrorReader, Weight
from mpisweep.diagnosis.cause import one_line
from mpisweep.diagnosis.health import Health
from mpisweep.diagnosis.wordings import wordings
from mpisweep.metrics.matching import Match, SlowPattern
from mpisweep.metrics.source import SampleReader
from mpisweep.spec.sweep import Watch


def slow_pattern_cause(error: SlowPattern) -> Cause:
    return Cause(Status.FAILED, Weight.SPECIFIC, f"{error} Then add --rerun failed", "slow-pattern")


class LogScanner:
    """Hands each block of the log to the readers of samples, phrases and errors."""

    def __init__(self, samples: SampleReader, watch: Watch, secrets: Secrets | None = None) -> None:
        self._mask = (secrets or Secrets()).mask  # for the readers that cut and quote lines
        self._progress = watch.matchers("progress")
        self._phrases = watch.matchers(*watch.phrases)
        self._gave_up = False  # on the sweep's patterns, since one was too slow
        self.samples = samples
        self.errors = ErrorReader()
        self.health = Health()
        self.pulse = self.health.pulse
        self.marks = 0  # matches of `watch.progress`
        self.phrase: Cause | None = None
        self.done = False

    def feed(self, block: str, source: int | None) -> None:
        """Reads whole lines, and tells the error reader where training last made a step."""
        stepped = 0
        try:
            if not self._gave_up:
                stepped = self._match(block, source)
        except SlowPattern as error:
            self._gave_up = True
            self.phrase = self.phrase or slow_pattern_cause(error)
        masked = self._mask(block)
        words = wordings(masked)
        self.health.feed(masked, source, words)
        if stepped:
            self.pulse.sampled(self._mask(block[block.rfind("\n", 0, stepped - 1) + 1 : stepped]))
            self.errors.feed(self._mask(block[:stepped]), source, words)
            self.errors.progressed(source)
        self.errors.feed(self._mask(block[stepped:]), source, words)

    def _match(self, block: str, source: int | None) -> int:
        """Applies the sweep's patterns, and returns where the last line with progress ends."""
        stepped = self.samples.feed(block, source)
        for _, matcher in self._progress:
            for _, end in matcher.find(block):
                self.marks += 1
                stepped = max(stepped, end)
        if not self.done and self.phrase is None:
            self._find_phrase(block)
        return stepped

    def _find_phrase(self, block: str) -> None:
        """Notes the first line with a phrase. On one line, kinds rank as `watch.phrases` does."""
        found: list[tuple[int, str, Match]] = []
        for kind, matcher in self._phrases:
            for match, line_end in matcher.find(block)[:1]:
                found.append((line_end, kind, match))
        if not found:
            return
        _, kind, match = min(found, key=lambda candidate: candidate[0])
        if kind == "done":
            self.done = True
            return
        line = one_line(self._mask(match.string))
        self.phrase = Cause(Status(kind), Weight.SPECIFIC, line, f"watch.{kind}")
