"""Patches as git data: making, merging and landing them."""
