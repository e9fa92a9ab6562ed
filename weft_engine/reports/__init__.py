"""Reports and summaries for people and assistants, all made from a run's folded journal."""
