"""Resume, `results` and pruning in a large sweep, beside one a tenth of its size.

One trial really runs. The journal is then filled with copies of its lines, for the trials that the
real search launches when the heaviest points run out of memory. The last trial is left for the
resumed run. Each measurement is made between two of its reference, and the middle ratio counts.
"""

import gc
import json
import shutil
import time
from statistics import fmean

from mpisweep.base.collector import lasting_objects
from mpisweep.base.status import Status
from mpisweep.cli.main import GC_THRESHOLDS
from mpisweep.search.registry import search_for
from mpisweep.search.strategy import Backlog
from rows.common import median_pair, observe
from rows.figure import Figure
from support.simulation import TIMED, plan_of
from support.sweeps import Sweep

PRUNE = {
    "memory": {"rises_with": ["mbs", "seq"]},
    "rules": [
        {
            "after": "oom",
            "if": "model == seen.model and mbs * seq > 2 * seen.mbs * seen.seq",
            "reason": "big",
        }
    ],
}
MORE_TURNS = {"Pruning": 5}  # it is short, and its target is close


def keys(trials):
    grid = {
        "model": list(range(trials // 100)),
        "mbs": list(range(1, 11)),
        "seq": list(range(1, 11)),
    }
    command = ["sh", "-c", "echo t=1", "${model}", "${mbs}", "${seq}"]
    return {"grid": grid, "command": command, "launcher": "node", "prune": PRUNE, **TIMED}


def pruned(plan):
    """The search's CPU time for the whole sweep, and the verdict on each point that it launches."""
    gc.collect()
    began, verdicts = time.process_time(), []
    with lasting_objects():  # as rank 0 sets up
        search = search_for(plan)
        rulings = search.begin(Backlog(open=list(plan.trials)))
    while trial := search.ask(lambda _: True):
        status = Status.OOM if trial.point["mbs"] * trial.point["seq"] > 40 else Status.OK
        verdicts.append((trial.id, status))
        rulings += search.tell(trial, status, {"t": 1.0})
    assert rulings and len(rulings) + len(verdicts) == len(plan.trials)
    return time.process_time() - began, verdicts


def fill_journal(sweep, verdicts):
    observe(sweep.folder, "grid.json", "--out", "out", "--only", "model == 0 and mbs * seq == 1")
    launched, ended = [
        event for event in sweep.journal() if event["event"] in ("launched", "ended")
    ]
    left = next(trial for trial, status in reversed(verdicts) if status is Status.OK)
    with (sweep.out / "journal.jsonl").open("a") as journal:
        for number, (trial, status) in enumerate(verdicts):
            if trial not in (launched["trial"], left):
                print(json.dumps({**launched, "trial": trial}), file=journal)
                own = {
                    "trial": trial,
                    "status": status.value,
                    "metrics": {"t": 1 + number * 7919 % 1000},
                }
                print(json.dumps(ended | own), file=journal)


class Filled:
    """A sweep of one size, whose folder lacks only the last trial."""

    def __init__(self, folder, trials):
        self.trials = trials
        self.sweep = Sweep(folder / str(trials)).write(**keys(trials))
        self.plan = plan_of(self.sweep.folder, 1, **keys(trials))
        fill_journal(self.sweep, pruned(self.plan)[1])
        self.unfinished = self.sweep.out.rename(self.sweep.folder / "unfinished")
        self.peak_mb = 0

    def resume_s(self):
        shutil.rmtree(self.sweep.out, ignore_errors=True)
        shutil.copytree(self.unfinished, self.sweep.out, symlinks=True)
        seconds = self.command_s("grid.json", "--out", "out")
        launched = len(list(self.sweep.out.glob("trials/*")))
        assert launched == 2, "the resumed run did not launch just the last trial"
        return seconds

    def results_s(self):
        seconds = self.command_s("results", "out")
        assert len(self.sweep.lines("printed.txt")) > self.trials
        return seconds

    def jsonl_s(self):
        seconds = self.command_s("results", "out", "--format", "jsonl")
        assert len(self.sweep.lines("printed.txt")) == self.trials
        return seconds

    def pruning_s(self):
        return pruned(self.plan)[0]

    def command_s(self, *words):
        seen = observe(self.sweep.folder, *words)
        self.peak_mb = max(self.peak_mb, seen["peak_mb"])
        return seen["cpu_s"]


def bare_reading_s(out):
    began = time.process_time()
    with (out / "journal.jsonl").open() as journal:
        for line in journal:
            json.loads(line)
    return time.process_time() - began


def beside(measured, references, turns):
    """Gives the measurement and the reference of the middle turn, for each of the references."""
    before = [reference() for reference in references]
    pairs = []
    for _ in range(turns):
        seconds = measured()
        after = [reference() for reference in references]
        pairs.append([(seconds, fmean(both)) for both in zip(before, after, strict=True)])
        before = after
    return [median_pair(of_one) for of_one in zip(*pairs, strict=True)]


def measure(folder, quick):
    gc.set_threshold(*GC_THRESHOLDS)
    few, turns = (200, 1) if quick else (10_000, 3)
    small, large = Filled(folder, few), Filled(folder, 10 * few)
    gc.freeze()  # or the search at one size would walk the plan of the other
    tenth, bare = f"{few:,}", "`json.loads` of each line of its journal"
    works = {
        "Resume": (
            large.resume_s,
            {tenth: small.resume_s, bare: lambda: bare_reading_s(large.unfinished)},
        ),
        "`results`": (
            large.results_s,
            {tenth: small.results_s, bare: lambda: bare_reading_s(large.sweep.out)},
        ),
        "`results --format jsonl`": (large.jsonl_s, {tenth: small.jsonl_s}),
        "Pruning": (large.pruning_s, {tenth: lambda: fmean(small.pruning_s() for _ in range(10))}),
    }
    for name, (measured, references) in works.items():
        work = f"{name} at {large.trials:,} trials (CPU)"
        pairs = beside(measured, references.values(), turns * MORE_TURNS.get(name, 1))
        for other, (seconds, reference) in zip(references, pairs, strict=True):
            yield Figure(work, seconds, "s", other, reference, at_most={tenth: 12, bare: 3}[other])
    yield Figure(
        "The highest peak of memory among those commands", large.peak_mb, "MB", at_most=1000
    )
