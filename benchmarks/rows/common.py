"""What several rows need: finished sweeps, trials that note the time, and MPI's start-up cost."""

import random
import resource
import statistics
import subprocess
import sys
import time

from rows import observed
from support.sweeps import OOM

DEADLINE_S = 1800  # a row's own deadline comes first
MPI_START = "One start of MPI on 2 ranks"
FAIL = f"echo '{OOM}'; note end; exit 1"
HANG = "exec sleep 600"


def finish(run, expect=0):
    finished = run.wait(DEADLINE_S)
    assert finished.status == expect, f"exit status {finished.status}:\n{finished.output[-3000:]}"


def timed(command, folder, **how):
    began = time.monotonic()
    done = subprocess.run(
        command, cwd=folder, stdin=subprocess.DEVNULL, capture_output=True, text=True, **how
    )
    assert done.returncode == 0, f"{command}:\n{done.stdout[-1000:]}{done.stderr[-3000:]}"
    return time.monotonic() - began


def observe(folder, *words):
    """Runs a command of mpisweep's, printing to printed.txt, and gives what it saw of itself.

    Its CPU time is taken from outside, so that it counts its helpers and its exit.
    """
    before = children_cpu_s()
    with (folder / "printed.txt").open("wb") as printed:
        done = subprocess.run(
            [sys.executable, *observed.PROGRAM, *words],
            cwd=folder,
            stdout=printed,
            stderr=subprocess.PIPE,
            text=True,
        )
    assert done.returncode == 0, (folder / "printed.txt").read_text()[-3000:] + done.stderr
    return observed.seen(folder) | {"cpu_s": children_cpu_s() - before}


def children_cpu_s():
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def cpu_s(processes):
    """Reads the scheduler's own count, since clock ticks are too coarse for 1% of a core."""
    total = 0
    for process in processes:
        for thread in process.threads():
            with open(f"/proc/{process.pid}/task/{thread.id}/schedstat") as file:
                total += int(file.read().split()[0]) / 1e9
    return total


def median_pair(pairs):
    """Picks, of measurements that each have a reference from the same moment, the middle ratio."""
    by_ratio = sorted(pairs, key=lambda pair: pair[0] / pair[1])
    return by_ratio[len(by_ratio) // 2]


def mpi_start_s(folder, quick):
    command = ["mpiexec", "-n", "2", sys.executable, "-c", "from mpi4py import MPI"]
    return statistics.median(timed(command, folder) for _ in range(1 if quick else 9))


def shell_trials(sweep, trials, script, **keys):
    """Trials of bash, which sees TRIAL, NODE and `note WHAT`.

    PAUSE differs by trial and node, so that no trial ends in step with the runner's ticks.
    """
    draw = random.Random(0)
    note = 'note() { echo "$1 $TRIAL $EPOCHREALTIME" >> notes.txt; }'
    return sweep.write(
        launcher="node",
        grid={"trial": list(range(trials))},
        params={"pauses": [round(draw.uniform(0.3, 0.4), 4) for _ in range(31)]},
        command=["bash", "-c", f"{note}; note start; {script}"],
        env={
            "TRIAL": "${trial}",
            "NODE": "${node_rank}",
            "PAUSE": "${pauses[(2 * trial + node_rank) % 31]}",
            "LC_ALL": "C",
        },
        **keys,
    )


def noted(sweep, what):
    """For each trial, the time at which its last node noted that."""
    times = {}
    for word, trial, at in map(str.split, sweep.lines("notes.txt")):
        if word == what:
            times[int(trial)] = max(float(at), times.get(int(trial), 0))
    return times


def abort_delays(sweep, ranks):
    """For each trial that was ended, from its noted end until the last rank had the order."""
    ends, aborts = (
        noted(sweep, "end"),
        [observed.seen(sweep.folder, rank)["aborts"] for rank in range(ranks)],
    )
    return [
        max(times[row["id"]] for times in aborts) - ends[row["params"]["trial"]]
        for row in sweep.rows()
        if row["id"] in aborts[0]
    ]
