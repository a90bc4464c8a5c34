"""Times a sweep of real trainers, for the rows that set it beside cold starts."""

import itertools
import shutil
import statistics
import time

from rows.common import finish


def swept(sweep, **how):
    """The time of the whole sweep, that of each further trial, and each trial's losses."""
    shutil.rmtree(sweep.out, ignore_errors=True)
    began = time.monotonic()
    finish(sweep.start(**how))
    seconds = time.monotonic() - began
    rows = sweep.rows()
    starts = {(row["status"], row["start"], row["attempts"]) for row in rows}
    assert starts == {("ok", "warm", 1)}, sweep.runs[-1].output
    ends = [event["time"] for event in sweep.journal() if event["event"] == "ended"]
    further = statistics.median(later - earlier for earlier, later in itertools.pairwise(ends))
    return seconds, further, [row["samples"]["loss"] for row in rows]


def halves(trials):
    middle = len(trials) // 2
    return trials[:middle], trials[middle:]


def count_different(losses, sweeps):
    """Counts the trials whose losses are not the same in every sweep."""
    trials = zip(losses, *sweeps, strict=True)
    return sum(any(other != cold for other in ours) for cold, *ours in trials)
