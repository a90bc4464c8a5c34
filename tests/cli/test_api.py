"""The Python API, and the examples on the manual's page about results."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import mpisweep
from support.folders import every_status, timed
from support.planning import enter
from support.sweeps import ROOT

SWEEP = {
    "params": {"tag": "a", "data": "."},
    "grid": {"mbs": [1, 2]},
    "command": ["echo", "${mbs}", "${tag}", "${data}"],
}


@pytest.fixture
def here(tmp_path, monkeypatch):
    return enter(tmp_path, monkeypatch)


@pytest.mark.processes
def test_importing_the_package_imports_nothing_else():
    code = (
        "import sys; before = set(sys.modules); import mpisweep; print(set(sys.modules) - before)"
    )
    assert (
        subprocess.check_output([sys.executable, "-c", code], text=True, timeout=60)
        == "{'mpisweep'}\n"
    )
    assert not hasattr(mpisweep, "gather") and "plan_sweep" in dir(mpisweep)


@pytest.mark.parametrize(
    ("keywords", "options"),
    [({}, []), ({"best": True}, ["--best"]), ({"only": "mbs > 2"}, ["--only", "mbs > 2"])],
)
def test_results_are_those_of_the_command(here, keywords, options):
    folders = every_status("a"), timed("b", [{"mbs": 4}], [1])
    printed = here.main("results", *folders, "--format", "jsonl", *options).out
    rows = mpisweep.load_results(folders[0], Path(folders[1]), **keywords)
    assert rows and rows == [json.loads(line) for line in printed.splitlines()]


def test_a_plan_is_that_of_the_command(here):
    options = ["--set", "mbs=[2,4,8]", "--set", 'tag="1"', "--set", "data=/d", "--only", "mbs > 2"]
    printed = here.trials(SWEEP, *options, "--nodes", "3", "--devices", "2,5")
    values = {"mbs": 2 ** np.arange(1, 4), "tag": "1", "data": Path("/d")}
    assert (
        mpisweep.plan_sweep("s.json", set=values, only="mbs > 2", nodes=3, devices=[2, 5])
        == printed
    )
    assert len(printed) == 2 and os.listdir() == ["s.json"]


def test_warnings_and_errors_reach_the_caller(here, capsys):
    here.plan({"command": ["no-such-program"]})
    with pytest.warns(UserWarning, match="no-such-program"):
        mpisweep.plan_sweep("s.json")
    for call, message in [
        (lambda: mpisweep.load_results("nowhere"), "not an output folder"),
        (lambda: mpisweep.plan_sweep("none.json"), "none.json"),
        (lambda: mpisweep.plan_sweep("s.json", nodes=0), "nodes: '0' is not a count"),
        (lambda: mpisweep.plan_sweep("s.json", set={"x": object()}), "not a JSON value"),
    ]:
        with pytest.raises(mpisweep.InputError, match=message):
            call()
    assert capsys.readouterr() == ("", "")


@pytest.mark.processes
def test_the_pages_examples_run(here):
    page = (ROOT / "docs/how-to/results.md").read_text()
    page += (ROOT / "docs/reference/python.md").read_text()
    blocks = re.findall(r"```(\w+)\n(.*?)```", page, re.DOTALL)
    examples = {
        kind: "".join(text for other, text in blocks if other == kind) for kind, _ in blocks
    }
    here.write("grid.json", examples["jsonc"])
    script = f'mpisweep() {{ "{sys.executable}" -m mpisweep "$@"; }}\n{examples["sh"]}'
    assert examples["markdown"] in subprocess.check_output(
        ["sh", "-ec", script], text=True, timeout=180
    )
    assert json.loads(Path("winners.jsonl").read_text()) == {"tp": 1, "mbs": 2}
    assert "try vs tuned" in Path("compared.html").read_text()
    exec(examples["python"], {})
    fields = mpisweep.load_results("runs/try", "runs/tuned")[0]
    reference = (ROOT / "docs/reference/results.md").read_text()
    assert [field for field in fields if f"`{field}`" not in reference] == []
