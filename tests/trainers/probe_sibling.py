"""Found only because it stands beside the script, or on PYTHONPATH."""
