"""Builds sweeps of noisy measurements in memory, and puts them through `compare`'s gate."""

import math
import statistics

from mpisweep.base.status import Status
from mpisweep.history.events import Ended, Launched, Planned, TrialDefined
from mpisweep.history.record import Record, Run
from mpisweep.results.comparison import compare
from mpisweep.results.selection import Results

WARMUP = 2


def step_times(rng, true, noise, memory, steps=50):
    """Gives a slow start, then correlated noise with a slow step now and then."""
    deviation = rng.gauss(0, noise)
    times = [true * 4, true * 1.5]
    for _ in range(steps):
        deviation = memory * deviation + rng.gauss(0, noise * math.sqrt(1 - memory**2))
        times.append(true * math.exp(deviation))
        if rng.random() < 0.02:
            times[-1] *= rng.uniform(1.5, 4)
    return times


def _results(label, runs_of_trials):
    plan = Planned("s", [], {}, ["t"], "t", repeats=len(runs_of_trials[0]))
    records = []
    for n, values in enumerate(runs_of_trials):
        record = Record(TrialDefined(str(n), str(n), {"n": n}, {}, 1, 1), plan)
        launched = Launched(str(n), 1, "", [], "", [1, 1])
        for repeat, value in enumerate(values):
            ended = Ended(str(n), 1, Status.OK, "", "", metrics={"t": value})
            record.runs[repeat] = Run(launched, ended)
        record.update()
        records.append(record)
    return Results(label, "", plan, records, [])


def of_repeats(old, new):
    """Compares two sweeps, each given as every trial's runs."""
    return compare(_results("old", old), _results("new", new), lambda *_: {})


def of_samples(old, new, reduce=statistics.median):
    """Compares two sweeps, each given as every trial's step times."""
    steps = {"old": old, "new": new}
    sides = [_results(side, [[reduce(one[WARMUP:])] for one in steps[side]]) for side in steps]
    return compare(*sides, lambda side, record: {"t": steps[side.label][record.trial.point["n"]]})


def tripped(comparison, tolerance):
    return [change.point["n"] for change in comparison.regressions(tolerance)]
