"""PBS and Slurm: the time left, job scripts, and sites as data."""
