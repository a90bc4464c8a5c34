"""The architecture page names every package, and only files that exist."""

import re

from support.sweeps import ROOT

PAGE = (ROOT / "docs/internals/architecture.md").read_text()


def test_every_package_is_on_the_map():
    packages = [path.parent.name for path in (ROOT / "mpisweep").glob("*/__init__.py")]
    assert [name for name in packages if f"`{name}`" not in PAGE] == []


def test_every_path_exists():
    paths = re.findall(r"`([a-z_]+/[\w./-]*)`", PAGE)
    named = [path for path in paths if "X" not in path]
    assert len(named) > 30
    assert [
        p for p in named if not any((ROOT / top / p).exists() for top in ("", "mpisweep"))
    ] == []
