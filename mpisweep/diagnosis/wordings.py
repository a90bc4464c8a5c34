"""Boils a block of a log down to what is worth searching for words.

A long log says a few things again and again, with other numbers. Dozens of words are looked for in
it, and each costs a pass over the text, so the readers look in its wordings first.
"""

from __future__ import annotations


def wordings(block: str) -> str:
    """Gives the distinct lines, without digits. Any digitless word of the block is still there."""
    without_digits = block.encode(errors="replace").translate(None, b"0123456789")
    return b"\n".join(set(without_digits.split(b"\n"))).decode()
