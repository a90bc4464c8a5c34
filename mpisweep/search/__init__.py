"""Which trial to run next, and which to leave out."""
