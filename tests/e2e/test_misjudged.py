"""Real processes that buffer their output, or exit 0 when they are pre-empted."""

import os
import shutil
import subprocess

import pytest

from mpisweep.host.buffering import line_buffered
from support.sweeps import STEP_METRICS

# It never exits, so with a buffer its line would never come.
C_TRAINER = r"""
#include <stdio.h>
#include <unistd.h>
int main(void) { printf("step 1 loss 2\n"); pause(); }
"""

# The first attempt exits 0 without a word, and only then does the sweep get its signal.
PREEMPTED = """
import os, signal, sys, time
if os.path.exists("preempted.txt"):
    sys.exit(print("step 9 loss 1"))
signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
print("step 1 loss 3\\nstep 2 loss 2")
while not os.path.exists("preempted.txt"):
    time.sleep(0.02)
os.kill(os.getpid(), signal.SIGTERM)
"""
SIGNAL_AFTER_THE_EXIT = """
import os, signal
from mpisweep.runtime import node_attempt
node_attempt._SIGNAL_LAG_S = 600
linger = node_attempt.NodeAttempt._linger
def linger_and_signal(attempt, now):
    linger(attempt, now)
    if attempt._sigterm_catchers is not None:
        open("preempted.txt", "w").close()
    if attempt.processes.gone and attempt._lingering and not hasattr(attempt, "signalled"):
        attempt.signalled = True
        os.kill(os.getpid(), signal.SIGTERM)
node_attempt.NodeAttempt._linger = linger_and_signal
"""


@pytest.mark.skipif(not shutil.which("cc"), reason="it needs a C compiler")
def test_a_compiled_trainers_lines_arrive_at_once(sweep):
    (sweep.folder / "train.c").write_text(C_TRAINER)
    subprocess.run(["cc", "-o", "train", "train.c"], cwd=sweep.folder, check=True, timeout=60)
    watch = {"startup": 30, "done": ["step 1"], "quiet": 0.1}
    sweep.write(launcher="node", command=["./train"], metrics=STEP_METRICS, watch=watch).run()
    assert sweep.rows()[0]["metrics"] == {"loss": 2}


@pytest.mark.parametrize("command", [["sh", "run.sh"], [__file__], ["./missing"]])
def test_other_commands_are_left_as_they_are(command):
    assert line_buffered(command, os.environ) == command


@pytest.mark.parametrize("preload", [False, ["json"]])
def test_a_silent_exit_with_0_just_before_the_sweeps_own_signal_is_run_again(sweep, preload):
    (sweep.folder / "train.py").write_text(PREEMPTED)
    command = ["python", "train.py"]
    sweep.write(launcher="node", command=command, preload=preload, metrics=STEP_METRICS)
    sweep.run(expect=75, env=sweep.patched(SIGNAL_AFTER_THE_EXIT))
    assert sweep.rows()[0]["status"] == "interrupted"
    sweep.run()
    assert sweep.rows()[0]["metrics"] == {"loss": 1}


def test_a_warm_trainer_that_got_no_signal_is_believed_at_once(sweep):
    (sweep.folder / "train.py").write_text(PREEMPTED.replace("signal.SIGTERM)", "0)"))
    command = ["python", "train.py"]
    sweep.write(launcher="node", command=command, preload=["json"], metrics=STEP_METRICS)
    sweep.run(env=sweep.patched(SIGNAL_AFTER_THE_EXIT))
    assert sweep.rows()[0]["metrics"] == {"loss": 2}
