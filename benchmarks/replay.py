"""Replays published sweeps through the guided search, the grid, random search and Optuna's TPE.

A run is one group under one seed. It succeeds if a launch is within 2% of the group's best time.
Random search and TPE get as many launches as the guided search took in that run. Groups of under
ten rows are left out. It ends with status 1 unless the guided search succeeds in 95% of runs, more
often than TPE, within the budget of launches, and is never 20% off.

    python benchmarks/replay.py FOLDER [--without TABLE...] [--budget 0.15] [--stress] [--leave-out]
"""

import argparse
import random
import sys
from dataclasses import dataclass
from unittest import mock

import optuna
from replay_tables import disturbed, plan_of, read_tables, replay, with_seed

from mpisweep.search.guided import acquisition

WITHIN = 1.02
FEWEST_ROWS = 10
STRESSES = {
    "no peak memory in the logs": {"peaks": False},
    "3% noise, 10% of runs slowed": {"noise": 0.03, "slow": 0.1},
    "10% of runs crash": {"crashes": 0.1},
    "all three": {"peaks": False, "noise": 0.03, "slow": 0.1, "crashes": 0.1},
}
OMISSIONS = {
    "device memory unknown": {"model": {}},
    "weight_bits unknown": {"model": {"device_memory_gib": "gpu_mem_gib", "weight_bits": None}},
    "no prune.memory": {"prune": None},
    "no model": {"model": None},
}
THRESHOLDS = (0.004, 0.006, 0.008, 0.012, 0.02)


@dataclass(frozen=True)
class Run:
    group: str
    seed: int
    rows: list
    launched: list

    @property
    def ratio(self):
        """Its best time over the table's; None where nothing runs."""
        best = min(row.time for row in self.rows)
        if best == float("inf"):
            return None
        return min(row.time for row in self.launched) / best


def searched(groups, seeds, stress=None, **keys):
    """`groups` are swept together, as the groups of one sweep."""
    plan, rows = plan_of([row for group in groups for row in group], **keys)
    for seed in seeds:
        seen = dict(zip(rows, disturbed(list(rows.values()), seed, **(stress or {})), strict=True))
        launched = replay(with_seed(plan, seed), seen)
        for name in (group[0].case["group"] for group in groups):
            own = (
                [row for row in some if row.case["group"] == name]
                for some in (seen.values(), launched)
            )
            yield Run(name, seed, *own)


def each_alone(groups, seeds, stress=None, **keys):
    return [run for group in groups for run in searched([group], seeds, stress, **keys)]


def at_random(run):
    return Run(
        run.group, run.seed, run.rows, random.Random(run.seed).sample(run.rows, len(run.launched))
    )


def distribution(values):
    """Optuna proposes a position among an axis's values."""
    if isinstance(values[0], str):
        return optuna.distributions.CategoricalDistribution(range(len(values)))
    return optuna.distributions.IntDistribution(0, len(values) - 1)


