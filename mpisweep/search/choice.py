"""The search that a sweep asks for."""

from __future__ import annotations

from mpisweep.core.agenda import Search
from mpisweep.core.plan import Plan
from mpisweep.search.grid import GridSearch


def search_for(plan: Plan) -> Search:
    return GridSearch(plan)
