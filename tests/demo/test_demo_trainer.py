"""The demo trainer, on CPUs. tests/e2e/test_demo_sweep.py runs it under torchrun."""

import json
import math
import os
import re
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import json5
import psutil
import pytest

from mpisweep.demo.__main__ import main
from support.sweeps import signal_all

pytestmark = pytest.mark.xdist_group("demo-trainer")  # so that one worker runs the series, once

ROOT = Path(__file__).parents[2]
SWEEP = json5.loads((ROOT / "configs" / "demo.json").read_text())
BUDGET_MIB = SWEEP["params"]["memory_mib"]
_, LARGEST_FITTING, SMALLEST_TOO_LARGE, _ = SWEEP["grid"]["micro_batch"]
DEADLINE_S = 900
STEPS = 4
STEP_LINE = re.compile(r"step (\d+) loss (\d+\.\d{6}) time_s \d+\.\d{4} tokens_per_s \d+")
OUT_OF_MEMORY = "DefaultCPUAllocator: can't allocate memory"
GLOBAL, MICRO, ACCUMULATION = (
    "train_batch_size",
    "train_micro_batch_size_per_gpu",
    "gradient_accumulation_steps",
)


@dataclass(frozen=True)
class Run:
    processes: int
    flags: str = ""
    zero: int = 0
    micro_batch: int = 4
    global_batch: int = 16
    threads: int = 1


@dataclass(frozen=True)
class Outcome:
    """Exit status and output, by rank."""

    exits: list[int]
    logs: list[str]

    def losses(self) -> list[float]:
        assert set(self.exits) == {0}, self.logs
        return [float(match[2]) for match in STEP_LINE.finditer(self.logs[0])]


def budgeted(flags: str, mib: int) -> str:
    return f"{flags} --memory-mib {mib}"


def too_large(flags: str = "", zero: int = 0, threads: int = 1) -> Run:
    """The lightest point of a layout that the sweep expects not to fit, given twice the memory."""
    flags = budgeted(f"{flags} --recompute full", 2 * BUDGET_MIB)
    return Run(2, flags, zero, SMALLEST_TOO_LARGE, 2 * SMALLEST_TOO_LARGE, threads)


