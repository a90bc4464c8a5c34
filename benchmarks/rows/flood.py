"""A trial that prints as fast as it can, a step in every 1,000 lines, and then fails elsewhere."""

import shutil
import statistics
import time

from rows import observed
from rows.common import (
    FAIL,
    HANG,
    MPI_START,
    abort_delays,
    finish,
    median_pair,
    mpi_start_s,
    noted,
    shell_trials,
)
from rows.figure import Figure
from support.sweeps import STEP_METRICS, Sweep

PRINTER = """
import sys
line = "[2025-01-07 10:15:40,118] [DEBUG] [stage3.py:312:fetch] "
line += "gathered layers.%03d.weight in 0.41 ms\\n"
chatter = "".join(line % number for number in range(1000))
for step in range(1, int(sys.argv[1]) // len(chatter) + 1):
    sys.stdout.write(f"{chatter}step {step} loss 2.5\\n")
print("step", step + 1, "loss", 1, flush=True)
"""


def flooded(folder, size):
    """Node 0 prints, then hangs, and at that moment node 1 runs out of memory."""
    sweep = Sweep(folder / str(size))
    (sweep.folder / "printer.py").write_text(PRINTER)
    script = (
        f"if (( NODE == 0 )); then python printer.py {size}; touch printed; {HANG}; fi; "
        f"until [ -e printed ]; do sleep 0.05; done; {FAIL}"
    )
    run = shell_trials(sweep, 1, script, metrics=STEP_METRICS).start(
        ranks=2, program=observed.PROGRAM
    )
    helpers = {}
    while run.process.poll() is None:
        for process in run.with_argument("mpisweep.host.spawner"):
            helpers[process.pid] = observed.peak_mb(process.pid) or helpers.get(process.pid, 0)
        time.sleep(0.1)
    finish(run, expect=1)
    [row] = sweep.rows()
    assert (row["status"], row["metrics"]) == ("oom", {"loss": 1}), (
        "the log was not read to its end"
    )
    [verdict] = [event["time"] for event in sweep.journal() if event["event"] == "ended"]
    peak = observed.seen(sweep.folder)["peak_mb"] + max(helpers.values())
    found = verdict - noted(sweep, "start")[0], peak, abort_delays(sweep, 2)[0]
    shutil.rmtree(sweep.folder)
    return found


def measure(folder, quick):
    size, large, small = (10**7, "100 MB", "10 MB") if quick else (10**8, "1 GB", "100 MB")
    turns = [(flooded(folder, 10 * size), flooded(folder, size)) for _ in range(1 if quick else 3)]
    seconds, reference = median_pair((more[0], less[0]) for more, less in turns)
    work = f"A trial that prints {large}, from start to verdict"
    yield Figure(work, seconds, "s", small, reference, at_most=12)
    peak, reference = median_pair((more[1], less[1]) for more, less in turns)
    work = "Meanwhile, the peak memory of its rank and guardian"
    yield Figure(work, peak, "MB", small, reference, at_most=1.1)
    delay = statistics.median(more[2] for more, _ in turns)
    work = "Meanwhile, from a failure on the other node to the order to abort"
    yield Figure(work, delay, "s", MPI_START, mpi_start_s(folder, quick), at_most=2)
