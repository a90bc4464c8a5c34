"""A trainer can't tell a warm start from a cold one; where it could, it starts cold."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest

from support.sweeps import ACTOR, OOM, STEP_METRICS, TRAINERS, wait_for

ENDINGS = {
    "plain": "pass",
    "hard-zero": "import os; os._exit(0)",
    "three": "import sys; sys.exit(3)",
    "text": "import sys; sys.exit('bad config')",
    "raises": "def f():\n    raise KeyError('k')\nf()",
    "segfault": "import os, signal; os.kill(os.getpid(), signal.SIGSEGV)",
    "sigterm": "import os, signal, time; os.kill(os.getpid(), signal.SIGTERM); time.sleep(30)",
    "sigint": "import os, signal, time; os.kill(os.getpid(), signal.SIGINT); time.sleep(30)",
    "handled": (
        "import os, signal; signal.signal(15, lambda *_: os._exit(0)); "
        "signal.raise_signal(15); 1 / 0"
    ),
    "syntax": "def (",
}


def both_ways(sweep, preload=True, **keys):
    """The sweep's rows from a warm run and from a cold one, in the same folder."""
    found = []
    for start, modules in (("warm", preload), ("cold", False)):
        sweep.write(**keys, preload=modules).run()
        sweep.out.rename(sweep.folder / start)
        lines = sweep.command("results", start, "--format", "jsonl").splitlines()
        found.append([json.loads(line) for line in lines])
    return found


def log_of(row):
    (log,) = Path(row["dir"]).rglob("node0.log")
    return log.read_text()


def test_a_warm_trainer_sees_what_a_cold_one_does(sweep):
    warm, cold = both_ways(
        sweep,
        cases=[
            {
                "how": [str(TRAINERS / "probe.py")],
                "threads": 1,
                "path": str(sweep.folder / "extra"),
            },
            {"how": ["-s", "-m", "probe"], "threads": 2, "path": str(TRAINERS)},
        ],
        command=["python", "${how}", "${trial_dir}", "two words", "$local_rank", "--", "--m"],
        env={"OMP_NUM_THREADS": "${threads}", "PYTHONPATH": "${path}"},
        devices_per_node=2,
        metrics=STEP_METRICS,
    )
    draws = []
    for one, other in zip(warm, cold, strict=True):
        assert (one["start"], other["start"], one["attempts"]) == ("warm", "cold", 1)
        assert one["samples"] == other["samples"] and len(one["samples"]["loss"]) == 3
        for rank in ("rank0", "rank1"):
            seen, expected = (
                json.loads(Path(row["dir"], f"{rank}.json").read_text()) for row in (one, other)
            )
            assert seen["same"] == expected["same"]
            assert seen["same"]["threads"] == min(one["params"]["threads"], os.cpu_count())
            assert seen["same"]["argv"][1:] == ["two words", "$local_rank", "--", "--m"]
            assert Path(one["dir"], f"{rank}.unclosed").read_text() == "flushed at exit"
            assert (
                Path(one["dir"], f"{rank}.atexit").exists()
                and Path(one["dir"], f"{rank}.thread").exists()
            )
            draws += seen["apart"]
    assert len(set(draws)) == 12


def test_interpreter_flags_reach_the_preloaded_modules(sweep):
    """Not with torch, which has no bytecode for -O and would be compiled by every process."""
    (sweep.folder / "lib.py").write_text('"Text."\nLEVEL = (not __debug__) + (__doc__ is None)\n')
    (sweep.folder / "train.py").write_text(
        "import lib, sys\nprint('step 1 loss', lib.LEVEL, sys.flags)\n"
    )
    warm, cold = both_ways(
        sweep,
        grid={"flag": ["-u", "-O", "-OO"]},
        command=["python", "${flag}", "train.py"],
        launcher="node",
        preload=["lib"],
        metrics=STEP_METRICS,
    )
    for level, (one, other) in enumerate(zip(warm, cold, strict=True)):
        assert (one["start"], one["metrics"]["loss"]) == ("warm", level)
        assert log_of(one) == log_of(other)


