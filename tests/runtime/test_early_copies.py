"""Sweeps of early releases read the runner's files in `trial_dir` while they run."""

import os
import subprocess
from pathlib import Path

import pytest

from mpisweep.planning.render import Request
from mpisweep.runtime.early_copies import make_copies
from mpisweep.store.attempts import make_folders
from mpisweep.store.paths import OutputFolder
from support.sweeps import STEP_METRICS

LOGS = ["node0.log", "node1.log"]
READER = """
echo "ready $2"
for peer in 0 1; do
  until grep -qs "^ready $peer" "$1/node$peer.log"; do sleep 0.05; done
done
"""
MEDDLER = """
log=$1/node0.log
echo "step 1 loss 3"
until grep -q "loss 3" "$log"; do sleep 0.05; done
eval "$2"
echo "step 2 loss 2"
"""
OWN = "step 9 loss 99\n"
HABITS = {
    "reads": ":",
    "overwrites": 'echo "step 9 loss 99" > "$log"',
    "appends": 'echo "step 9 loss 99" >> "$log"',
    "renames": 'mv "$log" "$1/moved"',
    "links": 'ln -sf /dev/stdout "$log"',
    "deletes": 'rm -r "$1"',
}


def test_a_running_trial_reads_them_on_every_node_and_so_do_its_repeat_and_promotion(sweep):
    (sweep.folder / "read.sh").write_text(READER)
    others = "cmp ${trial_dir}/hosts.txt ${hostfile} && sh read.sh ${trial_dir} ${node_rank}"
    sweep.write(launcher="node", command=["sh", "-c", others], watch={"timeout": 120}).run(ranks=2)
    [row] = sweep.rows()
    assert row["status"] == "ok"
    sweep.command("promote", "out", row["id"], "-o", "promoted")
    for script in (Path(row["dir"], "repeat.sh"), sweep.folder / "promoted/run.sh"):
        printed = subprocess.check_output(["sh", script], text=True, timeout=120)
        assert sorted(printed.splitlines()) == ["ready 0", "ready 1"]


def test_nothing_that_is_done_to_a_copy_reaches_the_record(sweep):
    (sweep.folder / "train.sh").write_text('cp "$1/repeat.sh" seen.sh\n' + MEDDLER)
    sweep.write(
        params={"habits": HABITS},
        grid={"case": list(HABITS)},
        launcher="node",
        command=["sh", "train.sh", "${trial_dir}", "${habits[case]}"],
        metrics=STEP_METRICS,
        watch={"timeout": 120},
    ).run()
    first, log = "step 1 loss 3\n", "step 1 loss 3\nstep 2 loss 2\n"
    folders = {}
    for case, row in sweep.by().items():
        folders[case] = Path(row["dir"])
        assert (row["status"], row["samples"]) == ("ok", {"loss": [3, 2]})
        assert (folders[case] / "../runner/attempt1/node0.log").read_text() == log
    left = {"reads": log, "overwrites": OWN, "appends": first + OWN, "renames": log, "deletes": log}
    assert {case: (folders[case] / "node0.log").read_text() for case in left} == left
    assert (sweep.folder / "seen.sh").read_text() == (folders["deletes"] / "repeat.sh").read_text()


@pytest.fixture
def copies(tmp_path, monkeypatch):
    """Lists what `trial_dir` starts with. `DIR` and `HOSTFILE` stand for the attempt's paths."""
    monkeypatch.chdir(tmp_path)
    attempt = OutputFolder(tmp_path / "out").new_attempt("trials/a/attempt1")
    make_folders(attempt)
    attempt.hostfile.write_text("a\nb\n")

    def made(line, env=None, files=None):
        line = line.replace("DIR", str(attempt.root)).replace("HOSTFILE", str(attempt.hostfile))
        request = Request("node", line.split(), env or {}, files or {})
        make_copies(attempt, request, nodes=2)
        return sorted(os.listdir(attempt.root))

    return made


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        ('open(os.path.join(folder, "node0.log"))', LOGS),
        ('folder / f"node{rank}.log"', LOGS),
        ('folder + "/node" + str(rank) + ".log"', LOGS),
        ('"%s/node%d.log" % (folder, rank)', LOGS),
        ('folder.glob("*.log")', LOGS),
        ("tail $out/node$RANK.log", LOGS),
        ('cd "$1"; cat node[01].log', LOGS),
        ('cat "${out}"/node*', LOGS),
        ('f"{folder}/hosts.txt"', ["hosts.txt"]),
        ("cp $1/repeat.sh kept", ["repeat.sh"]),
        ('if node_rank == 0: wandb.log({"node": math.log(x)}); node.log(x)', []),
        ("rm logs/*.log /tmp/node0.log train_node0.log my-hosts.txt", []),
        ('open(folder + "/train.log", "w"); json.dump(x, open("samples.json", "w"))', []),
    ],
)
def test_a_trial_gets_just_the_files_that_its_script_names(copies, code, expected):
    Path("train.py").write_text(code)
    assert copies("python train.py DIR --hosts HOSTFILE") == expected


@pytest.mark.parametrize(
    ("line", "how"),
    [
        ("tail DIR/node0.log", {}),
        ("python -m check", {}),
        ("sh wrapper.sh", {}),
        ("python main.py", {}),
        ("true", {"env": {"LOG": "node0.log", "UNSET": None}}),
        ("true", {"files": {"a.json": '{"log": "node0.log"}'}}),
        ("true", {"files": {"go.sh": "python check.py"}}),
    ],
)
def test_the_name_is_found_wherever_the_sweep_has_it(copies, line, how):
    Path("check.py").write_text('open(sys.argv[1] + "/node0.log")')
    Path("main.py").write_text("import os\nfrom check import *")
    Path("wrapper.sh").write_text('python check.py "$1"')
    assert copies(line, **how) == LOGS
