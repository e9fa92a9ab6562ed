"""The detached process that owns a run, and the small processes around it."""
