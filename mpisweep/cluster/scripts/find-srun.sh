launcher=(srun --cpu-bind=none)
# Where neither you nor the site has chosen, --mpi follows the library that mpi4py loads.
if [[ -z $SLURM_MPI_TYPE && $(scontrol show config) =~ MpiDefault\ *=\ (none|\(null\)) ]]; then
  case $("$python" -c 'import mpi4py; mpi4py.rc.initialize = False
from mpi4py import MPI; print(MPI.Get_library_version().rstrip("\0"))' 2>/dev/null) in
    *"Open MPI"*) launcher+=(--mpi=pmix) ;;
    *) launcher+=(--mpi=pmi2) ;;
  esac
fi
