"""`promote`: the folder that it writes is run, after it and the output folder have been moved."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

from mpisweep.cli.main import main
from support.batch import Pbs, write_program
from support.folders import Output, timed

TRAINER = """\
echo "$1 $MODE $2 $4 $(cat "$3")" >> seen.txt
echo "step 1 loss $1"
"""


def run_moved(sweep, name, *arguments):
    moved = (sweep.folder / name).rename(sweep.folder / f"{name} moved")
    (sweep.folder / "seen.txt").unlink()
    env = {**os.environ, "HF_TOKEN": "from-the-environment"}
    subprocess.run(["sh", moved / "run.sh", *arguments], check=True, timeout=60, env=env, cwd="/")
    return moved, sorted(sweep.lines("seen.txt"))


@pytest.mark.parametrize("launcher", ["node", "direct"])
def test_the_winner_runs_from_a_folder_of_its_own(sweep, launcher, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "hf_abcdef123456")
    (sweep.folder / "train.sh").write_text(TRAINER)
    (sweep.folder / "c.in").write_text("${trial_dir} hf_abcdef123456")
    sweep.write(
        command=["sh", "train.sh", "${a}", "${steps}", "${file('c.txt')}", "${node_rank}"],
        files={"c.txt": "c.in"},
        env={"MODE": "it's on"},
        params={"steps": 1},
        grid={"a": [2, 1]},
        launcher=launcher,
        devices_per_node=1,
        metrics={"loss": {"regex": r"loss (\S+)", "reduce": "last"}},
        objective={"minimize": "loss"},
    ).run("--set", "steps=5", ranks=2)
    sweep.command("promote", "out", "-o", "longer", "--set", "steps=99", "--site", "slurm")
    (sweep.folder / "grid.json").unlink()
    assert "needs the sweep" in sweep.command("promote", "out", "-o", "x", "--set=a=3", expect=2)
    sweep.out.rename(sweep.folder / "elsewhere")
    sweep.command("promote", "elsewhere", "-o", "same")
    assert "never overwritten" in sweep.command("promote", "elsewhere", "-o", "same", expect=2)
    shutil.rmtree(sweep.folder / "elsewhere")

    subprocess.run(["bash", "-n", sweep.folder / "longer/job.slurm"], check=True)
    for name, steps in (("same", 5), ("longer", 99)):
        moved, seen = run_moved(sweep, name)
        tail = f"{moved}/output from-the-environment"
        assert seen == [f"1 it's on {steps} {node} {tail}" for node in (0, 1)]
    assert not sweep.out.exists()


def test_a_folder_of_the_first_release_is_promoted(tmp_path):
    journal = next((Path(__file__).parents[1] / "data/release-6c3a3c4").rglob("journal.jsonl"))
    assert main(["promote", str(journal.parent), "3294c4f81db9", "-o", str(tmp_path)]) == 0
    script = (tmp_path / "run.sh").read_text()
    assert 'exec sh train.sh b 1 2 0 "$trial_dir" "$trial_dir"/config.json' in script
    assert [path.name for path in (tmp_path / "files").iterdir()] == ["config.json"]


# Stands in for mpiexec: `-n N --hostfile FILE COMMAND...`.
LAUNCH = 'n=$2; shift 4; for rank in $(seq 0 $((n - 1))); do PMI_RANK=$rank "$@" || exit; done'


@pytest.mark.parametrize(("launcher", "ranks"), [("node", [0, 1]), ("head", [0])])
def test_a_pbs_job_runs_what_fallback_led_to_and_not_what_confirmed_it(sweep, launcher, ranks):
    (sweep.folder / "train.sh").write_text(
        'echo "$* $PEER $(cat "$CONFIG")" >> seen.txt\n'
        '[ "$1" = lean=1 ] || { echo "CUDA out of memory"; exit 1; }\n'
        'echo "step 1 loss 1"\n'
    )
    (sweep.folder / "c.in").write_text("${master_addr} ${master_port} 127.0.0.1 29500")
    meet = "${master_addr}:${master_port}"
    sweep.write(
        command=["sh", "train.sh", "lean=${lean}", "steps=${steps}", "${node_rank}", meet],
        env={"PEER": meet, "CONFIG": "${file('c.txt')}", "MY_TOKEN": "abc"},
        files={"c.txt": "c.in"},
        params={"steps": 1, "lean": 0},
        grid={"a": [1]},
        launcher=launcher,
        devices_per_node=1,
        fallback={"on": ["oom"], "set": {"lean": 1}},
        confirm={"top": 1, "repeats": 1, "set": {"steps": 7}},
        metrics={"loss": {"regex": r"loss (\S+)", "reduce": "last"}},
        objective={"minimize": "loss"},
    ).run(ranks=2)
    assert any(line.startswith("lean=1 steps=7") for line in sweep.lines("seen.txt"))
    assert "CONFIG='<trial_dir>/c.txt' MY_TOKEN='<secret>' sh" in sweep.command("results", "out")

    pbs = Pbs(sweep, sweep.folder / "spool")
    pbs.hosts = ["first.invalid", "second.invalid"]  # nothing connects to them
    write_program(pbs.programs / "launch", LAUNCH)
    site = sweep.folder / "lab.json"
    site.write_text(f'{{"extends": "pbs", "launch": ["{pbs.programs}/launch"]}}')
    promote = ["promote", str(sweep.out), "-o"]
    job = ["--site", str(site), "--walltime", "1h", "--account", "lab"]
    assert main([*promote, str(sweep.folder / "same"), *job]) == 0
    (sweep.folder / "seen.txt").unlink()
    pbs.qsub("same/job.pbs")
    finished = pbs.start().wait()
    assert finished.status == 0, finished.output
    assert sweep.lines("same/hosts.txt") == pbs.hosts
    port = sweep.lines("same/output/c.txt")[0].split()[1]
    tail = f"first.invalid:{port} first.invalid:{port} first.invalid {port} 127.0.0.1 29500"
    assert sweep.lines("seen.txt") == [f"lean=1 steps=1 {rank} {tail}" for rank in ranks]

    assert main([*promote, str(sweep.folder / "longer"), "--set", "steps=29500"]) == 0
    _, seen = run_moved(sweep, "longer", "0", "host", "5")
    assert seen == ["lean=1 steps=29500 0 host:5 host:5 host 5 127.0.0.1 29500"]


def with_scripts(out, trials):
    for trial in trials:
        attempt = Path(out, f"trials/{trial}/attempt1")
        attempt.mkdir(parents=True, exist_ok=True)
        (attempt / "hosts.txt").write_text("node0\n")
        head = "master_addr=${2:-127.0.0.1} master_port=${3:-29500}\ncd /\n"
        (attempt / "repeat.sh").write_text(f"{head}exec train {trial} --max-steps 29500\n")
    return out


def test_one_of_several_groups_has_to_be_named(tmp_path, capsys):
    points = [{"model": "a"}, {"model": "b"}]
    out = with_scripts(timed(tmp_path / "out", points, [1, 2], per=["model"]), ["t0", "t1"])
    assert main(["promote", out, "-o", str(tmp_path / "run")]) == 2
    assert "such as model=a or model=b" in capsys.readouterr().err
    assert not (tmp_path / "run").exists()
    assert main(["promote", out, "model=b", "-o", str(tmp_path / "run")]) == 0
    assert (tmp_path / "run/run.sh").read_text().endswith("exec train t1 --max-steps 29500\n")


@pytest.mark.parametrize(
    ("options", "program", "script"),
    [
        ([], "sh", "run.sh"),
        (["--site", "slurm"], "sbatch", "job.slurm"),
        (["--site", "pbs"], "qsub", "job.pbs"),
    ],
)
def test_it_says_how_to_start_what_it_wrote(tmp_path, capsys, options, program, script):
    out = with_scripts(timed(tmp_path / "out", [{"x": 0}], [1]), ["t0"])
    assert main(["promote", out, "-o", str(tmp_path / "run"), *options]) == 0
    assert capsys.readouterr().out.endswith(f"start it with: {program} {tmp_path}/run/{script}\n")


def test_a_tie_gives_a_warning(tmp_path, capsys):
    output = Output(tmp_path / "out", [{"x": 0}, {"x": 1}], repeats=3)
    output.repeat(0, 1.0, 1.2, 1.1)
    output.repeat(1, 1.05, 1.2, 1.1)
    assert main(["promote", with_scripts(output.save(), ["t0"]), "-o", str(tmp_path / "run")]) == 0
    printed = capsys.readouterr()
    assert "wrote x=0" in printed.out
    assert any("the winner is" in line and "x=1" in line for line in printed.err.splitlines())


@pytest.mark.parametrize(
    ("fields", "shown"),
    [
        ({}, ""),
        ({"env": {"A": "b c", "N": "1"}}, "A='b c' N=1 "),
        ({"env": {"A": "1", "GONE": None}}, "env -u GONE A=1 "),
        ({"env": {"a.b": "1"}}, "env a.b=1 "),
    ],
)
def test_results_give_the_winners_env_and_how_to_promote_it(tmp_path, capsys, fields, shown):
    output = Output(tmp_path, [{"x": 0}])
    output.launch(0, command=["train", "--to=/earlier/out/trials/t0/attempt1/a"], **fields)
    output.end(0, time_s=1)
    assert main(["results", str(output.save())]) == 0
    printed = capsys.readouterr().out
    assert f"  command: {shown}train '--to=<trial_dir>/a'\n" in printed
    assert f"{tmp_path.name} t0 -o FOLDER" in printed
