"""What is due at a time: schedules, their cron expressions, and the deadlines of waiting runs."""
