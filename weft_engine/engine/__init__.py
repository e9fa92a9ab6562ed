"""Assembles loading, the runtime and the providers into runs."""
