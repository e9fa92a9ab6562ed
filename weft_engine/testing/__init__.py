"""Tools for testing workflows and providers. None of it needs pytest."""
