"""Each reason for a cold start, without a sweep. test_warm.py has one sweep for each mechanism."""

import builtins
import importlib
import os
import sys
from types import BuiltinFunctionType, ModuleType

import pytest

from mpisweep.host import libraries
from mpisweep.host.import_trace import Module
from mpisweep.host.import_watch import ImportWatch
from mpisweep.host.jobs import Job, Preload, Process, Rendezvous, Wanted, WarmReport, WarmRequest
from mpisweep.host.libraries import BOOTSTRAP
from mpisweep.host.read_trace import Reads
from mpisweep.host.warm_checks import warm_request
from mpisweep.host.worker_notes import WorkerNotes, read_report
from mpisweep.spec.launchers import DIRECT, HEAD, NODE, TORCHRUN
from support.sweeps import wait_for


def request(*processes, launcher=NODE, preload=("lib",)):
    rendezvous = Rendezvous(1, 0, "127.0.0.1", 1)
    job = Job(list(processes), "log", len(processes), launcher, rendezvous)
    return warm_request(job, preload, None)


def python(*words, cpus=(), **env):
    return Process([sys.executable, *words], env, cpus)


@pytest.mark.parametrize(
    ("code", "why"),
    [
        ("os.environ['OMP_NUM_THREADS'] = '1'\nimport lib", "sets OMP_NUM_THREADS (line 1)"),
        ("os.environ.pop('CUDA_HOME')\nfrom lib.a import b", "sets CUDA_HOME"),
        ("os.sched_setaffinity(0, [0])\nimport lib", "sets its CPU mask"),
        ("\nos.putenv('TORCH_LOGS', 'all')\nimport lib", "sets TORCH_LOGS (line 2)"),
    ],
)
def test_a_setting_that_comes_too_early_is_seen_in_the_source(code, why):
    assert why in request(python("-c", code))


@pytest.mark.parametrize(
    "code",
    [
        "import lib\nos.environ['OMP_NUM_THREADS'] = '1'",
        "os.environ['MODE'] = '1'\nimport lib",
        "os.environ['OMP_NUM_THREADS']\nimport lib",
        "def (",
    ],
)
def test_other_scripts_start_warm(code):
    assert isinstance(request(python("-c", code)), WarmRequest)


@pytest.mark.parametrize(
    ("processes", "why"),
    [
        ([Process(["sh"], {})], "the command is not a Python one"),
        ([Process(["/other/python3", "a.py"], {})], "is not the interpreter that runs mpisweep"),
        ([python("-I", "a.py")], "the interpreter is given -I"),
        ([python("-W", "error")], "the interpreter is given nothing to run"),
        ([python("missing.py")], "missing.py is not a plain script"),
        ([python("-c", "1"), python("-c", "2")], "the processes run different scripts"),
        ([python("-c", "1"), python("-c", "1", LD_A="1")], "each process has its own LD_A"),
        ([python("-c", "1", cpus=(0,), OMP_PLACES="cores")], "with OMP_PLACES set"),
        ([python("-c", "1", cpus=(0,))], "with OMP_NUM_THREADS unset"),
    ],
)
def test_a_command_that_cannot_be_forked_starts_cold(processes, why):
    assert why in request(*processes, launcher=DIRECT)


def test_what_is_preloaded_depends_on_the_launcher():
    process = python("-u", "-W", "error", "-m", "train", "-u")
    warm = request(process, launcher=TORCHRUN)
    assert (warm.preload.modules, warm.preload.flags) == (("lib", "torch"), ("-u", "-W", "error"))
    assert warm.job.processes[0].call.arguments == ("-u",)
    assert request(process, launcher=DIRECT, preload=None).preload.modules == ("torch",)
    assert request(process, launcher=NODE, preload=None) == ""
    assert "the nested launcher" in request(process, launcher=HEAD)


def test_only_the_imports_that_come_before_all_else_are_sure_to_happen():
    code = "'Text.'\nimport a.b, c\nfrom d import e, f\nif x:\n    import g\nimport h"
    leading = request(python("-c", code), launcher=DIRECT, preload=None).preload.leading
    assert leading == (Wanted("a.b"), Wanted("c"), Wanted("d", ("e", "f")))
    assert request(python("-c", code), launcher=DIRECT).preload.leading == ()


@pytest.mark.parametrize(("devices", "rank"), [(1, "2"), (4, None)])
def test_a_resident_process_gets_those_of_torchruns_variables_that_its_workers_share(devices, rank):
    job = Job([python("-c", "1")], "log", devices, TORCHRUN, Rendezvous(3, 2, "127.0.0.1", 1))
    env = warm_request(job, None, None).preload.env
    assert (env["WORLD_SIZE"], env.get("RANK")) == (str(3 * devices), rank)
    assert "MASTER_PORT" not in env


class GaveUp(Exception):
    pass


class Notes:
    def update(self, suspects):
        self.unimported = suspects

    def give_up(self, reason, modules):
        raise GaveUp(reason, modules)


