"""Times the same small ZeRO-2 trials on two ranks, warm and then cold, and compares their losses.

python benchmarks/warm_start.py [--trials 8]
"""

import argparse
import itertools
import json
import statistics
import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))
from sweeps import ROOT, Sweep


def measure(folder, trials, start):
    """The seconds for the whole sweep and for each further trial, and every loss."""
    point = {"tp": [1], "pp": [1], "zero": [2], "recompute": ["none"], "micro_batch": [8]}
    sweep = Sweep(folder / start).write(
        include=[str(ROOT / "configs" / "demo.json")],
        grid={**point, "number": list(range(trials))},
        env={"TRIAL_NUMBER": "${number}"},
        **({"preload": False} if start == "cold" else {}),
    )
    began = time.monotonic()
    finished = sweep.start(ranks=2).wait(60 * trials)
    whole = time.monotonic() - began
    rows = sweep.rows()
    assert {(row["status"], row["start"]) for row in rows} == {("ok", start)}, finished.output
    ends = [event["time"] for event in sweep.journal() if event["event"] == "ended"]
    further = statistics.median(later - earlier for earlier, later in itertools.pairwise(ends))
    return whole, further, json.dumps([row["samples"]["loss"] for row in rows])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=8)
    trials = parser.parse_args().trials
    with tempfile.TemporaryDirectory() as folder:
        warm, cold = (measure(Path(folder), trials, start) for start in ("warm", "cold"))
    for what, at in ((f"{trials} trials, start-up included", 0), ("each further trial (median)", 1)):
        print(f"{what}: warm {warm[at]:.2f} s, cold {cold[at]:.2f} s, ratio {cold[at] / warm[at]:.1f}")
    print("losses:", "identical" if warm[2] == cold[2] else "DIFFERENT")
    return warm[2] != cold[2]


if __name__ == "__main__":
    sys.exit(main())
