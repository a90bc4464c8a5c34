"""Fills a recipe in for one point: the command, the environment and the files."""

from __future__ import annotations

from typing import NamedTuple

from mpisweep.base.errors import EvaluationError, input_error
from mpisweep.base.values import Value, brief, text, words
from mpisweep.expressions.shell import Script, StandIn
from mpisweep.expressions.template import Evaluate, Template, fill
from mpisweep.planning.files.data import file_text, hashed_form, template_text
from mpisweep.planning.request_checks import UNPASSABLE, check_encodable
from mpisweep.spec.files import File
from mpisweep.spec.sweep import Recipe


class Request(NamedTuple):
    """What one node runs. `plan` prints the very request that `run` starts."""

    launcher: str
    command: list[str]
    env: dict[str, str | None]  # None unsets
    files: dict[str, str]


def render(recipe: Recipe, evaluate: Evaluate, *, sort_keys: bool = False) -> Request:
    """Fills in every template. With `sort_keys`, data files take the form that ids hash."""
    launcher = recipe.launcher.text(evaluate)
    command = render_command(recipe, evaluate)
    env = render_env(recipe, evaluate)
    files = {file.name: render_file(file, evaluate, sort_keys) for file in recipe.files}
    return Request(launcher, command, env, files)


def render_command(recipe: Recipe, evaluate: Evaluate) -> list[str]:
    return words(fill(recipe.command, evaluate))


def render_env(recipe: Recipe, evaluate: Evaluate) -> dict[str, str | None]:
    """Merges the tables of `env` in order."""
    env: dict[str, str | None] = {}
    for part in recipe.env:
        _merge(env, fill(part, evaluate), part, recipe)
    return env


def _merge(env: dict[str, str | None], given: Value, part: Value, recipe: Recipe) -> None:
    """Adds what one part of the recipe's `env` has given."""
    if isinstance(given, dict):
        for name, value in given.items():
            env[text(name)] = _variable(value)
    elif isinstance(given, list):
        for item in given:
            _merge(env, item, part, recipe)
    elif isinstance(given, StandIn):  # a whole table that isn't known yet
        env[given] = None
    elif given is not None:
        place = recipe.place.child("env")
        if isinstance(part, Template):
            place = part.place
        hint = 'Write variables as {"NAME": "value"}.'
        raise input_error(place, f"it gives {brief(given)}, not a table", hint)


def _variable(value: Value) -> str | None:
    if value is None:
        return None
    return text(value)


def render_folder(template: Template, evaluate: Evaluate) -> str:
    """Fills in a path. A value may start it; further on, none can lead out of its folder."""
    path = ""
    for part in template.parts:
        if isinstance(part, str):
            path += part
            continue
        piece = text(evaluate(part))
        steps = (path.rpartition("/")[2] + piece).split("/")
        if (path and ".." in steps) or UNPASSABLE.search(piece):
            message = (
                f"`{part.source}` gives {brief(piece)}, which can't be part of a folder's name"
            )
            raise input_error(part.place, message, "Use another value there, such as trial_id.")
        path += piece
    check_encodable(path, template.place)
    return path


def render_file(file: File, evaluate: Evaluate, sort_keys: bool = False) -> str:
    if isinstance(file.content, (Template, Script)) and not file.base:
        if isinstance(file.content, Template) and not sort_keys:
            return template_text(file.name, file.content, evaluate)
        return file.content.text(evaluate)
    filled = fill(file.content, evaluate)
    try:
        if sort_keys:
            return hashed_form(file, filled)
        return file_text(file, filled)
    except EvaluationError as error:
        raise input_error(file.place, error.message, error.hint) from None
