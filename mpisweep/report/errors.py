"""Shows mistakes in the input."""

from __future__ import annotations

import sys

from mpisweep.core.problems import InputError

_MOST_SHOWN = 100


def show_mistakes(error: InputError) -> None:
    problems = error.problems
    lines = [f"error: {problem}" for problem in problems[:_MOST_SHOWN]]
    if len(problems) > 1:
        lines.append(
            f"{len(problems)} mistakes"
            + (f", of which {_MOST_SHOWN} are shown" if problems[_MOST_SHOWN:] else "")
        )
    print("\n".join(lines), file=sys.stderr, flush=True)