def by_tpe(run):
    """A proposal that isn't among the rows that are left becomes the nearest one that is."""
    axes = {axis for row in run.rows for axis in row.case} - {"dp"}
    if len({row.case["global_batch"] / row.case["micro_batch"] for row in run.rows}) == 1:
        axes.remove("global_batch")
    levels = {
        axis: sorted({row.case.get(axis) for row in run.rows}, key=lambda v: (v is None, v))
        for axis in sorted(axes)
    }
    space = {axis: distribution(values) for axis, values in levels.items() if len(values) > 1}
    left = [
        ({axis: levels[axis].index(row.case.get(axis)) for axis in space}, row) for row in run.rows
    ]
    random.Random(run.seed).shuffle(left)
    startup = max(2, len(run.launched) // 3)
    study = optuna.create_study(
        sampler=optuna.samplers.TPESampler(seed=run.seed, n_startup_trials=startup)
    )
    launched = []
    for _ in run.launched:
        proposal = study.ask(space)
        study.tell(proposal, state=optuna.trial.TrialState.FAIL)
        wanted = proposal.params
        distances = [sum(abs(point[axis] - wanted[axis]) for axis in space) for point, _ in left]
        point, row = left.pop(distances.index(min(distances)))
        study.add_trial(
            optuna.trial.create_trial(params=point, distributions=space, value=row.time)
        )
        launched.append(row)
    return Run(run.group, run.seed, run.rows, launched)


def success(runs):
    ratios = [run.ratio for run in runs if run.ratio]
    return sum(ratio <= WITHIN for ratio in ratios) / len(ratios)


def share(runs):
    return sum(len(run.launched) for run in runs) / sum(len(run.rows) for run in runs)


def show(label, runs):
    worst = max((run for run in runs if run.ratio), key=lambda run: run.ratio)
    mean_share = sum(share([run]) for run in runs) / len(runs)
    behind = f"{worst.ratio - 1:+.1%}"
    if worst.ratio == float("inf"):
        behind = "nothing ran"
    figures = f"{share(runs):9.1%}{mean_share:11.1%}{success(runs):11.1%}"
    print(f"{label:38}{figures}  {behind} ({worst.group})", flush=True)


def left_out(tables, seeds, budget):
    """Scores each table with the lowest stopping threshold that keeps the others in the budget."""
    tried = {}
    for threshold in THRESHOLDS:
        with mock.patch.object(acquisition, "STOP_THRESHOLD", threshold):
            tried[threshold] = {
                name: each_alone(groups, seeds, search="guided") for name, groups in tables.items()
            }
    for name in tables:
        for threshold in THRESHOLDS:
            runs = tried[threshold]
            if share([run for other in tables if other != name for run in runs[other]]) <= budget:
                break
        show(f"  {name} left out ({threshold})", runs[name])
        yield from runs[name]


def show_stresses(tables, seeds):
    groups = [group for table in tables.values() for group in table]
    for label, stress in STRESSES.items():
        show(f"  {label}", each_alone(groups, seeds, stress, search="guided"))
    for label, keys in OMISSIONS.items():
        show(f"  {label}", each_alone(groups, seeds, search="guided", **keys))
    together = [searched(table, seeds, search="guided") for table in tables.values()]
    show("  a table's groups in one sweep", [run for runs in together for run in runs])


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("folder", help="of tables, as docs/internals/search.md describes them")
    parser.add_argument("--without", nargs="+", default=[], metavar="TABLE")
    parser.add_argument("--budget", type=float, default=0.15, help="the share of launches allowed")
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument(
        "--stress", action="store_true", help="also with noise, crashes and less knowledge"
    )
    parser.add_argument(
        "--leave-out", action="store_true", help="also with each table left out in turn"
    )
    given = parser.parse_args()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    seeds = range(given.seeds)
    tables = {}
    for name, table in read_tables(given.folder).items():
        large = [rows for rows in table.values() if len(rows) >= FEWEST_ROWS]
        if large and name not in given.without:
            tables[name] = large
    groups = [group for table in tables.values() for group in table]
    if not groups:
        parser.error(f"{given.folder} holds no table")
    print(f"{len(groups)} groups, {sum(map(len, groups))} rows, {given.seeds} seeds")
    print(f"{'':38}{'launches':>9}{'by group':>11}{'within 2%':>11}  worst run")
    show("exhaustive", each_alone(groups, [0], prune=None))
    show("out-of-memory pruning alone", each_alone(groups, [0]))
    guided = each_alone(groups, seeds, search="guided")
    tpe = [by_tpe(run) for run in guided]
    show("random", [at_random(run) for run in guided])
    show("Optuna's TPE", tpe)
    show("guided", guided)
    if given.leave_out and len(tables) > 1:
        show("  each table left out", list(left_out(tables, seeds, given.budget)))
    if given.stress:
        show_stresses(tables, seeds)
    is_close = success(guided) >= 0.95 and all(run.ratio <= 1.2 for run in guided if run.ratio)
    return not (is_close and share(guided) <= given.budget and success(guided) > success(tpe))


if __name__ == "__main__":
    sys.exit(main())
