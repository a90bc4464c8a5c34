"""Packs uneven one-device trials onto 2 nodes with 4 slots each, and compares the span with the ideal.

The ideal is the trials' total length over the 8 slots, which no schedule can beat. The span runs from the
first launch to the last verdict. It ends with status 1 if the span is more than 15% over the ideal.

    python benchmarks/packing.py [--trials 96] [--seed 0]
"""

import argparse
import random
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))
from sweeps import Sweep


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=96)
    parser.add_argument("--seed", type=int, default=0)
    given = parser.parse_args()
    draw = random.Random(given.seed)
    seconds = [round(draw.choice([1, 2, 3, 6]) * draw.uniform(0.8, 1.2), 3) for _ in range(given.trials)]
    with tempfile.TemporaryDirectory() as folder:
        sweep = Sweep(Path(folder)).write(
            cases=[{"n": n, "seconds": length} for n, length in enumerate(seconds)],
            command=["sleep", "${seconds}"],
            env={"TRIAL_NUMBER": "${n}"},
            launcher="node",
            nodes=1,
            devices_per_node=1,
            pack=True,
        )
        finished = sweep.start("--devices", "4", ranks=2).wait(sum(seconds) + 60)
        assert [row["status"] for row in sweep.rows()] == ["ok"] * given.trials, finished.output
        times = [event["time"] for event in sweep.journal() if event["event"] in ("launched", "ended")]
    span, ideal = times[-1] - times[0], max(sum(seconds) / 8, *seconds)
    print(f"{given.trials} trials: span {span:.1f} s, ideal {ideal:.1f} s, ratio {span / ideal:.3f}")
    return span > 1.15 * ideal


if __name__ == "__main__":
    sys.exit(main())
