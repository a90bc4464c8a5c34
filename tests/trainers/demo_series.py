"""Runs the demo trainer many times, paying for the imports once.

`demo_series.py FOLDER` reads FOLDER/runs.json: name to {"processes": N, "flags": [...]}. For each
run it forks N processes with torchrun's variables, which run `-m mpisweep.demo` and leave
NAME.RANK.log and NAME.RANK.exit.
"""

import gc
import importlib
import json
import os
import runpy
import sys
from contextlib import suppress
from pathlib import Path

import torch


def become_trainer(folder: Path, name: str, rank: int, run: dict) -> None:
    log = os.open(folder / f"{name}.{rank}.log", os.O_WRONLY | os.O_CREAT)
    os.dup2(log, 1)
    os.dup2(log, 2)
    os.environ["RANK"] = os.environ["LOCAL_RANK"] = str(rank)
    os.environ["WORLD_SIZE"] = os.environ["LOCAL_WORLD_SIZE"] = str(run["processes"])
    os.environ.update(MASTER_ADDR="127.0.0.1", MASTER_PORT="0")  # they meet through a file
    if "threads" in run:
        torch.set_num_threads(run["threads"])
    torch.distributed.init_process_group(
        "gloo", init_method=f"file://{folder / name}.store", rank=rank, world_size=run["processes"]
    )
    sys.argv[1:] = run["flags"]
    runpy.run_module("mpisweep.demo", run_name="__main__", alter_sys=True)
    sys.exit(0)


def main() -> None:
    folder = Path(sys.argv[1])
    for module in ("deepspeed", "torch._dynamo", "deepspeed.runtime.zero.muon.muon_optimizer"):
        with suppress(ImportError):
            importlib.import_module(module)
    gc.freeze()
    sys.stdout.flush()
    for name, run in json.loads((folder / "runs.json").read_text()).items():
        children = []
        for rank in range(run["processes"]):
            child = os.fork()
            if child == 0:
                become_trainer(folder, name, rank, run)
            children.append(child)
        for rank, child in enumerate(children):
            _, status = os.waitpid(child, 0)
            (folder / f"{name}.{rank}.exit").write_text(str(os.waitstatus_to_exitcode(status)))


if __name__ == "__main__":
    main()
