"""What keeps a rank light, and that the benchmarks still run. Nothing here is timed."""

import os
import platform
import subprocess
import sys

import pytest

from mpisweep.host.read_trace import Reads, ReadTrace
from support.simulation import TIMED
from support.sweeps import ROOT

BENCHMARKS = ROOT / "benchmarks"
sys.path.insert(0, str(BENCHMARKS))
from rows import observed  # noqa: E402
from rows.figure import Figure  # noqa: E402
from rows.footprint import HEAVY  # noqa: E402


def test_only_rank_0_imports_anything_heavy(sweep):
    sweep.write(
        launcher="node",
        grid={"mbs": [1, 2, 4]},
        command=["echo", "t=${mbs}"],
        search="guided",
        early_stop={"precision": 0.01},
        **{**TIMED, "metrics": {"t": {"regex": "t=(.*)", "reduce": "median"}}},
    )
    sweep.run(ranks=2, program=observed.PROGRAM)
    leader, other = (set(observed.seen(sweep.folder, rank)["packages"]) for rank in range(2))
    assert {"mpi4py", "pydantic", "numpy"} <= leader and "torch" not in leader
    assert "mpi4py" in other and not other & {*HEAVY, "rich"}


@pytest.mark.processes
def test_a_copy_for_a_subprocess_does_not_tie_a_resident_process_to_every_variable(monkeypatch):
    monkeypatch.setenv("AN_AXIS", "1")
    monkeypatch.setattr(sys, "argv", sys.argv)  # to have it put back
    reads = Reads()
    with ReadTrace(lambda: reads).installed():
        dict(os.environ)
        platform.architecture()
        os.environ.get("A_SETTING")
    assert "A_SETTING" in reads.values and "AN_AXIS" not in reads.values


def test_a_faster_shutdown_loses_no_file_that_a_preloaded_module_holds_open(sweep):
    (sweep.folder / "notes.py").write_text(
        "def start():\n"
        "    global LOG\n"
        "    LOG = open('left-open.txt', 'w')\n"
        "    LOG.write('kept')\n"
    )
    command = ["python", "-c", "import notes; notes.start()"]
    sweep.write(launcher="node", preload=["notes"], command=command).run()
    assert [row["start"] for row in sweep.rows()] == ["warm"]
    assert sweep.lines("left-open.txt") == ["kept"]


@pytest.mark.parametrize(
    ("figure", "cells"),
    [
        (
            Figure("w", 0.03, "s", "b", 0.1, at_most=0.6),
            ["30 ms", "b: 100 ms", "0.3", "at most 0.6", "yes"],
        ),
        (Figure("w", 90, "s", "b", 10, at_least=10), ["90 s", "b: 10 s", "9", "at least 10", "NO"]),
        (Figure("w", 1.6, "%", at_most=1.5), ["1.6%", "", "", "at most 1.5%", "NO"]),
        (Figure("w", 1200, "MB"), ["1,200 MB", "", "", "", ""]),
    ],
)
def test_a_figure_is_judged_by_its_target(figure, cells):
    assert figure.cells() == ["w", *cells]


@pytest.mark.processes
def test_the_quick_benchmarks_give_their_figures():
    figures = {"plan": 1, "scale": 7, "nodes": 8}
    command = [sys.executable, BENCHMARKS / "run.py", "--quick", *figures]
    done = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert "Traceback" not in done.stderr, done.stderr
    assert {row: done.stdout.count(f"| `{row}` |") for row in figures} == figures, done.stdout
    assert done.returncode == ("| NO |" in done.stdout)
