"""Prints a sweep's results. It works while the sweep runs, and needs no MPI."""

from __future__ import annotations

import argparse
import json
import sys
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from mpisweep.core.history import Record

EXAMPLE = "mpisweep results runs/demo --only 'zero > 0' --format jsonl"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("folders", type=Path, nargs="+", metavar="DIR", help="an output folder")
    add(
        "--format",
        choices=("table", "jsonl", "cases"),
        default="table",
        help="cases: for another sweep's `cases`",
    )
    add("--best", action="store_true", help="only each group's winner")
    add("--only", metavar="EXPR", help="only the trials for which EXPR is true")
    add("--all", action="store_true", help="also the trials that are no longer in the sweep")


def main(arguments: argparse.Namespace) -> int:
    from dataclasses import replace

    from mpisweep.core.problems import Place, mistake
    from mpisweep.report import ranking, rows, table
    from mpisweep.store.opening import open_folder
    from mpisweep.store.samples import read_samples

    for folder, history in [open_folder(path) for path in arguments.folders]:
        plan = history.plan
        records = history.current() + (history.retired() if arguments.all else [])
        if arguments.only is not None:
            records = rows.matching(records, arguments.only)
        groups = ranking.rank(records, plan)
        warnings = ranking.mixtures(records)
        shown: list[Record] = records
        if arguments.best:
            if plan.objective is None:
                raise mistake(
                    Place("--best"), "the sweep has no `objective`", "Add one, and run the sweep again."
                )
            groups = [replace(group, records=[group.winner]) for group in groups if group.winner]
            shown = [group.records[0] for group in groups]
        if arguments.format == "jsonl":
            for record in shown:
                attempt = folder.attempt(record.launched.folder) if record.launched else None
                samples = read_samples(attempt) if attempt else {}
                print(json.dumps(rows.row(record, samples, str(attempt.root) if attempt else None)))
        elif arguments.format == "cases":
            for record in shown:
                print(json.dumps(record.point))
        else:
            print(
                "\n".join(
                    [
                        *table.render_groups(groups, plan, folder.root),
                        f"{plan.name}: {table.counts(records) or 'no trials'}",
                    ]
                )
            )
        for warning in warnings:
            print(f"warning: {warning}", file=sys.stderr)
    return 0
