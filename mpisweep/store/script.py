"""The script that repeats an attempt without mpisweep."""

from __future__ import annotations

import os
import re
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from mpisweep.base.secrets import Secrets
from mpisweep.spec.command_words import shell_text
from mpisweep.store.paths import AttemptFolder

# A launcher's option may end in one of these, which the script takes from its arguments.
NODE_RANK = "$node_rank"
MASTER_ADDR = "$master_addr"
MASTER_PORT = "$master_port"

# These stand for the master's address and port in a `Repeat`'s commands and files.
ADDR_MARK = "master.mpisweep.invalid"
PORT_MARK = 7_391_846_205_518_273

# A failure or a signal ends all parts: sh starts them deaf to Ctrl-C, and they would wait for a
# lost peer.
_WAIT_FOR_PARTS = """\
trap 'kill $parts 2>/dev/null || :; wait' EXIT
trap 'exit 130' INT
trap 'exit 143' TERM HUP
status=0
while [ -n "$parts" ] && [ "$status" = 0 ]; do
  sleep 0.2
  running=
  for part in $parts; do
    if kill -0 "$part" 2>/dev/null; then
      running="$running $part"
    else
      wait "$part" || status=$?
    fi
  done
  parts=$running
done
exit "$status"
""".splitlines()

# Nodes that are started one by one meet in the newest folder, unless they have been there before.
_CHOOSE_FOLDER = """\
repeat_dir=${4:-}
if [ -z "$repeat_dir" ]; then
  number=1
  while [ -d "$repeats-$((number + 1))" ]; do number=$((number + 1)); done
  while mkdir -p "$repeats-$number/started"; do
    mkdir "$repeats-$number/started/$node_rank" 2>/dev/null && break
    [ -d "$repeats-$number/started/$node_rank" ] || break
    number=$((number + 1))
  done
  repeat_dir=$repeats-$number
fi
if ! mkdir -p "$repeat_dir/trial" "$repeat_dir/checkpoints"; then
  echo "give a folder to run in as the fourth argument" >&2
  exit 2
fi
repeat_dir=$(cd "$repeat_dir" && pwd)
""".splitlines()

# A path that was written into a script or a config file without quotes must not come to need them.
_PLAIN_PATH = """\
case $repeat_dir in *[!A-Za-z0-9_./-]*)
  link=$(mktemp -d)/repeat
  ln -s "$repeat_dir" "$link"
  repeat_dir=$link
esac
""".splitlines()

# Each file is renamed into place, because other nodes write it at the same time.
PLACE_FILES = """\
place() {
  file=$trial_dir/$1
  mkdir -p "${file%/*}"
  cat > "$file.part$node_rank"
  case $file in *.sh) chmod +x "$file.part$node_rank"; esac
  mv -f "$file.part$node_rank" "$file"
}
""".splitlines()

KEEP_LOG = """\
pipe=$(mktemp -d)/output
mkfifo "$pipe"
tee "$trial_dir/node$node_rank.log" < "$pipe" &
exec > "$pipe" 2>&1
rm -r "${pipe%/*}"
""".splitlines()


@dataclass(frozen=True)
class Command:
    """One process of an attempt."""

    words: list[str]
    env: Mapping[str, str | None]  # only what differs from the user's own environment


