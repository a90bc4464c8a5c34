"""Tells which modules an import names, and which of them belong to a library."""

from __future__ import annotations

import functools
import glob
import importlib.util
import os
import sys
import sysconfig
import types
from collections.abc import Iterable
from typing import Any

# Every import passes through this module of the interpreter's. Its functions are private, but
# they have had these names since Python 3.4.
BOOTSTRAP: Any = sys.modules["_frozen_importlib"]

FRAMEWORKS = ("torch", "deepspeed")  # mpisweep knows their ways, even where they are not installed
_INSTALL_FOLDERS = {"site-packages", "dist-packages"}
_STANDARD_LIBRARY = os.path.join(sysconfig.get_path("stdlib"), "")


def package_of(module: str) -> str:
    return module.partition(".")[0]


def is_standard(module: str) -> bool:
    return package_of(module) in sys.stdlib_module_names


def is_library_file(path: str) -> bool:
    """Says whether a file was installed. Any other is the user's own, and may be edited."""
    in_install_folder = not _INSTALL_FOLDERS.isdisjoint(path.split(os.sep))
    return in_install_folder or path.startswith((_STANDARD_LIBRARY, "<frozen ", *_targets()))


@functools.cache
def _targets() -> tuple[str, ...]:
    """Lists the folders of PYTHONPATH that `pip install --target` has filled, but no project's."""
    projects = [os.path.join(os.path.abspath(folder), "") for folder in (".", sys.path[0])]
    targets = []
    for entry in os.environ.get("PYTHONPATH", "").split(os.pathsep):
        folder = os.path.join(os.path.abspath(entry), "")
        holds_project = any(project.startswith(folder) for project in projects)
        if not holds_project and glob.glob("*.dist-info", root_dir=folder):
            targets.append(folder)
    return tuple(targets)


def is_library(module: str) -> bool:
    """Says whether a module would be found in a library. Its parents are imported to find it."""
    parent = module.rpartition(".")[0]
    if parent and not is_library(parent):
        return False
    try:
        spec = importlib.util.find_spec(module)
    except ValueError:  # something has put it into `sys.modules` by hand
        return True
    except ModuleNotFoundError:
        return False
    if spec is None:
        return False
    if spec.origin and spec.has_location:
        return is_library_file(spec.origin)
    return all(map(is_library_file, spec.submodule_search_locations or ()))


def named_modules(name: str, scope: Any, fromlist: Iterable[str] | None, level: int) -> list[str]:
    """Lists what a call of `__import__` may stand for. Not every name in the list is a module."""
    if level:
        package = (scope or {}).get("__package__") or ""
        name = f"{package.rsplit('.', level - 1)[0]}.{name}".rstrip(".")
    names = [name]
    contents = getattr(sys.modules.get(name), "__dict__", {})
    for attribute in fromlist or ():
        names.append(f"{name}.{attribute}")
        # A package that imports its parts on first use keeps them, and so imports them only once.
        value = contents.get(attribute)
        if issubclass(type(value), (type, types.FunctionType)):
            names.append(str(getattr(value, "__module__", name)))
    return names
