"""The runner's CPU while it samples eight stand-in GPUs, through the real nvidia-ml-py."""

import time

from rows.common import cpu_s, finish
from rows.figure import Figure
from support.gpus import Gpus
from support.sweeps import Sweep, wait_for

# Each of eight processes holds memory on its device, and prints a step every second.
TRAINER = """
echo "$LOCAL_RANK.pid.$$$$ 1024" >> "$STANDIN_GPUS"
until [ -e enough ]; do echo step 1 loss 1; touch began; sleep 1; done
"""
COSTS_US = (0, 500)


def begun(folder, env):
    sweep = Sweep(folder).write(launcher="direct", command=["sh", "-c", TRAINER])
    sweep.start("--devices", "8", env=env)
    wait_for((folder / "began").exists, "the trial")
    return sweep


def shares_of_a_core(sweeps, seconds):
    """Sums each rank and all that it has started, but for the trainer, over the same seconds."""
    time.sleep(seconds)  # the guardian looks for build locks most often at the start
    runners = [sweep.runs[0].with_argument("mpisweep") for sweep in sweeps]
    began, before = time.monotonic(), list(map(cpu_s, runners))
    time.sleep(seconds)
    used = [cpu_s(runner) - was for runner, was in zip(runners, before, strict=True)]
    return [100 * own / (time.monotonic() - began) for own in used]


def measure(folder, quick):
    sweeps = [begun(folder / "none", {"STANDIN_GPUS": "/dev/null"})]
    for cost_us in COSTS_US:
        gpus = Gpus(folder / str(cost_us), count=8)
        gpus.set(f"cost_us {cost_us}")
        sweeps.append(begun(folder / str(cost_us), gpus.env))
    shares = shares_of_a_core(sweeps, 8 if quick else 15)
    for sweep in sweeps:
        (sweep.folder / "enough").touch()
        finish(sweep.runs[0])
    yield Figure("The runner's share of a core with no device", shares[0], "%")
    for cost_us, sweep, share in zip(COSTS_US, sweeps[1:], shares[1:], strict=True):
        metrics = sweep.rows()[0]["metrics"]
        assert metrics["device_mem_gib"] == 1, metrics
        work = f"... with 8 devices, where each call of the driver costs {cost_us / 1000:g} ms more"
        yield Figure(work, share, "%", at_most=1.5)
