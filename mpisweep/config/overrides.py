"""Applies `--set NAME=VALUE` to a sweep's space."""

from __future__ import annotations

import json
from collections.abc import Iterable
from dataclasses import replace

from mpisweep.base.errors import ErrorCollector, Place, input_error, suggest
from mpisweep.base.values import Table, Value
from mpisweep.config.plain_values import plain
from mpisweep.expressions.template import exprs_in
from mpisweep.spec.memory_estimate import ESTIMATE
from mpisweep.spec.scope import CONTEXT_NAMES, LAUNCH_NAMES
from mpisweep.spec.sweep import SIZE_NAMES, Axis, Space, Sweep

_BUILT_IN_NAMES = {
    *CONTEXT_NAMES,
    *LAUNCH_NAMES,
    ESTIMATE,
    "seen",
    "baseline",
    "rank",
    "local_rank",
}
_LATER_NAMES = {"sweep_name", "trial_name"}  # older sweeps may leave these for --set to give


def apply_overrides(sweep: Sweep, settings: Iterable[str], errors: ErrorCollector) -> Space:
    space = sweep.space
    settable = _settable_names(sweep)
    for setting in settings:
        with errors.catching():
            name, value = _parse_setting(setting, space, settable)
            space = _with_value(space, name, value)
    return space


def parse_settings(sweep: Sweep, settings: Iterable[str], errors: ErrorCollector) -> Table:
    """Reads settings for a single trial, so a list is a value and no axis."""
    values = {}
    settable = _settable_names(sweep)
    for setting in settings:
        with errors.catching():
            name, value = _parse_setting(setting, sweep.space, settable)
            values[name] = value
    return values


def _settable_names(sweep: Sweep) -> set[str]:
    """Includes the names that expressions read, since a file may leave one for --set to give."""
    space = sweep.space
    exprs = [
        *space.exprs(),
        *sweep.recipe.exprs(),
        *exprs_in([sweep.trial_name, *sweep.watch.limits.values()]),
        *sweep.metrics.computed.values(),
        *(sweep.model or {}).values(),
        *(rule.test for rule in sweep.rules),
        *sweep.goal.subject_to,
    ]
    read = {name for expr in exprs for name in expr.names}
    read -= {*(_BUILT_IN_NAMES - _LATER_NAMES), *sweep.metrics.names}
    return {*space.params, *space.axes, *SIZE_NAMES, *read}


def _parse_setting(setting: str, space: Space, settable: set[str]) -> tuple[str, Value]:
    name, equals, given = setting.partition("=")
    name = name.strip()
    place = Place("--set", name)
    if not equals:
        raise input_error(place, "no value is given", f"Write --set {name}=VALUE.")
    if name in space.derive and name not in SIZE_NAMES:
        message = f"'{name}' is derived, in {space.derive[name].place.file}"
        raise input_error(place, message, "Set a value that it is derived from.")
    if name not in settable:
        message = f"the sweep has no param, axis or case key '{name}'"
        raise input_error(place, message, suggest(name, settable))
    value = _json_or_text(given, place)
    if value == []:
        hint = f"For an empty list as its value, write {name}=[[]]."
        raise input_error(place, "an axis needs a value", hint)
    return name, value


def _json_or_text(given: str, place: Place) -> Value:
    try:
        return plain(json.loads(given, parse_constant=str), place)
    except (ValueError, RecursionError):
        return given


def _with_value(space: Space, name: str, value: Value) -> Space:
    """A list makes an axis, and an axis stays one. Anything else becomes a param."""
    space = replace(space, derive=_without(space.derive, name), size=_without(space.size, name))
    if isinstance(value, list):
        return _with_axis(space, Axis(name, value))
    if name in space.axes:
        return _with_axis(space, Axis(name, [value]))
    return replace(space, params={**space.params, name: value})


def _with_axis(space: Space, axis: Axis) -> Space:
    """Puts the axis in every grid, where any axis of its name stood, and takes it out of cases."""
    grids = []
    for grid in space.grids:
        by_name = {old.name: old for old in grid}
        by_name[axis.name] = axis
        grids.append(tuple(by_name.values()))
    cases = tuple(_without(case, axis.name) for case in space.cases)
    return replace(space, grids=tuple(grids), cases=cases)


def _without(table: Table, name: str) -> Table:
    return {key: value for key, value in table.items() if key != name}
