"""Noticing that the user has changed the repository under a run, and asking what to do."""
