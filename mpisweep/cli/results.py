"""Prints the results of a sweep, or compares several. It works while they run, and needs no MPI."""

from __future__ import annotations

import argparse
import json
import sys
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING

from mpisweep.base.collector import lasting_objects
from mpisweep.base.errors import Place, input_error

if TYPE_CHECKING:
    from mpisweep.base.values import Table
    from mpisweep.history.record import Record, Run
    from mpisweep.results.selection import Results

EXAMPLE = "mpisweep results runs/demo --only 'zero > 0' --format latex"
FORMATS = ("table", "csv", "jsonl", "markdown", "latex", "cases", "samples")
_LINES_A_WRITE = 100  # where Python is unbuffered, each write is a call to the system


def _names(given: str) -> list[str]:
    names = [name.strip() for name in given.split(",") if name.strip()]
    if not names:
        raise argparse.ArgumentTypeError("give names, such as tp,pp,step_time_s")
    return list(dict.fromkeys(names))


def add_folders_argument(parser: argparse.ArgumentParser) -> None:
    meaning = "an output folder; several are compared"
    parser.add_argument("folders", type=Path, nargs="+", metavar="DIR", help=meaning)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_folders_argument(parser)
    add = parser.add_argument
    add(
        "--format",
        choices=FORMATS,
        default="table",
        help="default: table; cases is for another sweep's `cases`",
    )
    leaders = parser.add_mutually_exclusive_group()
    leaders.add_argument("--best", action="store_true", help="only each group's winner")
    leaders.add_argument(
        "--pareto",
        metavar="max:A,min:B",
        help="only the trials that no other of their group beats on all of those metrics",
    )
    add("--only", metavar="EXPR", help="only the trials for which EXPR is true")
    add("--all", action="store_true", help="also the trials that are no longer in the sweep")
    add(
        "--columns",
        type=_names,
        default=[],
        metavar="NAME,..",
        help="the values and metrics to show",
    )


def main(arguments: argparse.Namespace) -> int:
    if arguments.columns and arguments.format in ("jsonl", "cases", "samples"):
        hint = "Remove it, or use --format csv."
        raise input_error(Place("--columns"), f"--format {arguments.format} has no columns", hint)
    with lasting_objects() as kept:
        folders = read_folders(arguments.folders, only=arguments.only, retired=arguments.all)
        kept.append(folders)
        _show(folders, arguments)
    return 0


def _show(folders: list[Results], arguments: argparse.Namespace) -> None:
    from mpisweep.results.pareto import fronts_only, read_goals
    from mpisweep.results.selection import all_records, find_warnings, winners_only

    shown = folders
    if arguments.best:
        shown = winners_only(folders)
    if arguments.pareto is not None:
        shown = fronts_only(folders, read_goals(arguments.pareto))
        if not all_records(shown):
            print("warning: no `ok` trial has all the metrics of --pareto", file=sys.stderr)
    lines = iter(_render(arguments.format, shown, arguments.columns))
    while batch := list(islice(lines, _LINES_A_WRITE)):
        print("\n".join(batch))
    if arguments.format == "table":
        _print_counts(folders)
    sys.stdout.flush()
    for warning in find_warnings(folders, of_winners=shown is not folders):
        print(f"warning: {warning}", file=sys.stderr)


def _render(format_name: str, folders: Sequence[Results], columns: list[str]) -> Iterable[str]:
    from mpisweep.report import latex, markdown, spreadsheet, table
    from mpisweep.results.selection import all_records

    match format_name:
        case "jsonl":
            return map(json.dumps, read_rows(folders))
        case "cases":
            return (json.dumps(record.point) for record in all_records(folders))
        case "csv":
            return spreadsheet.render(folders, columns)
        case "samples":
            return spreadsheet.render_samples(folders, samples_of_run)
        case "markdown":
            return markdown.render(folders, columns)
        case "latex":
            return latex.render(folders, columns)
        case _:
            return table.render(folders, columns)


def _print_counts(folders: Sequence[Results]) -> None:
    from mpisweep.report.text import counts, printable

    for results in folders:
        name = results.label if len(folders) > 1 else results.plan.name
        print(printable(f"{name}: {counts(results.records) or 'no trials'}"))


def read_folders(
    paths: Iterable[Path], *, only: str | None = None, retired: bool = False
) -> list[Results]:
    """Opens each folder once, and ranks the trials that `--only` and `--all` ask for."""
    from mpisweep.results.ranking import rank
    from mpisweep.results.selection import Results, matching
    from mpisweep.results.shown import folder_warnings, shown_records
    from mpisweep.store.opening import open_folder

    distinct = {path.resolve(): path for path in paths}
    roots = []
    histories = []
    selected = []
    for path in distinct.values():
        folder, history = open_folder(path)
        roots.append(folder.root)
        histories.append(history)
        selected.append(shown_records(history, retired=retired))
    if only is not None:
        selected = matching(selected, only)
    folders = zip(_labels(roots), roots, histories, selected, strict=True)
    return [
        Results(
            label,
            str(root),
            past.plan,
            records,
            rank(records, past.plan),
            folder_warnings(past, retired=retired),
        )
        for label, root, past, records in folders
    ]


def _labels(roots: Sequence[Path]) -> list[str]:
    """Finds the shortest ends of the paths that tell them all apart."""
    depth = 1
    while True:
        ends = [str(Path(*root.parts[-depth:])) for root in roots]
        if len(set(ends)) == len(set(roots)):
            return ends
        depth += 1


def samples_of(results: Results, record: Record) -> Table:
    """Reads the samples of a trial's last attempt."""
    if record.run is None:
        return {}
    return samples_of_run(results, record.run)


def samples_of_run(results: Results, run: Run) -> Table:
    from mpisweep.store.paths import OutputFolder
    from mpisweep.store.samples import read_samples

    return read_samples(OutputFolder(Path(results.root)).attempt(run.launched.folder))


def read_rows(folders: Sequence[Results]) -> Iterator[Table]:
    """Yields each trial's row, with the fields that come from its folder."""
    from mpisweep.results.rows import row

    for results in folders:
        for record in results.records:
            fields = row(record, results.tied_with(record))
            if launched := record.launched:
                fields["samples"] = samples_of(results, record)
                fields["dir"] = str(Path(results.root, launched.folder))
            if len(folders) > 1:
                fields = {"sweep": results.label, **fields}
            yield fields
