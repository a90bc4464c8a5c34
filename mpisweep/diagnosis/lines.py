"""Reads one log line: who wrote it, and whether it is a step, a warning or ordinary output."""

from __future__ import annotations

import re
from collections.abc import Container
from enum import Enum, auto
from functools import lru_cache
from typing import NamedTuple

# Only a line that holds one of these can begin any evidence. None may hold a digit.
MARKS = (
    "rror",
    "RROR",
    "xception",
    "Traceback",
    "WARN",
    "FATAL",
    ".cpp:",
    "Assertion",
    "erminat",
    "illed",
    "ignal",
    "exit",
    " fault",
    "Abort",
    "Xid",
    "PBS:",
    "slurm",
    "group mem",
    "Root Cause",
    "failed on ",
    "Virtual Memory",
)

# Of a longer line, only this many characters of the start and of the end are read.
_HEAD = 1500
_TAIL = 500

_PREFIX = re.compile(
    r"\[rank(?P<rank>\d{1,7})\]:(?P<hook> |$)?"  # PyTorch's exception hook alone adds the space
    r"|\[[A-Za-z_]{1,24}(?P<local>\d{1,4})\]:"  # torchrun --tee
    r"|\[\d{1,7},\d{1,7}\]<std(?:out|err)>: ?"  # Open MPI
    r"|\[\d{1,4}\] "  # MPICH
    r"| {0,4}\d{1,6}:(?: |$)"  # srun --label
    r"|\(\w{1,40} pid=\d{1,8}[^)]{0,60}\) "  # Ray, vLLM
    r"|(?P<host>[a-z][a-z0-9.-]{0,80}|\d{1,3}(?:\.\d{1,3}){3})"  # pdsh, PALS
    r"(?: \d{1,6})?:(?: |$)"
)
_HOST = re.compile(
    r"localhost|(?!python|step|iter|epoch|fp\d|bf\d).*\d.*(?<!\.py)(?<!\.sh)(?<!\.so)"
)
_NOT_HOSTS = frozenset(
    {"error", "warning", "warn", "info", "debug", "fatal", "note", "srun", "slurmstepd"}
)
_AFTER_HOST = re.compile(
    r"\[rank\d|Traceback \(|terminate called|[EW]\d{4} |Exception i|Fatal Python"
)

EXCEPTION = re.compile(
    r"(?P<name>(?:[A-Za-z_][\w<>]*\.)*_?(?:[A-Z]\w*)?(?:Error|Exception|Interrupt))"
    r"(?:\(\w+\))?(?::(?: |$)|$)"
)
_STEP = re.compile(
    r"(?<![a-z])(?:step|iter|iteration|epoch|it|update)s?['\"]?[ :=#\[]{1,12}\d"
    r"|(?<![a-z])loss['\"]?[ :=]{1,4}-?\d|\d ?(?:it/s|s/it)\b|\bbatch \d+ ?/ ?\d"
)
_NOT_A_STEP = re.compile(
    r"error|exception|fail|out of memory|\boom\b|abort|fatal|cancel|kill|exceed|invalid|diverge"
    r"|\bnan at\b|\b0(?:/\d+ \[|it \[)"
    r"|\b(?:is nan|is inf|must|too|bad|cannot|missing)\b|\.\.\.\.\."
)
_ERROR_METRIC = re.compile(r"\w*(?:error|fail)\w*['\"]?[ :=]{1,3}[\d.]+(?: |,|$)")
_WARNING = re.compile(
    r"\bWARN(?:ING)?\b|[a-z]Warning: |\b[Ww]arning[:\]]"
    r"|^\[?W ?\d{3,4} |^\[W |^\[[^\]]{0,40}\]\[W\]"
)
_INFO = re.compile(r"\b(?:INFO|DEBUG)\b|^\[?[IV]\d{3,4} ")
_ERROR = re.compile(r"\b(?:ERROR|CRITICAL|FATAL)\b|^\[?[EF]\d{3,4} |^\[[EF] ")
_RECOVERY = re.compile(
    r"retry|retries left|\btry(?:ing)? again|ignor(?:ing|ed)|skipp(?:ing|ed (?:the |this )?batch)"
    r"|recover|fall(?:ing|s)?.?back|continuing|resuming|halving"
    r"|\b(?:reducing|lowering) (?:the )?(?:micro.?)?batch"
    r"|\btrying (?:a |with )?(?:smaller|batch)|non-fatal|\bhandled\b"
)
_GIVING_UP = re.compile(
    r"giving up|gave up|unrecoverable|(?:not|cannot|unable to|failed to) (?:recover|retry)"
)
# What libraries append to an error, and what a process says while it goes down.
_TRAILER = re.compile(
    r"\s|$|[=*|-]{5}|\| |(?:CUDA|HIP) kernel errors might|For debugging consider|Compile with `"
    r"|Search for `|Device-side assertions? |Exception raised from|frame #\d|Last error:"
    r"|nccl[A-Z]\w+: |Set TORCH|You can suppress|C\+\+ CapturedTraceback|#\d+ "
    r"|(?:Current t|T)hread 0x|Extension modules:|wandb: "
    r"|Stack \(most|.{0,120}NCCL INFO|.{0,40}\d%\||Set the environment variable HYDRA"
    r"|(?i:.{0,80}\b(?:exiting|aborting|shutting down|cleaning up|terminating|destroying"
    r"|giving up)\b)"
)


