"""Tells from a trial's commands and scripts which of the runner's files it looks for.

Early releases kept those files in `trial_dir`, and sweeps written then read them there while they
run. Only such a sweep gets copies, because other trainers may insist on an empty folder.
"""

from __future__ import annotations

import enum
import functools
import re


class Mention(enum.Enum):
    """One of the runner's files, with a pattern of the ways in which code names it."""

    # As in node0.log, node$RANK.log, node{rank}.log, "node" + str(rank) + ".log", node* and *.log.
    LOGS = r"""(node\d+|node[$%{?\[\\"'].{0,40}?|\*)\.log(?![\w(])|node\*"""
    HOSTFILE = r"hosts\.txt(?![\w.])"
    SCRIPT = r"repeat\.sh(?![\w.])"


_VARIABLE = re.compile(r"\$\w+|%s")
_END_OF_ANOTHER_PATH = re.compile(r"[\w-]/?\Z")  # as of `my_hosts.txt` or `logs/node0.log`


@functools.lru_cache(maxsize=128)  # each launch asks about the same scripts
def mentions(text: str) -> frozenset[Mention]:
    """Finds the names that stand alone or after a variable, either of which may be `trial_dir`."""
    text = _VARIABLE.sub("$", text)
    found = set()
    for mention in Mention:
        for name in re.finditer(mention.value, text):
            before = text[max(0, name.start() - 2) : name.start()]
            if not _END_OF_ANOTHER_PATH.search(before):
                found.add(mention)
    return frozenset(found)
