"""Decides, before a job starts, whether its trainer would notice a warm start.

A setting that a library reads as it is imported is ignored after a fork. So a script that makes one
before its `import torch` must start cold. Its source usually shows that; `import_watch` catches the
rest.
"""

from __future__ import annotations

import ast
from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace

from mpisweep.host.environment import CPU_MASK, differing_names, is_read_at_start
from mpisweep.host.jobs import Job, Preload, PythonCall, Wanted, WarmRequest
from mpisweep.host.python_command import python_call, source_file
from mpisweep.host.torchrun import rank_variables

_THREAD_BINDING = ("OMP_PROC_BIND", "OMP_PLACES", "GOMP_CPU_AFFINITY", "KMP_AFFINITY")
_RENDEZVOUS = ("MASTER_ADDR", "MASTER_PORT")  # with these, an import might wait for its peers


def warm_request(
    job: Job,
    preload: tuple[str, ...] | None,
    accelerator: str | None,
    left_out: frozenset[str] = frozenset(),
) -> WarmRequest | str:
    """Says how to start the job warm, or else why it starts cold ("" if nobody expects it warm)."""
    modules = _modules_to_preload(job, preload)
    if not modules or not job.processes:
        return ""
    if job.launcher.first_node_only:
        return "under `head`, the nested launcher starts the workers"
    calls = []
    for process in job.processes:
        call = python_call(process.command, process.env)
        if call == "" and preload:
            return "the command is not a Python one"
        if isinstance(call, str):
            return call
        calls.append(call)
    env = job.processes[0].env
    varying = frozenset[str]().union(*(differing_names(one.env, env) for one in job.processes))
    path = source_file(calls[0], env)
    script = _parsed(calls[0], path)
    if reason := _unlike_workers(job, calls, varying) or _early_setting(script, path, modules):
        return reason
    request = Preload(
        modules,
        flags=calls[0].flags,
        folder=calls[0].import_folder(),
        env=_shared_env(job),
        accelerator=accelerator,
        varying=varying,
        placed=job.placed,
        left_out=left_out,
    )
    if preload is None:
        request = replace(request, trainer=path or calls[0].kind, leading=_leading_imports(script))
    processes = [replace(one, call=own) for one, own in zip(job.processes, calls, strict=True)]
    return WarmRequest(request, replace(job, processes=processes))


def _modules_to_preload(job: Job, preload: tuple[str, ...] | None) -> tuple[str, ...]:
    if preload is None and job.launcher.starts_workers:
        return ("torch",)
    if not preload:
        return ()
    if job.launcher.uses_torchrun and "torch" not in preload:
        return (*preload, "torch")
    return preload


def _shared_env(job: Job) -> dict[str, str]:
    """Gives the resident process those of torchrun's variables that all the workers will share."""
    env = dict(job.processes[0].env)
    if job.launcher.uses_torchrun:
        first = rank_variables(job.rendezvous, job.devices, 0)
        last = rank_variables(job.rendezvous, job.devices, job.devices - 1)
        env.update(first.items() & last.items())
    return {name: value for name, value in env.items() if name not in _RENDEZVOUS}


def _unlike_workers(job: Job, calls: list[PythonCall], varying: Collection[str]) -> str:
    """Says why one set of imports can't serve all the job's processes, if it can't."""
    if early := sorted(filter(is_read_at_start, varying)):
        return f"each process has its own {early[0]}, which is read at import"
    if len({(call.flags, call.kind, call.target) for call in calls}) > 1:
        return "the processes run different scripts"
    first = job.processes[0]
    if first.cpus and (setting := _reads_cpu_mask(first.env)):
        return f"with {setting}, the cores of a process are read at import"
    return ""


def _reads_cpu_mask(env: Mapping[str, str]) -> str:
    """Names the setting by which OpenMP would look at the CPU mask as it loads, if there is one."""
    for name in _THREAD_BINDING:
        if name in env:
            return f"{name} set"
    if "OMP_NUM_THREADS" not in env:
        return "OMP_NUM_THREADS unset"
    return ""


def _early_setting(script: ast.Module, path: str | None, modules: Collection[str]) -> str:
    """Says what the script's own source sets too early for a warm start, if anything."""
    import_line = _first_import_line(script, {name.partition(".")[0] for name in modules})
    for line, setting in _settings(script):
        if line <= import_line and (setting == CPU_MASK or is_read_at_start(setting)):
            return f"{path or 'the command'} sets {setting} (line {line}), which is read at import"
    return ""


def _leading_imports(script: ast.Module) -> tuple[Wanted, ...]:
    """Lists the imports that the script makes before it does anything else."""
    wanted: list[Wanted] = []
    for statement in script.body:
        match statement:
            case ast.Import(names=aliases):
                wanted += [Wanted(alias.name) for alias in aliases]
            case ast.ImportFrom(module=str(module), names=aliases, level=0):
                wanted.append(Wanted(module, tuple(alias.name for alias in aliases)))
            case ast.Expr(value=ast.Constant()):  # a docstring
                pass
            case _:
                break
    return tuple(wanted)


def _parsed(call: PythonCall, path: str | None) -> ast.Module:
    try:
        return ast.parse(_source(call, path))
    except (OSError, SyntaxError, ValueError, RecursionError):
        return ast.parse("")  # running it will show what is wrong


def _source(call: PythonCall, path: str | None) -> str | bytes:
    if call.kind == "-c":
        return call.target
    if path is None:
        return ""
    with open(path, "rb") as file:
        return file.read()


def _first_import_line(script: ast.AST, packages: set[str]) -> int:
    """Finds the first line that imports one of the packages, or gives 0 if none does."""
    lines = []
    for node in ast.walk(script):
        if isinstance(node, ast.Import):
            names = [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            names = [node.module or ""]
        else:
            continue
        if any(name.partition(".")[0] in packages for name in names):
            lines.append(node.lineno)
    return min(lines, default=0)


def _settings(script: ast.AST) -> Iterator[tuple[int, str]]:
    """Yields each line that sets a variable or the CPU mask, and the name of what it sets."""
    for node in ast.walk(script):
        match node:
            case ast.Subscript(slice=ast.Constant(value=str(name)), ctx=ast.Store() | ast.Del()):
                if ast.unparse(node.value).endswith("environ"):
                    yield node.lineno, name
            case ast.Call(func=function, args=arguments):
                called = ast.unparse(function)
                sets_variable = called.endswith(("environ.setdefault", "environ.pop", "putenv"))
                if called.endswith("sched_setaffinity"):
                    yield node.lineno, CPU_MASK
                elif sets_variable and arguments and isinstance(arguments[0], ast.Constant):
                    yield node.lineno, str(arguments[0].value)
