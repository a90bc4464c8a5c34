"""Writes a commented sweep file, grid.json, to start from."""

from __future__ import annotations

import argparse
from pathlib import Path

from mpisweep.core.problems import Place, mistake, suggest

EXAMPLE = "mpisweep init demo"
_TEMPLATES = Path(__file__).parent.parent / "templates"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    summary = "`starter` (the default), for your own trainer; or `demo`, which runs as it is"
    parser.add_argument("template", nargs="?", default="starter", metavar="TEMPLATE", help=summary)


def main(arguments: argparse.Namespace) -> int:
    templates = {path.stem: path for path in _TEMPLATES.glob("*.json")}
    if arguments.template not in templates:
        mend = suggest(arguments.template, templates)
        raise mistake(Place("init"), f"there is no template '{arguments.template}'", mend)
    target, content = Path("grid.json"), templates[arguments.template].read_bytes()
    try:
        if not target.is_file() or target.read_bytes() != content:
            with target.open("xb") as file:
                file.write(content)
    except FileExistsError:
        raise mistake(
            Place(str(target)), "it already exists", "Move it away, or use another folder."
        ) from None
    except OSError as error:
        raise mistake(
            Place(str(target)), f"it can't be written: {error.strerror}", "Use another folder."
        ) from None
    print("Wrote grid.json. `mpisweep plan grid.json` lists its trials; `mpisweep grid.json` runs them.")
    return 0
