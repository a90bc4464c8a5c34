"""`objective.subject_to`, and the note on a winner at the edge of an axis."""

import pytest

from mpisweep.base.errors import InputError
from mpisweep.base.status import Status
from mpisweep.report import status, table
from mpisweep.results.progress import summarize
from mpisweep.results.ranking import rank
from mpisweep.results.rows import row
from mpisweep.results.selection import Results, find_warnings
from support.simulation import TIMED, Fate, Simulation, plan_of

METRICS = {**TIMED["metrics"], "mem": {"expr": "100 / t"}}  # the faster, the more it takes


def swept(folder, cost, history=None, **keys):
    """`cost` gives a point's `t`, or a `Fate`."""

    def fate(values, launch):
        found = cost(values)
        if isinstance(found, Fate):
            return found
        return Fate("ok", found)

    simulation = Simulation(plan_of(folder, 1, **keys), 1, fate, history=history)
    simulation.run()
    return simulation


def limited(folder, *limits, cost=lambda values: values["x"], objective=(), **keys):
    goal = {"minimize": "t", "subject_to": list(limits), **dict(objective)}
    keys = {"grid": {"x": [1, 2, 3, 4, 5]}, "metrics": METRICS, "objective": goal, **keys}
    return swept(folder, cost, **keys)


def results_of(simulation):
    records, plan = simulation.history.current(), simulation.history.plan
    return Results("s", "/s", plan, records, rank(records, plan))


def winners(simulation):
    return [group.winner and group.winner.trial.name for group in results_of(simulation).groups]


def test_a_trial_that_misses_a_limit_stays_ok_and_cannot_win(tmp_path):
    (group,) = results_of(limited(tmp_path, "mem < 40", "x != 3")).groups
    assert [record.point["x"] for record in group.records] == [4, 5, 1, 2, 3]
    assert group.winner.point == {"x": 4}
    fastest = row(group.records[2])
    assert fastest["status"] == "ok"
    assert fastest["reason"] == "can't win: `mem < 40` is not met (mem=100)"


def test_a_changed_limit_needs_no_launch_and_may_read_a_table(tmp_path):
    first = limited(tmp_path, "mem < 40")
    params = {"most": {"a100": 60}}
    second = limited(tmp_path, "mem < most.a100", params=params, history=first.history)
    assert not second.launches and winners(second) == ["x=2"]


def test_every_view_says_when_nothing_meets_the_limits(tmp_path):
    simulation = limited(tmp_path, "mem < 10", confirm={"top": 2})
    said = "no trial meets `subject_to`; for x=1, `mem < 10` is not met (mem=100)"
    assert winners(simulation) == [None] and len(simulation.launches) == 5
    assert find_warnings([results_of(simulation)], of_winners=True) == [said]
    summary = summarize(simulation.history, live=False, now=0)
    assert summary["best"] == [] and f"limits:  {said}" in status.as_text(summary)


def test_a_skipped_trial_blames_the_limits_only_if_it_may_run(tmp_path):
    def cost(values):
        if values["x"] > 20:
            return Fate("oom")
        return values["x"]

    keys = {"grid": {"x": "range(1, 41)"}, "search": "guided"}
    keys["model"] = {"layers": 32, "hidden": 1024, "seq_len": 4096, "micro_batch": "x"}
    keys["model"]["device_memory_gib"] = 100
    records = limited(tmp_path, "mem < 40", cost=cost, **keys).history.current()
    reasons = {record.reason.partition(" (")[0] for record in records if not record.attempts}
    assert reasons == {
        "guided search: unlikely to beat the best within `subject_to`",
        "guided search: unlikely to run, by the results so far",
    }
    assert all(record.reason.endswith("%)") for record in records if not record.attempts)


def test_a_limit_on_a_missing_metric_is_not_met(tmp_path):
    metrics = {**METRICS, "ratio": {"expr": "1 / (t - 1)"}}
    for search in ("grid", "guided"):
        (group,) = results_of(limited(tmp_path, "ratio < 9", metrics=metrics, search=search)).groups
        assert group.winner.point == {"x": 2}


def test_an_unknown_name_in_a_limit_is_refused(tmp_path):
    with pytest.raises(InputError, match=r"subject_to.*unknown name 'memm'"):
        limited(tmp_path, "memm < 1")


def test_seeds_meet_a_limit_by_their_mean(tmp_path):
    simulation = limited(
        tmp_path,
        "t >= 2.4",
        cost=lambda values: values["x"] + values["seed"],
        grid={"x": [1, 2, 3], "seed": [0, 1]},
        objective={"mean_over": ["seed"]},
        confirm={"top": 1, "repeats": 1},
    )
    assert winners(simulation) == ["x=2"]
    assert [launch.values["x"] for launch in simulation.launches[6:]] == [2, 2]