@dataclass(frozen=True)
class Repeat:
    """All that one node's script has to repeat."""

    title: str
    cwd: str
    launcher: list[str]
    commands: list[Command]  # several run side by side
    nodes: int  # that run anything
    master_addr: str
    master_port: int
    folder: AttemptFolder
    files: Mapping[str, str]  # the texts of the sweep's `files`, by their paths from `trial_dir`
    out: Path  # the output folder
    checkpoints: Path
    reads_logs: bool = False  # whether the trial looks for its own output in `trial_dir`
    copied: Sequence[Path] = ()  # the runner's other files that it looks for there

    @property
    def moves_with_cwd(self) -> bool:
        """Whether the output folder lies in the project's, so that it shows where that has gone."""
        return self.cwd != "/" and self.out.is_relative_to(self.cwd)

    @cached_property
    def paths(self) -> dict[str, str]:
        """Gives what the script has for each of its paths, the innermost first, and each mark."""
        paths = {
            str(self.folder.root): '"$trial_dir"',
            str(self.checkpoints): '"$checkpoint_dir"',
            str(self.folder.runner): '"$runner_dir"',
            f"{self.out}/": '"$out_dir"/',
            ADDR_MARK: f'"{MASTER_ADDR}"',
            str(PORT_MARK): f'"{MASTER_PORT}"',
        }
        if self.moves_with_cwd:
            paths.setdefault(f"{self.cwd}/", '"$work_dir"/')
        return paths

    def holds_path(self, text: str) -> bool:
        return any(path in text for path in self.paths)


def repeat_script(repeat: Repeat, secrets: Secrets) -> str:
    """Gives a script that runs in a fresh folder, wherever the output folder has been moved."""
    lines = [
        "#!/bin/sh",
        f"# Repeats {repeat.title}, without mpisweep.",
        "# Usage: sh repeat.sh [NODE_RANK [MASTER_ADDR [MASTER_PORT [FOLDER]]]]",
        "set -e",
        f"node_rank=${{1:-0}} master_addr=${{2:-{repeat.master_addr}}}",
        f"master_port=${{3:-{repeat.master_port}}}",
        *_find_folders(repeat),
    ]
    if repeat.nodes > 1:
        lines += [
            'own="$runner_dir/repeat.node$node_rank.sh"',
            'if [ -f "$own" ] && [ "${0##*/}" != "${own##*/}" ]; then exec sh "$own" "$@"; fi',
        ]
    lines += _CHOOSE_FOLDER
    if repeat.nodes > 1:
        lines += start_all_nodes(repeat.nodes, _repeat_each_node(repeat.nodes))
    lines += [*_prepare_trial_dir(repeat, secrets), 'cd "$work_dir"']
    if len(repeat.commands) == 1:
        lines += _run(repeat.commands[0], repeat, secrets)
    else:
        lines.append("parts=")
        for command in repeat.commands:
            lines += ["(", *_run(command, repeat, secrets), ') & parts="$parts $!"']
        lines += _WAIT_FOR_PARTS
    return "\n".join(lines) + "\n"


def _find_folders(repeat: Repeat) -> list[str]:
    """Gives the lines that find the attempt's folders from the script's own place."""
    runner = repeat.folder.runner
    to_runner = os.path.relpath(runner, repeat.folder.root)
    lines = [
        'here=$(dirname "$(readlink -f "$0")")',
        f'for runner_dir in "$here/{to_runner}" "$here" {shlex.quote(str(runner))}; do',
        f'  if [ -f "$runner_dir/{repeat.folder.hostfile.name}" ]; then break; fi',
        "done",
        'runner_dir=$(cd -P "$runner_dir" && pwd)',
        f'out_dir=$(cd "$runner_dir/{os.path.relpath(repeat.out, runner)}" && pwd)',
        f'repeats="${{runner_dir%/*/*}}/repeats/{runner.name}"',
        f"work_dir={shlex.quote(repeat.cwd)}",
    ]
    if repeat.moves_with_cwd:
        to_cwd = os.path.relpath(repeat.cwd, repeat.out)
        lines.append(f'[ -d "$work_dir" ] || work_dir=$(cd "$out_dir/{to_cwd}" && pwd)')
    return lines


def start_all_nodes(nodes: int, loop: list[str]) -> list[str]:
    """Gives the lines that run every node's part here. `loop` starts them, and fills `parts`."""
    return [
        f"# Run this on each of {nodes} nodes. With no argument, all their parts run here.",
        "if [ $# -eq 0 ]; then",
        *(f"  {line}" for line in ["parts=", *loop, *_WAIT_FOR_PARTS]),
        "fi",
    ]


