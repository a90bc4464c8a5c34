"""Measures mpisweep beside its alternatives and its targets, and prints a Markdown table.

Each row runs in a process of its own, with a deadline, so one that fails costs no other. The exit
status is 0 only if every row ran and every target holds. Run it on an otherwise idle machine.
"""

import argparse
import compileall
import contextlib
import importlib
import multiprocessing
import os
import sys
import tempfile
import time
import traceback
from pathlib import Path

import psutil

ROOT = Path(__file__).resolve().parent.parent
sys.path.insert(0, str(ROOT / "tests"))

# Each is a module in rows/, with its deadline in seconds. The longest comes last.
ROWS = {
    "turnaround": 120,
    "agreement": 300,
    "overhead": 400,
    "sampling": 200,
    "flood": 300,
    "plan": 120,
    "scale": 600,
    "nodes": 300,
    "footprint": 120,
    "packing": 180,
    "trials": 1800,
    "trainers": 1800,
}
COLUMNS = ("Row", "Work", "Measured", "Beside", "Ratio", "Target", "Holds")


def show(cells):
    print("|", " | ".join(cells), "|", flush=True)


def measure(name, folder, quick):
    missed = False
    try:
        for figure in importlib.import_module(f"rows.{name}").measure(folder, quick):
            show([f"`{name}`", *figure.cells()])
            missed |= figure.holds is False
    except Exception:
        traceback.print_exc()
        show([f"`{name}`", "It failed: see the error above", "", "", "", "", "NO"])
        missed = True
    finally:
        kill_below(os.getpid())
    sys.exit(int(missed))


def kill_below(pid):
    with contextlib.suppress(psutil.Error):
        for process in psutil.Process(pid).children(recursive=True):
            with contextlib.suppress(psutil.Error):
                process.kill()


def holds(name, quick):
    with tempfile.TemporaryDirectory(
        prefix=f"mpisweep-{name}-", ignore_cleanup_errors=True
    ) as folder:
        row = multiprocessing.get_context("fork").Process(
            target=measure, args=(name, Path(folder), quick)
        )
        row.start()
        try:
            row.join(ROWS[name])
        finally:
            if row.is_alive():
                kill_below(row.pid)
                row.kill()
                row.join()
                show(
                    [
                        f"`{name}`",
                        f"It was stopped: its deadline is {ROWS[name]} s",
                        "",
                        "",
                        "",
                        "",
                        "NO",
                    ]
                )
    return row.exitcode == 0


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "rows", nargs="*", metavar="ROW", help=f"from: {', '.join(ROWS)} (default: all)"
    )
    parser.add_argument(
        "--quick", action="store_true", help="small sizes, for which no target was set"
    )
    given = parser.parse_args()
    if unknown := [name for name in given.rows if name not in ROWS]:
        parser.error(f"there is no row {unknown[0]}; choose from: {', '.join(ROWS)}")
    os.environ["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    compileall.compile_dir(ROOT / "mpisweep", quiet=2)  # as pip does, and did for torch
    show(COLUMNS)
    print("|---" * len(COLUMNS) + "|", flush=True)
    missed, took = [], []
    for name in given.rows or ROWS:
        began = time.monotonic()
        if not holds(name, given.quick):
            missed.append(name)
        took.append(f"{name} {time.monotonic() - began:.0f} s")
    print(f"\ntook: {', '.join(took)}")
    print(f"missed: {', '.join(missed)}" if missed else "every target holds")
    return int(bool(missed))


if __name__ == "__main__":
    sys.exit(main())
