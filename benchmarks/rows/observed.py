"""Runs mpisweep's command line, and leaves what each rank saw of itself in observed-RANK.json."""

import json
import os
import sys
import time
from pathlib import Path

PROGRAM = (__file__,)


def peak_mb(pid="self"):
    """0 for a process that has ended."""
    try:
        return (
            int(Path(f"/proc/{pid}/status").read_text().partition("VmHWM:")[2].split()[0])
            * 1024
            / 1e6
        )
    except (OSError, IndexError):
        return 0


def seen(folder, rank=0):
    return json.loads((folder / f"observed-{rank}.json").read_text())


def note_aborts(times):
    from mpisweep.runtime.node import Node
    from mpisweep.scheduler.messages import End

    obey = Node.obey

    def noting(node, order):
        if isinstance(order, End):
            times.setdefault(order.key.trial, time.time())
        obey(node, order)

    Node.obey = noting


def main():
    from mpisweep.cli.main import main as command

    aborts = {}
    if "PMI_RANK" in os.environ:
        note_aborts(aborts)
    status = command()
    found = {
        "peak_mb": peak_mb(),
        "packages": sorted({name.partition(".")[0] for name in sys.modules}),
        "aborts": aborts,
    }
    Path(f"observed-{os.environ.get('PMI_RANK', 0)}.json").write_text(json.dumps(found))
    return status


if __name__ == "__main__":
    sys.exit(main())
