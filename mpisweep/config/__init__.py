"""Sweep files, includes, case lists and --set, validated into core types."""
