"""What a running sweep prints: a flushed line for each event, a heartbeat, then a table."""

from __future__ import annotations

import contextlib
import itertools
import time
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from mpisweep.base.durations import span
from mpisweep.base.status import KEPT, ExitStatus, Status
from mpisweep.base.values import describe
from mpisweep.history.events import CONFIRM, Ended, Event, Launched, Ruled, RunBegan, RunEnded
from mpisweep.history.record import Run
from mpisweep.history.replay import History
from mpisweep.report.narration import Narrator, closing_lines
from mpisweep.report.text import counts, printable, short_path
from mpisweep.results.progress import UNFINISHED, Pace
from mpisweep.scheduler.messages import Progress

if TYPE_CHECKING:
    from mpisweep.report.live import Display

HEARTBEAT_S = 60.0
_REDRAW_S = 0.5
_DISPLAY_ROWS = 8


@dataclass
class _Running:
    launched: Launched
    since: float
    samples: int = 0


class Console:
    """Rank 0 tells this of each event, once the history holds it."""

    def __init__(self, history: History, root: Path) -> None:
        self._history = history
        self._root = root
        self._narrator = Narrator(history)
        self._pace = Pace(total=0, left=set())
        self._running: dict[tuple[str, int], _Running] = {}  # by trial and attempt
        self._ending = RunEnded(ExitStatus.FINISHED)
        self._walltime_ends_at: float | None = None
        self._display: Display | None = None
        self._shown_at = time.monotonic()
        self._best: list[str] | None = None  # None when it has to be found anew

    @contextlib.contextmanager
    def live(self) -> Iterator[None]:
        """Keeps a progress display at the foot of the terminal meanwhile."""
        from mpisweep.report.live import Display

        display = Display()
        self._display = display
        try:
            yield
        finally:
            self._display = None
            with contextlib.suppress(OSError, ValueError):
                display.close()

    def begin(
        self, run: RunBegan, events: Sequence[Event], warnings: Iterable[str], to_run: set[str]
    ) -> None:
        """Says what this run will do, and what was decided as it started."""
        records = self._history.current()
        self._pace = Pace(total=len(records), left=set(to_run))
        opening = (
            f"{self._history.plan.name}: {len(records)} trial(s) on {run.nodes} node(s); "
            f"output in {short_path(self._root)}"
        )
        if run.walltime_s is not None:
            opening += f"; {span(max(run.walltime_s, 0))} of walltime left"
            self._walltime_ends_at = time.monotonic() + run.walltime_s
        self.say(opening)
        if len(self._history.runs) > 1:
            kept = [record for record in records if record.status in KEPT]
            finished = [record for record in kept if record.trial.trial not in to_run]
            statuses = counts(finished) or "none"
            self.say(f"resuming: {len(finished)} finished ({statuses}), {len(to_run)} to go")
        for warning in warnings:
            self.say(f"warning: {warning}")
        self.show(list(filter(_is_news_at_start, events)), [])

    def show(self, events: Sequence[Event], notes: Iterable[str]) -> None:
        """Prints the verdicts first, then what they settled, the notes, and what starts next."""
        for event in events:
            if isinstance(event, Ended):
                self._show_verdict(event)
            elif isinstance(event, RunEnded):
                self._ending = event
        self._show_rulings(event for event in events if isinstance(event, Ruled))
        for note in notes:
            self.say(note)
        for event in events:
            if isinstance(event, Launched):
                self._show_launch(event)

    def hear(self, reports: Iterable[Progress]) -> None:
        """Notes how many samples the running attempts have."""
        for report in reports:
            if running := self._running.get(report.key):
                running.samples = max(running.samples, report.longest_series)

    def tick(self) -> None:
        """Redraws the display. Without one, it says what runs after a long silence."""
        now = time.monotonic()
        interval = _REDRAW_S if self._display else HEARTBEAT_S
        if now < self._shown_at + interval:
            return
        self._shown_at = now
        running = self._describe_running(now)
        left = self._time_left()
        if self._walltime_ends_at:
            left.append(f"walltime {span(max(self._walltime_ends_at - now, 0))}")
        if self._display is None:
            self._progress_line(Status.RUNNING, _with_facts("; ".join(running), left))
            return
        if self._best is None:
            self._best = self._narrator.best_so_far()[-_DISPLAY_ROWS:]
        lines = [f"running: {attempt}" for attempt in running]
        lines += [f"best:    {winner}" for winner in self._best]
        with contextlib.suppress(OSError, ValueError):
            self._display.show(
                self._pace.done, self._pace.total, ", ".join(left), map(printable, lines)
            )

    def say(self, line: str) -> None:
        self._print([f"{time.strftime('%H:%M:%S')} {printable(line)}"])

    def finish(self, faulty_hosts: Mapping[str, int]) -> None:
        """Prints the final table, and how the run ended."""
        lines = closing_lines(
            self._history,
            self._root,
            ending=self._ending,
            faulty_hosts=faulty_hosts,
            last_failure=self._narrator.last_failure,
        )
        self._print(lines)

    def _print(self, lines: Iterable[str]) -> None:
        with contextlib.suppress(OSError, ValueError):  # a closed pipe must not end the sweep
            if self._display:
                self._display.print("\n".join(lines))
            else:
                print("\n".join(lines), flush=True)
                self._shown_at = time.monotonic()

    def _progress_line(self, word: str, rest: str) -> None:
        total = str(self._pace.total)
        done = str(self._pace.done).rjust(len(total))
        self.say(f"[{done}/{total}] {word:<7} {rest}")

    def _show_launch(self, event: Launched) -> None:
        self._running[event.trial, event.attempt] = _Running(event, since=time.monotonic())
        name = self._narrator.name(event)
        tries = self._history.records[event.trial].run_of(event.attempt).tries
        if tries > 1:
            name += f" (attempt {tries})"
        self._progress_line("start", name)

    def _show_rulings(self, rulings: Iterable[Ruled]) -> None:
        """Prints one line for all the trials that were pruned or skipped for one reason."""
        alike: Counter[tuple[Status, str]] = Counter()
        for ruling in rulings:
            if ruling.status is not Status.PENDING:
                self._pace.left.discard(ruling.trial)
                alike[ruling.status, ruling.reason] += 1
        for (status, reason), count in alike.items():
            self._progress_line(status, f"{count} trial(s): {reason}")

    def _show_verdict(self, event: Ended) -> None:
        record = self._history.records[event.trial]
        running = self._running.pop((event.trial, event.attempt), None)
        launched = (running or record.run_of(event.attempt)).launched
        run = Run(launched, replace(event, final=True))
        status = run.outcome(self._history.plan)
        self._best = None
        facts = []
        if event.wall_s is not None:
            self._pace.attempt_ended(started_at=time.monotonic() - event.wall_s)
            facts.append(f"{span(event.wall_s)} {event.start}")
        if event.fallback_to:
            facts.append(f"trying again with {describe(event.fallback_to)}")
        elif not event.final and status in (Status.INFRA, Status.INTERRUPTED):
            facts.append("trying again")
        elif not event.final:
            facts.append("trying again cold")
        elif self._finishes_its_trial(launched):
            self._pace.trial_finished(event.trial, now=time.monotonic())
            facts += self._time_left()
        parts = [self._narrator.name(launched), self._narrator.outcome(run)]
        self._progress_line(status, _with_facts("  ".join(filter(None, parts)), facts))

    def _finishes_its_trial(self, launched: Launched) -> bool:
        if launched.role == CONFIRM or launched.trial not in self._pace.left:
            return False
        return self._history.records[launched.trial].status not in UNFINISHED

    def _describe_running(self, now: float) -> list[str]:
        lines = []
        for attempt in itertools.islice(self._running.values(), _DISPLAY_ROWS):
            line = f"{self._narrator.name(attempt.launched)} for {span(now - attempt.since)}"
            if attempt.samples:
                line += f", {attempt.samples} samples"
            lines.append(line)
        if len(self._running) > _DISPLAY_ROWS:
            lines.append(f"{len(self._running) - _DISPLAY_ROWS} more")
        return lines

    def _time_left(self) -> list[str]:
        if not self._pace.time_left_s:
            return []
        return [f"up to {span(self._pace.time_left_s)} left"]


def _is_news_at_start(event: Event) -> bool:
    """Whether it is a ruling, or the verdict on an attempt that a dead run left open."""
    if isinstance(event, Ended):
        return event.status is not Status.OK
    return isinstance(event, Ruled)


def _with_facts(line: str, facts: Sequence[str]) -> str:
    if not facts:
        return line
    return f"{line}  ({', '.join(facts)})"
