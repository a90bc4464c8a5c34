"""Writes the winner, or another trial, as a folder that runs without mpisweep."""

from __future__ import annotations

import argparse
import os
import re
import shlex
import sys
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING

from mpisweep.base.errors import Place, input_error
from mpisweep.base.secrets import Secrets
from mpisweep.base.status import Status
from mpisweep.cli import job, plan, run
from mpisweep.cli.logs import TRIAL_HELP, find_trial
from mpisweep.cli.status import add_folder, folder_of
from mpisweep.runtime.options import Options
from mpisweep.spec.launchers import LAUNCHERS

if TYPE_CHECKING:
    from mpisweep.history.events import Launched
    from mpisweep.history.record import Record
    from mpisweep.history.replay import History
    from mpisweep.store.paths import OutputFolder
    from mpisweep.store.recorded import Recorded

EXAMPLE = "mpisweep promote runs/demo -o production --set steps=100000"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_folder(parser)
    add = parser.add_argument
    add("trial", nargs="?", metavar="TRIAL", help=f"{TRIAL_HELP} (default: the winner)")
    add("-o", "--output", type=Path, required=True, metavar="FOLDER", help="a new or empty folder")
    add("--set", action="append", default=[], metavar="NAME=VALUE", help="change a value")
    add("--sweep", type=Path, metavar="FILE", help="the sweep file for --set, if it has moved")
    add("--site", metavar="NAME|FILE", help="add a job script for this site")
    add("--walltime", type=run.duration, metavar="DURATION", help="how long that job asks for")
    add("--account", type=job.plain_name, metavar="NAME", help="the project that it charges")
    add("--queue", type=job.plain_name, metavar="NAME", help="its queue, or Slurm's partition")


def main(arguments: argparse.Namespace) -> int:
    from mpisweep.report.text import printable
    from mpisweep.store.attempts import write_text
    from mpisweep.store.opening import open_folder
    from mpisweep.store.production import production_files
    from mpisweep.store.recorded import read_recorded

    folder, history = open_folder(folder_of(arguments.folder))
    _check_target(arguments.output, folder)
    record, ran = _choose(history, arguments.trial, Place(str(arguments.folder)))
    if arguments.set:
        recorded, nodes, launcher = _render_anew(arguments, folder, history, record, ran)
    else:
        nodes, launcher = ran.size[0], ran.launcher
        secrets = Secrets()
        secrets.learn_env(os.environ)
        recorded = read_recorded(folder, ran.folder, _started_on(nodes, launcher), secrets)
        if folder.attempt(ran.folder).has_old_layout:
            _warn(
                "an early release ran it, so files/ has just the files that its command names, "
                "and any word equal to its master's address was taken for that address"
            )
    started_on = _started_on(nodes, launcher)
    files = production_files(recorded, f"trial {ran.trial}", started_on, folder.root)
    if arguments.site:
        files |= _job_script(arguments, history.plan.name, recorded, nodes, started_on)
    for name, text in files.items():
        write_text(arguments.output / name, text)
    start = _start_command(arguments.output, files)
    print(printable(f"wrote {record.trial.name}, for {nodes} node(s); start it with: {start}"))
    return 0


def _start_command(output: Path, files: dict[str, str]) -> str:
    """Submits the job script if there is one, since run.sh would train on the login node."""
    from mpisweep.cluster.job_script import SUBMIT

    for scheduler, submit in SUBMIT.items():
        if f"job.{scheduler}" in files:
            return shlex.join([submit, str(output / f"job.{scheduler}")])
    return shlex.join(["sh", str(output / "run.sh")])


def _warn(text: str) -> None:
    from mpisweep.report.text import printable

    print(printable(f"warning: {text}"), file=sys.stderr)


def _started_on(nodes: int, launcher: str) -> int:
    if LAUNCHERS[launcher].first_node_only:
        return 1
    return nodes


def _check_target(target: Path, folder: OutputFolder) -> None:
    place = Place(str(target))
    if target.resolve().is_relative_to(folder.root.resolve()):
        raise input_error(place, "it lies in the sweep's output folder", "Choose one outside it.")
    if os.path.lexists(target) and (not target.is_dir() or any(target.iterdir())):
        raise input_error(place, "it exists, and is never overwritten", "Choose a new folder.")


