"""Measurements, each run as `uv run python -m benchmarks.<name>`. A module's docstring gives its method."""
