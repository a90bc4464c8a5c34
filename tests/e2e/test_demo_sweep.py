"""The demo from end to end: real DeepSpeed, real torchrun, real ranks and a real out-of-memory."""

import json
import shutil
import subprocess
import sys
from collections import Counter

import pytest

from mpisweep.cli.main import main
from support.sweeps import DEADLINE_S, ROOT

ONE_FITTING_SIZE = ("--set", "micro_batch=[8, 4096, 8192]")  # the larger of the two that fit


def check_demo(sweep, output):
    rows = sweep.rows()
    counts = Counter(row["status"] for row in rows)
    assert len(rows) >= 24 and counts.keys() == {"ok", "oom", "pruned"} and counts["ok"] >= 8, (
        output
    )
    ok = [row for row in rows if row["status"] == "ok"]
    assert {row["start"] for row in ok} == {"warm"}
    assert {row["params"]["zero"] for row in ok} == {0, 1, 2, 3}
    for row in ok:
        assert len(row["samples"]["loss"]) == row["params"]["steps"]
        assert row["metrics"]["loss"] < row["samples"]["loss"][0] - 0.5
        assert row["metrics"]["loss"] == pytest.approx(ok[0]["metrics"]["loss"], abs=1e-3)
    assert all("can't allocate memory" in row["reason"] for row in rows if row["status"] == "oom")
    best = max(ok, key=lambda row: row["metrics"]["tokens_per_s"])
    assert f"best: {best['name']}" in output and "python -m mpisweep.demo" in output
    assert sweep.rows("--best") == [best]
    return best


@pytest.mark.xdist_group("wheel")
def test_the_wheels_demo_runs_on_two_ranks_and_its_winner_repeats_cold(sweep, installed):
    env = {"PYTHONPATH": str(installed)}
    where = "from mpisweep.cli import main; main.main(['init', 'demo']); print(main.__file__)"
    said = subprocess.check_output(
        [sys.executable, "-c", where], cwd=sweep.folder, env=env, text=True, timeout=DEADLINE_S
    )
    assert str(installed) in said
    finished = sweep.start(*ONE_FITTING_SIZE, ranks=2, env=env).wait(900)
    assert finished.status == 0, finished.output
    best = check_demo(sweep, finished.output)
    assert {(row["params"]["tp"], row["params"]["pp"]) for row in sweep.rows()} == {
        (1, 1),
        (1, 2),
        (2, 1),
    }
    assert max(row["attempts"] for row in sweep.rows()) == 1
    again = subprocess.run(
        ["sh", f"{best['dir']}/repeat.sh"],
        capture_output=True,
        text=True,
        timeout=DEADLINE_S,
        check=True,
    )
    losses = [
        float(line.split()[3]) for line in again.stdout.splitlines() if line.startswith("step ")
    ]
    assert losses == best["samples"]["loss"]


def test_the_demo_in_configs_is_the_one_that_init_writes(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert main(["init", "demo"]) == 0
    assert (tmp_path / "grid.json").read_text() == (ROOT / "configs" / "demo.json").read_text()


def test_only_run_needs_mpi_or_torch(sweep):
    sweep.command("init", "demo")
    shutil.copytree(ROOT / "tests" / "data" / "format-1" / "out", sweep.out)
    commands = [
        ["plan", "grid.json"],
        ["results", "out"],
        ["status", "out"],
        ["report", "out"],
        ["job", "grid.json", "--site", "polaris"],
        ["logs", "out", "layout=a,mbs=1"],
        ["init", "demo"],
    ]
    code = (
        "import json, sys; from mpisweep.cli.main import main; "
        f"statuses = [main(c) for c in {commands}]; "
        "print(json.dumps([statuses, sorted({'mpi4py', 'torch'} & set(sys.modules))]))"
    )
    said = subprocess.check_output(
        [sys.executable, "-c", code], cwd=sweep.folder, text=True, timeout=DEADLINE_S
    )
    assert json.loads(said.splitlines()[-1]) == [[0] * len(commands), []]
