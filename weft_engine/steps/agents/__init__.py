"""The agent step: its turns, its retries, its worktree and the saving of its work."""
