"""A run's append-only record, where it is stored, and the one fold that reads it."""
