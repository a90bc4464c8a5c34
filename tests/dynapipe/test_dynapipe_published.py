"""DynaPipe's published experiments, against what its own runner would launch."""

import gzip
import json
import os
import re
from pathlib import Path
from types import SimpleNamespace

import pytest

from mpisweep.base.errors import ErrorCollector
from mpisweep.config.load import load_sweep
from mpisweep.dynapipe.experiment import read_experiment
from mpisweep.dynapipe.translate import build_sweep
from mpisweep.planning.plan import Plan
from mpisweep.planning.points import Expansion
from mpisweep.planning.render import render_file
from mpisweep.spec.scope import Context, Names
from support.planning import enter
from trainers.dynapipe_tree import planned

CHOSEN_AT_LAUNCH = {"master_addr", "master_port", "node_rank", "dynapipe_kv_host"}
COMPARED_FILES = ("run.sh", "deepspeed_config.json")
MOST_PLANNED = 200  # all but the eight largest grids go through the whole command


def printed(script):
    found = re.findall(r"^ *echo (\w+):(.*)$", script.replace("<trial_dir>", "<dir>"), re.MULTILINE)
    return {name: " ".join(value.split()) for name, value in found if name not in CHOSEN_AT_LAUNCH}


def rendered(name):
    """Yields each run as `plan --json` does, without the ids and checks that take most time."""
    errors = ErrorCollector()
    sweep = load_sweep(Path(name), [], errors, build_sweep(read_experiment(name, {})))
    names = Names.of(sweep.space, Context(1, 1, 1, 1, os.getcwd(), os.getcwd(), {}))
    plan = Plan(sweep, names, trials=[], removed=[], warnings=[], secrets=None, make_trial=None)
    files = [file for file in sweep.recipe.files if file.name in COMPARED_FILES]
    for point in Expansion(sweep.space, names, sweep.cite("grid"), errors).points():
        scope = names.scope(point)
        evaluate = plan.evaluator(SimpleNamespace(values=point, name=""))
        yield {
            "name": sweep.trial_name.text(scope.evaluate),
            "nodes": scope["nodes"],
            "devices_per_node": scope["devices_per_node"],
            "files": {file.name: render_file(file, evaluate) for file in files},
        }
    errors.raise_any()


def test_every_published_experiment_plans_the_same_runs_in_the_same_order(capsys, monkeypatch):
    if not os.environ.get("MPISWEEP_SHARED"):
        pytest.skip("MPISWEEP_SHARED doesn't name the folder with DynaPipe's tree")
    root = Path(os.environ["MPISWEEP_SHARED"], "dynapipe").resolve()
    enter(root, monkeypatch)
    counts = []
    for path in sorted(root.glob("expected/*.jsonl.gz")):
        name = path.name.removesuffix(".jsonl.gz")
        expected = [json.loads(line) for line in gzip.decompress(path.read_bytes()).splitlines()]
        if len(expected) <= MOST_PLANNED:
            trials = planned(capsys, name)
        else:
            trials = list(rendered(name))
        assert [trial["name"] for trial in trials] == [run["name"] for run in expected], name
        for trial, run in zip(trials, expected, strict=True):
            assert printed(trial["files"]["run.sh"]) == run["values"], (name, run["name"])
            assert json.loads(trial["files"]["deepspeed_config.json"]) == run["deepspeed"], (
                name,
                run["name"],
            )
            size = [int(run["values"][key]) for key in ("nnodes", "gpus_per_node")]
            assert [trial["nodes"], trial["devices_per_node"]] == size
        counts.append(len(trials))
    assert (len(counts), sum(counts)) == (40, 14_294)
