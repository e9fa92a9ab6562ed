"""Starting and ending operating-system processes."""
