"""`promote --set`: writes a trial's scripts and files with other values, without launching it."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import replace

from mpisweep.base.errors import ErrorCollector, Place, input_error
from mpisweep.config.overrides import parse_settings
from mpisweep.history.events import Launched
from mpisweep.history.record import Record
from mpisweep.host import environment
from mpisweep.host.jobs import Rendezvous
from mpisweep.planning.plan import Plan, Trial
from mpisweep.runtime.attempt_files import write_own, write_shared
from mpisweep.runtime.job_builder import process_variables
from mpisweep.runtime.launch_context import runnable
from mpisweep.runtime.run_start import launch_context
from mpisweep.scheduler.messages import AttemptKey, Launch
from mpisweep.store.paths import OutputFolder
from mpisweep.store.script import Command

_ADDRESS, _PORT = "master.invalid", 29500  # `run.sh` puts its arguments in their place


def changed_trial(plan: Plan, record: Record, ran: Launched, settings: Sequence[str]) -> Trial:
    """Gives the trial as it last ran, with the settings on top. Raises `InputError`."""
    errors = ErrorCollector()
    changes = parse_settings(plan.sweep, settings, errors)
    errors.raise_any()
    for trial in plan.trials:
        if trial.id == ran.trial:
            return plan.variant(trial, ran.fallback | changes)
    message = f"it needs the sweep file as it ran, which no longer gives {record.trial.name}"
    hint = "Give the earlier one with --sweep, or leave --set out and edit run.sh."
    raise input_error(Place("--set"), message, hint)


def write_attempt(plan: Plan, trial: Trial, folder: OutputFolder, name: str, cores: int) -> None:
    """Writes all that the nodes would before a launch. `cores` are those of a node."""
    context = launch_context(plan, folder)
    nodes, devices = trial.nodes, trial.devices_per_node
    key = AttemptKey(trial.id, 1)
    launch = Launch(key, (range(nodes),), ((0,),), trial.values, trial.name, trial.launcher)
    launch = replace(launch, master_addr=_ADDRESS, master_port=_PORT, folder=name)
    write_shared(context, launch, [f"CHANGE_ME_HOST_{node}" for node in range(nodes)])
    shared = environment.defaults(os.environ, cores // devices)
    for node in range(nodes):
        rendezvous = Rendezvous(nodes, node, _ADDRESS, _PORT)
        commands = []
        for local_rank, own in enumerate(process_variables(trial.launcher, rendezvous, devices)):
            request = context.request(launch, node, local_rank)
            commands.append(Command(runnable(request.command), {**shared, **own, **request.env}))
        write_own(context, launch, node, request, commands)
