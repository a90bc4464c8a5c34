"""Compares `memory_estimate_gib` with the peak memory in tables of published measurements.

An error is the estimate over the peak, less one. Rows without a peak or an estimate are left out.

    python benchmarks/replay_memory.py FOLDER...
"""

import argparse

import numpy as np
from replay_tables import plan_of, read_tables


def errors_of(groups):
    plan, rows = plan_of([row for group in groups for row in group])
    errors = []
    for trial in plan.trials:
        estimate = trial.derived["memory_estimate_gib"]
        peak = rows[trial.id].metrics.get("peak_mem_gib")
        if estimate and peak:
            errors.append(estimate / peak - 1)
    return errors


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument(
        "folders", nargs="+", help="of tables, as docs/internals/search.md describes them"
    )
    print(f"{'':14}{'rows':>6}{'median error':>14}  5th to 95th percentile")
    for folder in parser.parse_args().folders:
        for name, table in read_tables(folder).items():
            if errors := errors_of(table.values()):
                low, high = np.percentile(errors, [5, 95])
                median = np.median(np.abs(errors))
                print(f"{name:14}{len(errors):6}{median:14.1%}  {low:+.0%} to {high:+.0%}")


if __name__ == "__main__":
    main()
