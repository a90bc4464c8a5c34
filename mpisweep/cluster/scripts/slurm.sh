list_hosts() { scontrol show hostnames "${SLURM_JOB_NODELIST:?is not set: submit this script with sbatch}"; }

tell_time_left() { :; } # mpisweep asks Slurm, and the early signal is there if that fails

submit_next() { sbatch --export="ALL,$1" --dependency="afterany:$SLURM_JOB_ID" "$self"; }

# A step that lost a node may hold the others' cores for minutes.
export SLURM_OVERLAP=1
