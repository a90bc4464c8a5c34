"""With no `preload`, the libraries that trials import are kept warm, and no trial can tell.

Most tests put a stand-in in torch's place, which is quicker and has a driver that can be spoilt.
"""

import json
import random
import textwrap
from pathlib import Path

import pytest

from support.sweeps import STEP_METRICS

TORCH = """
import os
driver_opened_by = None
def initial_seed(): return 0
class ones:
    def __init__(self, size): assert driver_opened_by in (None, os.getpid()), "initialization error"
    def sum(self): pass
"""
# Each library notes which process has imported it.
STAMP = "import os\nIMPORTER = os.getpid()\n"
TRAINER = """\
import json, os, sys
N = int(sys.argv[1])
seen = {{}}
{code}
stamped = [one for one in list(sys.modules.values()) if "IMPORTER" in vars(one)]
seen["warm"] = sorted(one.__name__ for one in stamped if one.IMPORTER != os.getpid())
print("step 1 loss 1")
with open(f"{{sys.argv[2]}}/seen{{os.environ['RANK']}}.json", "w") as file:
    json.dump(seen, file)
"""


def run(sweep, code, libraries, trials=3, own=None, stand_in=True, **keys):
    """Gives the console's lines on warm starts. `code` sees N, and fills `seen`."""
    files = {f"site-packages/{name}.py": STAMP + text for name, text in libraries.items()}
    files |= {f"{name}.py": STAMP + text for name, text in (own or {}).items()}
    files["train.py"] = TRAINER.format(code=textwrap.dedent(code))
    if stand_in:
        files["site-packages/torch.py"] = TORCH
        keys["launcher"] = "direct"
    for name, text in files.items():
        (sweep.folder / name).parent.mkdir(parents=True, exist_ok=True)
        (sweep.folder / name).write_text(text)
    env = {"PYTHONPATH": "${cwd}/site-packages", "PYTHONDONTWRITEBYTECODE": "1"}
    output = sweep.write(
        grid={"n": list(range(trials))},
        command=["python", "train.py", "${n}", "${trial_dir}"],
        env=env | keys.pop("env", {}),
        metrics=STEP_METRICS,
        **keys,
    ).run()
    said = [line.split(" ", 1)[1] for line in output.splitlines() if " " in line]
    return [line for line in said if line.startswith(("not kept warm", "starting cold"))]


def seen(sweep, key, rank=0):
    files = [next(Path(row["dir"]).rglob(f"seen{rank}.json")) for row in sweep.rows()]
    return [json.loads(file.read_text())[key] for file in files]


def starts(sweep):
    return [(row["status"], row["start"], row["attempts"]) for row in sweep.rows()]


ALL_WARM = [("ok", "warm", 1)] * 3


def test_libraries_are_learnt_however_late_they_are_imported_but_never_the_users_modules(sweep):
    code = """
        import mine
        seen["version"] = mine.VERSION
        open("mine.py", "a").write("VERSION += 1\\n")
        mine.eager.work()
    """
    libraries = {
        "eager": "def work(): import lazy",
        "lazy": "import below",
        "below": "",
        "idle": "",
    }
    said = run(sweep, code, libraries, own={"mine": "import eager\nVERSION = 0\n"})
    assert (said, starts(sweep)) == ([], ALL_WARM)
    assert seen(sweep, "version") == [0, 1, 2]
    assert seen(sweep, "warm") == [[], ["below", "eager", "lazy"], ["below", "eager", "lazy"]]


@pytest.mark.parametrize(("devices", "kept"), [(1, ["heavy", "ranked", "top"]), (2, ["heavy"])])
def test_a_library_that_reads_the_rank_is_kept_only_for_a_lone_worker(sweep, devices, kept):
    libraries = {
        "top": "import ranked",
        "ranked": "RANK = os.environ.get('LOCAL_RANK')\nimport heavy",
        "heavy": "",
    }
    code = "import top; seen['rank'] = top.ranked.RANK"
    said = run(sweep, code, libraries, devices_per_node=devices)
    assert starts(sweep) == ALL_WARM
    assert seen(sweep, "warm")[1:] == [kept] * 2
    assert seen(sweep, "rank", devices - 1) == [str(devices - 1)] * 3
    told = "not kept warm: ranked reads LOCAL_RANK at import, and each worker has its own"
    assert said == [told] * (devices - 1)


