launcher=(mpiexec -ppn 1)
if [[ $(mpiexec --version 2>&1) =~ Open\ ?(MPI|RTE) ]]; then
  launcher=(mpiexec -N 1 --bind-to none)
  for name in "${exported[@]}"; do
    [[ -z ${!name+set} ]] || launcher+=(-x "$name")
  done
fi
