"""A trial's identity: a hash of what is run.

Names that differ from launch to launch or from place to place are left unexpanded. An expression
that reads one is partially evaluated: each part that doesn't is replaced by its value, and what is
left is hashed as a tree. So `seed + repeat` tells seeds apart, and a table may gain entries freely.

Output folders are keyed by these hashes, so nothing here may change what a sweep hashes to.
"""

from __future__ import annotations

import ast
import hashlib
import json
from collections.abc import Iterable
from dataclasses import dataclass, replace

from mpisweep.base.errors import InputError
from mpisweep.base.values import Value
from mpisweep.expressions.expr import Expr, names_read
from mpisweep.expressions.shell import StandIn
from mpisweep.planning.render import Request, render
from mpisweep.spec.scope import LAUNCH_NAMES, PROCESS_NAMES, Names, Scope
from mpisweep.spec.sweep import Recipe

_UNEXPANDED = LAUNCH_NAMES | PROCESS_NAMES | {"cwd", "sweep_dir", "sweep_name", "environ"}
_FRAGMENTS = (ast.Starred, ast.FormattedValue)  # these can't be evaluated out of their parent
_canonical = json.JSONEncoder(sort_keys=True, separators=(",", ":")).encode


class Identifier:
    """Gives the points of one sweep their trial ids."""

    def __init__(self, recipe: Recipe, names: Names) -> None:
        self._recipe = recipe
        self.derive = names.derive
        roots = _UNEXPANDED - names.own
        self._unexpanded = roots | {name for name in names.derive if names.reach([name]) & roots}
        self._compiled: dict[ast.expr, Expr | None] = {}
        self._expands_all = self.expands(recipe.exprs())

    def expands(self, exprs: Iterable[Expr]) -> bool:
        """Says whether a point alone decides these, whatever the launch and the place."""
        return self._unexpanded.isdisjoint(names_read(exprs))

    def id(self, scope: Scope, request: Request) -> str:
        """`request` is the point's for any launch, rendered with `sort_keys`."""
        if not self._expands_all:
            request = self._unexpanded_request(scope)
        size = [scope["nodes"], scope["devices_per_node"]]
        version = self._recipe.version
        parts = [request.command, request.env, request.files, request.launcher, size, version]
        return hashlib.sha256(_canonical(parts).encode()).hexdigest()[:12]

    def _unexpanded_request(self, scope: Scope) -> Request:
        def evaluate(expr: Expr) -> Value:
            if self._unexpanded.isdisjoint(expr.names):
                return expr(scope)
            reduced = _Reducer(self, expr, scope).reduce(expr.tree)
            if isinstance(reduced, _Residual):
                return StandIn(f"<{_canonical(reduced.form)}>")
            return reduced

        return render(self._recipe, evaluate, sort_keys=True)

    def known_part(self, node: ast.expr, whole: Expr, bound: frozenset[str]) -> Expr | None:
        """Compiles a node of `whole` on its own, if all that it reads has a value now."""
        if node not in self._compiled:
            self._compiled[node] = None
            if not isinstance(node, _FRAGMENTS):
                part = Expr(whole.source, whole.place, node)
                if part.names.isdisjoint(self._unexpanded | bound):
                    self._compiled[node] = part
        return self._compiled[node]


@dataclass(frozen=True)
class _Residual:
    """What is left of an expression that reads an unexpanded name."""

    form: Value
    entries: dict[Value, Value] | None = None  # of a table whose keys are all known, each reduced


