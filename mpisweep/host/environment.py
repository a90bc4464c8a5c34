"""A trial's environment: the user's own, cleared of all that belongs to mpisweep's launcher."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

from mpisweep.hardware.cpus import read_setting

# A child that calls MPI_Init with these set crashes, hangs the job or kills the Slurm step.
_LAUNCHER_PREFIXES = (
    *("PMI_", "PMIX_", "PALS_"),
    *("OMPI_", "ORTE_", "OPAL_", "PRTE_"),  # Open MPI
    *("HYDRA_", "HYDI_", "MPIR_CVAR_", "MPI_LOCAL"),  # MPICH
    *("I_MPI_HYDRA_", "MV2_COMM_WORLD_"),  # Intel MPI and MVAPICH
    *("SLURM_STEP", "SLURM_SRUN_COMM_", "SLURM_CPU_BIND"),
    *("SLURM_PMI", "SLURM_TOPOLOGY_"),
    *("PET_", "TORCHELASTIC_"),  # these would set torchrun's options
)
_KEPT = frozenset({"PALS_PMI"})  # a setting for a nested launcher, not the state of ours
_SLURM_TASK = (
    "PROCID",
    "LOCALID",
    "NODEID",
    "GTIDS",
    "TASK_PID",
    "NTASKS",
    "NPROCS",
    "LAUNCH_NODE_IPADDR",
)
# Slurm tells a task how its step was laid out, and an srun takes the same variables as options.
_STEP_LAYOUT_PREFIXES = (
    *("SLURM_DISTRIBUTION", "SLURM_DIST_", "SLURM_NTASKS_PER_", "SLURM_THREADS_PER_CORE"),
    *("SLURM_CPUS_PER_TASK", "SRUN_CPUS_PER_TASK", "SLURM_TRES_PER_TASK", "SLURM_GPUS_PER_TASK"),
    *("SLURM_MEM_BIND", "SLURM_GPU_BIND", "SLURM_TRES_BIND", "SLURM_LABELIO"),
)
MARKER = "MPISWEEP_ATTEMPT"  # under `head`, it tells an attempt's processes on any node
WORKER_VARIABLES = frozenset(
    {"RANK", "LOCAL_RANK", "GROUP_RANK", "ROLE_RANK", "MASTER_ADDR", "MASTER_PORT"}
    | {"WORLD_SIZE", "LOCAL_WORLD_SIZE", "GROUP_WORLD_SIZE", "ROLE_WORLD_SIZE"}
)
_LAUNCHER_NAMES = {MARKER} | WORKER_VARIABLES | {f"SLURM_{name}" for name in _SLURM_TASK}

# Each launcher's variables for the world's size and a process's rank. An MPI's own launcher comes
# before the schedulers', through which it may have started its daemons.
_LAUNCHERS = (
    ("PMI_SIZE", "PMI_RANK"),
    ("OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_RANK"),
    ("MV2_COMM_WORLD_SIZE", "MV2_COMM_WORLD_RANK"),
    ("", "PALS_RANKID"),
    ("", "PMI_ID"),
    ("FLUX_JOB_SIZE", "FLUX_TASK_RANK"),
    ("SLURM_STEP_NUM_TASKS", "SLURM_PROCID"),
    ("", "PMIX_RANK"),
)
_JOB_IDS = ("SLURM_JOB_ID", "PBS_JOBID", "LSB_JOBID", "FLUX_JOB_ID")

# Other settings that imports depend on stand among the variables. The names read well in messages.
CPU_MASK = "its CPU mask"
RANDOM_SEED = "the seed of `random`"
# With this set, torch counts devices without the cuInit that spoils a fork.
NVML_CHECK = "PYTORCH_NVML_BASED_CUDA_CHECK"

# What the loader, the interpreter or a library's C code may read once, at start or import.
_MATHS = ("OMP_", "GOMP_", "MKL_", "OPENBLAS_", "NUMEXPR_", "BLIS_", "VECLIB_", "NPY_")
_DEVICES = ("CUDA_", "HIP_", "ROCR_", "HSA_", "ZE_", "ONEAPI_", "SYCL_")
_TORCH = (
    *("TORCH_", "TORCHINDUCTOR_", "TORCHDYNAMO_", "PYTORCH_", "ATEN_", "C10_", "GLOG_"),
    *("DNNL_", "ONEDNN_", "KMP_"),
)
_NATIVE_PREFIXES = {
    "torch": (*_MATHS, *_DEVICES, *_TORCH, CPU_MASK),
    "numpy": _MATHS,
    "scipy": _MATHS,
    "pyarrow": ("ARROW_", "OMP_"),
    "tensorflow": ("TF_", *_MATHS, *_DEVICES),
    "jaxlib": ("TF_", "XLA_", *_DEVICES),
}
_AT_START_PREFIXES = (
    *("LD_", "PYTHON", "MALLOC_", "GLIBC_", "LC_"),
    *(*_MATHS, *_DEVICES, *_TORCH),
    *("DS_", "DEEPSPEED_", "TQDM_"),
)
_AT_START_NAMES = frozenset({"LANG", "TZ", "HOME", "TMPDIR", "PATH"})


def is_torchruns(name: str) -> bool:
    """Says whether torchrun sets the variable for each worker."""
    return name in WORKER_VARIABLES or name == "ROLE_NAME" or name.startswith("TORCHELASTIC_")


def is_read_at_start(name: str) -> bool:
    """Says whether setting the variable after the imports may come too late."""
    return name.startswith(_AT_START_PREFIXES) or name in _AT_START_NAMES


def native_prefixes(module: str) -> tuple[str, ...]:
    """Gives the starts of the variables that a package's compiled code may read as it loads."""
    return _NATIVE_PREFIXES.get(module, ())


