"""Running agents and commands: a job is plain data, an executor runs it, and admission says when it may start."""
