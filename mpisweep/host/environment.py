"""A trial's environment: the user's own, cleared of everything that belongs to mpisweep's launcher."""

from __future__ import annotations

from collections.abc import Mapping

# A child that calls MPI_Init with these set crashes, hangs the job or kills the Slurm step.
_LAUNCHER_PREFIXES = (
    *("PMI_", "PMIX_", "OMPI_", "HYDRA_", "HYDI_", "MPIR_CVAR_", "MPI_LOCAL", "ORTE_", "OPAL_", "PRTE_"),
    *("PALS_", "I_MPI_HYDRA_", "MV2_COMM_WORLD_"),
    *("SLURM_STEP", "SLURM_SRUN_COMM_", "SLURM_CPU_BIND", "SLURM_PMI", "SLURM_TOPOLOGY_", "SLURM_MPI_TYPE"),
    *("PET_", "TORCHELASTIC_"),  # these would set torchrun's options
)
_SLURM_TASK = ("PROCID", "LOCALID", "NODEID", "GTIDS", "TASK_PID", "NTASKS", "NPROCS", "LAUNCH_NODE_IPADDR")
MARKER = "MPISWEEP_ATTEMPT"
WORKER_VARIABLES = frozenset(
    {"RANK", "LOCAL_RANK", "GROUP_RANK", "ROLE_RANK", "MASTER_ADDR", "MASTER_PORT"}
    | {"WORLD_SIZE", "LOCAL_WORLD_SIZE", "GROUP_WORLD_SIZE", "ROLE_WORLD_SIZE"}
)
_LAUNCHER_NAMES = {MARKER} | WORKER_VARIABLES | {f"SLURM_{name}" for name in _SLURM_TASK}

# What the loader, the interpreter or a library's C code may read once, at start or import.
_AT_START_PREFIXES = (
    *("LD_", "PYTHON", "MALLOC_", "GLIBC_", "LC_"),
    *(
        "OMP_",
        "GOMP_",
        "KMP_",
        "MKL_",
        "OPENBLAS_",
        "NUMEXPR_",
        "BLIS_",
        "VECLIB_",
        "NPY_",
        "DNNL_",
        "ONEDNN_",
    ),
    *("TORCH_", "TORCHINDUCTOR_", "TORCHDYNAMO_", "PYTORCH_", "ATEN_", "C10_", "GLOG_", "DS_", "DEEPSPEED_"),
    *("CUDA_", "HIP_", "ROCR_", "HSA_", "ZE_", "ONEAPI_", "SYCL_"),
)
_AT_START_NAMES = frozenset({"LANG", "TZ", "HOME", "TMPDIR", "PATH"})


def is_read_at_start(name: str) -> bool:
    return name.startswith(_AT_START_PREFIXES) or name in _AT_START_NAMES


def cleared(environ: Mapping[str, str]) -> dict[str, str]:
    return {
        name: value
        for name, value in environ.items()
        if not name.startswith(_LAUNCHER_PREFIXES) and name not in _LAUNCHER_NAMES
    }


def defaults(inherited: Mapping[str, str], cores_each: int) -> dict[str, str]:
    """What a trial gets unless the sweep's `env` says otherwise.

    An inherited thread count stands if it fits the process's share of the cores. PBS sets one by itself,
    for the whole node or for one core, so under PBS it doesn't.
    """
    threads = max(cores_each, 1)
    given = inherited.get("OMP_NUM_THREADS", "")
    if given.isdigit() and 0 < int(given) <= threads and "PBS_JOBID" not in inherited:
        threads = int(given)
    return {"OMP_NUM_THREADS": str(threads), "PYTHONUNBUFFERED": "1"}


def expected_ranks(environ: Mapping[str, str]) -> tuple[str, int] | None:
    """How many ranks the launcher says that it started, and the variable that says so."""
    for name in ("PMI_SIZE", "OMPI_COMM_WORLD_SIZE", "SLURM_STEP_NUM_TASKS"):
        if environ.get(name, "").isdigit():
            return name, int(environ[name])
    return None
