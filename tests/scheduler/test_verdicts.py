"""Verdicts that depend on what several nodes print, and when, on a simulated clock."""

import json
from pathlib import Path

import pytest

from support.scripted import Script, ScriptedSimulation
from support.simulation import plan_of
from support.sweeps import LOST_PEER, OOM, STEP_METRICS

RECORDED = Path(__file__).parents[1] / "data" / "failures.jsonl"
FAILURES = [json.loads(line) for line in RECORDED.read_text().splitlines()]
WATCH = {"stall": 20, "quiet": 5, "done": ["all done"], "failed": ["giving up"]}


def traceback(error):
    return f'Traceback (most recent call last):\n  File "train.py", line 3, in load\n{error}\n'


def steps(count, every=1):
    return tuple((every * step, f"step {step} loss {1 / step}\n") for step in range(1, count + 1))


def fails(at, line):
    return Script(((at, f"{line}\n"),), exits_at=at, exit_code=1)


def steps_then(text, **keys):
    return Script((*steps(2), (3, text)), **keys)


HANGS = Script()
STEPS_AND_HANGS = Script(steps(2))
THROWS_ON_SIGTERM = Script(steps(2), on_sigterm=traceback(OOM))
NAGS = Script(tuple((at, "UserWarning: still waiting for the others\n") for at in range(1, 200)))
CAUGHT_OOM = ((1, traceback(OOM)),)
CAUGHT_ERROR = ((1, traceback("KeyError: 'cache'")),)


@pytest.fixture
def run(tmp_path):
    def run(*scripts, watch=WATCH):
        """The trial's record, and the time at which the sweep ended."""
        keys = {"metrics": STEP_METRICS, "objective": None, "retries": 0, "watch": watch}
        simulation = ScriptedSimulation(plan_of(tmp_path, len(scripts), **keys), scripts)
        simulation.run()
        [record] = simulation.history.current()
        return record, simulation.now

    return run


@pytest.mark.parametrize("case", FAILURES, ids=lambda case: case["id"])
def test_every_recorded_failure_gets_its_verdict(run, case):
    scripts = [
        Script(((1, node["log"]),), exits_at=1, exit_code=node["exit"]) for node in case["nodes"]
    ]
    record, _ = run(*scripts, watch={})
    assert record.status in case.get("accept", [case["expect"]])


def test_a_lost_peer_waits_for_its_cause(run):
    record, _ = run(fails(1, LOST_PEER), fails(3, OOM), HANGS)
    assert record.status == "oom"


def test_a_crash_outweighs_the_lost_peer_that_was_seen_first(run):
    record, _ = run(fails(1, LOST_PEER), HANGS, Script(exits_at=2, exit_code=-11))
    assert record.status == "failed"
    assert "SIGSEGV" in record.reason


def test_a_lost_peer_without_a_cause_does_not_wait_for_a_stall(run):
    record, ended_at = run(fails(1, LOST_PEER), HANGS)
    assert (record.status, ended_at) == ("infra", 4)


def test_warnings_on_one_node_do_not_hide_a_stall_and_its_metrics_are_kept(run):
    record, ended_at = run(NAGS, Script(steps(3)))
    assert (record.status, record.metrics, ended_at) == ("stalled", {"loss": 1 / 3}, 23)


def test_a_silent_node_is_not_stalled_while_another_steps(run):
    record, _ = run(Script(exits_at=160), Script(steps(16, every=10), exits_at=160))
    assert record.status == "ok"


def test_a_timeout_ends_a_trial_that_steps_and_its_metrics_are_kept(run):
    record, ended_at = run(Script(steps(100)), HANGS, watch={"timeout": 10.5})
    assert (record.status, record.metrics, ended_at) == ("timeout", {"loss": 1 / 10}, 10.5)


def test_a_crash_after_done_is_a_success(run):
    crashes = steps_then("all done\n", exits_at=3, exit_code=9)
    record, _ = run(crashes, Script(steps(2), exits_at=4))
    assert record.status == "ok"


SIGTERM_CASES = {
    "handler-throws": (THROWS_ON_SIGTERM, STEPS_AND_HANGS, "stalled"),
    "behind-a-bar": (
        steps_then("\r 10%|#   | 1/10", on_sigterm=traceback("ValueError: no such file")),
        STEPS_AND_HANGS,
        "stalled",
    ),
    "own-phrase": (STEPS_AND_HANGS, Script(steps(2), on_sigterm="giving up\n"), "stalled"),
    "winds-up": (Script(steps(2), on_sigterm="all done\n"), STEPS_AND_HANGS, "stalled"),
    "real-error": (steps_then(traceback("RuntimeError: bad shape")), THROWS_ON_SIGTERM, "failed"),
    "unended-line": (steps_then(OOM), STEPS_AND_HANGS, "oom"),
    "unended-done": (steps_then("all done"), STEPS_AND_HANGS, "ok"),
}


@pytest.mark.parametrize(("first", "second", "status"), SIGTERM_CASES.values(), ids=SIGTERM_CASES)
def test_what_a_limits_sigterm_sets_off_is_not_the_cause(run, first, second, status):
    record, _ = run(first, second)
    assert record.status == status


@pytest.mark.parametrize(
    ("script", "status"),
    [
        (Script(CAUGHT_ERROR, exits_at=15, computes=True), "ok"),
        (Script((*CAUGHT_ERROR, (2, "building it\n")), exits_at=15), "ok"),
        (Script(CAUGHT_ERROR, exits_at=15), "failed"),
    ],
    ids=["computes", "speaks", "idles"],
)
def test_an_error_ends_only_a_trainer_that_does_not_work_on(run, script, status):
    record, _ = run(script)
    assert record.status == status


def test_an_error_on_a_silent_node_that_training_outlives_is_never_blamed(run):
    paused, _ = run(Script(steps(8), exits_at=18), Script(CAUGHT_OOM, exits_at=18))
    hung, _ = run(Script(steps(8)), Script(CAUGHT_OOM))
    assert (paused.status, hung.status) == ("ok", "stalled")


@pytest.mark.parametrize(("quiet", "ends_by"), [(5, 10), (False, 110)])
def test_quiet_can_be_turned_off(run, quiet, ends_by):
    saves_slowly = Script(((1, "all done\n"),), exits_at=100, exit_code=0)
    _, now = run(saves_slowly, watch={"done": ["all done"], "quiet": quiet})
    assert ends_by - 10 <= now < ends_by
