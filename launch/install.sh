#!/usr/bin/env bash
# Makes a virtual environment and installs this checkout into it, with the extras given: install.sh train,mpich
# Source it, to have that environment first on PATH afterwards.
#   MPISWEEP_VENV  where it goes (default: .venv in the checkout)
#   PYTHON         the interpreter that makes it (default: python3)
set -euo pipefail

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
venv=${MPISWEEP_VENV:-$root/.venv}
extras=${1:-train,mpich}

if [ ! -x "$venv/bin/pip" ]; then
  "${PYTHON:-python3}" -c 'import sys; sys.exit(sys.version_info < (3, 10) and "mpisweep needs Python 3.10 or later: set PYTHON")'
  "${PYTHON:-python3}" -m venv "$venv"
fi
venv=$(cd "$venv" && pwd)
export PATH="$venv/bin:$PATH"

wanted=$({ echo "$root" && cat "$root/setup.cfg" "$root/constraints.txt"; } | cksum)
if [ "$(cat "$venv/.installed-$extras" 2>/dev/null)" != "$wanted" ]; then
  echo "Installing mpisweep[$extras] into $venv" >&2
  python -m pip install --quiet --constraint "$root/constraints.txt" --editable "${root}[$extras]"
  echo "$wanted" >"$venv/.installed-$extras"
fi
# An editable install is not compiled, and where Python may not write bytecode every process would do it again.
python -m compileall -q "$root/mpisweep"
