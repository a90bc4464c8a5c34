"""One module for each row of benchmarks/run.py. Its `measure(folder, quick)` yields figures."""
