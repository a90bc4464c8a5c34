"""A sweep's trials, as the rest of the program sees them. `planner` makes them."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property

from mpisweep.base.errors import InputError
from mpisweep.base.secrets import Secrets
from mpisweep.base.values import Table, Value
from mpisweep.expressions.expr import Expr
from mpisweep.expressions.shell import StandIn
from mpisweep.expressions.template import Evaluate
from mpisweep.planning.launch_values import planned_launch
from mpisweep.planning.limits import Limits
from mpisweep.planning.render import Request, render
from mpisweep.spec.launchers import Launcher
from mpisweep.spec.scope import Names, Scope
from mpisweep.spec.sweep import Sweep

# A path that needs no quotes in a script, once it is filled in.
_LAUNCH_PATH = re.compile(r"(?:<\w+>|[\w./:=+,@%-])+")
_MAX_EXAMINED = 1000


@dataclass(slots=True)  # never changed, but `frozen` would make a large sweep slow to plan
class Trial:
    """One configuration to run. Points that come out identical share a trial."""

    id: str
    name: str
    point: Table  # axes and case keys
    derived: Table
    nodes: int
    devices_per_node: int
    limits: Limits
    launcher: Launcher
    program: tuple[str, ...]  # the command's first words, to see before any launch that they exist
    fallback: Table = field(default_factory=dict)  # the values that `fallback` has changed
    twins: tuple[Trial, ...] = ()  # the equal points of other groups, one for each
    variant: str = ""  # with `fallback` values: the id of what it then runs

    @property
    def in_each_group(self) -> tuple[Trial, ...]:
        return self, *self.twins

    @property
    def values(self) -> Table:
        """All that this trial's templates need besides the sweep's constants."""
        size = {"nodes": self.nodes, "devices_per_node": self.devices_per_node}
        return {**self.point, **self.fallback, **self.derived, **size}


@dataclass(frozen=True)
class Plan:
    """A checked sweep, with all its trials."""

    sweep: Sweep
    names: Names
    trials: list[Trial]
    removed: list[int]  # how many points each `where` removed
    warnings: list[str]
    secrets: Secrets
    make_trial: Callable[[Table], Trial]  # for any point; it raises `InputError`
    chosen: frozenset[str] | None = None  # the trials that --only lets run
    duplicates: tuple[tuple[str, Table], ...] = ()  # a trial's id, and a later point equal to it
    device_metrics: frozenset[str] = frozenset()  # the built-in ones that this run can measure

    def variant(self, trial: Trial, fallback: Table) -> Trial:
        """Changes some of a trial's values, and derives the rest anew. Raises `InputError`."""
        if not fallback:
            return trial
        made = self.make_trial({**trial.point, **fallback})
        changed = replace(made, fallback=fallback, variant=made.id, twins=trial.twins)
        return replace(changed, id=trial.id, name=trial.name, point=trial.point)

    def scope(self, trial: Trial) -> Scope:
        return self.names.scope(trial.values)

    def request(self, trial: Trial) -> Request:
        """Shows what the first node runs, with launch-time names left as `<trial_dir>` and such."""
        return render(self.sweep.recipe, self.evaluator(trial))

    def evaluator(self, trial: Trial) -> Evaluate:
        """Fills placeholders in as `request` shows them."""
        scope = self.names.launch_scope(trial.values, {**self._launch, "trial_name": trial.name})

        def evaluate(expr: Expr) -> Value:
            try:
                value = expr(scope)
            except InputError:  # it passed with values like the real ones, and needs those
                return StandIn(f"<{expr.source}>")
            from_launch = isinstance(value, str) and not expr.names.isdisjoint(self._launch)
            if from_launch and _LAUNCH_PATH.fullmatch(value):
                return StandIn(value)
            return value

        return evaluate

    @cached_property
    def _launch(self) -> Table:
        return planned_launch(self.sweep.recipe, self.names)

    @property
    def chosen_trials(self) -> list[Trial]:
        return [trial for trial in self.trials if self.chosen is None or trial.id in self.chosen]

    @property
    def examined_trials(self) -> list[Trial]:
        """The trials whose commands and files are searched for mistakes that cost time to find."""
        return self.trials[:_MAX_EXAMINED]

    @property
    def constants(self) -> Table:
        """The params that results show: all but the lookup tables."""
        params = self.sweep.space.params
        return {name: value for name, value in params.items() if not isinstance(value, dict)}
