"""Keeps Python's garbage collector away from the millions of lasting objects of a large sweep."""

from __future__ import annotations

import contextlib
import gc
from collections.abc import Iterator

_MANY_OBJECTS = 200_000


@contextlib.contextmanager
def lasting_objects() -> Iterator[list[object]]:
    """Collects nothing meanwhile. If many objects were made, no later collection walks them.

    What is added to the list is then never freed, which saves a command that time as it exits.
    """
    kept: list[object] = []
    gc.disable()
    try:
        yield kept
    finally:
        if gc.get_count()[0] > _MANY_OBJECTS:
            kept.append(kept)
            gc.freeze()
        gc.enable()
