"""What a node has learnt of the libraries that each trainer imports."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field, replace

from mpisweep.host.environment import differing_names, is_read_at_start
from mpisweep.host.jobs import Preload, Wanted


@dataclass
class Lesson:
    """It grows with each trial, until one succeeds.

    A library that a successful trial has done without is wanted by some trials only, and keeping
    it warm would spoil the others.
    """

    first_env: dict[str, str]
    imports: dict[str, Wanted] = field(default_factory=dict)
    unsteady: set[str] = field(default_factory=set)
    complete: bool = False

    def apply(self, request: Preload) -> Preload:
        """Adds to a request all that is known so far."""
        differing = differing_names(request.env, self.first_env) - request.placed
        # Each value of one that is read at the start has a resident process of its own anyway.
        self.unsteady |= {name for name in differing if not is_read_at_start(name)}
        learnt = tuple(self.imports.values())
        return replace(request, learnt=learnt, unsteady=frozenset(self.unsteady))

    def learn(self, imported: Iterable[Wanted], succeeded: bool) -> None:
        if not self.complete:
            for wanted in imported:
                self.imports.setdefault(wanted.module, wanted)
            self.complete = succeeded