class Line(NamedTuple):
    """A line, and what its prefixes say about its writer."""

    text: str  # without prefixes
    label: str  # names the writer within a mixed stream; empty if nothing does
    rank: int | None  # the global rank, if a prefix gives it
    local: int | None  # the local rank, if a prefix gives it
    hooked: bool  # printed by the hook for uncaught exceptions


class LineKind(Enum):
    STEP = auto()
    OUTPUT = auto()  # anything else that a running program prints
    WARNING = auto()
    TRAILER = auto()  # the rest of an error, or what a process says while it goes down


class Level(Enum):
    NONE = auto()
    INFO = auto()
    WARNING = auto()
    ERROR = auto()


def parse(raw: str, labels: Container[str] = ()) -> Line:
    """Splits off the prefixes. A bare word is a host only if it must be, or is in `labels`."""
    if len(raw) > _HEAD + _TAIL:
        raw = f"{raw[:_HEAD]} {raw[-_TAIL:]}"
    text = raw.rstrip()
    label = ""
    rank = local = None
    hooked = False
    for _ in range(4):
        found = _PREFIX.match(text)
        if found is None:
            break
        rest = text[found.end() :]
        name = found[0].strip(" :")
        host = found["host"]
        if host and not _is_host(host, rest, label + name in labels):
            break
        if found["rank"]:
            rank = int(found["rank"])
            hooked = found["hook"] is not None
        elif found["local"]:
            local = int(found["local"])
        if name not in label:
            label += name
        text = rest
    return Line(text, label, rank, local, hooked)


def _is_host(word: str, rest: str, known: bool) -> bool:
    if word in _NOT_HOSTS:
        return False
    return known or bool(_HOST.fullmatch(word) or _AFTER_HOST.match(rest))


_LEVELS = ((_WARNING, Level.WARNING), (_ERROR, Level.ERROR), (_INFO, Level.INFO))


@lru_cache(maxsize=64)
def level(text: str) -> Level:
    """Gives the level that a logger gave the line: the first one named near its start."""
    head = text[:200]
    first = Level.NONE
    first_at = len(head)
    for pattern, named in _LEVELS:
        found = pattern.search(head)
        if found and found.start() < first_at:
            first = named
            first_at = found.start()
    return first


def classify(text: str) -> LineKind:
    """Gives the kind of a line that is not part of an error."""
    if level(text) is Level.WARNING:
        return LineKind.WARNING
    if is_step(text):
        return LineKind.STEP
    if _TRAILER.match(text):
        return LineKind.TRAILER
    return LineKind.OUTPUT


def is_step(text: str) -> bool:
    """Tells whether the line reads like the report of a training step."""
    lowered = text[:400].lower()
    if not _STEP.search(lowered):
        return False
    if lowered.startswith(("  file ", "    ")) or "nccl info" in lowered:
        return False
    if not _NOT_A_STEP.search(lowered):
        return True
    return "loss" in lowered and not _NOT_A_STEP.search(_ERROR_METRIC.sub("", lowered))


def speaks_of_recovery(text: str) -> bool:
    """Tells whether the line says that the program goes on in spite of an error."""
    lowered = text.lower()
    return bool(_RECOVERY.search(lowered)) and not _GIVING_UP.search(lowered)


def marked_lines(text: str, wordings: str) -> list[int]:
    """Finds where the lines that hold a mark begin, in order."""
    starts = set()
    for mark in filter(wordings.__contains__, MARKS):
        at = text.find(mark)
        while at >= 0:
            starts.add(text.rfind("\n", 0, at) + 1)
            at = text.find(mark, text.index("\n", at))
    return sorted(starts)
