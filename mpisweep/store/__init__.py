"""The output folder: its paths, its journal and its lease."""