LAYOUTS = {
    "accumulation": Run(1, micro_batch=2),
    "recompute": Run(1, "--recompute full"),
    "dp2": Run(2, micro_batch=8),
    "dp2-zero1": Run(2, zero=1),
    "dp2-zero2-recompute": Run(2, "--recompute full", zero=2),
    "dp2-zero3": Run(2, zero=3, micro_batch=8),
    "dp2-zero3-recompute": Run(2, "--recompute full", zero=3),
    "tp2": Run(2, "--tp 2"),
    "pp2": Run(2, "--pp 2"),
    "tp2-pp2-recompute": Run(4, "--tp 2 --pp 2 --recompute full"),
    "tp2-dp2-zero2": Run(4, "--tp 2", zero=2),
    "pp2-dp2-zero1": Run(4, "--pp 2", zero=1),
}
TOO_LARGE = {
    "large-zero3-threads": too_large(zero=3, threads=64),
    "large-tp2": too_large("--tp 2"),
    "large-pp2": too_large("--pp 2"),
}
DEEP_MODEL = budgeted("--layers 32 --steps 1", 384)
RUNS = {
    "reference": Run(1, micro_batch=16),
    "other-seed": Run(1, "--seed 1", micro_batch=16),
    "fitting": Run(
        1, budgeted("", BUDGET_MIB // 4), zero=3, micro_batch=LARGEST_FITTING, threads=64
    ),
    "keeping": Run(1, DEEP_MODEL, micro_batch=64, global_batch=64),
    "recomputing": Run(1, f"{DEEP_MODEL} --recompute full", micro_batch=64, global_batch=64),
    **LAYOUTS,
    **TOO_LARGE,
}


def run_series(folder: Path) -> None:
    command = [sys.executable, ROOT / "tests" / "trainers" / "demo_series.py", folder]
    env = os.environ | {"DS_ACCELERATOR": "cpu", "GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}
    with subprocess.Popen(command, env=env) as series:
        try:
            assert series.wait(DEADLINE_S) == 0
        finally:
            if series.poll() is None:
                parent = psutil.Process(series.pid)
                signal_all([*parent.children(recursive=True), parent])


@pytest.fixture(scope="module")
def outcomes(tmp_path_factory: pytest.TempPathFactory) -> dict[str, Outcome]:
    folder = tmp_path_factory.mktemp("demo")
    series = {}
    for name, run in RUNS.items():
        config = {
            GLOBAL: run.global_batch,
            MICRO: run.micro_batch,
            "zero_optimization": {"stage": run.zero},
            # With Adam's usual epsilon, a gradient that is wrong by a factor gives the same update.
            "optimizer": {"type": "Adam", "params": {"lr": 0.3, "eps": 1.0}},
        }
        path = folder / f"{name}.json"
        path.write_text(json.dumps(config))
        flags = ["--deepspeed-config", str(path), "--steps", str(STEPS), *run.flags.split()]
        series[name] = {"processes": run.processes, "threads": run.threads, "flags": flags}
    series["defaults"] = {"processes": 2, "flags": ["--steps", str(SWEEP["params"]["steps"])]}
    (folder / "runs.json").write_text(json.dumps(series))
    run_series(folder)
    return {
        name: Outcome(
            [int(path.read_text()) for path in sorted(folder.glob(f"{name}.?.exit"))],
            [path.read_text() for path in sorted(folder.glob(f"{name}.?.log"))],
        )
        for name in series
    }


@pytest.mark.processes
def test_loss_falls_and_each_step_is_printed_once_in_the_form_that_the_sweep_reads(
    outcomes: dict[str, Outcome],
) -> None:
    steps = SWEEP["params"]["steps"]
    assert outcomes["defaults"].exits == [0, 0]
    output = "".join(outcomes["defaults"].logs)

    assert [int(match[1]) for match in STEP_LINE.finditer(output)] == list(range(1, steps + 1))
    samples = {
        name: [float(text) for text in re.findall(metric["regex"], output)]
        for name, metric in SWEEP["metrics"].items()
    }
    assert {len(values) for values in samples.values()} == {steps}
    assert samples["loss"][0] == pytest.approx(math.log(64), abs=0.1)
    assert samples["loss"][-1] < samples["loss"][0] - 0.8


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.processes
def test_every_layout_gives_the_losses_of_one_process(
    outcomes: dict[str, Outcome], layout: str
) -> None:
    expected = outcomes["reference"].losses()
    assert len(expected) == STEPS
    assert expected[-1] < expected[0] - 0.1
    assert outcomes[layout].losses() == pytest.approx(expected, abs=2e-5)


@pytest.mark.processes
def test_only_the_first_process_prints_steps(outcomes: dict[str, Outcome]) -> None:
    for layout in LAYOUTS:
        assert not any(STEP_LINE.search(log) for log in outcomes[layout].logs[1:]), layout


@pytest.mark.processes
def test_the_seed_changes_the_losses(outcomes: dict[str, Outcome]) -> None:
    assert outcomes["other-seed"].losses() != pytest.approx(
        outcomes["reference"].losses(), abs=1e-3
    )


@pytest.mark.processes
def test_a_light_point_fits_in_a_quarter_of_the_budget_with_many_threads(
    outcomes: dict[str, Outcome],
) -> None:
    assert outcomes["fitting"].losses() == pytest.approx(outcomes["reference"].losses(), abs=2e-5)


@pytest.mark.parametrize("name", TOO_LARGE)
@pytest.mark.processes
def test_a_heavy_point_gets_the_allocators_error_in_twice_the_budget(
    outcomes: dict[str, Outcome], name: str
) -> None:
    outcome = outcomes[name]
    assert outcome.exits == [1, 1], outcome.logs
    assert any(OUT_OF_MEMORY in log for log in outcome.logs), outcome.logs


@pytest.mark.processes
def test_recompute_fits_a_deep_model_that_otherwise_runs_out(outcomes: dict[str, Outcome]) -> None:
    assert outcomes["keeping"].exits == [1]
    assert len(outcomes["recomputing"].losses()) == 1


@pytest.fixture
def refusal(monkeypatch, capsys):
    """Gives what the trainer says as it refuses these flags, on rank 0 of a world."""

    def refuse(flags, world_size):
        env = {"RANK": "0", "LOCAL_RANK": "0", "WORLD_SIZE": str(world_size)}
        env |= {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": "0"}
        for name, value in env.items():
            monkeypatch.setenv(name, value)
        monkeypatch.setattr(sys, "argv", ["mpisweep.demo", *flags])
        with pytest.raises(SystemExit) as stop:
            sys.exit(main())
        assert stop.value.code == 2
        return capsys.readouterr().err

    return refuse


@pytest.mark.parametrize(
    ("world_size", "flags", "config", "message"),
    [
        (2, "--tp 2 --pp 2", {}, "world size 2 is not a multiple of --tp 2 x --pp 2"),
        (3, "--tp 3", {}, "--heads 4 is not a multiple of --tp 3"),
        (
            4,
            "--pp 4 --heads 5",
            {},
            "--hidden 64 is not a multiple of --heads 5; --layers 2 is too few",
        ),
        (2, "--pp 2", {"zero_optimization": {"stage": 2}}, "--pp 2 needs ZeRO stage 0 or 1, not 2"),
        (1, "", {"zero_optimization": {"stage": 4}}, "ZeRO stage 4 is not 0, 1, 2 or 3"),
        (1, "", {"zero_optimization": True}, "must hold an object, not true"),
        (3, "", {}, f"{GLOBAL} 16 is not a multiple of data-parallel size 3"),
        (
            2,
            "",
            {GLOBAL: 12, MICRO: 4},
            f"{GLOBAL} 12 is not a multiple of {MICRO} 4 x data-parallel size 2",
        ),
        (
            4,
            "--tp 2",
            {GLOBAL: 32, MICRO: 4, ACCUMULATION: 2},
            f"{GLOBAL} 32 is not {MICRO} 4 x {ACCUMULATION} 2 x data-parallel size 2",
        ),
        (1, "", {MICRO: "auto"}, f'{MICRO} "auto" is not a positive whole number'),
        (1, "--deepspeed-config absent.json", {}, "can't read --deepspeed-config absent.json"),
        (1, "--tp 0", {}, "'0' is not a positive whole number"),
        (1, "--step 3", {}, "unrecognized arguments: --step"),
    ],
)
def test_impossible_settings_are_refused_with_their_operands(
    refusal, tmp_path: Path, world_size: int, flags: str, config: dict, message: str
) -> None:
    path = tmp_path / "ds.json"
    path.write_text(json.dumps(config))
    assert message in refusal(["--deepspeed-config", str(path), *flags.split()], world_size)


@pytest.mark.processes
def test_without_torchrun_it_says_how_to_start() -> None:
    env = {name: value for name, value in os.environ.items() if name != "LOCAL_RANK"}
    command = [sys.executable, "-m", "mpisweep.demo"]
    done = subprocess.run(command, env=env, capture_output=True, text=True, timeout=DEADLINE_S)
    assert done.returncode == 2
    assert "LOCAL_RANK" in done.stderr
    assert "torchrun --standalone" in done.stderr
