"""The ranks stay in step when rank 0 is slow, signalled or surprised. These run real ranks."""

import signal
import subprocess
import sys

import pytest

from support.sweeps import wait_for

MAIN = "\nimport sys\nfrom mpisweep.cli.main import main\nsys.exit(main(sys.argv[1:]))"


def patched(code):
    return ["-c", code + MAIN]


ENDLESS_PLANNING = """
from mpisweep.runtime import prepare
def plan_for_ever(*_):
    open("planning.txt", "w").write("begun")
    while True:
        pass
prepare.make_plan = plan_for_ever
"""


@pytest.mark.parametrize("victim", [0, 1])
def test_a_signal_to_any_rank_ends_the_set_up(sweep, victim):
    program = "import os; open('pid' + os.environ['PMI_RANK'], 'w').write(str(os.getpid()))"
    run = sweep.acts({"a": "note ran.txt"}).start(
        ranks=2, program=patched(program + ENDLESS_PLANNING)
    )
    wait_for(lambda: sweep.lines("planning.txt"), "the planning")
    [rank] = [
        process for process in run.tree() if [str(process.pid)] == sweep.lines(f"pid{victim}")
    ]
    rank.send_signal(signal.SIGTERM)
    finished = run.wait(60)
    assert finished.status == 75, finished.output
    assert finished.output.count("stopped by a signal") == 1
    assert not sweep.out.exists()


BAD_INPUT_IN_THE_LOOP = """
from mpisweep.base.errors import Place, input_error
from mpisweep.runtime.leader import Leader
decide = Leader.decide
def refuse(leader, reports):
    if reports:
        raise input_error(Place("grid.json", "key"), "it fails only now", "Change it.")
    return decide(leader, reports)
Leader.decide = refuse
"""


def test_bad_input_that_rank_0_meets_in_the_loop_ends_the_job_at_once(sweep):
    sweep.acts({"a": "steps 1"})
    run = sweep.start("--rank-timeout", "1h", ranks=2, program=patched(BAD_INPUT_IN_THE_LOOP))
    finished = run.wait(60)
    assert finished.status != 0
    assert "error: grid.json: key: it fails only now" in finished.output
    assert "Traceback" not in finished.output
    assert sweep.journal()[-1]["event"] == "run_ended"
    assert sweep.statuses() == {"a": "interrupted"}


SLOW_EXPORT = """
import time
from mpisweep.runtime import chores, loop
loop._LEADERS_HEAD_START_S = 0
export = chores.export_attempt
def slow_export(*given):
    time.sleep(7)
    export(*given)
chores.export_attempt = slow_export
"""


def test_an_export_may_take_longer_than_the_rank_timeout(sweep):
    sweep.acts({"a": "steps 1"}, export={"folder": "kept/${case}", "log": "train.log"})
    output = sweep.run("--rank-timeout", "6", ranks=2, program=patched(SLOW_EXPORT))
    assert "finished: 1 ok" in output
    assert sweep.lines("kept/a/train.log")


def test_a_journal_that_is_removed_during_a_run_is_written_again(sweep):
    run = sweep.acts({"a": "steps 1", "b": "note up.txt; until go.txt; steps 1"}).start()
    wait_for(lambda: sweep.lines("up.txt"), "the second trial")
    (sweep.out / "journal.jsonl").unlink()
    wait_for(lambda: "was removed, and has been written again" in run.output, "the warning")
    assert sweep.statuses() == {"a": "ok", "b": "running"}
    (sweep.folder / "go.txt").write_text("go\n")
    assert run.wait().status == 0
    assert sweep.statuses() == {"a": "ok", "b": "ok"}


def test_a_full_standard_output_fails_a_view_but_not_a_sweep(sweep):
    to_full = ["sh", "-c", 'exec "$@" >/dev/full', "sh"]
    sweep.acts({"a": "steps 1"}).run(before=to_full)
    assert sweep.statuses() == {"a": "ok"}
    for view in (["results", "out"], ["logs", "out", "case=a"], ["plan", "grid.json"]):
        command = [*to_full, sys.executable, "-m", "mpisweep", *view]
        done = subprocess.run(command, cwd=sweep.folder, capture_output=True, text=True, timeout=60)
        assert done.returncode == 2, done.stderr
        assert "error: the output: it can't be written: No space left on device" in done.stderr
        assert "Traceback" not in done.stderr
