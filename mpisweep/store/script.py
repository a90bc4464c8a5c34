"""The script that repeats an attempt without mpisweep."""

from __future__ import annotations

import re
import shlex
from collections.abc import Mapping
from dataclasses import dataclass

from mpisweep.core.secrets import Secrets, is_secret


@dataclass(frozen=True)
class Repeat:
    title: str
    cwd: str
    env: Mapping[str, str | None]  # only what differs from the user's own environment
    launcher: list[str]  # its options may end in =$node_rank, =$master_addr and =$master_port
    command: list[str]
    nodes: int
    master_addr: str
    master_port: int


def _word(text: str, secrets: Secrets) -> str:
    """Quoted, with each secret in it taken from the environment instead."""
    pieces = secrets.split(text)
    quoted = [
        f'"${{{secrets.variables[piece]}:?is a secret, so it was not recorded}}"'
        if odd % 2
        else shlex.quote(piece)
        for odd, piece in enumerate(pieces)
        if piece or len(pieces) == 1
    ]
    return "".join(quoted)


def repeat_script(repeat: Repeat, secrets: Secrets) -> str:
    lines = ["#!/bin/sh", f"# Repeats {' '.join(repeat.title.split())}, without mpisweep."]
    if repeat.nodes > 1:
        lines += [
            f"# On each of {repeat.nodes} nodes, run: sh repeat.sh NODE_RANK MASTER_ADDR",
            "# With no argument, every node's part runs on this machine.",
        ]
    lines += ["set -e", 'here=$(cd "$(dirname "$0")" && pwd)'] if repeat.nodes > 1 else ["set -e"]
    lines.append(f"cd {shlex.quote(repeat.cwd)}")
    if repeat.nodes > 1:
        lines += [
            "if [ $# -eq 0 ]; then",
            "  parts=",
            f"  for node in $(seq 0 {repeat.nodes - 1}); do",
            '    sh "$here/repeat.sh" "$node" 127.0.0.1 & parts="$parts $!"',
            "  done",
            "  status=0",
            '  for part in $parts; do wait "$part" || status=$?; done',
            '  exit "$status"',
            "fi",
            'own="$here/repeat.node$1.sh"',
            'if [ -f "$own" ] && [ "${0##*/}" = repeat.sh ]; then exec sh "$own" "$@"; fi',
        ]
    if repeat.launcher:
        lines.append(f"node_rank=${{1:-0}} master_addr=${{2:-{repeat.master_addr}}}")
        lines.append(f"master_port=${{3:-{repeat.master_port}}}")
    unusual = []
    for name, value in repeat.env.items():
        if value is not None and is_secret(name, value):
            lines.append(
                f"# {' '.join(name.split())} is a secret, so it was not recorded: export it yourself."
            )
        elif not re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII):
            unusual += [] if value is None else [_word(f"{name}={value}", secrets)]
        else:
            lines.append(f"unset {name}" if value is None else f"export {name}={_word(value, secrets)}")
    launcher = [
        f'"{word}"' if re.fullmatch(r"--[\w-]+=\$\w+", word) else shlex.quote(word)
        for word in repeat.launcher
    ]
    start = " ".join(["exec", *(["env", *unusual] if unusual else []), *launcher])
    command = " ".join(_word(word, secrets) for word in repeat.command)
    lines.append(f"{start} \\\n  {command}" if launcher else f"{start} {command}")
    return "\n".join(lines) + "\n"
