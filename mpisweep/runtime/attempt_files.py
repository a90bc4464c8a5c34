"""Writes what an attempt needs on disk: its folders, hostfile, `files` and repeat script."""

from __future__ import annotations

import os
import sys
from collections import Counter
from dataclasses import replace

from mpisweep.host import torchrun
from mpisweep.host.environment import MARKER
from mpisweep.planning.launch_values import differs_by_node, per_node_files
from mpisweep.planning.render import Request
from mpisweep.runtime.early_copies import fill_copy, has_copy, make_copies
from mpisweep.runtime.launch_context import LaunchContext
from mpisweep.runtime.open_rendezvous import marked_command, marked_request, names_rendezvous
from mpisweep.scheduler.messages import Launch
from mpisweep.store import script
from mpisweep.store.attempts import make_folders, write_file, write_text
from mpisweep.store.script import Command, Repeat, repeat_script

_DEEPSPEED = {"deepspeed", "ds", "deepspeed.launcher.runner"}


def write_shared(context: LaunchContext, launch: Launch, hosts: list[str]) -> None:
    """Makes the folders and what all nodes read. Rank 0 does so before any gets the order."""
    attempt = context.folder.new_attempt(launch.folder)
    make_folders(attempt)
    request = context.request(launch, 0)
    if _hostfile_has_slots(context.recipe.hostfile, request.command):
        devices = launch.values["devices_per_node"]
        lines = [f"{host} slots={ranks * devices}" for host, ranks in Counter(hosts).items()]
    else:
        lines = hosts
    attempt.hostfile.write_text("".join(f"{line}\n" for line in lines))
    if any("checkpoint_dir" in expr.names for expr in context.recipe.exprs()):
        context.checkpoints(launch).mkdir(parents=True, exist_ok=True)
    per_node = per_node_files(context.recipe, context.names)
    for name, content in request.files.items():
        if name not in per_node:
            write_file(attempt, name, content, node_rank=None)
    make_copies(attempt, request, len(hosts))


def write_own(
    context: LaunchContext,
    launch: Launch,
    node_rank: int,
    request: Request,
    commands: list[Command],
) -> None:
    """Writes one node's own files, and its script unless the first node's serves for it."""
    attempt = context.folder.new_attempt(launch.folder)
    per_node = per_node_files(context.recipe, context.names)
    for name in per_node:
        write_file(attempt, name, request.files[name], node_rank)
    if node_rank > 0 and not _needs_own_script(context, launch):
        return
    nodes = launch.values["nodes"]
    if launch.launcher.first_node_only:
        nodes = 1
    texts = request.files
    if names_rendezvous(context):
        marked = [marked_request(context, launch, node_rank, rank) for rank in range(len(commands))]
        commands = list(map(marked_command, commands, marked))
        texts = marked[-1].files
    files = {}
    for name, content in texts.items():
        path = attempt.file(name)
        if name in per_node:
            path = attempt.file(name, node_rank)
        path = path.relative_to(attempt.root)
        files[str(path)] = content
        if content != request.files[name] and (node_rank == 0 or name in per_node):
            write_text(attempt.marked_files / path, content)
    repeat = Repeat(
        title=f"attempt {launch.key.number} of trial {launch.key.trial}",
        cwd=os.getcwd(),
        launcher=_launcher_words(launch),
        commands=[_for_script(command, launch) for command in commands],
        nodes=nodes,
        master_addr=launch.master_addr,
        master_port=launch.master_port,
        folder=attempt,
        files=files,
        out=context.folder.root,
        checkpoints=context.checkpoints(launch),
        reads_logs=has_copy(attempt, attempt.log(node_rank)),
        copied=[path for path in (attempt.hostfile, attempt.script()) if has_copy(attempt, path)],
    )
    write_text(attempt.script(node_rank), repeat_script(repeat, context.secrets))
    fill_copy(attempt, attempt.script(node_rank))


def _hostfile_has_slots(form: str, command: list[str]) -> bool:
    """Chooses the hostfile's form. DeepSpeed needs `slots=`, and MPICH and srun refuse it."""
    if form != "auto":
        return form == "slots"
    programs = {os.path.basename(command[0]), *command[1:3]}
    return not programs.isdisjoint(_DEEPSPEED)


def _needs_own_script(context: LaunchContext, launch: Launch) -> bool:
    """Says whether the nodes after the first run anything that differs from what it runs."""
    if launch.launcher.first_node_only:
        return False
    if launch.launcher.forks_each_process or len(launch.slots) > 1:
        return True
    return differs_by_node(context.recipe, context.names)


def _launcher_words(launch: Launch) -> list[str]:
    if not launch.launcher.uses_torchrun:
        return []
    options = torchrun.options(
        launch.values["nodes"],
        launch.values["devices_per_node"],
        script.NODE_RANK,
        script.MASTER_ADDR,
        script.MASTER_PORT,
    )
    return [sys.executable, "-m", "torch.distributed.run", *options]


def _for_script(command: Command, launch: Launch) -> Command:
    """Gives a command as a script runs it: through torchrun's parser, and not marked as ours."""
    if launch.launcher.uses_torchrun:
        command = replace(command, words=torchrun.escaped(command.words))
    env = {name: value for name, value in command.env.items() if name != MARKER}
    return replace(command, env=env)
