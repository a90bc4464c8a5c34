"""Puts copies of the runner's files in `trial_dir`, for a trial that reads them there as it runs.

They are not links, so nothing that a trainer does to them reaches the runner's own. Rank 0 makes
them before the launch, and each node fills those of its own that it finds.
"""

from __future__ import annotations

import contextlib
import os
import re
import shutil
from collections.abc import Iterator
from pathlib import Path

from mpisweep.host.named_files import named_files
from mpisweep.host.provenance import script_path
from mpisweep.planning.render import Request
from mpisweep.runtime.launch_context import runnable
from mpisweep.store.mentions import Mention, mentions
from mpisweep.store.paths import AttemptFolder

_MAX_SCRIPT_BYTES = 1 << 20
_IMPORT = re.compile(r"^[ \t]*(?:from|import) \.?([\w.]+)", re.MULTILINE)


def make_copies(attempt: AttemptFolder, request: Request, nodes: int) -> None:
    """Makes the copies that the trial's command, variables, files or scripts name."""
    given = [*request.command, *filter(None, request.env.values()), *request.files.values()]
    own_text = "\n".join(given).replace(str(attempt.root), "$trial_dir")
    wanted = set(mentions(own_text))
    for text in _script_texts(request):
        wanted |= mentions(text)
    if Mention.LOGS in wanted:
        for node_rank in range(nodes):
            attempt.copy_of(attempt.log(node_rank)).touch()
    if Mention.HOSTFILE in wanted:
        shutil.copy(attempt.hostfile, attempt.copy_of(attempt.hostfile))
    if Mention.SCRIPT in wanted:
        attempt.copy_of(attempt.script()).touch()


def has_copy(attempt: AttemptFolder, path: Path) -> bool:
    return os.path.isfile(attempt.copy_of(path))


def fill_copy(attempt: AttemptFolder, path: Path) -> None:
    if has_copy(attempt, path):
        with contextlib.suppress(FileNotFoundError):  # another node's trainer removed the folder
            shutil.copy(path, attempt.copy_of(path))


def _script_texts(request: Request) -> Iterator[str]:
    """Yields the files that the command names, and those that these call or import in turn."""
    script = script_path(runnable(request.command), os.environ)
    paths = filter(None, [script, *named_files(request.command)])
    texts = {path: _read_script(path) for path in paths}
    yield from texts.values()
    for name, text in (texts | request.files).items():
        if name.endswith(".sh"):
            yield from map(_read_script, named_files(text.split()))
        elif name.endswith(".py"):
            yield from map(_read_script, _modules_beside(name, text))


def _modules_beside(script: str, text: str) -> Iterator[str]:
    for module in set(_IMPORT.findall(text)):
        yield os.path.join(os.path.dirname(script), *module.split(".")) + ".py"


def _read_script(path: str) -> str:
    """Gives a file's text, or nothing if it is unreadable or a compiled program."""
    try:
        with open(path, "rb") as file:
            content = file.read(_MAX_SCRIPT_BYTES)
    except OSError:
        return ""
    if b"\0" in content:
        return ""
    return content.decode(errors="replace")
