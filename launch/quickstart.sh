#!/usr/bin/env bash
# Sets everything up and runs the demo sweep on two ranks. Further arguments go to `mpisweep run`.
set -euo pipefail
cd "$(dirname "$0")/.."

# shellcheck source=launch/install.sh
source launch/install.sh train,mpich
exec mpiexec -n 2 python -m mpisweep configs/demo.json "$@"
