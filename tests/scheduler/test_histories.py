"""After any history of edits and interruptions, the table is a fresh run's, or it says why not.

MPISWEEP_HISTORIES=5000 tries more histories than the suite does.
"""

import os
import random

import pytest

from mpisweep.base.status import KEPT, Status
from mpisweep.scheduler.doubts import Auditor
from support.fresh_tables import Reference
from support.histories import EDITS, NODES, Folder, plan_for, sweep_with

HISTORIES = int(os.environ.get("MPISWEEP_HISTORIES", 30))


def draw_history(seed):
    """Gives the runs of a history: each has an edit, and the options that it is run with."""
    draw = random.Random(seed)
    sizes = [draw.randint(6, 20), *draw.choices([0, 1, 2, 3, 5], k=draw.randint(1, 4))]
    runs = []
    for size in sizes:
        edit = {key: draw.choice(EDITS[key]) for key in draw.sample(sorted(EDITS), size)}
        mishaps = {
            "nodes": NODES - 1,
            "rerun": draw.choice([KEPT, ["ok"], ["interrupted"], ["cut", "oom"]]),
            "stop_at": draw.randrange(25),
            "kill_at": draw.randrange(25),
            "only": draw.choice(["x == 3 or x == 5", "x != 2", "x > 2"]),
            "code": "2",
            "upgrade": True,
        }
        options = {key: one for key, one in mishaps.items() if draw.random() < 0.13}
        if draw.random() < 0.04:  # such a table can't be held against a fresh one
            options["hardware"] = "other"
        runs.append((edit, options))
    return runs


def run_once(folder, sweep, only=None, upgrade=False, **options):
    """Says whether the run came to its end."""
    before = {
        trial: (record.status, record.attempts, record.unfinished(0))
        for trial, record in folder.history().records.items()
    }
    status = folder.run(plan_for(sweep, only), **options)
    for launch in folder.launches:
        was, attempts, unfinished = before.get(launch.key.trial, (None, 0, None))
        if launch.first_attempt <= attempts:  # it finds an earlier run's checkpoints
            assert was not in options.get("rerun", ())
            if unfinished and launch.key.number == attempts + 1:
                check_same_training(folder, launch, unfinished)
    if upgrade:
        settle(folder, sweep)
        if folder.as_released():
            folder.run(plan_for(sweep))
            assert folder.launches == []
    return upgrade or status in (0, 1)


def check_same_training(folder, launch, unfinished):
    """Only `fallback` may lead a run on to another training. Early releases can't be checked."""
    last = unfinished.launched
    falls_back = unfinished.ended and unfinished.ended.fallback_to
    keys = (last.trial, last.attempt), launch.key
    trainings = {folder.logs[key][0] for key in keys if key in folder.logs}
    assert falls_back or len(trainings) < 2 or (last.fallback and not last.variant)


def settle(folder, sweep):
    """Runs without mishaps, and again while a cut's rival has just been disqualified."""
    plan = plan_for(sweep)
    for _ in range(5):
        folder.run(plan)
        results, warnings = folder.table()
        outdated = [record for record in results.records if record.outdated and not record.ruling]
        if not outdated:
            break
        assert all(record.status is Status.CUT for record in outdated)
    assert not outdated
    runs = [run for record in results.records for run in record.all_runs]
    if all(run.launched.hardware == "gpu" for run in runs):
        assert not [warning for warning in warnings if "runs left" in warning]
        disqualified = any("disqualified" in record.reason for record in results.records)
        assert disqualified or not [warning for warning in warnings if "not confirmed" in warning]


def live_through(runs):
    folder, choices = Folder(), {}
    for edit, options in runs:
        print(edit, options)
        choices |= edit
        sweep = sweep_with(choices)
        finished = run_once(folder, sweep, **options)
    reference = Reference(sweep)
    reference.check(folder, finished)
    settle(folder, sweep)
    reference.check(folder, finished=True)
    folder.run(plan_for(sweep))
    assert folder.launches == []
    return folder


@pytest.mark.parametrize("seed", range(HISTORIES))
def test_the_table_is_a_fresh_runs_or_says_why_not(seed):
    live_through(draw_history(seed))


