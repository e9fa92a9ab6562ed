"""The kinds of step, one effect a module."""
