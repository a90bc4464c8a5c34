"""Which group each trial belongs to, and how many trials `max_trials` still allows there."""

from __future__ import annotations

from collections import Counter, defaultdict

from mpisweep.base.values import Table
from mpisweep.planning.plan import Plan, Trial


def goal_values(plan: Plan, trial: Trial) -> Table:
    """Gives all the values that `objective.per` and `objective.mean_over` may name."""
    world_size = trial.nodes * trial.devices_per_node
    return {**plan.names.constants, "world_size": world_size, **trial.values}


def _group_numbers(plan: Plan) -> dict[str, list[int]]:
    """Numbers the groups as the plan first lists them, and gives each trial's numbers by its id."""
    goal = plan.sweep.goal
    if not goal.per:
        return {trial.id: [0] for trial in plan.trials}
    by_key: dict[str, int] = {}
    by_trial: dict[str, list[int]] = defaultdict(list)
    twins = [twin for trial in plan.trials for twin in trial.twins]
    for trial in [*plan.trials, *twins]:
        key = goal.group_key(goal_values(plan, trial))
        by_trial[trial.id].append(by_key.setdefault(key, len(by_key)))
    return by_trial


class TrialLimit:
    """Counts each group's trials, those of earlier runs included."""

    def __init__(self, plan: Plan) -> None:
        self.max_trials = plan.sweep.search.max_trials
        self._groups_of = _group_numbers(plan)
        self.group_of = {trial: groups[0] for trial, groups in self._groups_of.items()}
        self.used: Counter[int] = Counter()  # by group
        self.reason = f"its group has had the {self.max_trials} trial(s) that max_trials allows"
        self._counted: set[str] = set()

    def straddling(self) -> set[str]:
        """Gives the trials that count in several groups, where those differ in their trials."""
        sizes = Counter(group for groups in self._groups_of.values() for group in groups)
        alike = Counter(map(tuple, self._groups_of.values()))
        return {
            trial
            for trial, groups in self._groups_of.items()
            if len(groups) > 1 and any(sizes[group] > alike[tuple(groups)] for group in groups)
        }

    def count(self, trial_id: str) -> None:
        if trial_id not in self._counted:
            self._counted.add(trial_id)
            for group in self._groups_of[trial_id]:
                self.used[group] += 1

    def has_room(self, group: int, trials: int = 1) -> bool:
        return self.max_trials is None or self.used[group] + trials <= self.max_trials

    def allows(self, trial: Trial) -> bool:
        """A trial that has been counted may always run again."""
        return trial.id in self._counted or any(map(self.has_room, self._groups_of[trial.id]))
