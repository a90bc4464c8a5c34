"""Editing `metrics` reads finished attempts again, and loses nothing where it can't."""

import json
import shutil

import pytest

from mpisweep.base.status import Status
from mpisweep.cli.main import main
from mpisweep.history.events import Ended, Launched, Measured
from mpisweep.history.replay import History
from mpisweep.results.stale import stale_warnings
from mpisweep.runtime.launch_context import LaunchContext
from mpisweep.runtime.remeasure import remeasure
from mpisweep.scheduler.resume import plan_events
from mpisweep.store.paths import OutputFolder
from mpisweep.store.samples import read_samples, write_samples
from support.simulation import plan_of

LOGS = ["step 1 t=1 u=10\nstep 2 t=2 u=20\n", "step 3 t=6 u=60\n"]
T = {"regex": r"t=(\d+)", "reduce": "mean"}
U = {"regex": r"u=(\d+)", "reduce": "mean"}
OF_T = {"m": 3}, {"m": [1, 2, 6]}, []
OF_U = {"m": 30}, {"m": [10, 20, 60]}, []


class Finished:
    """A trial on two nodes whose run began with its attempt 2, and ended with attempt 3."""

    def __init__(self, tmp_path, metric=T, logs=LOGS, sizes_recorded=True):
        self.tmp_path = tmp_path
        self.out = OutputFolder(tmp_path / "out")
        self.history = History()
        plan = self.plan({"m": metric})
        self.trial = plan.trials[0].id
        for attempt, status in enumerate([Status.FAILED, Status.INFRA], 1):
            self.launch(attempt)
            self.history.apply(Ended(self.trial, attempt, status, "", ""))
        self.folder = self.launch(3)
        self.checkpoints = self.out.checkpoints(self.trial, 2)
        for path in (self.folder.root, self.folder.log(0).parent, self.checkpoints):
            path.mkdir(parents=True, exist_ok=True)
        self.write_logs(logs)
        if "regex" in metric:
            write_samples(self.folder, {"m": [1, 2, 6]})
        recorded = {"metrics": {"m": 3}, "digests": plan.sweep.metrics.digests()}
        if sizes_recorded:
            recorded["log_bytes"] = [len(log) for log in logs]
        self.history.apply(Ended(self.trial, 3, Status.OK, "", "exit-0", **recorded))

    def plan(self, metrics):
        plan = plan_of(self.tmp_path, 2, metrics=metrics, objective=None)
        for event in plan_events(plan, self.history):
            self.history.apply(event)
        return plan

    def launch(self, attempt):
        name = OutputFolder.attempt_name(self.trial, "trial", attempt)
        self.history.apply(Launched(self.trial, attempt, name, ["a", "b"], "gpu", [2, 1]))
        return self.out.attempt(name)

    def write_logs(self, logs):
        for node_rank, log in enumerate(logs):
            self.folder.log(node_rank).write_text(log)

    def events(self, metrics):
        plan = self.plan(metrics)
        sweep = plan.sweep
        parts = sweep.recipe, plan.names, sweep.metrics, sweep.watch, plan.secrets, self.out
        context = LaunchContext(*parts, pack=False, follow=False, run_token="")
        return remeasure(plan, self.history, context)

    def edit(self, **metrics):
        """Resumes with these metrics, and gives the values, the samples and the warnings."""
        for event in self.events(metrics):
            self.history.apply(event)
        assert self.events(metrics) == []
        records = self.history.current()
        assert records[0].status is Status.OK
        return records[0].metrics, read_samples(self.folder), stale_warnings(records)


def remove_logs(folder):
    folder.log(0).unlink()
    folder.log(1).unlink()


def empty_logs(folder):
    folder.log(0).write_text("")
    folder.log(1).write_text("")


def remove_one_log(folder):
    folder.log(1).unlink()


def make_one_unreadable(folder):
    folder.log(1).unlink()
    folder.log(1).mkdir()


def assert_kept(found, values, samples, warning):
    assert found[:2] == (values, samples)
    assert len(found[2]) == 1 and found[2][0].startswith(warning), found[2]


