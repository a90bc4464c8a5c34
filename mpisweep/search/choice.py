"""The search that a sweep asks for."""

from __future__ import annotations

from mpisweep.core.agenda import Search
from mpisweep.core.plan import Plan
from mpisweep.search.grid import GridSearch


def search_for(plan: Plan) -> Search:
    """Raises `InputError`."""
    if plan.sweep.search.strategy == "guided" and plan.sweep.objective:
        from mpisweep.search.guided import GuidedSearch  # it needs numpy, which is slow to import

        return GuidedSearch(plan, plan.sweep.objective)
    return GridSearch(plan)
