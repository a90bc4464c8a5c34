"""Puts values into shell scripts so that they stay text.

What is safe depends on where a placeholder stands, so the script's own text is followed through its
quotes, comments, substitutions and here-documents. Where the shell has no reliable quoting (arithmetic,
backquotes, `${..}`, after a backslash), only plain characters are let in.
"""

from __future__ import annotations

import re
import shlex
from dataclasses import dataclass
from enum import Enum, auto

from mpisweep.core.problems import mistake
from mpisweep.core.template import Evaluate, Template
from mpisweep.core.values import Value, brief, text, words


class StandIn(str):
    """Text that shows a value which isn't known yet. It is never run, so it is never quoted."""


class _In(Enum):
    CODE = auto()
    SINGLE = auto()
    DOUBLE = auto()
    COMMENT = auto()
    DOCUMENT = auto()
    RAW_DOCUMENT = auto()
    UNQUOTABLE = auto()


@dataclass(frozen=True)
class _Frame:
    kind: _In
    closer: str = ""


_HERE_DOCUMENT = re.compile(r"<<-?[ \t]*(['\"\\]?)([^\s'\";&|<>()]+)['\"]?")
_EXPANSIONS = {
    "$((": _Frame(_In.UNQUOTABLE, "))"),
    "$(": _Frame(_In.CODE, ")"),
    "${": _Frame(_In.UNQUOTABLE, "}"),
    "`": _Frame(_In.UNQUOTABLE, "`"),
}
_IN_CODE = {
    **_EXPANSIONS,
    "$'": _Frame(_In.UNQUOTABLE, "'"),
    "((": _Frame(_In.UNQUOTABLE, "))"),
    "(": _Frame(_In.CODE, ")"),
    "'": _Frame(_In.SINGLE, "'"),
    '"': _Frame(_In.DOUBLE, '"'),
}
_OPENERS = {_In.CODE: _IN_CODE, _In.DOUBLE: _EXPANSIONS, _In.DOCUMENT: _EXPANSIONS}
_NESTED = {
    "))": {"(": _Frame(_In.UNQUOTABLE, ")")},
    ")": {"(": _Frame(_In.UNQUOTABLE, ")")},
    "}": _EXPANSIONS,
}
_DOCUMENTS = (_In.DOCUMENT, _In.RAW_DOCUMENT)


class _Follower:
    """Tracks the shell's state along a script's own text."""

    def __init__(self) -> None:
        self._stack = [_Frame(_In.CODE)]
        self._documents: list[_Frame] = []
        self._dangling = False

    def here(self) -> _Frame:
        if self._dangling or any(frame.kind is _In.UNQUOTABLE for frame in self._stack):
            return _Frame(_In.UNQUOTABLE)
        return self._stack[-1]

    def follow(self, code: str, first: bool) -> None:
        at = 0
        while at < len(code):
            before = code[at - 1] if at else "\n" if first else "x"
            at += self._step(code, at, before)
        expands = self._stack[-1].kind in _OPENERS
        self._dangling = at > len(code) or (expands and code.endswith("$"))

    def _step(self, code: str, at: int, before: str) -> int:
        """Takes in what stands at `at`, and returns its length."""
        frame, char = self._stack[-1], code[at]
        if frame.kind in _DOCUMENTS:
            if before == "\n" and code[at:].partition("\n")[0].lstrip("\t") == frame.closer:
                self._stack.pop()
                return code.index(frame.closer, at) + len(frame.closer) - at
        elif frame.kind is _In.COMMENT:
            if char == "\n":
                self._stack.pop()
                return 0
        elif frame.closer and code.startswith(frame.closer, at):
            self._stack.pop()
            return len(frame.closer)
        if char == "\\" and frame.kind not in (_In.SINGLE, _In.COMMENT, _In.RAW_DOCUMENT):
            return 2
        if frame.kind is _In.CODE:
            if char == "#" and before in " \t\n;&|(":
                self._stack.append(_Frame(_In.COMMENT))
            elif char == "\n" and self._documents:
                self._stack.append(self._documents.pop(0))
            elif code.startswith("<<<", at):
                return 3
            elif document := _HERE_DOCUMENT.match(code, at):
                self._documents.append(_Frame(_In.RAW_DOCUMENT if document[1] else _In.DOCUMENT, document[2]))
                return len(document[0])
        openers = _NESTED.get(frame.closer) if frame.kind is _In.UNQUOTABLE else _OPENERS.get(frame.kind)
        for opener, inner in (openers or {}).items():
            if code.startswith(opener, at):
                self._stack.append(inner)
                return len(opener)
        return 1


def _quote(value: Value, frame: _Frame) -> str | None:
    """None where the value can't be made safe."""
    if frame.kind is _In.CODE:
        return " ".join(word if isinstance(word, StandIn) else shlex.quote(word) for word in words(value))
    plain = "" if value is None else text(value)
    if isinstance(plain, StandIn):
        return plain
    if frame.kind is _In.SINGLE:
        return plain.replace("'", "'\\''")
    if frame.kind is _In.DOUBLE:
        return re.sub(r'[\\"$`]', r"\\\g<0>", plain)
    if frame.kind is _In.COMMENT:
        return plain.replace("\n", " ")
    if frame.kind in _DOCUMENTS:
        if frame.closer in (line.strip() for line in plain.split("\n")):
            return None
        return plain if frame.kind is _In.RAW_DOCUMENT else re.sub(r"[\\$`]", r"\\\g<0>", plain)
    return plain if re.fullmatch(r"[\w./:=+,@%-]*", plain) else None


class Script:
    """A template for a file named `*.sh`."""

    def __init__(self, template: Template) -> None:
        self.template = template
        follower = _Follower()
        self._frames = []
        for position, part in enumerate(template.parts):
            self._frames.append(follower.here())
            follower.follow(part if isinstance(part, str) else "", first=position == 0)

    def text(self, evaluate: Evaluate) -> str:
        pieces = []
        for part, frame in zip(self.template.parts, self._frames, strict=True):
            if isinstance(part, str):
                pieces.append(part)
                continue
            value = evaluate(part)
            quoted = _quote(value, frame)
            if quoted is None:
                raise mistake(
                    part.place,
                    f"`{part.source}` gives {brief(value)}, which can't be quoted at that spot in a script",
                    "Assign it to a shell variable on a line of its own, and use that variable.",
                )
            pieces.append(quoted)
        return "".join(pieces)
