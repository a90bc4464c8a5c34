"""Checks a sweep, and prints a PBS or Slurm job script that runs it."""

from __future__ import annotations

import argparse
import itertools
import os
import re
import sys
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from mpisweep.base.errors import InputError, Place
from mpisweep.cli import plan, run
from mpisweep.runtime.options import RANK_TIMEOUT_S, Options

if TYPE_CHECKING:
    from mpisweep.cluster.job_script import Installation, Job
    from mpisweep.cluster.sites import Site
    from mpisweep.runtime.prepare import Prepared

EXAMPLE = (
    "mpisweep job grid.json --site polaris --nodes 8 --walltime 1h --account A --queue Q > job.pbs"
)
_LIKELY_SIZES = (1, 8, 4, 2)  # of nodes, and of devices on each
_Devices = int | tuple[str, ...] | None  # a count, or ids


def plain_name(given: str) -> str:
    if not re.fullmatch(r"[\w@][\w@.,:+/=-]*", given, re.ASCII):
        raise argparse.ArgumentTypeError(
            f"{given!r} is not a name; use letters, digits and _@.,:+/=-"
        )
    return given


def _job_count(given: str) -> int:
    if not re.fullmatch(r"[0-9]{1,4}", given):
        raise argparse.ArgumentTypeError(
            f"'{given}' is not a count; give a whole number from 0 to 9999"
        )
    return int(given)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.conflict_handler = "resolve"
    run.add_arguments(parser)
    add = parser.add_argument_group("the job", conflict_handler="resolve").add_argument
    add("--nodes", type=run.count, metavar="N", help="how many nodes to ask for")
    add("--walltime", type=run.duration, metavar="DURATION", help="how long to ask for, such as 2h")
    add("--account", type=plain_name, metavar="NAME", help="the project to charge")
    add("--queue", type=plain_name, metavar="NAME", help="the queue, or Slurm's partition")
    add(
        "--chain",
        type=_job_count,
        default=0,
        metavar="N",
        help="up to N more jobs follow while work is left",
    )
    add(
        "--portable",
        action="store_true",
        help="run where it is submitted, with the `python` found there",
    )


def main(arguments: argparse.Namespace) -> int:
    from mpisweep.cluster.job_script import Job, script

    site, options = _choose_site(run.options(arguments))
    for name in ("account", "queue", "chain"):
        if getattr(arguments, name):
            site.require_scheduler(Place(f"--{name}"))
    prepared, warnings = _check_sweep(options, site, arguments.nodes)
    job = Job(
        site=site,
        name=prepared.plan.sweep.name,
        sweep=_path_argument(options.sweep),
        out=_path_argument(prepared.folder.root),
        options=_run_flags(options),
        rerun=_rerun_flags(options),
        installation=_installation(),
        nodes=arguments.nodes,
        walltime_s=options.walltime_s,
        account=arguments.account,
        queue=arguments.queue or site.queue,
        chain=arguments.chain,
    )
    if arguments.portable:
        job = _portable(job, options)
    print(script(job), end="", flush=True)
    for warning in (*warnings, *_job_warnings(job)):
        print(f"warning: {warning}", file=sys.stderr)
    return 0


def _choose_site(options: Options) -> tuple[Site, Options]:
    """Returns the site, and the options with its name filled in."""
    import socket

    from mpisweep.cluster.sites import find_site

    site = find_site(options.site, os.environ, socket.gethostname())
    if options.site is None and site.scheduler is None:
        site = find_site(_installed_scheduler() or site.name, {}, "")
    return site, replace(options, site=options.site or site.name)


def _installed_scheduler() -> str | None:
    """An unknown login node is in no job yet, but its commands show its scheduler."""
    import shutil

    if shutil.which("sbatch"):
        return "slurm"
    if shutil.which("qsub"):
        return "pbs"
    return None


def _check_sweep(options: Options, site: Site, nodes: int | None) -> tuple[Prepared, list[str]]:
    """Plans the sweep. If the job's size isn't known, it must fit just one of the likely sizes."""
    sizes = _sizes_to_check(options, site, nodes)
    first_nodes, first_devices = sizes[0]
    refusals: list[InputError] = []
    for count, devices in sizes:
        try:
            prepared, _, warnings = plan.dry_run(replace(options, devices=devices), count)
        except InputError as error:
            refusals.append(error)
            continue
        if refusals:
            warnings.append(
                f"the sweep was checked for {count} node(s) with {devices} device(s) each, and "
                f"fails for {first_nodes} with {first_devices}; "
                "give --nodes and --devices to check the real size"
            )
        return prepared, warnings
    raise refusals[0]


def _sizes_to_check(options: Options, site: Site, nodes: int | None) -> list[tuple[int, _Devices]]:
    devices = options.devices or site.devices
    node_counts: Sequence[int] = [nodes or 1]
    device_counts: Sequence[_Devices] = [devices]
    if site.scheduler and not nodes:
        node_counts = _LIKELY_SIZES
    if site.scheduler and not devices:
        device_counts = _LIKELY_SIZES
    return list(itertools.product(node_counts, device_counts))


def _path_argument(path: Path) -> str:
    """Writes a path so that it can't be taken for an option."""
    if str(path).startswith("-"):
        return f"./{path}"
    return str(path)


def _run_flags(options: Options) -> list[str]:
    """Writes the flags that the job passes on to every `mpisweep run`."""
    given = {"site": options.site, "only": options.only, "devices": _devices_value(options.devices)}
    flags = [f"--{name}={value}" for name, value in given.items() if value is not None]
    if options.rank_timeout_s != RANK_TIMEOUT_S:
        flags.append(f"--rank-timeout={options.rank_timeout_s:.3f}")
    flags += [f"--set={setting}" for setting in options.settings]
    if options.follow:
        flags.append("--follow")
    return flags


def _devices_value(devices: _Devices) -> int | str | None:
    if not isinstance(devices, tuple):
        return devices
    if len(devices) == 1:
        return f"{devices[0]},"  # without the comma it would be a count
    return ",".join(devices)


def _rerun_flags(options: Options) -> list[str]:
    if not options.rerun:
        return []
    return [f"--rerun={','.join(sorted(options.rerun))}"]


def _installation() -> Installation:
    from mpisweep.cluster.job_script import Installation

    programs = None
    if sys.prefix != sys.base_prefix or os.path.isdir(os.path.join(sys.prefix, "conda-meta")):
        programs = os.path.dirname(sys.executable)
    return Installation(folder=os.getcwd(), python=sys.executable, programs=programs)


def _portable(job: Job, options: Options) -> Job:
    """Takes out of a job all that ties it to this folder, this Python and this sweep's name."""
    out = None
    if options.out:
        out = _path_argument(options.out)
    return replace(job, name="mpisweep", out=out, installation=None)


def _job_warnings(job: Job) -> Iterator[str]:
    from mpisweep.cluster.job_script import PLACEHOLDER

    if job.missing:
        flags = ", ".join(f"--{name}" for name in job.missing)
        yield f"the script isn't ready: give {flags}, or replace its {PLACEHOLDER} marks"
    if job.rerun and job.chain:
        yield "--rerun holds for the first job only: a trial that it doesn't reach keeps its result"
