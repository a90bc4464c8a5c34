"""The few MPI collectives that the loop needs."""
