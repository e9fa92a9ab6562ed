"""Whether Claude Code has a login, as far as files and variables tell."""

from __future__ import annotations

import os
import sys
from contextlib import suppress
from pathlib import Path

from weft_engine.providers.credentials import Secrets
from weft_engine.providers.failures import Failures
from weft_engine.providers.protocol import Account

_LOGINS = (
    *("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN", "CLAUDE_CODE_OAUTH_TOKEN"),
    *("CLAUDE_CODE_USE_BEDROCK", "CLAUDE_CODE_USE_FOUNDRY", "CLAUDE_CODE_USE_VERTEX"),
)
ACCOUNT = Account(
    "anthropic",
    (*_LOGINS, "ANTHROPIC_BASE_URL"),
    ("CLAUDE_CONFIG_DIR",),
    "Run `claude` and /login, or set ANTHROPIC_API_KEY where Weft starts.",
)
FAILURES = Failures("Claude", ACCOUNT.login)


def secrets() -> Secrets:
    return Secrets(files=(_login_file(),))


def _login_file() -> Path:
    return Path(os.environ.get("CLAUDE_CONFIG_DIR") or Path.home() / ".claude", ".credentials.json")


def has_credentials() -> bool | None:
    if any(map(os.environ.get, _LOGINS)) or _login_file().is_file():
        return True
    with suppress(OSError):
        state = Path(os.environ.get("CLAUDE_CONFIG_DIR") or Path.home(), ".claude.json").read_bytes()
        if b'"oauthAccount"' in state or b'"primaryApiKey"' in state:
            return True
    # The keychain, a profile or an administrator's key helper may hold one, and asking them takes a process.
    unseen = (Path.home() / ".config" / "anthropic", Path("/etc/claude-code"))
    return None if sys.platform == "darwin" or any(path.exists() for path in unseen) else False
