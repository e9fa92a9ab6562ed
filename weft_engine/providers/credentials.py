"""Keeping keys from the commands that agents run."""

from __future__ import annotations

import os
import re

_SECRET = re.compile(r"KEY|SECRET|TOKEN|PASSWORD|CREDENTIAL|CUSTOM_HEADERS", re.IGNORECASE)


def secret_names() -> list[str]:
    """The variables of this process that no agent's shell may see."""
    return [name for name in os.environ if _SECRET.search(name)]
