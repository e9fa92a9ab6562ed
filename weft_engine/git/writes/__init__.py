"""Changing the user's repository through git: commits with their hooks, branches, pushes and so on."""
