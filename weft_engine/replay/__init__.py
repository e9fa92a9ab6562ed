"""Runs workflow code against its journal: the private loop, replay and the step lifecycle."""
