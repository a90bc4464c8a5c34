"""Sweeps real trainers as they are, with the recipes of docs/how-to/trainers.md."""

import csv
import io

import pytest

from support.sweeps import TRAINERS

HF_BASE = """\
# The user's own file.
output_dir: somewhere
learning_rate: 5.0e-5
max_steps: 12
per_device_train_batch_size: 4
logging_steps: 1
eval_strategy: steps
eval_steps: 6
save_strategy: "no"
use_cpu: true
include_num_input_tokens_seen: all
"""
QUIET_CORES = {"HF_HUB_OFFLINE": "1", "OMP_NUM_THREADS": "1"}


def test_a_hugging_face_trainer_from_a_yaml_base(sweep):
    (sweep.folder / "base.yaml").write_text(HF_BASE)
    changes = {"learning_rate": "${lr}", "output_dir": "${checkpoint_dir}"}
    sweep.write(
        grid={"lr": [2e-05, 0.02]},
        command=["python", str(TRAINERS / "hf_trainer.py"), "${file('train.yaml')}"],
        files={"train.yaml": {"$base": "base.yaml", "$set": changes}},
        log_format="hf-trainer",
        objective={"minimize": "eval_loss"},
    )
    assert " warm:" not in sweep.run(env=QUIET_CORES)
    slow, fast = sweep.rows()
    assert [row["params"]["lr"] for row in sweep.rows("--best")] == [0.02]
    assert fast["metrics"]["eval_loss"] < slow["metrics"]["eval_loss"] - 0.5
    for row in (slow, fast):
        counts = {name: len(samples) for name, samples in row["samples"].items()}
        assert counts == {"tokens_per_s": 12, "samples_per_s": 1, "loss": 12, "eval_loss": 2}
        assert (row["status"], row["start"], row["attempts"], row["notes"]) == ("ok", "warm", 1, [])
        rates = row["metrics"]["tokens_per_s"], row["metrics"]["samples_per_s"]
        assert rates[0] / rates[1] == pytest.approx(16, rel=0.01)  # tokens in a sample


def test_a_lightning_trainer_through_its_loggers(sweep):
    script = str(TRAINERS / "lightning_trainer.py")
    sweep.write(
        grid={"lr": [0.001, 0.1]},
        command=["python", script, "--lr", "${lr}", "--out", "${trial_dir}", "--tqdm"],
        log_format="lightning",
        metrics={
            "val_loss": {"file": "log/*/metrics.csv", "key": "val_loss", "reduce": "min"},
            "in_csv": {"file": "log/*/metrics.csv", "key": "train_loss", "reduce": "last"},
            "in_events": {"tensorboard": "tb", "key": "train_loss", "reduce": "last"},
        },
        objective={"minimize": "val_loss"},
    )
    assert " warm:" not in sweep.run(env=QUIET_CORES)
    assert [row["params"]["lr"] for row in sweep.rows("--best")] == [0.1]
    for row in sweep.rows():
        samples = row["samples"]
        assert (row["status"], row["notes"], len(samples["in_csv"])) == ("ok", [], 12)
        assert (row["start"], row["attempts"]) == ("warm", 1)
        assert samples["in_events"] == samples["in_csv"]
        assert samples["loss"] == pytest.approx(samples["in_csv"], rel=0.006)  # the bar's 3 digits
        assert samples["eval_loss"] == pytest.approx(samples["val_loss"], rel=0.006)
    listed = csv.DictReader(io.StringIO(sweep.command("results", "out", "--format", "samples")))
    assert [row["step"] for row in listed if row["metric"] == "val_loss"] == ["3", "7", "11"] * 2
