"""The user's files and git repository."""
