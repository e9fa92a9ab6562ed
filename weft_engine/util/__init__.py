"""Plumbing that knows nothing of runs: JSON, files, threads, path patterns, schemas and secrets."""
