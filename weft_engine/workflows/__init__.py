"""The built-in workflows. The registry finds them by path."""
