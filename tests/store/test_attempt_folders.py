"""The trainer's folder and the runner's: nothing done in the first may touch the second."""

import json
import os
import shutil
import subprocess
from pathlib import Path

from mpisweep.store.attempts import link_runner_files, make_folders
from mpisweep.store.paths import OutputFolder

NAMES = ["hosts.txt", "node0.log", "repeat.sh", "samples.json"]
HABITS = {
    "tidy": ":",
    "empties": 'rm -rf "$1"; mkdir "$1"',
    "deletes": 'rm -rf "$1"',
    # The names are in a file that mpisweep doesn't read, so the trial gets no copies.
    "collides": 'for name in $(cat names); do echo "step 9 loss 99" > "$1/$name"; done',
}
TRAINER = """
cat "$2" >> inputs.txt || exit 1
echo "step 1 loss 3"
eval "$3"
echo "step 2 loss 2"
"""


def write_sweep(sweep, reduce):
    (sweep.folder / "train.sh").write_text(TRAINER)
    (sweep.folder / "names").write_text(" ".join(NAMES))
    return sweep.write(
        params={"habits": HABITS},
        grid={"case": list(HABITS)},
        launcher="node",
        command=["sh", "train.sh", "${trial_dir}", "${file('in/case.txt')}", "${habits[case]}"],
        files={"in/case.txt": {"$text": ["${case}"]}},
        metrics={"loss": {"regex": r"step \d+ loss (\S+)", "reduce": reduce}},
        export={"folder": "kept/${case}"},
    )


def run_script(script, *arguments, cwd):
    return subprocess.run(
        ["sh", script, *arguments], cwd=cwd, capture_output=True, text=True, timeout=120, check=True
    )


def repeat_folders(done):
    return {Path(line.partition(" attempt in ")[2]) for line in done.stderr.splitlines()}


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_no_habit_of_a_trainer_harms_its_log_its_samples_or_its_repeat(sweep):
    log = "step 1 loss 3\nstep 2 loss 2\n"
    write_sweep(sweep, "last").run()
    write_sweep(sweep, "max").run()
    rows = sweep.by()
    for case, row in rows.items():
        assert (row["status"], row["attempts"], row["metrics"]) == ("ok", 1, {"loss": 3})
        assert row["samples"] == {"loss": [3, 2]}
        assert (sweep.folder / "kept" / case / "output.log").read_text() == log
        assert (sweep.folder / "kept" / case / "in/case.txt").read_text() == f"{case}\n"
    assert sweep.command("logs", "out", "case=collides").endswith(log)

    for name in NAMES:
        assert Path(rows["collides"]["dir"], name).read_text() == "step 9 loss 99\n"
    for case in ("tidy", "empties", "deletes"):
        trial_dir = Path(rows[case]["dir"])
        assert os.readlink(trial_dir / "node0.log") == "../runner/attempt1/node0.log"
        assert json.loads((trial_dir / "samples.json").read_text()) == {"loss": [3, 2]}
        assert run_script(trial_dir / "repeat.sh", cwd="/").stdout == log
    runner = Path(rows["deletes"]["dir"]).parent / "runner/attempt1"
    assert run_script(runner / "repeat.sh", cwd="/").stdout == log
    assert sweep.lines("inputs.txt")[4:] == ["tidy", "empties", "deletes", "deletes"]

    trial_dir = Path(rows["empties"]["dir"])
    attempt = OutputFolder(trial_dir.parent).attempt(trial_dir.name)
    before = contents(attempt.runner), contents(trial_dir)
    (sweep.folder / "train.sh").write_text(HABITS["collides"])
    [folder] = repeat_folders(run_script(attempt.script(), cwd="/"))
    assert (folder / "trial/samples.json").read_text() == "step 9 loss 99\n"
    assert (contents(attempt.runner), contents(trial_dir)) == before


def test_a_repeat_follows_a_moved_folder_and_has_its_own_files_and_checkpoints(sweep):
    script = ["ls ${checkpoint_dir}", "echo $$$$ | tee ${checkpoint_dir}/saved > ${trial_dir}/pid"]
    sweep.write(
        launcher="node",
        command=["sh", "${file('go.sh')}"],
        files={"go.sh": {"$text": [*script, "test -s ${hostfile}"]}},
    ).run()
    trial_dir = Path(sweep.rows()[0]["dir"]).relative_to(sweep.out)
    moved = sweep.out.rename(sweep.folder / "moved")
    before = contents(moved)
    for number in (1, 2):
        done = run_script(moved / trial_dir / "repeat.sh", cwd="/")
        [folder] = repeat_folders(done)
        assert (folder.name, done.stdout) == (f"attempt1-{number}", "")
        assert (folder / "checkpoints/saved").read_text() == (folder / "trial/pid").read_text()
    assert before.items() < contents(moved).items()
    assert not sweep.out.exists()


def test_each_node_gets_its_wiped_files_back_and_the_printed_script_is_ours(sweep):
    sweep.write(
        launcher="node",
        command=["sh", "-c", 'cat "$1"; echo "loss 1"', "sh", "${file('own.txt')}"],
        files={"own.txt": {"$text": ["node ${node_rank}"]}},
        metrics={"loss": {"regex": r"loss (\S+)", "reduce": "last"}},
        objective={"minimize": "loss"},
    )
    printed = sweep.run(ranks=2).partition("repeat:  sh ")[2].splitlines()[0]
    trial_dir = Path(sweep.rows()[0]["dir"])
    (trial_dir / "node1/own.txt").write_text("edited\n")
    done = run_script("repeat.sh", cwd=trial_dir)
    assert sorted(done.stdout.splitlines()) == ["loss 1", "loss 1", "node 0", "node 1"]
    assert [folder.name for folder in repeat_folders(done)] == ["attempt1-1"]
    for node in "10":
        done = run_script("repeat.sh", node, "127.0.0.1", cwd=trial_dir)
        assert done.stdout == f"node {node}\nloss 1\n"
        assert [folder.name for folder in repeat_folders(done)] == ["attempt1-2"]
    shutil.rmtree(trial_dir)
    done = run_script(printed, cwd=sweep.folder)
    assert sorted(done.stdout.splitlines()) == ["loss 1", "loss 1", "node 0", "node 1"]


def test_folders_that_the_journal_does_not_know_are_moved_aside(tmp_path):
    attempt = OutputFolder(tmp_path).new_attempt("trials/a/attempt1")
    make_folders(attempt)
    attempt.log(0).write_text("old")
    attempt.file("result.json").write_text("{}")
    link_runner_files(attempt)
    make_folders(attempt)
    assert not [*attempt.root.iterdir(), *attempt.runner.iterdir()]
    [aside] = attempt.root.parent.glob("attempt1.unrecorded-*")
    assert [path.name for path in aside.iterdir()] == ["result.json"]
    assert (attempt.runner.with_name(aside.name) / "node0.log").read_text() == "old"


def test_a_trials_name_cannot_lead_out_of_the_folder():
    assert (
        OutputFolder.attempt_name("0a1b", "../../etc/x=1 2", 3) == "trials/etc-x1-2-0a1b/attempt3"
    )