def _choose(history: History, given: str | None, place: Place) -> tuple[Record, Launched]:
    """Gives the trial and its first run, which has `fallback`'s values but not `confirm`'s."""
    record = find_trial(history, given or _winner(history, place), place)
    if 0 not in record.runs:
        message = f"{record.trial.name} has never run: it is {record.status}"
        raise input_error(place, message, "Run it first, or name another trial.")
    if record.status is not Status.OK:
        _warn(f"{record.trial.name} is {record.status}, not ok")
    for note in record.notes:
        _warn(note)
    return record, record.runs[0].launched


def _winner(history: History, place: Place) -> str:
    from mpisweep.results.ranking import rank

    groups = rank(history.current(), history.plan)
    winners = {group.winner.trial.trial: group for group in groups if group.winner}
    if not winners:
        raise input_error(place, "no trial has won", "Name one: `mpisweep results` lists them.")
    if len(winners) > 1:
        names = [history.records[trial].trial.name for trial in winners]
        message = f"it has a winner for each of {len(winners)} groups"
        raise input_error(place, message, f"Name one, such as {' or '.join(names[:4])}.")
    trial, group = winners.popitem()
    if group.tie:
        _warn(f"the winner is {group.tie}")
    if history.ending is None or history.ending.reason:
        _warn("the sweep has not finished, so this is only the best so far")
    return trial


def _render_anew(
    arguments: argparse.Namespace,
    folder: OutputFolder,
    history: History,
    record: Record,
    ran: Launched,
) -> tuple[Recorded, int, str]:
    """Gives what the trial runs with the new values, on how many nodes, and by which launcher."""
    from mpisweep.runtime.render_anew import changed_trial, write_attempt
    from mpisweep.store.paths import OutputFolder
    from mpisweep.store.recorded import read_recorded

    began = history.runs[-1]
    sweep = Path(os.path.abspath(arguments.sweep or began.sweep))
    if not sweep.is_file():
        message = f"it needs the sweep file, which is not at {arguments.sweep or began.sweep}"
        if not (arguments.sweep or began.sweep):
            message = "it needs the sweep file, whose path an earlier release didn't record"
        hint = "Name it with --sweep, or leave --set out and edit run.sh."
        raise input_error(Place("--set"), message, hint)
    settings = tuple(map(_with_secret, began.settings))
    options = Options(sweep, out=folder.root, settings=settings, devices=began.devices_per_node)
    cwd = os.getcwd()
    if os.path.isdir(began.cwd):
        os.chdir(began.cwd)
    try:
        planned = plan.dry_run(options, None)[0].plan
        trial = changed_trial(planned, record, ran, arguments.set)
        with tempfile.TemporaryDirectory() as root:
            scratch = OutputFolder(Path(root))
            write_attempt(planned, trial, scratch, ran.folder, began.cores_per_node)
            started_on = _started_on(trial.nodes, trial.launcher.name)
            recorded = read_recorded(scratch, ran.folder, started_on, planned.secrets)
    finally:
        os.chdir(cwd)
    return recorded, trial.nodes, trial.launcher.name


def _with_secret(setting: str) -> str:
    """Takes a value of the run's own `--set` from the environment, if it was not recorded."""
    name, _, value = setting.partition("=")
    if not re.search(r"<secret( \d+)?>", value):
        return setting
    if name.upper() not in os.environ:
        message = f"the sweep ran with a secret as {name}, which was not recorded"
        raise input_error(Place("--set"), message, f"Export it as {name.upper()}.")
    return f"{name}={os.environ[name.upper()]}"


def _job_script(
    arguments: argparse.Namespace, name: str, recorded: Recorded, nodes: int, started_on: int
) -> dict[str, str]:
    from mpisweep.cluster.job_script import PLACEHOLDER, Job
    from mpisweep.cluster.production_job import production_job
    from mpisweep.cluster.sites import find_site

    site = find_site(arguments.site, {}, "")
    site.require_scheduler(Place("--site"))
    wanted = Job(
        site=site,
        name=name,
        sweep="",
        out=os.path.abspath(arguments.output),
        options=[],
        rerun=[],
        installation=None,
        nodes=nodes,
        walltime_s=arguments.walltime,
        account=arguments.account,
        queue=arguments.queue or site.queue,
        chain=0,
    )
    file = f"job.{site.scheduler}"
    if wanted.missing:
        flags = ", ".join(f"--{flag}" for flag in wanted.missing)
        _warn(f"{file} isn't ready: give {flags}, or replace its {PLACEHOLDER} marks")
    slots = "".join(re.findall(r" slots=\d+", recorded.hosts)[:1])
    return {file: production_job(wanted, slots, on_each_node=started_on > 1)}
