"""The engines that are compared. Each keeps its state in the current directory, and syncs it at every step.

A module's `engine()` is an async context manager that yields an object with:

- `run(name, shape, steps)`, which returns the total. At a gate it calls `at_gate()`, and does not return by itself.
- `finish(name)`, which takes up a gated run whose process was killed, and returns its total.

Its `sender()` yields `answer(name)`, for a process that does not host the run. Where `ANSWER_FINISHES` is true,
`answer` returns the total, and `finish` gives the answer itself.
"""

from benchmarks.scratch import say


def at_gate():
    say(at_gate=True)
