"""Stands in for Aurora's mpiexec: starts every rank here, one after another."""

import argparse
import os
import subprocess
import sys
from pathlib import Path

parser = argparse.ArgumentParser(allow_abbrev=False)
parser.add_argument("--envall", action="store_true", required=True)
parser.add_argument("--cpu-bind", choices=["depth"], required=True)
parser.add_argument("--hostfile", type=Path, required=True)
for flag in ("-d", "-n", "-ppn"):
    parser.add_argument(flag, type=int, required=True)
parser.add_argument("python", choices=["python"])
parser.add_argument("command", nargs=argparse.REMAINDER)
args = parser.parse_args()

assert len(args.hostfile.read_text().splitlines()) * args.ppn == args.n
for rank in range(args.n):
    env = {**os.environ, "PMI_RANK": str(rank), "PMI_SIZE": str(args.n)}
    subprocess.run([sys.executable, *args.command], env=env, check=True, timeout=60)
