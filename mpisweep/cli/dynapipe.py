"""Stands in for DynaPipe's run_experiment.py: the same flags, experiment_configs/ and
experiments/.
"""

from __future__ import annotations

import argparse
import json
import sys
from dataclasses import replace
from pathlib import Path

from mpisweep.base.errors import Place, input_error
from mpisweep.base.values import Table
from mpisweep.cli import plan, run
from mpisweep.dynapipe.options import EXPERIMENT, LAYERS, OPTIONS

EXAMPLE = "mpiexec -n 2 -ppn 1 mpisweep dynapipe --experiment_name gpt_13b_40l_dynapipe_large_grid"

_METAVARS = {bool: "BOOL", int: "N", list: "N,N,..", str: "TEXT"}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.allow_abbrev = True  # as the script does
    parser.usage = "%(prog)s --experiment_name NAME [--plan [--json] | --emit] [OPTION ..]"
    add = parser.add_argument
    add(
        "--experiment_name",
        required=True,
        metavar="NAME",
        help="a file of experiment_configs/, "
        "alone or with _grid, _best, _abl, _ablgrid or _control added",
    )
    shown = parser.add_mutually_exclusive_group()
    shown.add_argument(
        "--plan", action="store_true", help="show the runs; launch and write nothing"
    )
    shown.add_argument("--emit", action="store_true", help="print the equivalent sweep file")
    add("--json", action="store_true", help="with --plan: print one object a line for each run")
    add(
        "--nodes",
        type=run.count,
        metavar="N",
        help="with --plan: the allocation (default: what runs need)",
    )

    run.add_options(parser)
    _add_dynapipe_options(parser)


def _add_dynapipe_options(parser: argparse.ArgumentParser) -> None:
    for layer, options in {"experiment": EXPERIMENT, **LAYERS}.items():
        title = f"{layer.removesuffix('_config')} options of run_experiment.py"
        group = parser.add_argument_group(title)
        for name, option in options.items():
            keywords: Table = {"metavar": _METAVARS[option.kind], "help": option.help or None}
            if option.kind is bool:  # the flag alone means true
                keywords |= {"nargs": "?", "const": "true"}
            group.add_argument(f"--{name}", **keywords)


def main(arguments: argparse.Namespace) -> int:
    _check_flags(arguments)
    arguments.sweep = Path(f"the sweep that --emit prints for {arguments.experiment_name}")
    options = run.options(arguments)
    if arguments.emit:
        sweep, _ = _translate(arguments)
        print(json.dumps(sweep, indent=2))
        return 0
    if arguments.plan:
        sweep, nodes = _translate(arguments)
        options = replace(options, generate=lambda: sweep)
        return plan.show(options, arguments.nodes or nodes, as_json=arguments.json)
    from mpisweep.runtime import loop

    return loop.run(replace(options, generate=lambda: _translate(arguments)[0]))


def _check_flags(arguments: argparse.Namespace) -> None:
    if arguments.json and not (arguments.plan or arguments.emit):
        raise input_error(Place("--json"), "it formats a plan", "Add --plan.")
    if arguments.nodes and not arguments.plan:
        hint = "Add --plan, or for a run's size give --nnodes."
        raise input_error(Place("--nodes"), "it sizes a plan", hint)
    if arguments.emit and arguments.set:
        hint = "Edit the file, or give --set when you run it."
        raise input_error(Place("--set"), "--emit prints the sweep without it", hint)


def _translate(arguments: argparse.Namespace) -> tuple[Table, int]:
    """Returns the sweep, and the nodes that it needs. Of the ranks, only rank 0 gets here."""
    from mpisweep.dynapipe.experiment import read_experiment
    from mpisweep.dynapipe.translate import build_sweep, most_nodes

    given = vars(arguments)
    flags = {name: given[name] for name in OPTIONS if given[name] is not None}
    experiment = read_experiment(arguments.experiment_name, flags)
    for warning in experiment.warnings:
        print(f"warning: {warning}", file=sys.stderr)
    return build_sweep(experiment), most_nodes(experiment)
