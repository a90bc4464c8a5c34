"""Writes a trial as a folder of its own, which runs without mpisweep from wherever it is."""

from __future__ import annotations

import re
import shlex
from pathlib import Path

from mpisweep.store.recorded import MARK, Recorded
from mpisweep.store.script import KEEP_LOG, PLACE_FILES, start_all_nodes

_FOLDERS = """\
here=$(dirname "$(readlink -f "$0")")
hostfile=${HOSTFILE:-$here/hosts.txt} caches=$here/caches
trial_dir=$here/output checkpoint_dir=$here/checkpoints
mkdir -p "$trial_dir" "$checkpoint_dir"
""".splitlines()

_FILL = f"""\
# Puts the variable NAME in place of each {MARK}NAME@.
fill() {{
  awk '{{
    while (match($0, /{MARK}[A-Za-z0-9_]+@/)) {{
      name = substr($0, RSTART + {len(MARK)}, RLENGTH - {len(MARK) + 1})
      printf "%s%s", substr($0, 1, RSTART - 1), ENVIRON[name]
      $0 = substr($0, RSTART + RLENGTH)
    }}
    print
  }}'
}}
""".splitlines()


def production_files(recorded: Recorded, title: str, nodes: int, out: Path) -> dict[str, str]:
    """Gives the folder's texts by their paths. `out` is the sweep's output folder."""
    files = {f"files/{name}": text for name, text in recorded.files.items()}
    return {"run.sh": _script(recorded, title, nodes, out), "hosts.txt": recorded.hosts, **files}


def _script(recorded: Recorded, title: str, nodes: int, out: Path) -> str:
    lines = [
        "#!/bin/sh",
        f"# Runs {title}. Written by `mpisweep promote`.",
        "# Usage: sh run.sh [NODE_RANK [MASTER_ADDR [MASTER_PORT]]]",
        "set -e",
        f"node_rank=${{1:-0}} master_addr=${{2:-127.0.0.1}} master_port=${{3:-{recorded.port}}}",
        f"work_dir={shlex.quote(recorded.cwd)} # where your code is",
        "work_dir=${WORK_DIR:-$work_dir}",
        *_FOLDERS,
    ]
    if any('"$out_dir"' in part for part in recorded.parts):
        lines.append(f"out_dir={shlex.quote(str(out))} # the command names your files in it")
    if nodes > 1:
        loop = f'for node in $(seq 0 {nodes - 1}); do sh "$0" "$node" & parts="$parts $!"; done'
        lines += start_all_nodes(nodes, [loop])
    elif len(recorded.hosts.splitlines()) > 1:  # the command starts the other nodes' parts
        lines.append("master_addr=${2:-$(awk '{print $1; exit}' \"$hostfile\")}")
    lines += _place_files(recorded.files)
    if recorded.reads_hosts:
        lines.append('cat "$hostfile" > "$trial_dir/hosts.part$node_rank"')
        lines.append('mv -f "$trial_dir/hosts.part$node_rank" "$trial_dir/hosts.txt"')
    if recorded.reads_logs:
        lines += KEEP_LOG
    lines.append('cd "$work_dir"')
    if len(recorded.parts) == 1:
        return "\n".join([*lines, *recorded.parts])
    cases = [f"{node})\n{part};;" for node, part in enumerate(recorded.parts)]
    other = f'*) echo "NODE_RANK must be below {nodes}" >&2; exit 2'
    return "\n".join([*lines, "case $node_rank in", *cases, other, "esac\n"])


def _place_files(files: dict[str, str]) -> list[str]:
    """Gives the trainer copies, with this run's paths and the environment's secrets in them."""
    if not files:
        return []
    lines = list(PLACE_FILES)
    names = sorted({name for text in files.values() for name in re.findall(rf"{MARK}(\w+)@", text)})
    if names:
        lines += [*_FILL, *(f'export {name}="${{{name}:?is not set}}"' for name in names)]
    for name, text in files.items():
        source = f'"$here"/{shlex.quote(f"files/{name}")}'
        if MARK in text:
            lines.append(f"fill < {source} | place {shlex.quote(name)}")
        else:
            lines.append(f"place {shlex.quote(name)} < {source}")
    return lines
