"""Replays learning-rate sweeps through the guided search, random search and Optuna's TPE and GP.

A run is one group under one seed. It succeeds if a launch is within 0.1% of the group's best loss.
It ends with status 1 unless, from 12 launches, 93% of the runs on left-out groups succeed.

    python benchmarks/learning_rates.py FOLDER [--seeds 5] [--no-peers]
"""

import argparse
import itertools
import math
import random
import statistics
import sys
import time
import warnings
from unittest import mock

from loss_tables import Run, plan_of, read_groups

from mpisweep.base.status import Status
from mpisweep.search.guided import loss_model
from mpisweep.search.registry import search_for
from mpisweep.search.strategy import Backlog

WITHIN = 1.001
LAUNCHES = 12
AXES = ("lr", "batch")
OTHER_SOURCES = ("tinker_lora", "nmtlc_lora", "epfml")
CONSTANTS = {"CEILING": (0.03, 0.06), "SURFACE_SCALE": (0.2, 0.35), "BOWL_SCALE": (0.15, 0.5)}


def guided(runs, seed, launches=LAUNCHES):
    """Gives the runs that the search launches. With `launches` None, it decides when to stop."""
    settings = {"strategy": "guided", "seed": seed}
    if launches:
        settings["max_trials"] = launches
    plan, run_of = plan_of(runs, search=settings)
    return [run_of[trial.id] for trial in _launches(plan, run_of)]


def _launches(plan, run_of):
    search = search_for(plan)
    search.begin(Backlog(open=list(plan.trials)))
    while trial := search.ask(lambda _: True):
        yield trial
        loss = run_of[trial.id].loss
        if math.isfinite(loss):
            search.tell(trial, Status.OK, {"loss": loss})
        else:
            search.tell(trial, Status.FAILED, {})
        search.settle()


def at_random(runs, seed):
    return random.Random(seed).sample(runs, LAUNCHES)


def by_optuna(sampler_name):
    """It proposes logarithms, and gets the nearest run that is left, with the loss capped."""
    import optuna

    optuna.logging.set_verbosity(optuna.logging.ERROR)
    warnings.simplefilter("ignore", optuna.exceptions.ExperimentalWarning)

    def search(runs, seed):
        left = [({axis: math.log(run.case[axis]) for axis in AXES}, run) for run in runs]
        columns = {axis: [point[axis] for point, _ in left] for axis in AXES}
        between = optuna.distributions.FloatDistribution
        space = {axis: between(min(column), max(column)) for axis, column in columns.items()}
        cap = 1.06 * min(run.loss for run in runs)  # a favour: the guided search isn't told this
        sampler = getattr(optuna.samplers, sampler_name)(seed=seed, n_startup_trials=4)
        study = optuna.create_study(sampler=sampler)
        launched = []
        for _ in range(LAUNCHES):
            proposal = study.ask(space)
            study.tell(proposal, state=optuna.trial.TrialState.FAIL)
            wanted = [proposal.params[axis] for axis in AXES]
            distances = [math.dist(point.values(), wanted) for point, _ in left]
            point, run = left.pop(distances.index(min(distances)))
            loss = min(run.loss, cap)
            study.add_trial(
                optuna.trial.create_trial(params=point, distributions=space, value=loss)
            )
            launched.append(run)
        return launched

    return search


def outcomes(search, groups, seeds):
    """Gives each run's group, its best loss over the group's, and its launches."""
    found = []
    for name, runs in groups.items():
        best = min(run.loss for run in plan_of(runs)[1].values())
        for seed in seeds:
            launched = search(runs, seed)
            found.append((name, min(run.loss for run in launched) / best, len(launched)))
    return found


def success(found):
    return statistics.mean(ratio <= WITHIN for _, ratio, _ in found)


def left_out(groups, seeds):
    """Scores each model's groups with the constants that do best on the other models'."""
    tried = []
    for values in itertools.product(*CONSTANTS.values()):
        with mock.patch.multiple(loss_model, **dict(zip(CONSTANTS, values, strict=True))):
            tried.append(outcomes(guided, groups, seeds))
    scored = []
    for model in sorted({_model(name) for name in groups}):
        others = [success([one for one in found if _model(one[0]) != model]) for found in tried]
        scored += [one for one in tried[others.index(max(others))] if _model(one[0]) == model]
    return scored


def _model(group):
    return group.rpartition("-")[0]


def show(label, found):
    launches = statistics.mean(count for _, _, count in found)
    worst = max(ratio for _, ratio, _ in found) - 1
    print(f"{label:42}{launches:9.1f}{success(found):13.1%}{worst:+11.2%}", flush=True)


def slowest_decision():
    """Times 150 decisions among 10,000 made-up points on four axes."""
    noise = random.Random(0)
    runs = []
    for steps in itertools.product(range(10), repeat=4):
        case = {axis: 2**step for axis, step in zip("abcd", steps, strict=True)}
        runs.append(Run(case, 2 + 0.002 * math.dist(steps, (3, 6, 2, 7)) ** 2 + noise.random() / 5))
    plan, run_of = plan_of(runs, search="guided")
    with mock.patch("mpisweep.search.guided.loss_acquisition.STOP_THRESHOLD", 0):
        times = [time.process_time() for _ in itertools.islice(_launches(plan, run_of), 150)]
    return max(after - before for before, after in itertools.pairwise(times))


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("folder", help="of tables, as docs/internals/search.md describes them")
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--no-peers", action="store_true", help="leave out Optuna, which is slow")
    given = parser.parse_args()
    groups = read_groups(given.folder, "steplaw")
    seeds = range(given.seeds)
    print(f"steplaw: {len(groups)} groups, {given.seeds} seeds")
    print(f"{'':42}{'launches':>9}{'within 0.1%':>13}{'worst run':>11}")
    show("guided", outcomes(guided, groups, seeds))
    show("  from 8", outcomes(lambda runs, seed: guided(runs, seed, 8), groups, seeds))
    for source in ("steplaw", *OTHER_SOURCES):
        tables = read_groups(given.folder, source)
        found = outcomes(lambda runs, seed: guided(runs, seed, None), tables, seeds)
        size = statistics.mean(len(plan_of(runs)[1]) for runs in tables.values())
        show(f"  until it stops: {source}, of {size:.0f}", found)
    held_out = left_out(groups, seeds)
    show("  each model left out", held_out)
    show("random, under 1,000 seeds", outcomes(at_random, groups, range(1000)))
    if not given.no_peers:
        show("Optuna's TPE", outcomes(by_optuna("TPESampler"), groups, seeds))
        show("Optuna's GP", outcomes(by_optuna("GPSampler"), groups, seeds))
    seconds = slowest_decision()
    print(f"the slowest decision among 10,000 points took {seconds:.2f} s")
    return success(held_out) < 0.93 or seconds >= 1


if __name__ == "__main__":
    sys.exit(main())
