"""Runs a sweep, or resumes it. The word `run` may be left out."""

from __future__ import annotations

import argparse
from pathlib import Path

from mpisweep.base.durations import seconds
from mpisweep.base.status import KEPT, Status
from mpisweep.runtime.options import RANK_TIMEOUT_S, Options

EXAMPLE = "mpiexec -n 4 -ppn 1 python -m mpisweep grid.json --set steps=50"


def count(given: str) -> int:
    if not given.isdecimal() or int(given) < 1:
        raise argparse.ArgumentTypeError(f"'{given}' is not a count; give a whole number from 1 up")
    return int(given)


def device_list(given: str) -> int | tuple[str, ...]:
    if "," not in given and not given.startswith(("GPU-", "MIG-")):
        return count(given)
    ids = tuple(name.strip() for name in given.split(",") if name.strip())
    if not ids or len(set(ids)) < len(ids):
        raise argparse.ArgumentTypeError("give a count such as 4, or distinct ids such as 2,3")
    return ids


def _statuses(given: str) -> frozenset[Status]:
    if given == "all":
        return KEPT
    try:
        return frozenset(Status(name.strip()) for name in given.split(","))
    except ValueError:
        message = f"give `all`, or statuses from: {', '.join(Status)}"
        raise argparse.ArgumentTypeError(message) from None


def duration(given: str) -> float:
    try:
        return seconds(given)
    except ValueError as error:
        raise argparse.ArgumentTypeError(f"{error}; write 90s, 3m or 01:30:00") from None


def add_arguments(parser: argparse.ArgumentParser) -> None:
    meaning = "the sweep file: JSON, or YAML by its extension"
    parser.add_argument("sweep", type=Path, metavar="SWEEP", help=meaning)
    add_options(parser)


def add_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--out", type=Path, metavar="DIR", help="the output folder (default: runs/NAME)")
    add(
        "--set",
        action="append",
        default=[],
        metavar="NAME=VALUE",
        help="override a value; a list makes an axis",
    )
    add("--only", metavar="EXPR", help="launch only the trials for which EXPR is true")
    add(
        "--rerun",
        type=_statuses,
        default=frozenset(),
        metavar="STATUS[,..]|all",
        help="run these trials again",
    )
    add(
        "--devices",
        type=device_list,
        metavar="N|ID,ID,..",
        help="each node's devices (default: detected)",
    )
    add(
        "--walltime",
        type=duration,
        metavar="DURATION",
        help="the time left (default: ask the scheduler)",
    )
    add("--site", metavar="NAME|FILE", help="the site's profile (default: detected)")
    add("--follow", action="store_true", help="also print the trials' output")
    add(
        "--rank-timeout",
        type=duration,
        default=RANK_TIMEOUT_S,
        metavar="DURATION",
        help="end the job when a rank hasn't answered for this long (default: 2m)",
    )


def options(given: argparse.Namespace) -> Options:
    return Options(
        sweep=given.sweep,
        out=given.out,
        settings=tuple(given.set),
        only=given.only,
        rerun=given.rerun,
        devices=given.devices,
        rank_timeout_s=given.rank_timeout,
        follow=given.follow,
        walltime_s=given.walltime,
        site=given.site,
    )


def main(arguments: argparse.Namespace) -> int:
    from mpisweep.runtime.loop import run

    return run(options(arguments))