@pytest.fixture
def notes(monkeypatch):
    """Watches `lib`, which needs `base`, and `lib.lazy`, which defines what `lib` passes on."""
    modules = {
        "lib": Module({"base"}, Reads({"MODE": None}), {"LIB_IS_THERE": "1"}, b"hello\n"),
        "base": Module(set(), Reads({"LEVEL": "1"}, prefixes=("BASE_",))),
        "lib.lazy": Module({"lib"}, Reads({"LATE": None})),
    }
    for name in modules:
        monkeypatch.setitem(sys.modules, name, ModuleType(name))
    sys.modules["lib"].Thing = type("Thing", (), {"__module__": "lib.lazy"})
    monkeypatch.setenv("LIB_IS_THERE", "")
    monkeypatch.setattr(builtins, "__import__", builtins.__import__)  # to have them put back
    monkeypatch.setattr(BOOTSTRAP, "_gcd_import", BOOTSTRAP._gcd_import)
    made = Notes()
    ImportWatch(modules, expected={"base"}).install(made)
    return made


@pytest.mark.parametrize(
    ("variable", "code", "module"),
    [
        ("MODE", "import lib", "lib"),
        ("LEVEL", "import lib", "base"),
        ("BASE_ANYTHING", "importlib.import_module('lib')", "base"),
        ("LATE", "from lib import Thing", "lib.lazy"),
        ("LATE", "importlib.import_module('.lazy', 'lib')", "lib.lazy"),
        ("LATE", "__package__ = 'lib.part'\nfrom ..lazy import __name__", "lib.lazy"),
    ],
)
def test_a_worker_notices_a_variable_at_the_import(notes, monkeypatch, variable, code, module):
    monkeypatch.setenv(variable, "77")
    with pytest.raises(GaveUp) as raised:
        exec(code, {"importlib": importlib})
    reason = f"the trainer sets {variable} before it imports {module}"
    assert raised.value.args == (reason, [module])


def test_a_setting_that_no_import_would_see_is_no_reason_to_give_up(notes, monkeypatch):
    monkeypatch.setenv("LEVEL", "1")
    monkeypatch.setenv("LATE", "1")
    __import__("lib")
    monkeypatch.setenv("MODE", "1")
    monkeypatch.delenv("LATE")
    __import__("lib.lazy")
    assert notes.unimported == ()
    assert isinstance(builtins.__import__, BuiltinFunctionType)  # it has seen all, and is gone


def test_what_an_import_did_happens_when_the_trainer_makes_it(notes, capfd):
    assert (notes.unimported, os.environ["LIB_IS_THERE"]) == (("base",), "")
    __import__("lib")
    __import__("lib")
    assert (os.environ["LIB_IS_THERE"], capfd.readouterr().out) == ("1", "hello\n")


def test_a_worker_notices_another_copy_on_the_path(notes, monkeypatch, tmp_path):
    (tmp_path / "base.py").touch()
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(GaveUp, match=r"another base on sys\.path"):
        __import__("lib")


def test_a_trainer_that_has_long_been_running_without_a_learnt_library_is_not_waited_for(tmp_path):
    WorkerNotes(str(tmp_path)).update(suspects=("lib",))
    assert read_report(str(tmp_path)) == WarmReport(suspects=("lib",))
    os.utime(next(tmp_path.iterdir()), (0, 0))
    assert read_report(str(tmp_path)) == WarmReport("not every trial imports lib", ("lib",))


@pytest.mark.processes
@pytest.mark.parametrize(
    ("file", "code", "why"),
    [
        ("lib.py", "import threading\nthreading.Timer(600, print).start()", "starts a thread"),
        ("lib.py", "import random\nrandom.seed(0)", "uses `random`"),
        ("lib.py", "1 / 0", "lib fails to import (ZeroDivisionError"),
        ("signal.py", "", "has the name of a module"),
    ],
)
def test_a_resident_process_says_why_it_is_unsafe(starter, tmp_path, file, code, why):
    (tmp_path / file).write_text(code)
    resident = starter.resident(Preload(("lib",), (), str(tmp_path), dict(os.environ), None))

    def answered():
        resident.poll()
        return resident.answer

    assert why in wait_for(answered, "the imports").unsafe


def test_a_folder_that_pip_has_filled_holds_libraries_unless_it_is_the_project(
    tmp_path, monkeypatch
):
    folders = {"project": False, "project/vendored": True, "target": True}
    for name in folders:
        (tmp_path / name / "some-1.0.dist-info").mkdir(parents=True)
    folders["helpers"] = False
    monkeypatch.chdir(tmp_path / "project")
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join(str(tmp_path / name) for name in folders))
    monkeypatch.setattr(libraries, "_targets", libraries._targets.__wrapped__)
    found = {name: libraries.is_library_file(str(tmp_path / name / "a.py")) for name in folders}
    assert found == folders
