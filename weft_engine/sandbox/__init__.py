"""Confining a command to its worktree, with bubblewrap on Linux and Seatbelt on macOS.

`policy.py` says what a command may reach, whatever the system. The other two modules put that to their sandbox.
"""

from __future__ import annotations

import sys

if sys.platform == "darwin":
    from weft_engine.sandbox.seatbelt import OWN_LOOPBACK, can_nest, command, obstacle, offline, run, sparing
else:
    from weft_engine.sandbox.bubblewrap import OWN_LOOPBACK, can_nest, command, obstacle, offline, run, sparing

__all__ = ["OWN_LOOPBACK", "can_nest", "command", "obstacle", "offline", "run", "sparing"]
