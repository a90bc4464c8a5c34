"""Finds the scripts, config files and libraries of which more than one version gave results."""

from __future__ import annotations

import math
import posixpath
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from itertools import pairwise, starmap
from operator import attrgetter, eq

from mpisweep.base.status import Status
from mpisweep.history.events import Launched
from mpisweep.history.record import Record

Versions = dict[str, list[str]]  # of each file or library, in the order of their first launches

TRACKED_CODE = "the tracked code"  # its hash stands among the versions of a launch
ADVICE = "if that matters, change `version` or add --rerun all"
_REVISION = "the git revision"
_MAX_NAMED = 4
_RESULTS = (Status.OK, Status.OOM, Status.CUT)
_INTERPRETER = re.compile(r"(.*/)?(python[\d.]*|(ba|da|z)?sh)")
_recorded_code = attrgetter("file_hashes", "versions", "revision", "script_hash")


def counted_launches(records: Iterable[Record]) -> list[Launched]:
    """Lists the last attempt of every repeat and confirming run that a result rests on."""
    found = []
    for record in records:
        if record.attempts == 1 and record.good_runs:  # the usual case, made quick
            found.append(record.good_runs[0].launched)
            continue
        plan = record.plan
        for repeat, run in record.runs.items():
            if repeat < plan.repeats and run.outcome(plan) in _RESULTS:
                found.append(run.launched)
        for repeat, run in record.checks.items():
            if repeat < plan.confirm_repeats and run.outcome(plan) in _RESULTS:
                found.append(run.launched)
    return [launched for launched in found if launched.hosts]


def changed_code(launches: Sequence[Launched]) -> Versions:
    """Gives all that ran in more than one version. A file with two names is given once."""
    if all(starmap(eq, pairwise(map(_recorded_code, launches)))):
        return {}
    # A launch of the present run has its time only in the journal, and is later than all others.
    launches = sorted(launches, key=lambda launched: launched.time or math.inf)
    seen = _versions(map(_code, launches))
    if all(TRACKED_CODE in launched.versions for launched in launches):
        seen.pop(_REVISION, None)  # it also changes with a README, or with the sweep file
    changed: Versions = {}
    for name, versions in seen.items():
        if len(versions) > 1 and not any({*versions} <= {*known} for known in changed.values()):
            changed[name] = versions
    return changed


def files_that_ran(launches: Iterable[Launched]) -> Versions:
    """Gives the hashes that each file has had, by its recorded path."""
    return _versions(map(_files, launches))


def code_notes(record: Record, changed: Versions) -> list[str]:
    """Says which version of each changed thing a trial's runs had."""
    own = _versions(map(_code, counted_launches([record])))
    parts = []
    for name in [name for name in changed if name in own][:_MAX_NAMED]:
        numbers = [str(at) for at, version in enumerate(changed[name], 1) if version in own[name]]
        parts.append(f"version {' and '.join(numbers)} of {name}")
    if not parts:
        return []
    return [f"the code is mixed: it ran {', '.join(parts)}"]


def named(names: Iterable[str]) -> str:
    return ", ".join(list(names)[:_MAX_NAMED])


def _versions(of_launches: Iterable[Mapping[str, str | None]]) -> Versions:
    """What a launch has not recorded is no sign of a change."""
    seen: Versions = defaultdict(list)
    for code in of_launches:
        for name, version in code.items():
            if version and version not in seen[name]:
                seen[name].append(version)
    return dict(seen)


def _code(launched: Launched) -> dict[str, str | None]:
    code = {**_files(launched), **launched.versions, _REVISION: launched.revision}
    code.setdefault(_script_name(launched.command), launched.script_hash)  # as old folders have it
    code.pop("mpisweep", None)
    return code


def _files(launched: Launched) -> dict[str, str | None]:
    files: dict[str, str | None] = dict(launched.file_hashes)
    if launched.script_hash not in files.values():
        files[_script_name(launched.command)] = launched.script_hash
    return files


def _script_name(command: list[str]) -> str:
    """Names what `script_hash` is of, in a way that the script's arguments don't change."""
    if not command:
        return ""
    if "-m" in command[1:2]:
        return " ".join(command[:3])
    scripts = [word for word in command[:3] if word.endswith((".py", ".sh"))]
    if scripts:
        return posixpath.normpath(scripts[-1])
    if _INTERPRETER.fullmatch(command[0]):  # any word may be its script
        return " ".join(command)
    return posixpath.normpath(command[0])
