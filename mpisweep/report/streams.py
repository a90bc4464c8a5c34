"""Standard output and error, which may be closed, full or cut off."""

from __future__ import annotations

import os
import sys
from typing import TextIO

from mpisweep.base.errors import MAX_ERRORS, InputError


def show_errors(error: InputError) -> None:
    """Prints the first errors to standard error, each with its hint, and how many there are."""
    errors = error.details
    lines = [f"error: {detail}" for detail in errors[:MAX_ERRORS]]
    if len(errors) > MAX_ERRORS:
        lines.append(f"more than {MAX_ERRORS} mistakes; these are the first")
    elif len(errors) > 1:
        lines.append(f"{len(errors)} mistakes")
    if lines:
        complain("\n".join(lines))


def complain(text: str) -> None:
    """Prints to standard error, if that can be done."""
    try:
        print(text, file=sys.stderr, flush=True)
    except OSError:
        drop_if_unwritable(sys.stderr)


def drop_if_unwritable(stream: TextIO) -> None:
    """Flushes the stream or empties it. Else Python would try again at exit, and exit with 120."""
    try:
        stream.flush()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