UNSAFE = {
    "driver": (
        "import torch\ntorch.driver_opened_by = os.getpid()\nDEVICE = open('/dev/zero')",
        "is unsafe to fork",
    ),
    "traceless": ("import torch\ntorch.driver_opened_by = os.getpid()", "is unsafe to fork"),
    "thread": (
        "import signal, threading\nthreading.Thread(target=signal.pause, daemon=True).start()",
        "starts a thread",
    ),
    "seeder": ("import random\nrandom.seed(1)", "uses `random`"),
    "logger": ("import logging\nlogging.basicConfig()", "sets up the root logger"),
    "writer": ("LOG = open('log.txt', 'a')", "keeps a file or a socket open"),
    "parser": ("import sys\nVERBOSE = '-v' in sys.argv", "reads the command line"),
    "plugins": ("import mine", "is your own code"),
    "ranks": ("from mpi4py import MPI", "starts MPI"),
    "per_trial": ("NAME = os.environ['RUN_NAME']", "reads RUN_NAME at import, and that differs"),
    "configured": ("HOME = os.getenv('CACHE')", "would miss CACHE, which the trainer sets"),
    "scanner": ("ALL = dict(os.environ)", "would miss SCANNER_MODE, which the trainer sets"),
}


def test_each_library_that_cannot_be_kept_warm_is_named_and_the_others_are_kept(sweep):
    libraries = {name: text for name, (text, _) in UNSAFE.items()}
    libraries |= {"first": "import logging", "last": "", "user": "import driver, last"}
    code = f"""
        os.environ.update(CACHE="here", SCANNER_MODE="fast")
        import first, {", ".join(UNSAFE)}, user
        assert (configured.HOME, per_trial.NAME) == ("here", str(N))
    """
    said = run(sweep, code, libraries, own={"mine": ""}, env={"RUN_NAME": "${n}"})
    assert starts(sweep) == ALL_WARM
    assert seen(sweep, "warm")[1:] == [["first", "last"]] * 2
    assert len(said) == len(UNSAFE)
    for name, (_, deed) in UNSAFE.items():
        culprit = {"plugins": "mine", "ranks": "mpi4py.MPI"}.get(name, name)
        told = f"not kept warm: {culprit} {deed}"
        assert any(line.startswith(told) for line in said), said


def test_an_unsafe_library_in_preload_is_named_and_the_others_are_kept(sweep):
    libraries = {"safe": "", "driver": UNSAFE["traceless"][0]}
    said = run(sweep, "import safe, driver", libraries, preload=["torch", "driver", "safe"])
    assert (starts(sweep), seen(sweep, "warm")) == (ALL_WARM, [["safe"]] * 3)
    assert [line.split(":")[1] for line in said] == [" driver is unsafe to fork"]


@pytest.mark.parametrize("patch", ["faster", "kernels.fused"])
def test_a_library_that_only_some_trials_import_does_not_reach_the_others(sweep, patch):
    patches = "import kernels\nkernels.SPEED = 2"
    libraries = {"kernels/__init__": "SPEED = 1", "kernels/fused": patches, "faster": patches}
    code = f"""
        import kernels
        if N % 2 == 0:
            import {patch}
        seen["speed"] = kernels.SPEED
        os.makedirs(os.environ["CHECKPOINTS"] + "/last")  # so it must find none of a void attempt
    """
    said = run(sweep, code, libraries, trials=4, env={"CHECKPOINTS": "${checkpoint_dir}"})
    assert seen(sweep, "speed") == [2, 1, 2, 1]
    assert [attempts for _, _, attempts in starts(sweep)] == [1, 2, 1, 1]
    assert seen(sweep, "warm")[1:] == [["kernels"]] * 3
    assert said == [f"not kept warm: not every trial imports {patch}"]