@pytest.mark.parametrize("sizes_recorded", [True, False])
@pytest.mark.parametrize("lose", [remove_logs, empty_logs, remove_one_log, make_one_unreadable])
def test_an_edit_without_the_logs_keeps_the_value_and_says_so(tmp_path, lose, sizes_recorded):
    trial = Finished(tmp_path, sizes_recorded=sizes_recorded)
    lose(trial.folder)
    found = trial.edit(m=U)
    assert_kept(found, *OF_T[:2], "m of 1 trial(s)")
    assert "earlier definition" in found[2][0]
    assert trial.edit(m=T) == OF_T


@pytest.mark.parametrize("logs", [["", LOGS[1]], [LOGS[0][:16], LOGS[1]]])
def test_a_log_that_was_cut_short_is_not_read(tmp_path, logs):
    trial = Finished(tmp_path)
    trial.write_logs(logs)
    assert_kept(trial.edit(m=U), *OF_T[:2], "m of")
    trial.write_logs(LOGS)
    assert trial.edit(m=U) == OF_U


@pytest.mark.parametrize("sizes_recorded", [True, False])
def test_a_node_that_printed_nothing_is_no_loss(tmp_path, sizes_recorded):
    trial = Finished(tmp_path, logs=["", "".join(LOGS)], sizes_recorded=sizes_recorded)
    assert trial.edit(m=U) == OF_U


def test_each_definition_that_was_once_read_comes_back_without_the_logs(tmp_path):
    trial = Finished(tmp_path)
    assert trial.edit(m=U) == OF_U
    assert trial.edit(m=T | {"regex": "typo=(.)"}) == ({}, {"m": []}, [])
    remove_logs(trial.folder)
    assert trial.edit(m=T) == OF_T
    assert trial.edit(m=U) == OF_U


def test_a_metric_is_removed_renamed_and_put_back_without_the_logs(tmp_path):
    trial = Finished(tmp_path)
    remove_logs(trial.folder)
    assert trial.edit() == ({}, {}, [])
    assert trial.edit(renamed=T) == ({"renamed": 3}, {"renamed": [1, 2, 6]}, [])
    assert_kept(trial.edit(m=U), *OF_T[:2], "m of")
    assert trial.edit(m=T) == OF_T


def test_new_and_computed_metrics_are_named_too(tmp_path):
    trial = Finished(tmp_path)
    remove_logs(trial.folder)
    twice = {"expr": "2 * m"}
    assert_kept(trial.edit(m=U, twice=twice), {"m": 3, "twice": 6}, OF_T[1], "m, twice of")
    found = trial.edit(m=T, new=U)
    assert_kept(found, *OF_T[:2], "new of")
    assert "not measured" in found[2][0]


def test_a_copied_journal_keeps_its_values_and_gets_no_folders(tmp_path):
    trial = Finished(tmp_path)
    shutil.rmtree(trial.out.root)
    assert_kept(trial.edit(m=U), {"m": 3}, {}, "m of")
    assert trial.edit(m=T) == ({"m": 3}, {}, [])
    assert not trial.out.root.exists()


def test_an_edit_that_never_reached_the_journal_can_be_undone(tmp_path):
    trial = Finished(tmp_path)
    assert trial.events({"m": U})
    remove_logs(trial.folder)
    assert trial.edit(m=T) == OF_T


def test_an_unedited_sweep_is_resumed_without_a_look_at_its_attempts(tmp_path, monkeypatch):
    trial = Finished(tmp_path)
    metrics = {"m": T, "twice": {"expr": "2 * m"}}
    assert trial.edit(m=T) == OF_T
    assert trial.edit(**metrics)[0] == {"m": 3, "twice": 6}
    monkeypatch.setattr(OutputFolder, "attempt", lambda *_: pytest.fail("it looked"))
    assert trial.events(metrics) == []


def test_a_value_that_an_earlier_release_erased_comes_back(tmp_path):
    trial = Finished(tmp_path)
    remove_logs(trial.folder)
    trial.history.apply(Measured(trial.trial, 3, {}, {"m": "00000000"}))
    assert trial.edit(m=T)[0] == {"m": 3}


