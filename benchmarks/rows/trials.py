"""The same small ZeRO-2 trials on two ranks, by mpisweep and by three other ways to run them.

Those take minutes each and differ little, so a short heat finds the fastest, which runs the rest.
The sweep runs three times: before, amid and after that.
"""

import statistics
import sys
from pathlib import Path

from rows import demo
from rows.common import timed
from rows.figure import Figure
from rows.swept import count_different, halves, swept
from support.sweeps import Sweep


def alternatives(script, seeds):
    seeds = list(map(str, seeds))
    app = str(Path(__file__).with_name("hydra_app.py"))
    return {
        "a shell loop": ["sh", "-ec", 'for seed; do sh trial.sh "$seed"; done', "sh", *seeds],
        "Hydra multirun": [
            sys.executable,
            app,
            "--multirun",
            f"+script={script}",
            f"+seed={','.join(seeds)}",
        ],
        "GNU parallel": ["parallel", "--jobs", "1", "sh", "trial.sh", ":::", *seeds],
    }


def measure(folder, quick):
    heat, trials = (1, 3) if quick else (4, 30)
    sweep = demo.write(Sweep(folder), trials, steps=8)

    def cold(name, seeds):
        seconds = timed(alternatives(folder / "trial.sh", seeds)[name], folder)
        return seconds, [demo.bare_samples(sweep, seed, "loss") for seed in seeds]

    timed([sys.executable, "-c", "import deepspeed, torch._dynamo"], folder)  # warms the disk
    heats = {name: cold(name, range(heat)) for name in alternatives(folder, [])}
    for name, (seconds, _) in heats.items():
        yield Figure(f"The first {heat} trials by {name}", seconds, "s")
    fastest = min(heats, key=heats.get)
    cold_s, losses = heats[fastest]
    ours = [swept(sweep, ranks=2)]
    for seeds in halves(range(heat, trials)):
        seconds, found = cold(fastest, seeds)
        cold_s += seconds
        losses += found
        ours.append(swept(sweep, ranks=2))
    totals, further, our_losses = zip(*ours, strict=True)
    yield Figure("Each further ZeRO-2 trial by mpisweep", statistics.median(further), "s")
    work = f"{trials} ZeRO-2 trials by the fastest of the three, {fastest}"
    yield Figure(work, cold_s, "s", "mpisweep", statistics.median(totals), at_least=12)
    different = count_different(losses, our_losses)
    yield Figure("Those of them in which any step's loss differs", different, "", at_most=0)
