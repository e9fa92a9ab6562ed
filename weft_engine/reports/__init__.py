"""What people and assistants read, all made from a run's folded journal."""