def test_exit_codes_signals_and_tracebacks_are_the_same(sweep):
    for name, code in ENDINGS.items():
        (sweep.folder / f"end-{name}.py").write_text(code + "\n")
    (sweep.folder / "end-first.py").write_text("raise SystemExit(1)")  # this one is repeated cold
    warm, cold = both_ways(
        sweep,
        grid={"case": ["first", *ENDINGS]},
        command=["python", "end-${case}.py"],
        launcher="node",
        preload=["json"],
        retries=0,
    )
    assert [row["status"] for row in warm[1:4]] == ["ok", "ok", "failed"]
    for one, other in zip(warm[1:], cold[1:], strict=True):
        assert one["start"] == "warm"
        assert (one["status"], one["reason"]) == (other["status"], other["reason"])
        assert log_of(one) == log_of(other)


BUSY_AT_EXIT = """
import hashlib, os, sys, threading

sys.modules["mpisweep.host.torch_threads"]._PATIENCE_S = float(sys.argv[2])

def work():
    with open(f"/proc/self/task/{threading.get_native_id()}/comm", "w") as name:
        name.write("pt_gloo_runloop")
    named.set()
    hashlib.pbkdf2_hmac("sha256", b"", b"", int(sys.argv[1]))  # without the GIL
    os.write(1, b"step 1 loss 1\\n")

named = threading.Event()
threading.Thread(target=work, daemon=True).start()
named.wait()
"""


def test_a_warm_worker_gives_torchs_threads_a_moment_to_finish(sweep):
    (sweep.folder / "train.py").write_text(BUSY_AT_EXIT)
    sweep.write(
        launcher="node",
        preload=["json"],
        cases=[{"rounds": 100_000, "patience": 200}, {"rounds": 2_000_000_000, "patience": 0.1}],
        command=["python", "train.py", "${rounds}", "${patience}"],
        metrics=STEP_METRICS,
    ).run()
    rows = [(row["status"], row["start"], row["metrics"].get("loss")) for row in sweep.rows()]
    assert rows == [("ok", "warm", 1), ("ok", "warm", None)]


def test_torchrun_sees_each_ending_of_a_warm_worker(sweep):
    sweep.write(
        params={"endings": {"first": "raise SystemExit(1)", **ENDINGS}},
        grid={"case": ["first", "hard-zero", "three", "segfault", "sigterm", "handled"]},
        command=["python", "-c", "${endings[case]}"],
        retries=0,
    ).run()
    rows = sweep.by()
    assert [(row["start"], row["attempts"]) for row in rows.values()] == [("cold", 2)] + [
        ("warm", 1)
    ] * 5
    assert [row["status"] for row in rows.values()] == [
        "failed",
        "ok",
        "failed",
        "failed",
        "infra",
        "ok",
    ]
    assert "3" in rows["three"]["reason"] and "SIGSEGV" in rows["segfault"]["reason"]


def test_a_failure_that_only_happens_warm_is_not_believed(sweep):
    (sweep.folder / "train.py").write_text(
        f"import sys\nif sys.argv[1] == '0': sys.exit({OOM!r})\n"
        "assert 'decimal' not in sys.modules\n"
    )
    output = sweep.write(
        launcher="node",
        preload=["decimal"],
        grid={"n": [0, 1, 2]},
        command=["python", "train.py", "${n}"],
    ).run()
    rows = [(row["status"], row["start"], row["attempts"]) for row in sweep.rows()]
    assert rows == [("oom", "warm", 1), ("ok", "cold", 2), ("ok", "cold", 1)]
    assert output.count("starting cold") == 1


