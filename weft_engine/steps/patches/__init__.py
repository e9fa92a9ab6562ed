"""Landing patches, and keeping track of them while the user's tree changes."""
