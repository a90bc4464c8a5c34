"""Only what belongs together is averaged and ranked together, and nothing is hidden in silence."""

import json
from dataclasses import replace

import pytest

from mpisweep.base.status import KEPT
from mpisweep.history.events import Launched
from mpisweep.results.mixed_code import changed_code
from mpisweep.results.progress import summarize
from mpisweep.results.ranking import rank
from mpisweep.results.shown import shown_records
from support.simulation import Fate, Simulation, plan_of

# With `mbs` 1, `seq` changes nothing that is run.
TWINS = {
    "grid": {"seq": [1, 2], "mbs": [1, 2]},
    "command": ["run", "${mbs}", "${seq if mbs > 1 else 0}"],
    "objective": {"minimize": "t", "per": ["seq"]},
}
TIMED = {
    "launcher": "node",
    "metrics": {"t": {"regex": r"t=(\S+)", "reduce": "last"}},
    "objective": {"minimize": "t"},
}


def simulated(plan, fate, nodes=1, **how):
    simulation = Simulation(plan, nodes, fate, **how)
    simulation.run()
    return simulation


def status_of(simulation):
    return summarize(simulation.history, live=False, now=0)


def winners(simulation):
    history = simulation.history
    groups = rank(shown_records(history), history.plan)
    return {group.values["seq"]: group.winner for group in groups}


@pytest.mark.parametrize("search", ["grid", "guided"])
def test_a_trial_of_two_groups_wins_both_and_runs_and_is_confirmed_once(tmp_path, search):
    plan = plan_of(tmp_path, 1, **TWINS, search=search, confirm={"top": 1, "repeats": 2})
    done = simulated(plan, lambda values, _: Fate("ok", values["mbs"]))
    best = winners(done)
    assert [(one.point, one.confirmed) for one in best.values()] == [
        ({"seq": 1, "mbs": 1}, True),
        ({"seq": 2, "mbs": 1}, True),
    ]
    assert [launch.values["mbs"] for launch in done.launches].count(1) == 3
    assert status_of(done)["trials"] == 3


def test_a_trial_of_two_groups_counts_against_max_trials_in_both(tmp_path):
    plan = plan_of(tmp_path, 1, **TWINS, search={"strategy": "grid", "max_trials": 1})
    assert len(simulated(plan, lambda *_: Fate("ok")).launches) == 1


@pytest.mark.parametrize(
    ("order", "times", "counts"),
    [
        ([1, 2], {(1, 1): 1, (1, 2): 9, (2, 2): 9}, {"ok": 1, "cut": 2}),
        ([2, 1], {(1, 2): 1, (1, 1): 9, (2, 2): 10}, {"ok": 3}),
    ],
)
def test_a_trial_of_two_groups_cuts_in_both_and_is_not_cut_for_one(tmp_path, order, times, counts):
    keys = {
        **TWINS,
        "grid": {"seq": [1, 2], "mbs": order},
        "metrics": {"t": {"regex": "t=(.*)", "reduce": "median"}},
        "early_stop": {"worse_than_best": 1.5},
    }

    def fate(values, _):
        time = times[values["seq"], values["mbs"]]
        return Fate("ok", steps=tuple(time + step % 3 / 100 for step in range(60)))

    done = simulated(plan_of(tmp_path, 1, **keys), fate)
    assert status_of(done)["counts"] == counts
    assert winners(done)[2].point["mbs"] == 1


def test_a_repeat_on_other_hardware_is_not_averaged(tmp_path):
    plan = plan_of(tmp_path, 1, repeats=3)
    done = simulated(plan, lambda _, launch: Fate("ok", [1, 2, 90][launch.repeat]))
    [record] = done.history.current()
    record.runs[2].launched = replace(record.runs[2].launched, hardware="slow")
    record.update()
    assert (record.metrics, record.launched.hardware) == ({"t": 1.5}, "gpu")
    assert record.notes == ["1 run(s) on other hardware are left out"]


def test_rerunning_all_also_drops_the_runs_of_a_trial_that_lacks_repeats(tmp_path):
    first = simulated(plan_of(tmp_path, 1), lambda *_: Fate("ok", 100))
    plan = plan_of(tmp_path, 1, repeats=2)
    Simulation(plan, 1, lambda *_: Fate("ok", 1), history=first.history).run(rerun=KEPT)
    assert [record.metrics for record in first.history.current()] == [{"t": 1}]


def test_results_stay_visible_on_fewer_nodes_and_others_are_counted(tmp_path):
    def run(nodes, history=None, **keys):
        plan = plan_of(tmp_path, 2, **keys)
        return simulated(plan, lambda *_: Fate("ok", 7), nodes, history=history)

    first = run(2, grid={"a": [1, 2]})
    assert status_of(first)["warnings"] == []
    second = run(1, first.history, grid={"a": [1]}, repeats=2)
    assert [record.metrics for record in second.history.current()] == [{"t": 7}]
    assert status_of(second)["work_left"]
    [warning] = status_of(second)["warnings"]
    assert warning.startswith("1 finished trial(s)")
    assert "results --all" in warning


@pytest.mark.parametrize(
    ("one", "other", "changed"),
    [
        ("./train.sh 1", "./train.sh 2", ["train.sh"]),
        ("./train 1", "./train 2", ["train"]),
        ("python -m train 1", "python -m train 2", ["python -m train"]),
        ("python -u a.py", "python -u b.py", []),
        ("sh -e a", "sh -e b", []),
    ],
)
def test_an_old_folders_script_is_known_by_its_command(one, other, changed):
    def launch(command, digest):
        return Launched("t", 1, "", ["n"], "gpu", [1, 1], command.split(), script_hash=digest)

    launches = [launch(one, "1"), launch(other, "2"), launch(one, None)]
    assert list(changed_code(launches)) == changed


def test_code_that_the_present_run_launched_is_the_latest_version():
    earlier = Launched("t", 1, "", ["n"], "gpu", [1, 1], ["./train"], script_hash="old", time=9.0)
    present = replace(earlier, script_hash="new", time=None)
    assert changed_code([present, earlier]) == {"train": ["old", "new"]}


def test_a_move_is_no_change_but_an_edit_between_repeats_is_told_everywhere(sweep):
    project = sweep.folder
    sweep.folder = project / "here"
    sweep.folder.mkdir()
    for name in "ab":
        (sweep.folder / f"{name}.sh").write_text(f"echo t=1 {name}")
    keys = {**TIMED, "grid": {"name": ["a", "b"]}, "command": ["sh", "${sweep_dir}/${name}.sh"]}
    assert "mixed" not in sweep.write(**keys).run()
    sweep.folder = sweep.folder.rename(project / "there")
    sweep.out = sweep.folder / "out"
    assert "mixed" not in sweep.write(**keys, repeats=2).run()
    (sweep.folder / "a.sh").write_text("echo t=4")
    output = sweep.write(**keys, repeats=3).run()
    assert output.index("a.sh changed since") < output.index(" start ")
    assert "a.sh changed between runs" in output
    assert [row["notes"] for row in sweep.rows()] == [
        ["the code is mixed: it ran version 1 and 2 of ${sweep_dir}/a.sh"],
        [],
    ]
    assert "mixed code" in json.loads(sweep.command("status", "out", "--json"))["warnings"][0]
    assert "mixed" not in sweep.run("--rerun", "all")
