"""Plain values that every layer shares: errors, durations, budgets, schemas and results."""
