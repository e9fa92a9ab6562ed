"""What workflow authors use: `Ctx`, the decorators, and the calls that combine steps.

Each module implements a part of `ctx`: it checks the author's arguments, builds a `Step` and asks the execution for it.
`ctx.py` puts the parts together. The docstrings of the calls are published in `docs/reference.md`.
"""
