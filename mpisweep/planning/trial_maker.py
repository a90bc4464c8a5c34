"""Makes one point's trial, and tries every template on it so that no error waits for a launch."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Callable
from functools import partial

from mpisweep.base.durations import DURATION_HINT, seconds
from mpisweep.base.errors import InputError, TooCostly, input_error
from mpisweep.base.secrets import Secrets
from mpisweep.base.values import Table, brief, describe, is_number, text
from mpisweep.expressions.template import exprs_in, fill
from mpisweep.planning.identity import Identifier
from mpisweep.planning.launch_values import differs_by_node, sample_launch
from mpisweep.planning.limits import Limits
from mpisweep.planning.plan import Trial
from mpisweep.planning.render import (
    Request,
    render,
    render_command,
    render_env,
    render_file,
    render_folder,
)
from mpisweep.planning.request_checks import check_command, check_env, check_launcher
from mpisweep.spec.launchers import LAUNCHERS
from mpisweep.spec.scope import Names, Scope
from mpisweep.spec.sweep import SIZE_NAMES, Sweep

_BLANKS = re.compile(r"[\s\x00-\x1f\x7f-\x9f]+")  # with the characters that would steer a terminal
_MAX_SIZE = 1_000_000  # of `nodes`, and of `devices_per_node`
_MAX_NAME_LENGTH = 120


class TrialMaker:
    """Makes the trials of one sweep, and learns the secrets that turn up in them."""

    def __init__(self, sweep: Sweep, names: Names, secrets: Secrets) -> None:
        self.names = names
        self._sweep = sweep
        self._secrets = secrets
        self._identifier = Identifier(sweep.recipe, names)
        reads_local_rank = any("local_rank" in expr.names for expr in sweep.recipe.exprs())
        self._differs_by_process = reads_local_rank or differs_by_node(sweep.recipe, names)
        self._metric_paths = list(sweep.metrics.files.values())
        self._launch = sample_launch(sweep.recipe)
        self._needs_launch = not self._identifier.expands(
            [*sweep.recipe.exprs(), *exprs_in(self._metric_paths)]
        )
        self._limits_vary = any(exprs_in(list(sweep.watch.limits.values())))
        self._last_limits: Limits | None = None
        self._command_place = sweep.cite("command")
        self._env_place = sweep.cite("env")

    def describe(self, point: Table) -> str:
        """Writes a point for a message, without its secrets."""
        self._secrets.learn_params(point)
        return describe(self._secrets.hide(point))

    def make(self, point: Table) -> Trial:
        """Returns the point's trial, or raises `InputError` with all that is wrong with it."""
        try:
            return self._make(point)
        except TooCostly:
            raise
        except InputError as error:
            raise self._all_errors(error, point) from None

    def _make(self, point: Table) -> Trial:
        scope = self.names.scope(point)
        derived = {name: scope[name] for name in self._sweep.space.derive}
        self._secrets.learn_params({**point, **derived})
        nodes, devices = self._size(scope)
        if self._differs_by_process:
            self._checked_request(point, scope, nodes - 1, devices - 1, devices)
        request = self._checked_request(point, scope, 0, 0, devices)
        trial_id = self._identifier.id(scope, request)
        scope.setdefault("trial_id", trial_id)
        self._secrets.tell_apart([point, derived])
        name = self._name(point, scope)
        scope.setdefault("trial_name", name)
        self._try_rules(scope)
        if self._sweep.export:
            render_folder(self._sweep.export.folder, scope.evaluate)
        if self._limits_vary or self._last_limits is None:
            self._last_limits = self._limits(scope)
        limits = self._last_limits
        launcher = LAUNCHERS[request.launcher]
        program = _program(request)
        return Trial(trial_id, name, point, derived, nodes, devices, limits, launcher, program)

    def _size(self, scope: Scope) -> tuple[int, int]:
        nodes = self._whole_size("nodes", scope)
        devices = self._whole_size("devices_per_node", scope)
        world_size = scope["world_size"]
        if world_size != nodes * devices:
            message = f"it is {brief(world_size)}, but {nodes} nodes x {devices} devices are taken"
            hint = "Set `nodes` and `devices_per_node`."
            raise input_error(self._sweep.cite("world_size"), message, hint)
        return nodes, devices

    def _whole_size(self, name: str, scope: Scope) -> int:
        """Checks a size, and leaves it in the scope as an int, so that 2.0 is run as 2."""
        value = scope[name]
        if is_number(value) and 1 <= value <= _MAX_SIZE and value % 1 == 0:
            scope[name] = int(value)
            return int(value)
        place = self._sweep.place.child(name)
        if name in self.names.derive:
            place = self.names.derive[name].place
        hint = f"Give a whole number from 1 to {_MAX_SIZE:,}."
        raise input_error(place, f"it comes out as {brief(value)}", hint)

    def _try_rules(self, scope: Scope) -> None:
        """Evaluates the rules as pruning does: up to the first that holds."""
        for rule in self._sweep.rules:
            if rule.after is None and rule.test(scope):
                return

    def _checked_request(
        self, point: Table, scope: Scope, node_rank: int, local_rank: int, devices: int
    ) -> Request:
        """Fills the recipe in as that process would, and checks the result."""
        recipe = self._sweep.recipe
        if self._needs_launch:
            scope = self._launch_scope(scope, node_rank, local_rank, devices)
        evaluate = scope.evaluate
        request = render(recipe, evaluate, sort_keys=True)
        check_launcher(request.launcher, recipe.launcher.place)
        check_command(request.command, self._command_place)
        check_env(request.env, self._env_place)
        self._secrets.learn_env(request.env, point)
        fill(self._metric_paths, evaluate)
        return request

    def _launch_scope(
        self, values: Table, node_rank: int = 0, local_rank: int = 0, devices: int = 1
    ) -> Scope:
        scope = self.names.launch_scope(values, {**self._launch, "node_rank": node_rank})
        with contextlib.suppress(InputError):
            launcher = LAUNCHERS.get(self._sweep.recipe.launcher.text(scope.evaluate))
            if launcher and launcher.forks_each_process:
                scope.setdefault("rank", node_rank * devices + local_rank)
                scope.setdefault("local_rank", local_rank)
        return scope

    def _name(self, point: Table, scope: Scope) -> str:
        if self._sweep.trial_name:
            name = self._secrets.mask(self._sweep.trial_name.text(scope.evaluate))
            return _BLANKS.sub(" ", name).strip() or scope["trial_id"]
        name = ",".join(
            [f"{key}={text(value)}" for key, value in self._secrets.hide(point).items()]
        )
        return _BLANKS.sub("_", name)[:_MAX_NAME_LENGTH] or self._sweep.name

    def _limits(self, scope: Scope) -> Limits:
        """Reads `watch`, where false lifts a limit and null leaves its default."""
        given: Table = {}
        for key, limit in self._sweep.watch.limits.items():
            value = fill(limit, scope.evaluate)
            try:
                if value is False:
                    given[key] = None
                elif value is not None:
                    given[key] = seconds(value)
            except ValueError as error:
                place = self._sweep.cite(f"watch.{key}")
                raise input_error(place, str(error), DURATION_HINT) from None
        # With no samples to wait for, a sweep that sets only `stall` means it for every silence.
        only_stall = "stall" in given and given.get("startup") is None
        return Limits(
            **given,
            ends_when_quiet=given.get("quiet", 0) is not None,
            stall_adapts="stall" not in given,
            output_ends_startup=only_stall and not self._sweep.metrics.with_series,
        )

    def _all_errors(self, first: InputError, point: Table) -> InputError:
        """Tries each step alone, so that a point's first error doesn't hide its others."""
        found = list(first.details)
        for step in self._separate_steps(self._launch_scope(point)):
            try:
                step()
            except TooCostly as error:
                return TooCostly(*found, *error.details)
            except InputError as error:
                found += error.details
        return InputError(*found)

    def _separate_steps(self, scope: Scope) -> list[Callable[[], object]]:
        sweep = self._sweep
        recipe = sweep.recipe
        evaluate = scope.evaluate
        templates = [sweep.trial_name, *sweep.watch.limits.values(), *self._metric_paths]
        exprs = [*sweep.space.derive.values(), *recipe.exprs(), *exprs_in(templates)]
        return [
            *(partial(expr, scope) for expr in exprs),
            *(partial(self._whole_size, name, scope) for name in SIZE_NAMES),
            *(partial(render_file, file, evaluate) for file in recipe.files),
            lambda: check_launcher(recipe.launcher.text(evaluate), recipe.launcher.place),
            lambda: check_command(render_command(recipe, evaluate), sweep.cite("command")),
            lambda: check_env(render_env(recipe, evaluate), sweep.cite("env")),
            lambda: self._limits(scope),
            lambda: self._try_rules(scope),
        ]


def _program(request: Request) -> tuple[str, ...]:
    """Returns the words that name the program, or none if the trial has its own search path."""
    if "PATH" in request.env or "PYTHONPATH" in request.env:
        return ()
    return tuple(request.command[:2])