@dataclass
class _Reducer:
    """Partially evaluates one expression at one point."""

    identifier: Identifier
    whole: Expr
    scope: Scope
    bound: frozenset[str] = frozenset()  # the variables of the comprehensions around the node

    def reduce(self, node: ast.AST | None) -> Value:
        """Returns the node's value where that is known, and a `_Residual` otherwise."""
        if node is None:
            return None
        if isinstance(node, ast.expr):
            part = self.identifier.known_part(node, self.whole, self.bound)
            if part:
                try:
                    return part(self.scope)
                except InputError:
                    return _Residual(["error"])  # in a branch that this point doesn't take
        return self._reduce_children(node)

    def form(self, node: ast.AST | None) -> Value:
        return _form(self.reduce(node))

    def _reduce_children(self, node: ast.AST) -> Value:
        form = self.form
        match node:
            case ast.Name(id=name):
                return self._name(name)
            case ast.IfExp(test, body, orelse):
                condition = self.reduce(test)
                if isinstance(condition, _Residual):
                    return _Residual(["IfExp", condition.form, form(body), form(orelse)])
                if condition:
                    return self.reduce(body)
                return self.reduce(orelse)
            case ast.Call(func=ast.Name(id=name), args=arguments):
                return _Residual([name, *map(form, arguments)])
            case ast.Call(func=ast.Attribute(value=holder), args=arguments):
                return _Residual(["get", form(holder), *map(form, arguments)])
            case ast.Attribute(value=holder, attr=name):
                return _entry(self.reduce(holder), name)
            case ast.Subscript(value=holder, slice=key):
                return _entry(self.reduce(holder), self.reduce(key))
            case ast.Dict():
                return self._table(node)
            case ast.Slice(lower, upper, step):
                return _Residual(["Slice", form(lower), form(upper), form(step)])
            case ast.FormattedValue(value, conversion, spec):
                return _Residual(["format", form(value), conversion, form(spec)])
            case ast.JoinedStr(values=pieces):  # some versions of Python add empty pieces
                forms = [piece for piece in map(form, pieces) if piece != ["value", ""]]
                return _Residual(["f", *forms])
            case ast.ListComp() | ast.SetComp() | ast.GeneratorExp():
                return self._comprehension(node.generators, [node.elt])
            case ast.DictComp():
                return self._comprehension(node.generators, [node.key, node.value])
        children = ast.iter_child_nodes(node)
        forms = [form(child) for child in children if not isinstance(child, ast.expr_context)]
        return _Residual([type(node).__name__, *forms])

    def _name(self, name: str) -> Value:
        derived = self.identifier.derive.get(name)
        if derived is None or name in self.bound:
            return _Residual(name)
        return _Reducer(self.identifier, derived, self.scope).reduce(derived.tree)

    def _table(self, node: ast.Dict) -> _Residual:
        keys = [self.reduce(key) for key in node.keys]
        items = [self.reduce(item) for item in node.values]
        form = ["Dict", *map(_form, keys), *map(_form, items)]
        if all(isinstance(key, str) for key in keys):
            return _Residual(form, dict(zip(keys, items, strict=True)))
        return _Residual(form)

    def _comprehension(self, loops: list[ast.comprehension], results: list[ast.expr]) -> _Residual:
        inner = self
        forms = []
        for loop in loops:
            source = inner.form(loop.iter)
            variables = [name.id for name in ast.walk(loop.target) if isinstance(name, ast.Name)]
            inner = replace(inner, bound=inner.bound.union(variables))
            forms.append([variables, source, *map(inner.form, loop.ifs)])
        return _Residual(["for", forms, *map(inner.form, results)])


def _form(reduced: Value) -> Value:
    """Returns what is hashed for a value or a residual."""
    if isinstance(reduced, _Residual):
        return reduced.form
    return ["value", _as_json(reduced)]


def _entry(holder: Value, key: Value) -> Value:
    """Reduces a look-up. An entry that a known key picks doesn't depend on the other entries."""
    has_entries = isinstance(holder, _Residual) and holder.entries
    if has_entries and isinstance(key, str) and key in holder.entries:
        return holder.entries[key]
    return _Residual(["Subscript", _form(holder), _form(key)])


def _as_json(value: Value) -> Value:
    """Writes tables as pairs, so that they keep their order, which `flags()` shows."""
    if isinstance(value, dict):
        return {"table": [[key, _as_json(item)] for key, item in value.items()]}
    if isinstance(value, slice):
        return {"slice": [value.start, value.stop, value.step]}
    if isinstance(value, list):
        return [_as_json(item) for item in value]
    return value
