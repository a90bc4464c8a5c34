"""Rank 0's work in a round in which every simulated node reports, but for MPI's own and the disk's.

That is to unpickle the reports, run the real coordinator, and pickle its orders. Each size has a
process of its own. They take turns, and in each turn all hear the same number of reports, so that
a drift in the machine's speed meets all alike, and each pays for its garbage collection.
"""

import gc
import itertools
import multiprocessing
import pickle
import time
from array import array
from statistics import fmean

from mpisweep.base.collector import lasting_objects
from mpisweep.cli.main import GC_THRESHOLDS
from mpisweep.history.events import RunBegan
from mpisweep.metrics.samples import Series
from mpisweep.scheduler.messages import Launch, Progress, Reaped
from rows.figure import Figure
from support.simulation import Simulation, plan_of

WAVES, PROGRESS_ROUNDS = 2, 3  # a wave is the trials that run at one time, at the largest size
TURNS = WAVES * (PROGRESS_ROUNDS + 1)
FACTORS = (1, 10, 100)


def reports_of(launches):
    """Each node's reports, round by round, from the start of these trials to their end."""
    parts = [(launch.key, node) for launch in launches for span in launch.nodes for node in span]
    for step in range(1, PROGRESS_ROUNDS + 1):
        yield [[Progress(key, node, 80 * step, step, step, 0, step, step)] for key, node in parts]
    series = {"t": Series(array("d", [1.0] * 10), array("q", range(10)))}
    yield [[Reaped(key, node, 20000, 0, wall_s=1.0, series=series)] for key, node in parts]


def begun(folder, nodes, pack, trials):
    size = {"pack": True, "nodes": 1} if pack else {}
    plan = plan_of(folder, nodes, grid={"n": list(range(trials))}, **size)
    simulation = Simulation(plan, nodes, fate=None)
    simulation.history.apply(RunBegan("0", nodes, 1, 8))
    simulation.coordinator.begin()
    return simulation.coordinator


def rounds(coordinator, orders, at_once):
    """Yields each round's CPU time and bytes. In a wave's last, every node gets a next trial."""
    clock = itertools.count()
    while True:
        launches = [order for order in orders if isinstance(order, Launch)]
        assert len(launches) == at_once
        for reports in reports_of(launches):
            sent = [pickle.dumps(own, pickle.HIGHEST_PROTOCOL) for own in reports]
            began = time.process_time()
            heard = [report for data in sent for report in pickle.loads(data)]
            orders = coordinator.step(next(clock), heard).orders
            sent.append(pickle.dumps(orders, pickle.HIGHEST_PROTOCOL))
            coordinator.due()
            del heard
            yield time.process_time() - began, sum(map(len, sent))


def take_turns(pipe, folder, nodes, pack, rounds_a_turn):
    at_once = nodes if pack else 1
    folder.mkdir()
    with lasting_objects():  # as rank 0 sets up
        coordinator = begun(folder, nodes, pack, (WAVES * rounds_a_turn + 1) * at_once)
    costs = rounds(coordinator, coordinator.step(0, []).orders, at_once)
    pipe.send("ready")
    for _ in range(TURNS):
        pipe.recv()
        pipe.send(list(itertools.islice(costs, rounds_a_turn)))


def mean_costs(folder, few, pack):
    """Gives the mean CPU time and kilobytes of a round, for each of the factors."""
    pipes = {}
    for factor in FACTORS:
        pipes[factor], theirs = multiprocessing.Pipe()
        work = theirs, folder / f"{pack}-{factor}", factor * few, pack, FACTORS[-1] // factor
        multiprocessing.get_context("fork").Process(target=take_turns, args=work).start()
        theirs.close()
        pipes[factor].recv()
    costs = {factor: [] for factor in FACTORS}
    for _, factor in itertools.product(range(TURNS), FACTORS):
        pipes[factor].send("go")
        costs[factor] += pipes[factor].recv()
    return {
        factor: (fmean(seconds for seconds, _ in own), fmean(size for _, size in own) / 1000)
        for factor, own in costs.items()
    }


def measure(folder, quick):
    gc.set_threshold(*GC_THRESHOLDS)
    few = 10 if quick else 100
    for pack, kind in ((False, "one trial on all"), (True, "a trial on each")):
        costs = mean_costs(folder, few, pack)
        base = costs.pop(1)
        for factor, (seconds, size) in costs.items():
            work, beside = f"a round, {kind} of {factor * few:,} nodes", f"{few} nodes"
            yield Figure(
                f"Rank 0's CPU in {work}", seconds, "s", beside, base[0], at_most=1.2 * factor
            )
            yield Figure(
                f"Rank 0's bytes in {work}", size, "kB", beside, base[1], at_most=1.2 * factor
            )
