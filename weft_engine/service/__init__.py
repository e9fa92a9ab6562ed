"""All that a host can do, written once."""
