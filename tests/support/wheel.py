"""The package as a user gets it: a wheel that is built from the sdist, and unpacked."""

import compileall
import shutil
import subprocess
import sys
import zipfile

from support.sweeps import ROOT


def install_wheel(scratch):
    """Gives the folder to put on PYTHONPATH."""
    source, installed = scratch / "source", scratch / "installed"
    for name in ("mpisweep", "configs"):
        shutil.copytree(
            ROOT / name, source / name, symlinks=True, ignore=shutil.ignore_patterns("__py*")
        )
    for name in ("setup.cfg", "pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, source)
    build = [sys.executable, "-m", "build", "--no-isolation"]
    subprocess.run(build, cwd=source, check=True, capture_output=True, timeout=300)
    zipfile.ZipFile(next(source.glob("dist/*.whl"))).extractall(installed)
    compileall.compile_dir(installed, quiet=1)  # as pip does
    return installed