def changes(before: Mapping[str, str], after: Mapping[str, str]) -> dict[str, str | None]:
    """Returns the variables that have changed, with their new values. None stands for unset."""
    return {name: after.get(name) for name in sorted(differing_names(before, after))}


def differing_names(one: Mapping[str, str], other: Mapping[str, str]) -> set[str]:
    """Returns the variables that only one environment has, or whose values differ."""
    return {name for name, _ in one.items() ^ other.items()}


def cleared(environ: Mapping[str, str]) -> dict[str, str]:
    """Returns the environment without the launcher's variables."""
    return {name: value for name, value in environ.items() if not _belongs_to_launcher(name)}


def _belongs_to_launcher(name: str) -> bool:
    if name in _KEPT:
        return False
    return name.startswith(_LAUNCHER_PREFIXES) or name in _LAUNCHER_NAMES


def for_nested_srun(inherited: Mapping[str, str], nodes: int) -> dict[str, str | None]:
    """Returns the changes with which a trial's own srun has its own layout, on its own nodes."""
    changes: dict[str, str | None] = {"SLURM_OVERLAP": "1"}
    for name in inherited:
        if name.startswith(_STEP_LAYOUT_PREFIXES):
            changes[name] = None
        elif name in ("SLURM_NNODES", "SLURM_JOB_NUM_NODES"):
            changes[name] = str(nodes)
    return changes


def defaults(inherited: Mapping[str, str], cores_each: int) -> dict[str, str]:
    """Returns the variables that a trial gets unless the sweep's `env` says otherwise.

    An inherited thread count stands if it fits the process's share of the cores. PBS sets one by
    itself, for the whole node or for one core, so under PBS it doesn't.
    """
    threads = max(cores_each, 1)
    given = inherited.get("OMP_NUM_THREADS", "")
    if given.isdigit() and 0 < int(given) <= threads and "PBS_JOBID" not in inherited:
        threads = int(given)
    return {"OMP_NUM_THREADS": str(threads), "PYTHONUNBUFFERED": "1"}


@dataclass(frozen=True)
class Launched:
    """What a launcher has told a process."""

    variable: str
    rank: int
    ranks: int | None  # some launchers don't say


def launched(environ: Mapping[str, str]) -> Launched | None:
    """Reads this process's rank and the world's size, if a launcher has started it."""
    for size_name, rank_name in _LAUNCHERS:
        variable = size_name or rank_name
        if _number(environ, variable) is not None:
            rank = _number(environ, rank_name) or 0
            return Launched(variable, rank, ranks=_number(environ, size_name))
    return None


def _number(environ: Mapping[str, str], name: str) -> int | None:
    if name and environ.get(name, "").isdecimal():
        return int(environ[name])
    return None


def in_batch_job(environ: Mapping[str, str]) -> bool:
    return any(environ.get(name) for name in _JOB_IDS)


def job_hosts(environ: Mapping[str, str]) -> int | None:
    """Counts the batch job's hosts, where the scheduler tells them."""
    slurm_nodes = _number(environ, "SLURM_JOB_NUM_NODES")
    if slurm_nodes is not None:
        return slurm_nodes
    return len(set(read_setting(environ.get("PBS_NODEFILE", "")).split())) or None