@pytest.mark.parametrize("seed", range(HISTORIES // 3))
def test_the_audit_passes_over_no_trial_that_it_would_doubt(seed, monkeypatch):
    journal = live_through(draw_history(seed)).lines
    monkeypatch.setattr(Auditor, "_is_plain", lambda *_: False)
    assert live_through(draw_history(seed)).lines == journal


PRECISE = {"early_stop.precision": 0.2, "params.mbs": 3, "metrics.loss": EDITS["metrics.loss"][2]}
CUTTING = {"early_stop.worse_than_best": 1.3, "grid.x": [1, 2], "params.mbs": 3}
HOPELESS = {"early_stop.hopeless": True, "objective.goal": "-loss", "grid.x": [1, 2]}
DIVERGING = {"early_stop.diverged": True, "grid.x": [3], "params.mbs": 3}
FALLING = {"fallback": EDITS["fallback"][1], "grid.x": [3]}
CONFIRMING = {"confirm": EDITS["confirm"][1], "grid.x": [2, 4], "params.mbs": 3}
OTHER_LOAD = {"derive.load": EDITS["derive.load"][1]}


@pytest.mark.parametrize(
    ("first", "edit", "launched"),
    [
        (PRECISE, {"objective.goal": "-u"}, [1, 2, 3]),
        (PRECISE, {"metrics.t": EDITS["metrics.t"][1]}, [1, 2, 3]),
        (PRECISE, {"early_stop.precision": None}, [1, 2, 3]),
        (PRECISE, {"objective.subject_to": ["loss < 3.5"]}, [1, 2, 3]),
        (PRECISE | {"objective.goal": "-both"}, {"params.weight": 4}, [1, 2, 3]),
        (PRECISE, {"objective.goal": "+t", "early_stop.precision": 0.3}, []),
        (PRECISE | {"metrics.loss": None, "grid.x": [3]}, {"early_stop.precision": None}, [3]),
        (CUTTING, {"objective.goal": "-loss", "early_stop.hopeless": True}, [2]),
        (CUTTING, {"objective.per": ["x"]}, [2]),
        (CUTTING, {"grid.x": [3, 2], "params.weight": 4}, [3, 2]),
        (
            CUTTING | {"grid.x": [1, 3, 2], "early_stop.worse_than_best": 1.5},
            {"grid.x": [3, 2]},
            [2],
        ),
        (CUTTING, {"early_stop.worse_than_best": 1.1, "objective.per": ["g"]}, []),
        (HOPELESS, {"objective.goal": "+loss"}, [2]),
        (HOPELESS, {"metrics.loss": EDITS["metrics.loss"][2]}, [2]),
        (DIVERGING, {"early_stop.diverged": None}, [3]),
        (DIVERGING, {"metrics.loss": EDITS["metrics.loss"][2]}, [3]),
        (DIVERGING, {"objective.goal": "-u"}, []),
        (PRECISE | {"metrics.loss": None, "grid.x": [3]}, PRECISE | {"grid.x": [3]}, [3]),
        (FALLING, OTHER_LOAD, [3, 3]),
        (FALLING, {"fallback": EDITS["fallback"][2]}, [3, 3]),
        (FALLING, {"fallback": None}, [3]),
        (FALLING, {"derive.shown": "mbs * 2"}, []),
        ({"grid.x": [3]}, FALLING, [3, 3]),
        (CONFIRMING, {"derive.cost": EDITS["derive.cost"][1]}, [2]),
        (CONFIRMING, {"grid.x": [2, 4, 1]}, [1, 1]),
        (
            CONFIRMING | {"confirm": EDITS["confirm"][2], "grid.x": [1, 2]},
            CONFIRMING | {"grid.x": [1, 2]},
            [],
        ),
    ],
)
def test_an_edit_runs_again_just_what_it_outdates(first, edit, launched):
    folder = Folder()
    folder.run(plan_for(sweep_with(first)))
    sweep = sweep_with(first | edit)
    folder.run(plan_for(sweep))
    assert [launch.values["x"] for launch in folder.launches] == launched
    Reference(sweep).check(folder, finished=True)


@pytest.mark.parametrize(
    "runs",
    [
        [(CONFIRMING, {}), ({"grid.x": [2, 4, 1, 3]}, {"kill_at": 6})],
        [({"grid.x": [1]}, {"stop_at": 2}), ({}, {"rerun": ["interrupted"]})],
        [(FALLING, {"stop_at": 3}), (OTHER_LOAD, {})],
        [(PRECISE, {"upgrade": True}), ({"metrics.t": EDITS["metrics.t"][1]}, {})],
        [(FALLING, {"upgrade": True}), (OTHER_LOAD, {})],
        [(CONFIRMING, {"upgrade": True}), ({"derive.cost": EDITS["derive.cost"][1]}, {})],
        [({"grid.x": [3], "grid.g": [1, 2]}, {}), (FALLING, {"nodes": 1})],
        [({"grid.x": [2]}, {}), ({"watch.timeout": 100}, {})],
        [({}, {}), ({"prune.rules": EDITS["prune.rules"][2]}, {})],
    ],
)
def test_histories_that_are_seldom_drawn(runs):
    live_through(runs)


def test_an_outdated_result_says_so_until_it_runs_again_or_the_edit_is_undone():
    folder, edited = Folder(), sweep_with(PRECISE | {"objective.goal": "-u"})
    folder.run(plan_for(sweep_with(PRECISE)))
    assert folder.table()[1] == []
    folder.run(plan_for(edited, "x == 1"))
    results, warnings = folder.table()
    assert [len(record.notes) for record in results.records] == [0, 1, 1]
    assert "2 trial(s) (x=2,g=1,seed=0; x=3,g=1,seed=0): ended early, under another" in warnings[0]
    folder.run(plan_for(sweep_with(PRECISE)))
    assert [launch.values["x"] for launch in folder.launches] == [1]
    assert folder.table()[1] == []


@pytest.mark.parametrize("choices", [PRECISE, CUTTING, FALLING, CONFIRMING | {"confirm": {}}])
def test_an_unchanged_folder_of_the_last_release_draws_no_doubt(choices):
    folder = live_through([(choices, {"upgrade": True})])
    assert not any(record.doubt for record in folder.history().current())


def test_a_new_objective_outdates_the_early_stops_of_the_last_release():
    folder = live_through([(PRECISE, {"upgrade": True})])
    edited = sweep_with(PRECISE | {"objective.goal": "-u"})
    folder.run(plan_for(edited, "x == 1"))
    folder.run(plan_for(edited))
    assert [launch.values["x"] for launch in folder.launches] == [2, 3]


def test_an_edit_that_the_last_release_passed_over_is_warned_of_and_runs_nothing():
    folder = live_through([({"grid.x": [3]}, {"upgrade": True})])
    folder.run(plan_for(sweep_with(FALLING)))
    assert folder.launches == [] and "`fallback` now leads to" in folder.table()[1][0]
