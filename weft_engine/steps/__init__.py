"""The kinds of step: agents, commands, checks, reads, writes, questions and waits.

Each subclasses `replay.step.Step`.
"""
