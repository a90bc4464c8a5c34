"""Replays published loss curves under `early_stop.diverged` and `early_stop.hopeless`.

A sweep is one group's runs in a random order, judged after every sample by the real rules. It keeps
a winner if the best run that finished is within 0.5% of the group's best. It ends with status 1
unless, on groups that are left out, 30% of the steps are saved and 95% of sweeps keep one.

    python benchmarks/curves.py FOLDER [--orders 20]
"""

import argparse
import itertools
import math
import random
import statistics
import sys
from array import array
from unittest import mock

from loss_tables import plan_of, read_groups

from mpisweep.base.status import Status
from mpisweep.history.events import Ended, Launched
from mpisweep.history.replay import History
from mpisweep.metrics import forecast
from mpisweep.metrics.curves import curve_of
from mpisweep.metrics.samples import Series
from mpisweep.scheduler.curve_stop import CurveStopper, with_curve
from mpisweep.scheduler.resume import plan_events

SOURCES = {"epfml": "last", "nmtlc_lora": "min", "stepback": "last"}  # to `reduce`
WITHIN = 1.005
CONSTANTS = {"NOISE_ALLOWANCE": (3.0, 1.65, 0.0), "LEVEL_POINTS": (3, 1)}


class Group:
    """One group's runs, with all that their nodes would report."""

    def __init__(self, runs, reduce, **rules):
        self.plan, run_of = plan_of(runs, reduce, early_stop=rules)
        metric = self.plan.sweep.metrics.measured["loss"]
        history = History()
        for event in plan_events(self.plan, history):
            history.apply(event)
        self.reports = {}
        for trial_id, run in run_of.items():
            so_far = [_series(run.curve[: count + 1]) for count in range(len(run.curve))]
            self.reports[trial_id] = [curve_of(metric, series, 0) for series in so_far]
            history.apply(Launched(trial_id, 1, "", [], "gpu", [1, 1]))
            history.apply(self._ending(trial_id, so_far[-1].samples()))
        self.records = history.records
        self.steps = sum(map(len, self.reports.values()))
        self.best = min(map(self.loss, self.plan.trials))

    def _ending(self, trial_id, samples):
        metrics = self.plan.sweep.metrics
        measured = metrics.reduce({"loss": samples})
        ended = Ended(trial_id, 1, Status.OK, "", "", metrics=measured, digests=metrics.digests())
        return with_curve(self.plan.sweep, ended, {"loss": samples})

    def loss(self, trial):
        return self.records[trial.id].metrics.get("loss", math.inf)

    def sweep(self, seed):
        """Gives the share of the steps that is saved, and the trials that finish."""
        stopper = CurveStopper(self.plan)
        saved = 0
        finished = []
        for trial in random.Random(seed).sample(self.plan.trials, len(self.plan.trials)):
            reports = self.reports[trial.id]
            for count, curve in enumerate(reports[:-1], 1):
                if stopper.judge(trial, "gpu", {"loss": curve}, may_cut=True):
                    saved += len(reports) - count
                    break
            else:
                stopper.learn(trial, self.records[trial.id])
                finished.append(trial)
        return saved / self.steps, finished


def _series(curve):
    steps, losses = zip(*curve, strict=True)
    return Series(array("d", losses), array("q", steps))


def replayed(groups, orders, within=WITHIN):
    """Gives each group's shares: of the steps saved, and of the sweeps that keep a winner."""
    figures = {}
    for key, group in groups.items():
        sweeps = [group.sweep(seed) for seed in range(orders)]
        kept = [min(map(group.loss, finished)) <= within * group.best for _, finished in sweeps]
        figures[key] = statistics.mean(saved for saved, _ in sweeps), statistics.mean(kept)
    return figures


def means(pairs):
    return [statistics.mean(column) for column in zip(*pairs, strict=True)]


def left_out(tried, part):
    """Scores each group with the constants that save most on the rest, and keep 99% of winners."""
    scored = {}
    for key in tried[0]:
        merits = []
        for figures in tried:
            saved, kept = means(pair for other, pair in figures.items() if part(other) != part(key))
            merits.append((min(kept, 0.99), saved))
        scored[key] = tried[merits.index(max(merits))][key]
    return scored


def show(label, figures):
    """Prints each source's means, and returns those over all groups."""
    columns = [means(pair for key, pair in figures.items() if key[0] == one) for one in SOURCES]
    columns.append(means(figures.values()))
    cells = "".join(f"{saved:10.0%} ->{kept:7.1%}" for saved, kept in columns)
    print(f"{label:24}{cells}", flush=True)
    return columns[-1]


def groups_of(folder, **rules):
    """Gives the groups by their source and name."""
    return {
        (source, name): Group(runs, reduce, **rules)
        for source, reduce in SOURCES.items()
        for name, runs in read_groups(folder, source).items()
    }


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("folder", help="of tables, as docs/internals/search.md describes them")
    parser.add_argument("--orders", type=int, default=20)
    given = parser.parse_args()
    print(f"{'steps saved -> kept':24}" + "".join(f"{name:>20}" for name in [*SOURCES, "all"]))
    show("diverged alone", replayed(groups_of(given.folder, diverged=True), orders=1))
    groups = groups_of(given.folder, diverged=True, hopeless=True)
    show("both rules", replayed(groups, given.orders))
    show("  the very best kept", replayed(groups, given.orders, within=1))
    tried = []
    for values in itertools.product(*CONSTANTS.values()):
        with mock.patch.multiple(forecast, **dict(zip(CONSTANTS, values, strict=True))):
            tried.append(replayed(groups, given.orders))
            show(f"  constants {values}", tried[-1])
    saved, kept = show("each group left out", left_out(tried, lambda key: key))
    show("each source left out", left_out(tried, lambda key: key[0]))
    return saved < 0.3 or kept < 0.95


if __name__ == "__main__":
    sys.exit(main())
