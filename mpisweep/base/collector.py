"""Keeps Python's garbage collector away from the millions of lasting objects of a large sweep."""

from __future__ import annotations

import contextlib
import gc
from collections.abc import Iterator

_MANY_OBJECTS = 200_000


@contextlib.contextmanager
def lasting_objects() -> Iterator[None]:
    """Collects nothing meanwhile. If many objects were made, no later collection walks them."""
    gc.disable()
    try:
        yield
    finally:
        if gc.get_count()[0] > _MANY_OBJECTS:
            gc.freeze()
        gc.enable()
