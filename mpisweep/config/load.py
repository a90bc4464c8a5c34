"""Builds the core's `Sweep` from a sweep file. A faulty part is reported, and a harmless one stands in."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from mpisweep.config.cases import read_cases
from mpisweep.config.includes import Document, KeyPath, read_sweep_file
from mpisweep.config.overrides import apply_overrides
from mpisweep.config.reading import read_text
from mpisweep.config.schema import MetricModel, SweepModel, validate
from mpisweep.core.expr import BrokenExpr, Expr
from mpisweep.core.metrics import REDUCERS, FileMetric, LogMetric, Metrics
from mpisweep.core.problems import Place, Problems
from mpisweep.core.shell import Script
from mpisweep.core.status import Status
from mpisweep.core.sweep import (
    SIZE_NAMES,
    Axis,
    File,
    MemoryOrder,
    Objective,
    Recipe,
    Rule,
    Space,
    Sweep,
    Watch,
)
from mpisweep.core.template import TableTemplate, Template, exprs_in
from mpisweep.core.values import Table, Value, brief, seconds

_LIMITS = ("startup", "stall", "timeout", "quiet")
_PHRASES = ("oom", "infra", "failed", "done")
_OUR_FILES = re.compile(r"(node\d+(\.log)?|repeat(\.node\d+)?\.sh|hosts\.txt|samples\.json)(/.*)?")
_CITED = [
    ("where",),
    ("command",),
    ("prune", "memory"),
    *(("prune", "memory", key) for key in ("rises_with", "falls_with", "ignores")),
    *(("objective", key) for key in ("minimize", "maximize", "per")),
    *(("watch", key) for key in _LIMITS),
]


def load_sweep(path: Path, settings: Sequence[str], problems: Problems) -> Sweep:
    """Adds mistakes to `problems`. Raises `InputError` only where there is too little to go on with."""
    document = read_sweep_file(path)
    model, dropped = validate(document, problems)
    sweep = _Builder(document, model, dropped, problems).sweep()
    if any(keys in dropped for keys in [("params",), ("grid",), ("cases",), ("derive",)]):
        problems.raise_any()
    exprs = [*sweep.space.exprs(), *sweep.recipe.exprs(), *exprs_in(list(sweep.watch.limits.values()))]
    read = {name for expr in exprs for name in expr.names}
    return replace(sweep, space=apply_overrides(sweep.space, settings, read, problems))


class _Builder:
    def __init__(
        self, document: Document, model: SweepModel, dropped: set[KeyPath], problems: Problems
    ) -> None:
        self._document, self._model, self._dropped, self._problems = document, model, dropped, problems

    def sweep(self) -> Sweep:
        model, document = self._model, self._document
        name = document.path.stem if model.name is None else model.name
        if name.strip() in ("", ".", "..") or re.search(r"[/\0]", name):
            self._refuse(("name",), f"{brief(name)} can't name a folder", "Use no slash; --out takes a path.")
        memory = model.prune.memory
        if memory and not (memory.rises_with or memory.falls_with):
            self._refuse(("prune", "memory"), "it names no axis", "Add `rises_with` or `falls_with`.")
        return Sweep(
            name=name,
            place=document.place(),
            space=self._space(),
            recipe=self._recipe(),
            trial_name=self._template(model.trial_name, "trial_name") if model.trial_name else None,
            watch=self._watch(),
            retries=model.retries,
            give_up_after=model.give_up_after or None,
            metrics=self._metrics(),
            objective=self._objective(),
            memory=MemoryOrder(**{key: tuple(names) for key, names in memory}) if memory else None,
            rules=self._rules(),
            places={".".join(keys): document.place(*keys) for keys in _CITED},
        )

    def _refuse(self, keys: KeyPath, message: str, mend: str) -> None:
        """Says nothing of a key that is incomplete only because a faulty part of it was dropped."""
        if not any(faulty[: len(keys)] == keys for faulty in self._dropped):
            self._problems.add(self._document.place(*keys), message, mend)

    def _expr(self, given: Value, *keys: str | int) -> Expr:
        place = self._document.place(*keys)
        source = given if isinstance(given, str) else repr(given)
        with self._problems.catching():
            if source.startswith("${"):  # a lone placeholder is its expression
                parts = Template.parse(source, place).parts
                if len(parts) == 1 and isinstance(parts[0], Expr):
                    return parts[0]
            return Expr(source, place)
        return BrokenExpr(place)

    def _parse(self, source: str, place: Place) -> Template:
        with self._problems.catching():
            return Template.parse(source, place)
        return Template((BrokenExpr(place),), place)

    def _template(self, source: str, *keys: str | int) -> Template:
        return self._parse(source, self._document.place(*keys))

    def _tree(self, given: Value, *keys: str | int) -> Value:
        if isinstance(given, str):
            return self._template(given, *keys)
        if isinstance(given, list):
            return tuple(self._tree(item, *keys, position) for position, item in enumerate(given))
        if isinstance(given, dict):
            entries = [
                (self._template(key, *keys, key), self._tree(v, *keys, key)) for key, v in given.items()
            ]
            return TableTemplate(tuple(entries))
        return given

    def _regex(self, source: str, *keys: str | int) -> re.Pattern[str]:
        try:
            return re.compile(source, re.MULTILINE)
        except (re.error, RecursionError, OverflowError) as error:
            mend = "Use Python's syntax, with each backslash doubled in JSON."
            self._problems.add(self._document.place(*keys), f"`{source}` is not a regex: {error}", mend)
            return re.compile("()")

    def _space(self) -> Space:
        model = self._model
        union = isinstance(model.grid, list)
        tables: list[Table] = (model.grid or [{}]) if union else [model.grid]
        grids = tuple(
            tuple(
                self._axis(name, values, ("grid", position, name) if union else ("grid", name))
                for name, values in grid.items()
            )
            for position, grid in enumerate(tables)
        )
        cases = self._cases()
        listed: dict[str, list[Value]] = {}
        for source in sorted(["grid", "cases"], key=[*self._document.data, "grid", "cases"].index):
            from_cases = [(name, [value]) for case in cases for name, value in case.items()]
            from_grids = [(a.name, a.values) for grid in grids for a in grid if isinstance(a.values, list)]
            for name, values in from_cases if source == "cases" else from_grids:
                listed.setdefault(name, []).extend(values)
        derive = {
            keys[1]: BrokenExpr(Place("")) for keys in self._dropped if keys[0] == "derive" and keys[1:]
        }
        size = {name: self._expr(given, name) for name in SIZE_NAMES if (given := getattr(model, name))}
        return Space(
            params=model.params,
            grids=grids,
            cases=tuple(cases),
            derive={str(name): expr for name, expr in derive.items()}
            | {name: self._expr(given, "derive", name) for name, given in model.derive.items()},
            size={name: expr for name, expr in size.items() if expr.source != name},
            where=tuple(self._expr(test, "where", position) for position, test in enumerate(model.where)),
            listed=listed,
        )

    def _axis(self, name: str, values: Value, keys: KeyPath) -> Axis:
        if isinstance(values, str):
            return Axis(name, self._expr(values, *keys))
        if isinstance(values, list) and values:
            return Axis(name, values)
        mend = "Give it a value." if values == [] else f"Write [{brief(values)}], or move it to `params`."
        self._refuse(keys, f"an axis is a list of values or an expression, not {brief(values)}", mend)
        return Axis(name, BrokenExpr(self._document.place(*keys)))

    def _cases(self) -> list[Table]:
        given = self._model.cases
        if not isinstance(given, str):
            return list(given or [{}])
        with self._problems.catching():
            return read_cases(self._document.resolve(given, "cases"), self._document.place("cases"))
        self._dropped.add(("cases",))
        return [{}]

    def _recipe(self) -> Recipe:
        model = self._model
        if model.command is None:
            self._refuse(("command",), "it is missing", 'Add one, such as ["python", "train.py"].')
        env = self._tree(model.env, "env")
        return Recipe(
            command=self._tree(model.command or ["missing"], "command"),
            launcher=self._template(model.launcher, "launcher"),
            env=env if isinstance(env, tuple) else (env,),
            files=tuple(self._file(name, content) for name, content in model.files.items()),
            preload=None if model.preload is True else tuple(model.preload or ()),
            version=str(model.version),
            place=self._document.place(),
        )

    def _file(self, name: str, content: Value) -> File:
        keys = ("files", name)
        if "\0" in name or any(part in ("", ".", "..") for part in name.split("/")):
            self._refuse(
                keys, "the name leads out of the attempt's folder", "Use a plain name, such as ds.json."
            )
        elif _OUR_FILES.fullmatch(name):
            self._refuse(keys, "mpisweep writes a file of that name itself", "Choose another name.")
        if not isinstance(content, str):
            return File(name, self._tree(content, *keys))
        with self._problems.catching():
            path = self._document.resolve(content, *keys)
            template = self._parse(read_text(path, self._document.place(*keys)), Place(str(path)))
            return File(name, Script(template) if name.endswith(".sh") else template)
        return File(name, None)

    def _watch(self) -> Watch:
        watch = self._model.watch
        limits = {
            key: self._tree(given, "watch", key)
            for key in _LIMITS
            if (given := getattr(watch, key)) is not None
        }
        for key in list(limits):
            if limits[key] is not False and not list(exprs_in(limits[key])):
                try:
                    seconds(getattr(watch, key))
                except ValueError as error:
                    self._refuse(("watch", key), str(error), "Write seconds, 90s, 3m, 1h30m or 01:30:00.")
                    del limits[key]
        phrases = {
            key: tuple(self._regex(source, "watch", key, n) for n, source in enumerate(getattr(watch, key)))
            for key in _PHRASES
        }
        return Watch(
            limits, self._regex(watch.progress, "watch", "progress") if watch.progress else None, phrases
        )

    def _metrics(self) -> Metrics:
        lost = [str(keys[1]) for keys in self._dropped if keys[0] == "metrics" and len(keys) == 2]
        metrics = Metrics((*self._model.metrics, *lost))
        for name, given in self._model.metrics.items():
            self._add_metric(metrics, name, given)
        return metrics

    def _add_metric(self, metrics: Metrics, name: str, given: MetricModel) -> None:
        keys, used = ("metrics", name), given.model_fields_set
        if given.regex is not None and used <= {"regex", "reduce", "warmup"}:
            pattern = self._regex(given.regex, *keys, "regex")
            if not pattern.groups:
                self._refuse((*keys, "regex"), "it has no group", "Put ( ) around the number.")
            if given.reduce is None:
                self._refuse(keys, "`reduce` is missing", f"Add one of: {', '.join(REDUCERS)}.")
            metrics.logged[name] = LogMetric(pattern, given.reduce or "last", given.warmup)
        elif given.file is not None and given.key is not None and used == {"file", "key"}:
            metrics.filed[name] = FileMetric(self._template(given.file, *keys, "file"), given.key)
        elif given.expr is not None and used == {"expr"}:
            metrics.computed[name] = self._expr(given.expr, *keys, "expr")
        else:
            mend = "Give `regex` and `reduce`; or `file` and `key`; or `expr`."
            self._refuse(keys, f"its keys ({', '.join(sorted(used))}) make no kind of metric", mend)

    def _objective(self) -> Objective | None:
        given = self._model.objective
        if given is None or ("metrics",) in self._dropped:
            return None
        if (given.minimize is None) == (given.maximize is None):
            self._refuse(("objective",), "it needs either `minimize` or `maximize`", "Give exactly one.")
            return None
        return Objective(given.minimize or given.maximize or "", given.minimize is None, tuple(given.per))

    def _rules(self) -> tuple[Rule, ...]:
        return tuple(
            Rule(
                self._expr(rule.test, "prune", "rules", position, "if"),
                " ".join((rule.reason or rule.test).split()),
                Status(rule.after) if rule.after else None,
            )
            for position, rule in enumerate(self._model.prune.rules)
            if rule
        )
