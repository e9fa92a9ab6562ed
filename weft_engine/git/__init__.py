"""The user's git repository: calling git, reading it, and what a step may assume about it."""