# One case for each way of finding out: the source, the worker, the resident process, its death.
UNSAFE = {
    "sets OMP_NUM_THREADS": {
        "train.py": "import os\nos.environ['OMP_NUM_THREADS'] = '1'\nimport lib"
    },
    "sets MODE before it imports lib": {
        "train.py": "import prelude\nimport lib\nassert lib.MODE == 'fast'",
        "prelude.py": "import os\nos.environ.update(MODE='fast')",
        "lib.py": "import os\nMODE = os.environ.get('MODE')",
    },
    "reads RANK": {"lib.py": "import os\nRANK = os.getenv('RANK')"},
    "lib ends the process": {"lib.py": "import os\nos._exit(1)"},
}


@pytest.mark.parametrize("why", UNSAFE)
def test_where_warm_is_not_safe_it_starts_cold_and_says_why_once(sweep, why):
    for name, text in {"train.py": "", "lib.py": "", **UNSAFE[why]}.items():
        (sweep.folder / name).write_text(text + "\n")
    sweep.write(
        launcher="node",
        preload=["lib"],
        grid={"n": [1, 2, 3]},
        command=["python", "train.py", "${n}"],
    )
    output = sweep.run(ranks=2)
    assert [(row["status"], row["start"]) for row in sweep.rows()] == [("ok", "cold")] * 3
    assert [why in line for line in output.splitlines() if "starting cold" in line] == [True]


def test_a_resident_process_serves_one_set_of_what_its_imports_read(sweep):
    (sweep.folder / "lib.py").write_text(
        "import os\nMODE = os.environ['MODE']\nopen('imports.txt', 'a').write(MODE + '\\n')"
    )
    (sweep.folder / "train.py").write_text(
        "import lib, os\nprint('step 1 loss', lib.MODE + os.environ['LATER'])"
    )
    sweep.write(
        launcher="node",
        preload=["lib"],
        grid={"later": [1, 2], "mode": [1, 2]},
        env={"MODE": "${mode}", "LATER": "${later}"},
        command=["python", "train.py"],
        metrics=STEP_METRICS,
    ).run()
    assert [(row["start"], row["metrics"]["loss"]) for row in sweep.rows()] == [
        ("warm", n) for n in (11, 21, 12, 22)
    ]
    assert sweep.lines("imports.txt") == ["1", "2"]


def test_a_resident_process_that_dies_is_replaced(sweep):
    run = sweep.acts({"a": "note up.txt; until go.txt", "b": "steps 1"}, preload=["json"]).start()
    wait_for(lambda: sweep.lines("up.txt"), "the trial")
    resident = next(
        p
        for p in run.with_argument("mpisweep.host.resident")
        if "spawner" in p.parent().cmdline()[2]
    )
    resident.kill()
    (sweep.folder / "go.txt").write_text("go\n")
    assert run.wait().status == 0
    assert [(row["status"], row["start"], row["attempts"]) for row in sweep.rows()] == [
        ("ok", "warm", 1)
    ] * 2


def test_a_canary_that_cannot_allocate_on_the_device_means_cold(sweep):
    """This torch has no CUDA, so one that claims to have it fails where a spoilt fork would."""
    tool = sweep.folder / "nvidia-smi"
    tool.write_text('#!/bin/sh\ncase "$1" in *name*) echo "0, Test GPU, 1024";; esac\n')
    tool.chmod(0o755)
    (sweep.folder / "claim.py").write_text(
        "import torch\ntorch.backends.cuda.is_built = lambda: True"
    )
    sweep.write(launcher="node", preload=["claim"], command=["python", "-c", "pass"])
    output = sweep.run(
        env={
            "PATH": f"{sweep.folder}{os.pathsep}{os.environ['PATH']}",
            "CUDA_VISIBLE_DEVICES": "7,0",
        }
    )
    assert "a forked process can't use the device" in output
    assert (sweep.rows()[0]["status"], sweep.rows()[0]["start"]) == ("ok", "cold")


