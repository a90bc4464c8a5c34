"""Makes an attempt's two folders, and shows the runner's files in the trainer's by links.

The links are for people and their scripts. Nothing in mpisweep reads or writes through them.
"""

from __future__ import annotations

import contextlib
import os
import uuid
from pathlib import Path

from mpisweep.store.paths import AttemptFolder


def make_folders(attempt: AttemptFolder) -> None:
    """Makes both folders empty. What is there has no line in the journal, and is moved aside."""
    if attempt.root.is_dir():
        for path in attempt.linked_files():  # or they would come to show the new attempt's
            link = attempt.copy_of(path)
            if link.is_symlink():
                link.unlink()
    suffix = f".unrecorded-{uuid.uuid4().hex[:6]}"
    for folder in (attempt.runner, attempt.root):
        if os.path.lexists(folder):
            folder.rename(f"{folder}{suffix}")
        folder.mkdir(parents=True)


def write_file(attempt: AttemptFolder, name: str, content: str, node_rank: int | None) -> None:
    """Writes one of the sweep's `files` for the trainer, and keeps the original."""
    write_text(attempt.original(name, node_rank), content)
    with contextlib.suppress(FileNotFoundError):  # another node's trainer is emptying the folder
        write_text(attempt.file(name, node_rank), content)


def write_text(path: Path, content: str) -> None:
    """Writes a file, and lets it be executed if it is a script."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(content, encoding="utf-8", errors="surrogateescape")
    if path.suffix == ".sh":
        path.chmod(path.stat().st_mode | 0o110)


def link_runner_files(attempt: AttemptFolder) -> None:
    """Shows an ended attempt's logs, samples and scripts in `trial_dir`, under free names."""
    if attempt.has_old_layout:
        return
    with contextlib.suppress(OSError):
        attempt.root.mkdir(exist_ok=True)  # the trainer may have deleted it
        to_runner = os.path.relpath(
            os.path.realpath(attempt.runner), os.path.realpath(attempt.root)
        )
        for path in attempt.linked_files():
            with contextlib.suppress(OSError):  # the name is taken, or there can be no links
                attempt.copy_of(path).symlink_to(Path(to_runner, path.name))