def test_neither_an_early_failure_nor_one_workers_import_costs_an_attempt(sweep):
    code = """
        if N == 1:
            sys.exit("torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB")
        import everyone
        if os.environ["RANK"] == "0":
            import tracker
    """
    said = run(sweep, code, {"everyone": "", "tracker": ""}, devices_per_node=2)
    assert (said, starts(sweep)) == ([], [("ok", "warm", 1), ("oom", "warm", 1), ("ok", "warm", 1)])
    last = next(Path(sweep.rows()[2]["dir"]).rglob("seen0.json"))
    assert json.loads(last.read_text())["warm"] == ["everyone"]


def test_a_setting_that_only_a_later_trial_makes_is_not_lost(sweep):
    code = """
        if N == 1:
            os.environ["MODE"] = "fast"
        import lib, other
        seen["mode"] = lib.MODE
    """
    said = run(sweep, code, {"lib": "MODE = os.getenv('MODE')", "other": ""})
    assert seen(sweep, "mode") == [None, "fast", None]
    assert starts(sweep) == [("ok", "warm", 1), ("ok", "warm", 2), ("ok", "warm", 1)]
    assert seen(sweep, "warm")[1:] == [["other"]] * 2
    assert said == ["not kept warm: the trainer sets MODE before it imports lib"]


def test_the_real_torch_gets_the_settings_that_a_helper_module_makes(sweep):
    """Lightning too sets the variable for NVML, which the resident process needs for itself."""
    code = """
        import nvml_user, torch, settings
        torch.manual_seed(0)
        torch.set_default_dtype(torch.float16)
        import drawer, wide
        seen["draw"] = [torch.rand(1).item(), str(torch.get_default_dtype())]
        import torch._inductor.config
        seen["tunes"] = torch._inductor.config.max_autotune
        seen["check"] = os.environ.get("PYTORCH_NVML_BASED_CUDA_CHECK")
    """
    libraries = {"nvml_user": "os.environ.setdefault('PYTORCH_NVML_BASED_CUDA_CHECK', '1')"}
    libraries["drawer"] = "import torch\ntorch.rand(1)"
    libraries["wide"] = "import torch\ntorch.set_default_dtype(torch.float64)"
    own = {"settings": "os.environ['TORCHINDUCTOR_MAX_AUTOTUNE'] = '1'"}
    said = run(sweep, code, libraries, trials=2, own=own, stand_in=False)
    assert (seen(sweep, "tunes"), seen(sweep, "check")) == ([True] * 2, ["1"] * 2)
    assert starts(sweep) == [("ok", "warm", 2), ("ok", "warm", 1)]
    assert seen(sweep, "warm")[1] == ["nvml_user"]
    assert seen(sweep, "draw")[0] == seen(sweep, "draw")[1]
    assert [line.removeprefix("not kept warm: ") for line in said] == [
        "the trainer sets TORCHINDUCTOR_MAX_AUTOTUNE before it imports torch._inductor.config",
        "drawer uses torch's random numbers at import",
        "wide changes torch's settings at import",
    ]


def test_rich_is_kept_warm_unless_its_draw_would_come_after_the_trainers_seed(sweep):
    code = """
        import random
        if N == 2:
            random.seed(0)
        import rich.style
        seen["draw"] = random.random()
    """
    libraries = {"rich/__init__": "", "rich/style": "import random\nrandom.getrandbits(24)"}
    said = run(sweep, code, libraries)
    expected = random.Random(0)
    expected.getrandbits(24)
    assert seen(sweep, "warm") == [[], ["rich", "rich.style"], ["rich"]]
    assert seen(sweep, "draw")[2] == expected.random()
    assert said == [
        "not kept warm: the trainer sets the seed of `random` before it imports rich.style"
    ]


def test_a_file_that_a_learnt_library_holds_open_is_flushed_and_the_trainers_objects_go(sweep):
    code = """
        import notes
        class Last:
            def __del__(self, path=f"gone{N}", create=os.mkdir):
                create(path)
        last = Last()
        if N == 1:
            notes.LOG = open("left-open.txt", "w")
            notes.LOG.write("kept")
    """
    run(sweep, code, {"notes": ""})
    assert seen(sweep, "warm")[1:] == [["notes"]] * 2
    assert sweep.lines("left-open.txt") == ["kept"]
    assert len(list(sweep.folder.glob("gone?"))) == 3
