"""Writes job scripts. What a user typed is quoted, or checked to be one word, so it stays text."""

from __future__ import annotations

import math
import os
import re
import textwrap
from dataclasses import dataclass
from pathlib import Path

from mpisweep.cluster.sites import Site

PLACEHOLDER = "CHANGE_ME"
_PARTS = Path(__file__).parent / "scripts"
SUBMIT = {"pbs": "qsub", "slurm": "sbatch", None: "bash"}
_SIGNAL_TRAPS = [
    "trap 'stopping=1' USR1 URG",
    "trap 'stopping=1 cancelled=1' TERM INT HUP",
    "stopping='' cancelled='' self=$(realpath \"$0\")",
]


@dataclass(frozen=True)
class Installation:
    """Tells a job where to find the sweep and mpisweep, as they were when it was written."""

    folder: str
    python: str
    programs: str | None  # a virtual environment's bin folder, to put first on PATH


@dataclass(frozen=True)
class Job:
    """Holds all that a job script depends on."""

    site: Site
    name: str
    sweep: str
    out: str | None
    options: list[str]
    rerun: list[str]  # for the first launch alone, or each would begin the same trials again
    installation: Installation | None  # None: the folder it is submitted from, and its `python`
    nodes: int | None
    walltime_s: float | None
    account: str | None
    queue: str | None
    chain: int  # how many more jobs may follow

    @property
    def missing(self) -> list[str]:
        """Names the options without which the scheduler would refuse the script."""
        if not self.site.scheduler:
            return []
        given = {
            "nodes": self.nodes,
            "walltime": self.walltime_s,
            "account": self.account,
            "queue": self.queue,
        }
        needed = ("nodes", "walltime", *self.site.required)
        return [name for name, value in given.items() if name in needed and value is None]

    @property
    def limit_s(self) -> int:
        """Gives the walltime in whole seconds, or 0 if there is none."""
        return math.ceil(self.walltime_s or 0)


def quoted(text: str) -> str:
    """Makes one word for bash, in printable ASCII: sbatch refuses a carriage return."""
    if re.fullmatch(r"(--[\w-]+=)?[\w./:-]+", text, re.ASCII):
        return text
    if text.isascii() and text.isprintable() and not re.search(r"[$`'\\~]", text):
        return f"'{text}'"
    return "$'" + "".join(map(_escaped, os.fsencode(text))) + "'"


def _escaped(byte: int) -> str:
    if chr(byte) in "\\'":
        return f"\\{chr(byte)}"
    if 32 <= byte < 127:
        return chr(byte)
    return f"\\x{byte:02x}"


def _words(words: list[str]) -> str:
    return " ".join(map(quoted, words))


def script(job: Job) -> str:
    shebang = "#!/bin/bash"
    if job.site.setup:
        shebang += " -l"  # `module` needs a login shell
    if job.site.scheduler:
        sections = [
            [shebang, *directives(job)],
            _introduction(job),
            *_signal_handling(job),
            _environment(job),
            _settings(job),
            *_batch_launch(job),
        ]
    else:
        sections = [
            [shebang],
            _introduction(job),
            _environment(job),
            _settings(job),
            [_local_launch(job)],
        ]
    return "\n\n".join("\n".join(lines) for lines in sections) + "\n"


def directives(job: Job) -> list[str]:
    """What is neither given nor needed is commented out, and comes last.

    ALCF allows no comment among the directives.
    """
    site = job.site
    if site.scheduler == "pbs":
        prefix = "#PBS"
        lines = _pbs_resources(job)
        flags = {"account": "-A ", "queue": f"{site.queue_option or '-q'} "}
    else:
        prefix = "#SBATCH"
        lines = _slurm_resources(job)
        flags = {"account": "--account=", "queue": f"{site.queue_option or '--partition'}="}
    lines += site.directives
    optional = []
    for key, value in (("account", job.account), ("queue", job.queue)):
        line = flags[key] + (value or f"{PLACEHOLDER}_{key.upper()}")
        if value or key in site.required:
            lines.append(line)
        else:
            optional.append(line)
    return [f"{prefix} {line}" for line in lines] + [f"#{prefix} {line}" for line in optional]


def _pbs_resources(job: Job) -> list[str]:
    select = _node_count(job)
    if job.site.chunk:
        select += f":{job.site.chunk}"
    return [f"-N {_job_name(job)}", f"-l select={select}", f"-l walltime={_clock(job)}", "-j oe"]


