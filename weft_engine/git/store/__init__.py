"""Weft's own git objects, which hold snapshots of the user's files apart from their repository."""
