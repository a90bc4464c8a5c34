#!/bin/bash

# Written by `mpisweep job` for the site local. Start it with bash. Start it again to resume the sweep. The
# variable SWEEP names another sweep file.
# One machine, with no scheduler.

# Load your modules here.

python=python
sweep=${SWEEP:-grid.json}
out=''
options=(--site=local)

exec mpiexec -n 2 "$python" -m mpisweep run "$sweep" ${out:+"--out=$out"} "${options[@]}" "$@"
