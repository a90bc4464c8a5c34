"""A pattern that passes its time limit on rank 0, which also reads whole logs."""

from dataclasses import replace

import pytest

from mpisweep.metrics import matching
from mpisweep.metrics.matching import SlowPattern
from mpisweep.runtime.chores import Chores
from mpisweep.runtime.export import finished_elsewhere
from mpisweep.runtime.launches import Launches
from mpisweep.runtime.run_start import launch_context
from mpisweep.scheduler.messages import AttemptKey, Launch, Reaped
from mpisweep.store.attempts import make_folders
from mpisweep.store.paths import OutputFolder
from support.simulation import plan_of

SLOW = r"^((?:a|aa)+)$"
TRAP = "a" * 80 + "!\n"


@pytest.fixture(autouse=True)
def impatient(monkeypatch):
    monkeypatch.setattr(matching, "_SPARE_S", 0.02)


def launched(plan, folder, log):
    trial = plan.trials[0]
    key = AttemptKey(trial.id, 1)
    launch = Launch(key, (range(1),), ((0,),), trial.values, trial.name, trial.launcher)
    launch = replace(launch, folder="trials/a/attempt1")
    attempt = folder.new_attempt(launch.folder)
    make_folders(attempt)
    attempt.log(0).write_text(log)
    return launch


@pytest.fixture
def exporting(tmp_path):
    """A plan that exports to a folder in which another runner has left a log."""
    (tmp_path / "kept").mkdir()
    (tmp_path / "kept/output.log").write_text(TRAP)
    return plan_of(tmp_path, 1, watch={"done": SLOW}, export={"folder": str(tmp_path / "kept")})


def test_another_runners_log_that_cannot_be_judged_is_not_taken_for_unfinished(exporting):
    with pytest.raises(SlowPattern, match=r"watch\.done"):
        finished_elsewhere(exporting, exporting.trials[0])


def test_an_export_warns_and_leaves_such_a_log_alone(exporting, tmp_path):
    folder = OutputFolder(tmp_path / "out")
    said = []
    chores = Chores(exporting, folder, said.append)
    chores.after_attempt(launched(exporting, folder, "ours\n"))
    chores.do_all()
    [warning] = said
    assert "can't be exported" in warning and "watch.done" in warning
    assert [path.read_text() for path in (tmp_path / "kept").iterdir()] == [TRAP]


def test_a_series_that_was_too_long_to_send_fails_its_attempt_by_the_key(tmp_path):
    plan = plan_of(tmp_path, 1, metrics={"t": {"regex": SLOW, "reduce": "last"}})
    folder = OutputFolder(tmp_path / "out")
    launch = launched(plan, folder, TRAP)
    launches = Launches(launch_context(plan, folder), code=None)
    launches.running[launch.key] = launch
    [report] = launches.with_series([Reaped(launch.key, 0, 0, exit_code=0, withheld="steps")])
    assert report.phrase.status == "failed" and "metrics.t.regex" in report.phrase.text