def _repeat_each_node(nodes: int) -> list[str]:
    return [
        f"for node in $(seq 0 {nodes - 1}); do",
        '  mkdir -p "$repeat_dir/started/$node"',
        '  sh "$runner_dir/repeat.sh" "$node" 127.0.0.1 "" "$repeat_dir" & parts="$parts $!"',
        "done",
    ]


def _prepare_trial_dir(repeat: Repeat, secrets: Secrets) -> list[str]:
    """Gives the lines that write the sweep's `files`, anew where they hold the attempt's paths."""
    lines = ['echo "node $node_rank repeats the attempt in $repeat_dir" >&2']
    texts = [*repeat.files.values(), shell_text(repeat.commands[0].words) or ""]
    if repeat.nodes == 1 and any(map(repeat.holds_path, texts)):
        lines += _PLAIN_PATH
    lines.append("trial_dir=$repeat_dir/trial checkpoint_dir=$repeat_dir/checkpoints")
    lines += PLACE_FILES
    originals = repeat.folder.originals.relative_to(repeat.folder.runner)
    for name, content in repeat.files.items():
        place = f"place {shlex.quote(name)}"
        if repeat.holds_path(content):
            lines += [f"text={_word(content, repeat, secrets)}", f'printf %s "$text" | {place}']
        else:
            lines.append(f'{place} < "$runner_dir"/{shlex.quote(str(originals / name))}')
    for path in repeat.copied:
        lines.append(f'place {path.name} < "$runner_dir"/{path.name}')
    if repeat.reads_logs:
        lines += KEEP_LOG
    return lines


def _run(command: Command, repeat: Repeat, secrets: Secrets) -> list[str]:
    """Gives the lines that set one process's variables and start it."""
    lines = []
    unexportable = []  # variables whose names the shell doesn't take
    for name, value in command.env.items():
        if value is not None and secrets.covers(name, value):
            shown = " ".join(name.split())
            lines.append(f"# {shown} is a secret, so it was not recorded: export it yourself.")
        elif not re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII):
            if value is not None:
                unexportable.append(_word(f"{name}={value}", repeat, secrets))
        elif value is None:
            lines.append(f"unset {name}")
        else:
            lines.append(f"export {name}={_value(name, value, repeat, secrets)}")
    start = ["exec"]
    if unexportable:
        start += ["env", *unexportable]
    if repeat.launcher:
        start += [_launcher_word(word, repeat) for word in repeat.launcher]
        start.append("\\\n ")
    words = [_word(word, repeat, secrets) for word in command.words]
    return [*lines, " ".join(start + words)]


def _value(name: str, value: str, repeat: Repeat, secrets: Secrets) -> str:
    """Quotes a variable's value. The rendezvous comes from the script's arguments."""
    if name == "MASTER_ADDR" and value == repeat.master_addr:
        return f'"{MASTER_ADDR}"'
    if name == "MASTER_PORT" and value == str(repeat.master_port):
        return f'"{MASTER_PORT}"'
    return _word(value, repeat, secrets)


def _launcher_word(word: str, repeat: Repeat) -> str:
    if word.endswith((NODE_RANK, MASTER_ADDR, MASTER_PORT)):
        return f'"{word}"'
    return _with_paths(word, repeat)


def _word(text: str, repeat: Repeat, secrets: Secrets) -> str:
    """Quotes a word, with each secret in it taken from the environment instead."""
    word = ""
    for position, piece in enumerate(secrets.split(text)):
        if position % 2:  # plain text and secrets take turns
            word += f'"${{{secrets.variables[piece]}:?is a secret, so it was not recorded}}"'
        else:
            word += _with_paths(piece, repeat)
    return word or "''"


def _with_paths(text: str, repeat: Repeat) -> str:
    """Quotes text, with the script's own folders in place of the attempt's."""
    pieces = [text]
    if named := [path for path in repeat.paths if path in text]:
        pieces = re.split(f"({'|'.join(map(re.escape, named))})", text)
    return "".join(repeat.paths.get(piece) or shlex.quote(piece) for piece in pieces if piece)