def test_a_seed_that_a_preloaded_module_sets_is_kept(sweep):
    (sweep.folder / "lib.py").write_text(
        "import numpy, torch\ntorch.manual_seed(1)\nnumpy.random.seed(1)\nprint('hello')"
    )
    code = (
        "import lib, numpy, torch; print('step 1 loss', torch.rand(1).item() + numpy.random.rand())"
    )
    warm, cold = both_ways(
        sweep,
        launcher="node",
        preload=["lib"],
        command=["python", "-c", code],
        metrics=STEP_METRICS,
    )
    assert (warm[0]["start"], warm[0]["metrics"]) == ("warm", cold[0]["metrics"])
    assert log_of(warm[0]) == log_of(cold[0])


def test_a_command_that_is_not_python_runs_under_torchrun_with_its_lines_kept_apart(sweep):
    script = (
        'for n in 1 2 3; do printf "loss "; sleep 0.05; echo 0.5; done; '
        'echo "$RANK/$WORLD_SIZE" >> ranks.txt'
    )
    metrics = {"loss": {"regex": r"^loss (\S+)$", "reduce": "mean"}}
    (temporary := sweep.folder / "tmp").mkdir()
    sweep.write(command=["sh", "-c", script], devices_per_node=2, metrics=metrics)
    # torch sometimes makes its compiler cache, one for each user, which is no leftover of a trial.
    env = {"TMPDIR": str(temporary), "TORCHINDUCTOR_CACHE_DIR": str(sweep.folder / "inductor")}
    output = sweep.run(ranks=2, env=env)
    assert list(temporary.iterdir()) == []
    assert sorted(sweep.lines("ranks.txt")) == ["0/4", "1/4", "2/4", "3/4"]
    assert (sweep.rows()[0]["start"], sweep.rows()[0]["samples"]) == ("cold", {"loss": [0.5] * 3})
    assert "starting cold" not in output


def test_without_torchs_hook_torchrun_starts_its_workers_itself(sweep):
    (sweep.folder / "unhook.py").write_text(
        "from torch.distributed.elastic.multiprocessing import api\napi.SubprocessHandler = None"
    )
    sweep.write(
        preload=["unhook"], command=["python", ACTOR, "steps 1"], env={"PYTHONPATH": "${cwd}"}
    )
    assert "no hook" in sweep.run()
    assert (sweep.rows()[0]["status"], sweep.rows()[0]["start"]) == ("ok", "cold")


NATIVE = """
#include <stdio.h>
static void __attribute__((destructor)) bye(void) { fputs("the destructor ran", stdout); }
"""
NATIVE_EXIT = """
import ctypes, sys
libc = ctypes.CDLL(None)
libc.fopen.restype = libc.strdup.restype = ctypes.c_void_p
libc.fputs(b"flushed", ctypes.c_void_p(libc.fopen(f"{sys.argv[1]}.txt".encode(), b"w")))
libc.__cxa_atexit(libc.puts, ctypes.c_void_p(libc.strdup(b"the handler ran")), None)
if sys.argv[1] == "own":
    ctypes.CDLL("./native.so")
print("torch.OutOfMemoryError: CUDA out of memory.", file=sys.stderr)
sys.exit(3)
"""


@pytest.mark.skipif(not shutil.which("cc"), reason="it needs a C compiler")
def test_compiled_code_has_its_last_word_although_torch_is_not_taken_apart(sweep):
    (sweep.folder / "native.c").write_text(NATIVE)
    build = ["cc", "-shared", "-fPIC", "-o", "native.so", "native.c"]
    subprocess.run(build, cwd=sweep.folder, check=True, timeout=60)
    (sweep.folder / "train.py").write_text(NATIVE_EXIT)
    sweep.write(grid={"case": ["plain", "own"]}, command=["python", "train.py", "${case}"])
    sweep.run(expect=1)
    for case, row in sweep.by().items():
        log = log_of(row)
        assert (row["start"], sweep.lines(f"{case}.txt")) == ("warm", ["flushed"])
        assert "the handler ran" in log and "exitcode: 3" in log
        assert ("the destructor ran" in log) == (case == "own")
