"""Views of a sweep's history."""
