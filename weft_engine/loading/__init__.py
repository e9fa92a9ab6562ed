"""Finding workflow source, keeping it, and running it behind the determinism fence."""
