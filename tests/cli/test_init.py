"""What `init` writes, from a checkout and from an installed package."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from support.planning import enter
from support.sweeps import ROOT

CONFIGS = ROOT / "configs"
WORKED = {path.stem: path for path in CONFIGS.glob("*.json")}
WORKED |= {path.parent.name: path for path in CONFIGS.glob("*/sweep.json")}


@pytest.fixture
def folder(tmp_path, monkeypatch):
    return enter(tmp_path, monkeypatch)


def contents(place):
    return {path.name: path.read_bytes() for path in place.iterdir()}


def test_the_starter_plans_without_a_warning(folder):
    assert folder.main("init").out.startswith("Wrote grid.json. ")
    folder.write("train.py", "")
    outcome = folder.main("plan", "grid.json", "--devices", "4")
    assert (outcome.status, outcome.err) == (0, "")


@pytest.mark.parametrize(
    ("nodes", "devices", "batch"), [(1, 1, 256), (8, 4, 256), (1, 12, 288), (1000, 3, 24000)]
)
def test_the_starter_keeps_all_points_at_one_batch_on_any_size(folder, nodes, devices, batch):
    folder.main("init")
    starter = Path("grid.json").read_text()
    points = folder.params(starter, "--nodes", str(nodes), "--devices", str(devices))
    assert [point["global_batch"] for point in points] == [batch] * 12
    assert {p["micro_batch"] * p["accumulation"] * nodes * devices for p in points} == {batch}


@pytest.mark.parametrize("name", sorted(WORKED))
def test_a_template_has_the_trials_of_its_worked_sweep(folder, name):
    def ids(path):
        only = ("--set=seq_len=2048", "--set=tokens=16384") if "megatron" in name else ()
        outcome = folder.main("plan", str(path), "--nodes", "1", "--devices", "2", "--json", *only)
        assert outcome.status == 0, outcome.err
        return [line[:22] for line in outcome.out.splitlines()]

    assert folder.main("init", name).status == 0
    assert ids("grid.json") == ids(WORKED[name])
    assert not any(
        b"sweep.json" in text or b"path/to/grid" in text for text in contents(Path()).values()
    )


def test_a_companion_includes_the_sweep_by_its_new_name(folder):
    assert folder.main("init", "patrickstar").out.startswith("Wrote grid.json, chunks.json. ")
    assert "patrickstar-chunks: 8 trials" in folder.main("plan", "chunks.json").out


@pytest.mark.parametrize("taken", ["grid.json", "models.json"])
def test_a_taken_name_stops_it_before_it_writes_anything(folder, taken):
    folder.write(taken, "mine")
    outcome = folder.main("init", "megatron")
    assert (outcome.status, outcome.errors[0][: len(taken) + 19]) == (
        2,
        f"{taken}: it already exists",
    )
    assert contents(Path()) == {taken: b"mine"}


def test_it_does_not_write_through_a_link(folder):
    os.symlink("elsewhere", "grid.json")
    assert "already exists" in folder.main("init").err
    assert os.listdir() == ["grid.json"]


def test_twice_is_the_same_as_once(folder):
    assert [folder.main("init", "glm").status for _ in range(2)] == [0, 0]


def test_it_suggests_a_template(folder):
    assert folder.main("init", "dem").errors == [
        "init: there is no template 'dem'. Did you mean 'demo'?"
    ]


@pytest.mark.processes
@pytest.mark.xdist_group("wheel")
def test_a_wheel_built_from_the_sdist_has_every_template_and_the_schema(
    folder, installed, tmp_path_factory
):
    theirs = tmp_path_factory.mktemp("theirs")
    names = ["starter", "schema", *WORKED]
    script = (
        "import os, sys\nfrom mpisweep.cli import main\nprint(main.__file__)\n"
        "for name in sys.argv[1:]:\n"
        "    os.mkdir(name); os.chdir(name); main.main(['init', name]); os.chdir('..')"
    )
    env = {**os.environ, "PYTHONPATH": str(installed)}
    said = subprocess.check_output(
        [sys.executable, "-c", script, *names], cwd=theirs, env=env, timeout=120
    )
    assert said.decode().startswith(str(installed))
    ours = Path.cwd()
    for name in names:
        (ours / name).mkdir()
        os.chdir(ours / name)
        assert folder.main("init", name).status == 0
        assert contents(theirs / name) == contents(ours / name)
