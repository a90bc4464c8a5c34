"""Which trials the measurements can't tell from their group's winner."""

from __future__ import annotations

from mpisweep.history.record import Record
from mpisweep.metrics.confidence import half_width, rounding_error
from mpisweep.results.averages import Averaged, trials_of


def is_tied(winner: Record, rival: Record) -> bool:
    """Says whether a trial that ranks below the winner may be as good as it is."""
    if _is_incomplete(rival) and not _is_incomplete(winner):
        return False
    behind, margin = _lead(winner, rival)
    if winner.confirmed == rival.confirmed or not winner.nomination:
        return behind <= 0 or behind < margin
    # `confirm.set` may have changed the objective's scale, so the search's runs count as well.
    return abs(behind) < margin or is_tied(winner.searched, rival)


def _is_incomplete(record: Record) -> bool:
    return isinstance(record, Averaged) and not record.complete


def _lead(winner: Record, rival: Record) -> tuple[float, float]:
    """Gives how far the rival is behind, and up to what distance their intervals overlap."""
    goal = winner.plan.goal
    if goal.metric not in winner.metrics or goal.metric not in rival.metrics:
        return 1, 0
    behind = goal.sign * (rival.metrics[goal.metric] - winner.metrics[goal.metric])
    if len(winner.good_runs) < 2 and len(rival.good_runs) < 2:  # nothing is known of the noise
        return behind, 0
    ours, theirs = _values(winner, goal.metric), _values(rival, goal.metric)
    rounding = rounding_error(ours + theirs)  # one trainer printed both, so 0.52 shows 0.5 as 0.50
    margin = half_width(ours, rounding) + half_width(theirs, rounding)
    return behind, margin * (1 - 1e-9)  # intervals that only touch don't overlap


def _values(record: Record, metric: str) -> list[float]:
    """Gives the objective of each run. One that uses a baseline is known only for their mean."""
    values = [run[metric] for run in record.measurements if metric in run]
    if not values and metric in record.metrics:
        return [record.metrics[metric]]
    return values


def in_a_tie_with(names: list[str]) -> str:
    if not names:
        return ""
    if len(names) == 1:
        return f"in a tie with {names[0]}"
    return f"in a tie with {names[0]} and {len(names) - 1} more"


def trial_ids(record: Record) -> list[str]:
    """Lists the trials for which a row of a ranking stands."""
    return [trial.trial.trial for trial in trials_of(record)]
