"""Reads what an attempt of any release ran, and frees it of that attempt's paths and addresses.

The source is its `repeat.sh`, so that the sweep file isn't needed. Every release's script changes
to the working folder, and from there on only sets variables and starts processes.
"""

from __future__ import annotations

import re
import shlex
from dataclasses import dataclass
from pathlib import Path

from mpisweep.base.errors import Place, input_error
from mpisweep.base.secrets import Secrets
from mpisweep.store.mentions import Mention, mentions
from mpisweep.store.paths import AttemptFolder, OutputFolder
from mpisweep.store.script import ADDR_MARK, KEEP_LOG, PORT_MARK

MARK = "@mpisweep:"  # in a file, `@mpisweep:NAME@` stands for the variable NAME of `run.sh`
_CD = '\ncd "$work_dir"\n'
_SHELL_PIECE = re.compile(r"""^#.*|'[^']*'|"[^"]*"|[^'"\n]+|\n""", re.MULTILINE)
_DEVICES = re.compile(r"^export (\w+_VISIBLE_DEVICES|ZE_AFFINITY_MASK)=([\w,.-]+)$", re.MULTILINE)
_RUNNERS_OWN = re.compile(r"node\d+\.log|repeat.*\.sh|hosts\.txt|samples.*\.json")


@dataclass(frozen=True)
class Recorded:
    cwd: str
    port: str
    parts: list[str]  # the shell text of each node, or one for all
    files: dict[str, str]
    hosts: str
    reads_logs: bool  # whether the trial looks for its own output in `trial_dir`
    reads_hosts: bool  # and for the hostfile


def read_recorded(folder: OutputFolder, name: str, nodes: int, secrets: Secrets) -> Recorded:
    """Reads the attempt with this folder name. `nodes` are those that ran anything."""
    attempt = folder.attempt(name)
    if not attempt.script().is_file():
        message = "it is missing, so what the trial ran is not known"
        raise input_error(Place(str(attempt.script())), message, "Run the trial again.")
    scripts = [_read(attempt.script())]
    if attempt.script(1).exists():
        scripts += [_read(attempt.script(node)) for node in range(1, nodes)]
    first = scripts[0]
    port = _found(r"master_port=\$\{3:-(\d+)", first, attempt)
    stand_ins = _paths(folder, name, first) | {
        ADDR_MARK: "master_addr",
        str(PORT_MARK): "master_port",
    }
    address = _found(r"master_addr=\$\{2:-(.+?)\}", first, attempt)
    if attempt.has_old_layout and (nodes > 1 or address != "127.0.0.1"):  # it has no marks
        stand_ins[rf"(?<![\w.-]){re.escape(address)}(?![\w.-])"] = "master_addr"
    hidden = {re.escape(value): variable for value, variable in secrets.variables.items()}
    files = {
        str(path): _marked(_file_text(attempt, path), stand_ins | hidden)
        for path in (file.relative_to(attempt.originals) for file in _files(attempt, name, first))
    }
    cwd = shlex.split(_found(r"^(?:work_dir=|cd )(.+)", first, attempt))[0]
    parts = [_part(script, stand_ins) for script in scripts]
    named = mentions("\n".join([*parts, *files.values()]))
    reads_logs = Mention.LOGS in named or "\n".join(KEEP_LOG) in first
    reads_hosts = f"\nplace {attempt.hostfile.name} <" in first
    return Recorded(cwd, port, parts, files, _read(attempt.hostfile), reads_logs, reads_hosts)


def _read(path: Path) -> str:
    return path.read_bytes().decode(errors="surrogateescape")


def _file_text(attempt: AttemptFolder, path: Path) -> str:
    if (attempt.marked_files / path).is_file():
        return _read(attempt.marked_files / path)
    return _read(attempt.originals / path)


def _found(pattern: str, script: str, attempt: AttemptFolder) -> str:
    if match := re.search(pattern, script, re.MULTILINE):
        return match[1]
    message = "it is not as mpisweep wrote it"
    raise input_error(Place(str(attempt.script())), message, "Put it back, or rerun the trial.")


def _paths(folder: OutputFolder, name: str, script: str) -> dict[str, str]:
    """Gives patterns of the attempt's paths as they were then, with the variable for each."""
    trial = f"/{name.rpartition('/')[0]}/"
    root = str(folder.root)
    moved = re.search(rf"(?:'(/[^'\n]*?)|(/[^\s'\"=]*?)){re.escape(trial)}", script)
    if moved and root + trial not in script:
        root = moved[1] or moved[2]
    attempt = OutputFolder(Path(root)).new_attempt(name)
    return {
        re.escape(str(attempt.hostfile)): "hostfile",
        re.escape(str(attempt.root / attempt.hostfile.name)): "hostfile",
        re.escape(str(attempt.root)): "trial_dir",
        re.escape(f"{root}/checkpoints/") + r"\w+-\d+": "checkpoint_dir",
        re.escape(f"{root}/caches"): "caches",
    }


def _files(attempt: AttemptFolder, name: str, script: str) -> list[Path]:
    """In the old layout, they are those that the script names, among the trainer's own."""
    found = [path for path in sorted(attempt.originals.rglob("*")) if path.is_file()]
    if not attempt.has_old_layout:
        return found
    named = [path for path in found if f"{name}/{path.relative_to(attempt.root)}" in script]
    return [path for path in named if not _RUNNERS_OWN.fullmatch(path.name)]


def _marked(text: str, stand_ins: dict[str, str]) -> str:
    for pattern, variable in stand_ins.items():
        text = re.sub(pattern, f"{MARK}{variable}@", text)
    return text


def _part(script: str, stand_ins: dict[str, str]) -> str:
    """Gives the end of a script. Devices that the job was given go before the recorded ones."""
    if _CD in script:
        part = script.rpartition(_CD)[2]
    else:
        part = script.partition("\ncd ")[2].partition("\n")[2]
    part = part.replace('"$runner_dir"/hosts.txt', '"$hostfile"')
    part = part.replace(""""$runner_dir"'/hosts.txt""", """"$hostfile"'""")  # within a longer word
    part = part.replace('"$out_dir"/caches', '"$caches"')
    part = _SHELL_PIECE.sub(lambda piece: _with_variables(piece[0], stand_ins), part)
    return _DEVICES.sub(r'export \1="${\1:-\2}"', part)


def _with_variables(piece: str, stand_ins: dict[str, str]) -> str:
    if piece.startswith(("#", '"')):
        return piece
    quote = "'" * piece.startswith("'")
    return re.sub(rf"{MARK}(\w+)@", rf'{quote}"$\1"{quote}', _marked(piece, stand_ins))