@pytest.mark.parametrize("path", ["r.json", "${checkpoint_dir}/r.json", "r${attempt}.json"])
def test_a_file_is_read_again_as_long_as_it_is_there(tmp_path, path):
    first = {"file": path, "key": "a"}
    trial = Finished(tmp_path, first)
    name = path.replace("${checkpoint_dir}", str(trial.checkpoints)).replace("${attempt}", "2")
    file = trial.folder.root / name
    file.write_text(json.dumps({"a": 3, "b": 4, "c": 5}))
    assert trial.edit(m=first | {"key": "b"}) == ({"m": 4}, {}, [])
    file.unlink()
    assert_kept(trial.edit(m=first | {"key": "c"}), {"m": 4}, {}, "m of")
    assert trial.edit(m=first) == ({"m": 3}, {}, [])


def test_a_file_that_other_trials_may_have_written_is_not_read_again(tmp_path):
    shared = tmp_path / "shared.json"
    shared.write_text(json.dumps({"a": 7, "b": 8}))
    trial = Finished(tmp_path, {"file": str(shared), "key": "a"})
    assert_kept(trial.edit(m={"file": str(shared), "key": "b"}), {"m": 3}, {}, "m of")


def test_a_real_sweep_warns_of_purged_logs_until_the_edit_is_undone(sweep, capsys):
    def run(metric):
        sweep.write(
            grid={"x": [1, 2]},
            command=["echo", "t=${x} u=9"],
            launcher="node",
            metrics={"m": metric},
            objective={"minimize": "m"},
        )
        return sweep.run()

    run(T)
    first = sweep.rows()
    for event in sweep.journal():
        if event["event"] == "launched":
            OutputFolder(sweep.out).attempt(event["folder"]).log(0).unlink()
    warning = "m of 2 trial(s) (x=1; x=2): read with an earlier definition"
    assert run(U).count(warning) == 2  # as it begins, and below its table
    assert main(["results", str(sweep.out)]) == 0
    assert warning in capsys.readouterr().err
    assert sweep.rows() == first
    assert "earlier definition" not in run(T)
    assert sweep.rows() == first
    sizes = [event["log_bytes"] for event in sweep.journal() if event["event"] == "ended"]
    assert sizes == [[len("t=1 u=9\n")]] * 2


def test_what_an_earlier_release_misread_is_put_right(tmp_path):
    logs = ["step 1 t=1\nstep 1 t=1\nstep 2 t=2\nstep 3 t=1.2k\n", ""]
    trial = Finished(tmp_path, logs=logs)
    remove_logs(trial.folder)
    assert trial.edit(m=T) == OF_T
    trial.write_logs(logs)
    values, samples, warnings = trial.edit(m=T)
    assert (values, samples, warnings) == ({"m": 401}, {"m": [1, 2, 1200]}, [])
    assert samples["m"].steps == [1, 2, 3]
    trial.write_logs([logs[0].replace("t=2", "t=5"), ""])
    assert trial.edit(m=T)[0] == {"m": 401}  # it is read again only once


def test_a_log_that_may_have_been_cut_short_corrects_nothing(tmp_path):
    trial = Finished(tmp_path, logs=[LOGS[0], "step"], sizes_recorded=False)
    assert trial.edit(m=T) == OF_T


def test_a_series_in_a_file_is_read_after_an_edit(tmp_path):
    trial = Finished(tmp_path)
    for folder in (trial.folder.root, trial.checkpoints):
        (folder / "m.csv").write_text("step,u\n1,10\n2,20\n3,60\n")
    series = {"file": "*.csv", "key": "u", "reduce": "mean"}
    assert trial.edit(m=series) == OF_U
    assert trial.edit(m={**series, "key": "v"}) == ({}, {"m": []}, [])
    assert "its keys are" in trial.history.current()[0].notes[0]
    assert trial.edit(m=series) == OF_U
    assert trial.history.current()[0].notes == []
    shared_by_attempts = {**series, "file": "${checkpoint_dir}/m.csv"}
    assert_kept(trial.edit(m=shared_by_attempts), *OF_U[:2], "m of 1 trial(s)")
