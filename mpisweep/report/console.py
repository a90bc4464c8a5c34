"""What a running sweep prints: one flushed line for each event, then a table."""

from __future__ import annotations

import contextlib
import shlex
import time
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from mpisweep.core.events import Ended, Event, Launched, Ruled, RunBegan, RunEnded
from mpisweep.core.history import History, Record
from mpisweep.core.status import KEPT, ExitStatus, Status
from mpisweep.core.values import span
from mpisweep.report.ranking import mixtures, rank
from mpisweep.report.table import counts, number, printable, render_groups, short_path

_FINAL_ROWS = 40


class Console:
    def __init__(self, history: History, root: Path) -> None:
        self._history, self._root = history, root
        self._left: set[str] = set()
        self._total = 0
        self._spent_s, self._trials_run = 0.0, 0
        self._first_with: dict[str, str] = {}  # an error, to the first trial that showed it
        self._ending = RunEnded(ExitStatus.FINISHED)
        self._last_failure = ""

    def _print(self, lines: Iterable[str]) -> None:
        with contextlib.suppress(OSError, ValueError):  # a closed pipe must not end the sweep
            print("\n".join(lines), flush=True)

    def say(self, line: str) -> None:
        self._print([f"{time.strftime('%H:%M:%S')} {printable(line)}"])

    def begin(
        self, run: RunBegan, events: Sequence[Event], warnings: Iterable[str], to_run: set[str]
    ) -> None:
        records = self._history.current()
        self._left, self._total = set(to_run), len(records)
        self.say(
            f"{self._history.plan.name}: {self._total} trial(s) on {run.nodes} node(s); "
            f"output in {short_path(self._root)}"
        )
        finished = [r for r in records if r.trial.trial not in to_run and r.status in KEPT]
        if len(self._history.runs) > 1:
            self.say(
                f"resuming: {len(finished)} finished ({counts(finished) or 'none'}), {len(to_run)} to go"
            )
        for record in finished:
            if record.ended and record.ended.wall_s:
                self._spent_s, self._trials_run = self._spent_s + record.ended.wall_s, self._trials_run + 1
        for warning in warnings:
            self.say(f"warning: {warning}")
        self.show([event for event in events if isinstance(event, (Ruled, Ended))], [])

    def show(self, events: Sequence[Event], notes: Iterable[str]) -> None:
        """Verdicts come first, then what they settled, the notes, and what starts next."""
        for event in events:
            if isinstance(event, Ended):
                self._ended(event)
            elif isinstance(event, RunEnded):
                self._ending = event
        rulings = [
            event for event in events if isinstance(event, Ruled) and event.status is not Status.PENDING
        ]
        self._left.difference_update(ruling.trial for ruling in rulings)
        for (status, reason), count in Counter((ruling.status, ruling.reason) for ruling in rulings).items():
            self._line(status, f"{count} trial(s): {reason}")
        for note in notes:
            self.say(note)
        for event in events:
            if isinstance(event, Launched):
                again = f" (attempt {event.attempt})" if event.attempt > 1 else ""
                self._line("start", self._history.records[event.trial].trial.name + again)

    def _line(self, word: str, rest: str) -> None:
        done = str(self._total - len(self._left)).rjust(len(str(self._total)))
        self.say(f"[{done}/{self._total}] {word:<7} {rest}")

    def _ended(self, event: Ended) -> None:
        record = self._history.records[event.trial]
        as_it_ended = replace(record, ended=replace(event, final=True), ruling=None)
        status, name = as_it_ended.status, record.trial.name
        self._spent_s += event.wall_s or 0
        facts = [f"{span(event.wall_s)} {event.start}"] if event.wall_s is not None else []
        if not event.final:
            facts.append("trying again" if status is Status.INFRA else "trying again cold")
        elif status is not Status.INTERRUPTED:
            self._left.discard(event.trial)
            self._trials_run += 1
            if self._left:
                facts.append(f"about {span(self._spent_s / self._trials_run * len(self._left))} left")
        parts = [name, self._outcome(as_it_ended), f"({', '.join(facts)})" if facts else ""]
        self._line(status, "  ".join(filter(None, parts)))

    def _outcome(self, record: Record) -> str:
        """Its objective, or its reason. An error is spelt out only the first time."""
        plan, name = record.plan, record.trial.name
        if record.status is Status.OK:
            shown = [plan.objective] if plan.objective else plan.metrics[:3]
            return "  ".join(f"{key}={number(record.metrics[key])}" for key in shown if key in record.metrics)
        if record.status is not Status.FAILED:
            return record.reason
        self._last_failure = record.trial.trial
        error = record.reason.split(": ", 1)[-1]  # without its host
        if error not in self._first_with:
            self._first_with[error] = name
            return record.reason
        first = self._first_with[error]
        return "the same error again" if first == name else f"the same error as {first}"

    def finish(self, faulty_hosts: Mapping[str, int]) -> None:
        records, plan, ending = self._history.current(), self._history.plan, self._ending
        folder = shlex.quote(short_path(self._root))
        lines = ["", *render_groups(rank(records, plan), plan, self._root, most=_FINAL_ROWS)]
        lines += [f"warning: {warning}" for warning in mixtures(records)]
        lines += [f"warning: {host} caused {count} infra faults" for host, count in faulty_hosts.items()]
        if self._last_failure:
            lines.append(f"the last failure's output: mpisweep logs {folder} {self._last_failure}")
        lines.append(f"all trials: mpisweep results {folder}")
        if ending.exit_status == ExitStatus.STOPPED:
            lines.append(f"stopped with work left ({counts(records)}); run it again to go on")
        elif ending.reason:
            lines.append(f"gave up: {ending.reason} ({counts(records)}); mend that, and add --rerun failed")
        else:
            lines.append(
                f"finished{'' if ending.exit_status == 0 else ' with no ok trial'}: {counts(records)}"
            )
        self._print(lines)
