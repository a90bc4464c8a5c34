"""The rules of a sweep, free of clocks, files, processes and MPI."""
