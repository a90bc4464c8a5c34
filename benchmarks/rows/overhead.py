"""The runner's CPU while the demo trains, and the demo's step time with the runner and without."""

import statistics
import time

from rows import demo
from rows.common import cpu_s, finish, timed
from rows.figure import Figure
from support.sweeps import Sweep, wait_for


def runner_shares(sweep, run, until_step):
    """Of a core, for each rank with all that it started, torchrun too, but for the worker."""

    def steps():
        return sum(
            log.read_text().count(" loss ") for log in sweep.out.glob("trials/*/runner/*/node0.log")
        )

    wait_for(lambda: steps() >= 2 or run.process.poll() is not None, "training", 120)
    trees = [
        [rank, *(p for p in rank.children(recursive=True) if p.children())] for rank in run.ranks()
    ]
    assert len(trees) == 2, run.output
    began, before = time.monotonic(), list(map(cpu_s, trees))
    while steps() < until_step:
        time.sleep(0.25)
    return [
        (cpu_s(tree) - was) / (time.monotonic() - began)
        for tree, was in zip(trees, before, strict=True)
    ]


def measure(folder, quick):
    swept, bare, shares = [], [], []
    for turn in range(1 if quick else 3):
        steps = 100 if quick else 250
        sweep = demo.write(Sweep(folder / str(turn)), 1, steps)
        run = sweep.start(ranks=2)
        shares.append(runner_shares(sweep, run, steps * 0.8))
        finish(run)
        swept.append(statistics.median(demo.swept_samples(sweep, "step_time_s")[0]))
        timed(["sh", "trial.sh", "0"], sweep.folder)
        bare.append(statistics.median(demo.bare_samples(sweep, 0, "step_time_s")))
    for rank, own in enumerate(zip(*shares, strict=True)):
        work = f"The runner's share of a core on rank {rank} while the demo trains"
        yield Figure(work, 100 * statistics.median(own), "%", at_most=1.5)
    noise = max(max(times) / min(times) for times in (swept, bare))
    ours, theirs = statistics.median(swept), statistics.median(bare)
    yield Figure("The demo's step time", ours, "s", "Without mpisweep", theirs, at_most=noise)
