"""Finds the site profile, which says what machine this is and what its jobs need."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from mpisweep.base.errors import Place, input_error, suggest
from mpisweep.base.values import Table
from mpisweep.cluster.walltime import scheduler_of

_PROFILES = Path(__file__).parent / "profiles"
_SIGNS = _PROFILES / "_signs.json"


@dataclass(frozen=True)
class Site:
    """Holds the keys of a profile, after it is merged with the one that it extends."""

    name: str
    scheduler: str | None = None
    notes: list[str] = field(default_factory=list)
    directives: list[str] = field(default_factory=list)
    chunk: str | None = None
    queue: str | None = None
    queue_option: str | None = None
    required: list[str] = field(default_factory=list)
    setup: list[str] = field(default_factory=list)
    env: dict[str, str] = field(default_factory=dict)
    launch: list[str] = field(default_factory=list)
    devices: int | None = None
    device_memory_gib: float | None = None
    launcher: str | None = None

    def require_scheduler(self, option: Place) -> None:
        """Refuses an option that means nothing without a scheduler, if the site has none."""
        if self.scheduler is None:
            hint = "Name a site that has one, such as --site slurm or --site pbs."
            raise input_error(option, f"the site '{self.name}' has no scheduler", hint)


def built_in() -> list[str]:
    return sorted(path.stem for path in _PROFILES.glob("*.json") if path != _SIGNS)


def find_site(name: str | None, environ: Mapping[str, str], hostname: str) -> Site:
    """Loads a built-in profile or a user's file, or detects the site. Raises `InputError`."""
    if name is None:
        return _detect(environ, hostname)
    if name.lower() in built_in():
        return _load(name.lower())
    if re.fullmatch(r"[\w-]{0,100}", name) and not Path(name).is_file():
        choices = f"Give a profile's file, or one of: {', '.join(built_in())}."
        hint = suggest(name, built_in(), otherwise=choices)
        raise input_error(Place("--site"), f"there is no site '{name}'", hint)
    from mpisweep.cluster.user_profile import read_profile  # it needs pydantic

    path = Path(name)
    keys = {"name": path.stem, **read_profile(path, built_in())}
    return Site(**_extended(keys))


def _detect(environ: Mapping[str, str], hostname: str) -> Site:
    """Picks the first site whose signs all match, unless this is another scheduler's job."""
    scheduler = scheduler_of(environ)
    facts = {**environ, "hostname": hostname.partition(".")[0]}
    for name, signs in json.loads(_SIGNS.read_bytes()):
        if all(re.fullmatch(pattern, facts.get(key, "")) for key, pattern in signs.items()):
            site = _load(name)
            if scheduler in (None, site.scheduler):
                return site
    return _load(scheduler or "local")


def _load(name: str) -> Site:
    return Site(**_built_in_keys(name))


def _built_in_keys(name: str) -> Table:
    keys = json.loads((_PROFILES / f"{name}.json").read_bytes())
    return _extended({**keys, "name": name})


def _extended(keys: Table) -> Table:
    """Lays a profile over the one that it extends. `env` is merged, and null deletes a key."""
    base: Table = {}
    if keys.get("extends"):
        base = _built_in_keys(keys["extends"])
    merged = {key: value for key, value in (base | keys).items() if value is not None}
    merged.pop("extends", None)
    if "env" in merged:
        env = base.get("env", {}) | merged["env"]
        merged["env"] = {name: str(value) for name, value in env.items() if value is not None}
    return merged
