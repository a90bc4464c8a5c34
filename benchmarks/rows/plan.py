"""`plan` of a grid whose one test needs every axis, so that no point can be passed over unseen."""

import time

from rows.common import median_pair, observe
from rows.figure import Figure
from support.sweeps import Sweep

AXES = "abcdef"
TEST = "(a + 10 * b + 100 * c + 1000 * d + 10000 * e + 100000 * f) % 997 == 0"


def measure(folder, quick):
    values, turns = list(range(4 if quick else 10)), range(1 if quick else 5)
    loop = f"[({', '.join(AXES)}) {' '.join(f'for {axis} in {values}' for axis in AXES)} if {TEST}]"
    command = ["echo", *(f"${{{axis}}}" for axis in AXES)]
    Sweep(folder).write(
        grid=dict.fromkeys(AXES, values), where=[TEST], command=command, launcher="node"
    )
    pairs = []
    for _ in turns:
        began = time.process_time()
        passing = eval(loop)
        bare = time.process_time() - began
        pairs.append((observe(folder, "plan", "grid.json", "--json")["cpu_s"], bare))
    ours, bare = median_pair(pairs)
    assert len((folder / "printed.txt").read_text().splitlines()) == len(passing)
    work = f"`plan` of {len(values) ** len(AXES):,} points, of which {len(passing):,} pass (CPU)"
    yield Figure(work, ours, "s", "A bare Python loop", bare, at_most=40)