def _slurm_resources(job: Job) -> list[str]:
    # Slurm may send the signal a minute early, and it shouldn't cut a trial that was let start.
    notice_s = 60
    if job.limit_s:
        notice_s = min(max(job.limit_s // 40, 10), 60)
    return [
        f"--job-name={_job_name(job)}",
        f"--nodes={_node_count(job)}",
        f"--time={_clock(job)}",
        f"--signal=B:USR1@{notice_s}",
        "--no-kill",
        "--open-mode=append",
    ]


def _job_name(job: Job) -> str:
    return re.sub(r"[^A-Za-z0-9_-]+", "_", job.name).strip("_-")[:60] or "mpisweep"


def _node_count(job: Job) -> str:
    return str(job.nodes or f"{PLACEHOLDER}_NODES")


def _clock(job: Job) -> str:
    if not job.limit_s:
        return f"{PLACEHOLDER}_HH:MM:SS"
    minutes, seconds = divmod(job.limit_s, 60)
    hours, minutes = divmod(minutes, 60)
    return f"{hours:02d}:{minutes:02d}:{seconds:02d}"


def _introduction(job: Job) -> list[str]:
    site = job.site
    sentences = [
        f"Written by `mpisweep job` for the site {site.name}.",
        f"Start it with {SUBMIT[site.scheduler]}.",
        "Start it again to resume the sweep.",
    ]
    if job.missing:
        sentences.append(f"Replace each {PLACEHOLDER} above first.")
    if job.installation is None:
        sentences.append("The variable SWEEP names another sweep file.")
    lines = []
    for paragraph in (" ".join(sentences), *site.notes):
        lines += textwrap.wrap(paragraph, 108, break_on_hyphens=False)
    return [f"# {line}" for line in lines]


def _signal_handling(job: Job) -> list[list[str]]:
    if job.site.scheduler == "pbs":
        return [_SIGNAL_TRAPS, _part("pbs-login-shell")]
    return [_SIGNAL_TRAPS]


def _environment(job: Job) -> list[str]:
    installation = job.installation
    lines = []
    if installation:
        lines.append(f"cd {quoted(installation.folder)} || exit 2")
    elif job.site.scheduler == "pbs":
        lines.append('cd "${PBS_O_WORKDIR:-.}" || exit 2')
    if job.site.scheduler == "pbs" and ("-V" in job.site.directives or not job.site.setup):
        lines.append("export PATH=${PBS_O_PATH:+$PBS_O_PATH:}$PATH # the login shell has reset it")
    lines += job.site.setup or ["# Load your modules here."]
    if installation and installation.programs:
        lines.append(f"export PATH={quoted(installation.programs)}:$PATH")
    lines += [f"export {name}={quoted(value)}" for name, value in job.site.env.items()]
    return lines


def _settings(job: Job) -> list[str]:
    if job.installation:
        lines = [f"python={quoted(job.installation.python)}", f"sweep={quoted(job.sweep)}"]
    else:
        lines = ["python=python", f"sweep=${{SWEEP:-{quoted(job.sweep)}}}"]
    return [*lines, f"out={quoted(job.out or '')}", f"options=({_words(job.options)})"]


def _batch_launch(job: Job) -> list[list[str]]:
    """Gives the sections that launch the sweep under a scheduler, mostly from `scripts/`."""
    site = job.site
    variables = [f"more_jobs=${{MPISWEEP_MORE_JOBS:-{job.chain}}}", f"rerun=({_words(job.rerun)})"]
    if job.rerun:
        variables.append("[[ -z $MPISWEEP_MORE_JOBS ]] || rerun=()")
    if site.scheduler == "pbs":
        variables.append(f"limit_s={job.limit_s}")
    return [variables, launcher_lines(site), _part(str(site.scheduler)), _part("sweep")]


def launcher_lines(site: Site) -> list[str]:
    """Defines `start_on`, which finds the words that start one process on each host."""
    starter = _mpi_starter(site)
    if site.launch:
        launcher = [f"launcher=({_words(site.launch)})"]
    elif starter == "mpiexec":
        exported = _words(["PATH", "LD_LIBRARY_PATH", "PYTHONPATH", *site.env])
        launcher = [f"exported=({exported})", *_part("find-mpiexec")]
    else:
        launcher = _part("find-srun")
    return [*launcher, "", *_part(starter)]


def _mpi_starter(site: Site) -> str:
    """Tells whether the site starts ranks in the manner of `srun` or of `mpiexec`."""
    if site.launch:
        uses_srun = os.path.basename(site.launch[0]) == "srun"
    else:
        uses_srun = site.scheduler == "slurm"
    if uses_srun:
        return "srun"
    return "mpiexec"


def _part(name: str) -> list[str]:
    return (_PARTS / f"{name}.sh").read_text().rstrip("\n").split("\n")


def _local_launch(job: Job) -> str:
    nodes = job.nodes or 1
    words = ["exec"]
    if job.site.launch or nodes > 1:
        words.append(_words([*(job.site.launch or ["mpiexec"]), "-n", str(nodes)]))
    words.append('"$python" -m mpisweep run "$sweep" ${out:+"--out=$out"} "${options[@]}"')
    words += map(quoted, job.rerun)
    if job.limit_s:
        words.append(f"--walltime={job.limit_s}")
    return " ".join([*words, '"$@"'])