def test_confirm_goes_on_to_the_next_when_a_leader_then_misses_a_limit(tmp_path):
    def cost(values):
        return values["x"] - 0.9 * values.get("long", 0)

    confirm = {"top": 1, "repeats": 1, "set": {"long": 1}}
    keys = {"params": {"long": 0}, "command": ["run", "${x}", "${long}"], "confirm": confirm}
    simulation = limited(tmp_path, "mem < 40", cost=cost, **keys)
    assert [launch.values["x"] for launch in simulation.launches[5:]] == [3, 4]
    assert winners(simulation) == ["x=4"]


def test_nothing_is_cut_for_being_behind_a_trial_that_cannot_win(tmp_path):
    metrics = {**METRICS, "t": {"regex": "t=(.*)", "reduce": "median"}}
    simulation = limited(
        tmp_path,
        "mem < 40",
        cost=lambda values: Fate("ok", steps=(values["x"],) * 40),
        grid={"x": [1, 3, 9]},
        metrics=metrics,
        early_stop={"worse_than_best": 1.5},
    )
    statuses = [record.status for record in simulation.history.current()]
    assert statuses == [Status.OK, Status.OK, Status.CUT]


@pytest.mark.parametrize("axis", ["width", "lr"])  # one for each of the guided search's models
def test_the_guided_search_finds_the_best_within_the_limits(tmp_path, axis):
    simulation = limited(
        tmp_path,
        "mem < 40 and y != 4",
        cost=lambda values: 1 + values[axis] / 5 + (values["y"] - 4.1) ** 2 / 20,
        grid={axis: list(range(1, 13)), "y": list(range(1, 9))},
        search="guided",
    )
    assert results_of(simulation).groups[0].winner.point == {axis: 4, "y": 8}
    assert len(simulation.launches) < 60
    assert all(launch.values["y"] != 4 for launch in simulation.launches)


@pytest.mark.parametrize("axis", ["width", "lr"])
def test_the_guided_search_stops_when_nothing_comes_near_the_limits(tmp_path, axis):
    simulation = limited(
        tmp_path,
        "mem < 1",
        cost=lambda values: 1 + values[axis] / 5 + values["y"] / 20,
        grid={axis: list(range(1, 13)), "y": list(range(1, 9))},
        search="guided",
    )
    assert winners(simulation) == [None] and len(simulation.launches) < 30
    skipped = [record for record in simulation.history.current() if record.status == "skipped"]
    assert all("subject_to" in record.reason for record in skipped)


def highest(values):
    return 1000 - max(values.get(name, 0) for name in ("lr", "mbs", "zero", "tp", "dropout"))


def lowest(values):
    return 2000 - highest(values)


def full_at_8(values):
    if values["mbs"] == 8:
        return Fate("oom")
    return highest(values)


@pytest.mark.parametrize(
    ("keys", "cost", "edges"),
    [
        ({"grid": {"lr": [0.01, 0.1, 1]}}, highest, [("lr", 1, "highest")]),
        ({"grid": {"lr": "logspace(0.01, 1, 3)"}}, lowest, [("lr", 0.01, "lowest")]),
        ({"grid": {"mbs": [1, 2, 4]}}, highest, [("mbs", 4, "highest")]),
        ({"grid": {"lr": [0.01, 0.1, 1]}}, lambda values: 1 + abs(values["lr"] - 0.1), []),
        ({"grid": {"lr": [0.01, 0.1, 1]}}, lambda values: 1, []),
        ({"grid": {"lr": [0.01, 0.1]}}, highest, []),
        ({"grid": {"zero": [0, 1, 2]}}, highest, []),
        ({"grid": {"mbs": [1, 2, 4]}}, lowest, []),
        ({"grid": {"dropout": [0, 0.1, 0.2]}}, lowest, []),
        ({"grid": {"mbs": [1, 2, 4, 8]}}, full_at_8, []),
        ({"grid": {"mbs": [1, 2, 4, 8]}, "where": "mbs < 8"}, highest, []),
        ({"grid": {"mbs": "divisors(8)"}}, highest, []),
        ({"grid": {"tp": [1, 2, 4]}, "devices_per_node": 4}, highest, []),
    ],
)
def test_only_an_edge_that_could_move_is_noted(tmp_path, keys, cost, edges):
    results = results_of(swept(tmp_path, cost, **keys))
    assert list(results.groups[0].edges) == edges
    assert ("on the edge" in "".join(table.render([results]))) == bool(edges)
