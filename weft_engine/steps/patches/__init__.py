"""*Lands* patches, which means applying them to the user's files, and tracks them as those files change."""
