"""Fingerprints of environment variables: enough to recognize them in another process, without storing a secret.

A name does not show whether a variable is secret, so a value is stored only if it cannot be one. All other values go
into one slow digest. Each also gets a one-byte hash, its *hint*, which shows which variable differs. Both are keyed
with a file outside the repository, so a copy of the repository cannot even be used to test a guess.
"""

from __future__ import annotations

import hashlib
import hmac
import json
import os
import re
import secrets
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache, partial
from pathlib import Path

from weft_engine.config.places import state_directory
from weft_engine.providers.credentials import looks_secret

# These describe a login, a terminal, a shell or a chat client, and differ between two that are otherwise alike.
# Claude Code adds variables with each release, so all of its own count, but for those that choose an account.
# It is compiled on first use, since most runs never wait.
_is_session_variable = partial(
    re.fullmatch,
    r"""_|__(CF|MISE_|fish_).*|PWD|OLDPWD|SHLVL|PS\d|R?PROMPT(_COMMAND|_EOL_MARK)?|HIST(CONTROL|FILE|FILESIZE|SIZE)
    |LINES|COLUMNS|MAIL|MOTD_SHOWN|FPATH|MANPATH|INFOPATH|TMPDIR|EDITOR|VISUAL|GIT_EDITOR|(GIT_|MAN)?PAGER
    |LESS(OPEN|CLOSE|_TERMCAP_.*)?|COLOR(TERM|FGBG)|CLICOLOR(_FORCE)?|(NO|FORCE)_COLOR|LS_?COLORS|(GPG_)?TTY|STY
    |TERM(_PROGRAM.*|_SESSION_ID|_FEATURES|INFO.*|INAL_EMULATOR)?|LC_TERMINAL.*|WT_(SESSION|PROFILE_ID)
    |SSH_(AUTH_SOCK|AGENT_PID|CLIENT|CONNECTION|TTY)|GPG_AGENT_INFO|CURSOR_TRACE_ID|SHELL_SESSION_.*
    |(TMUX|ZELLIJ|ITERM|KITTY|WEZTERM|ALACRITTY|GHOSTTY|KONSOLE|VTE|VSCODE|NVIM)(_.*)?
    |(ZSH|STARSHIP|ATUIN|DIRENV|P9K|FZF|GNOME|KDE|GTK|GIO|GJS|DBUS|XPC|WSL)(_.*)?|QT_(IM_MODULE|ACCESSIBILITY)
    |(WAYLAND_)?DISPLAY|WINDOW(ID|PATH)?|XAUTHORITY|XMODIFIERS|GDMSESSION|SESSION_MANAGER|DESKTOP_(SESSION|STARTUP_ID)
    |XDG_(SESSION_.*|SEAT.*|VTNR|RUNTIME_DIR|CURRENT_DESKTOP|MENU_PREFIX|ACTIVATION_TOKEN)|SYSTEMD_EXEC_PID
    |INVOCATION_ID|JOURNAL_STREAM|MANAGERPID|MEMORY_PRESSURE_.*|SECURITYSESSIONID|LaunchInstanceID|COMMAND_MODE
    |CLAUDECODE|AI_AGENT|CLAUDE_(PID|PROJECT_DIR|EFFORT|AGENT_SDK_.*)|CODEX_(THREAD_ID|SANDBOX.*|MANAGED_.*|CI)
    |CLAUDE_CODE_(?!USE_|OAUTH_|CLIENT_|API_KEY).*|UV_RUN_RECURSION_DEPTH
    |VIRTUAL_ENV_PROMPT|PYTEST_CURRENT_TEST|WEFT_COMMIT_INDEX""",
    flags=re.VERBOSE,
)
_PUBLIC_NAMES = re.compile(
    r"PATH|HOME|USER|LOGNAME|SHELL|LANG|LANGUAGE|TZ|XDG_[A-Z]+_(HOME|DIRS)|CLAUDE_CONFIG_DIR|CODEX_HOME"
    r"|LC_(ALL|COLLATE|CTYPE|MESSAGES|MONETARY|NUMERIC|TIME|ADDRESS|IDENTIFICATION|MEASUREMENT|NAME|PAPER|TELEPHONE)"
)
_SWITCHES = ("", "0", "1", "true", "false")
_SCRYPT_COST = 2**13


@dataclass(frozen=True)
class Fingerprint:
    """What is stored of an environment.

    `public` holds the harmless values, and `private` the hint of each other value. `session` names the variables that
    differ from one terminal to the next. `key_file` is the path of the key for the hints and the digest.
    """

    public: dict[str, str]
    private: dict[str, str]
    session: list[str]
    key_file: str
    salt: str
    digest: str

    def recover(self, offered: Mapping[str, str]) -> tuple[dict[str, str], list[str]]:
        """Rebuild the environment from the variables `offered`. Return it, and the names that are missing or differ."""
        variables = self.public | {name: offered[name] for name in self.session if name in offered}
        try:
            key = Path(self.key_file).read_bytes() + bytes.fromhex(self.salt)
        except OSError:
            return variables, list(self.private)
        found = {name: offered[name] for name in self.private if name in offered}
        if lacking := [n for n, hint in self.private.items() if n not in found or _hint(key, n, found[n]) != hint]:
            return variables | {name: value for name, value in found.items() if name not in lacking}, lacking
        return (variables | found, []) if _digest(key, found) == self.digest else (variables, list(self.private))


def fingerprint(variables: Mapping[str, str]) -> Fingerprint:
    """Compute the fingerprint of `variables`, creating the user's key file on first use."""
    return _fingerprint(frozenset(variables.items()), state_directory() / "environment.key")


@lru_cache(maxsize=1)  # a program may park many runs, and the digest is slow on purpose
def _fingerprint(variables: frozenset[tuple[str, str]], key_file: Path) -> Fingerprint:
    session = sorted(name for name, _ in variables if _is_session_variable(name))
    rest = {name: value for name, value in sorted(variables) if name not in session}
    public = {name: value for name, value in rest.items() if _is_public(name, value)}
    private = {name: value for name, value in rest.items() if name not in public}
    salt = secrets.token_bytes(16)
    key = _read_or_make_key(key_file) + salt
    hints = {name: _hint(key, name, value) for name, value in private.items()}
    return Fingerprint(public, hints, session, str(key_file), salt.hex(), _digest(key, private))


def _is_public(name: str, value: str) -> bool:
    """Return True if the value is safe to store: a standard variable, a switch, or paths that exist on disk."""
    if _PUBLIC_NAMES.fullmatch(name) or value in _SWITCHES:
        return True
    paths = value.split(os.pathsep)
    return not looks_secret(name) and all(path.startswith("/") and os.path.lexists(path) for path in paths)


def _read_or_make_key(path: Path) -> bytes:
    """Return the user's key. If it cannot be stored, return a random one, with which nothing is recognized later."""
    key = secrets.token_bytes(32)
    with suppress(OSError):
        if not path.exists():
            path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            draft = path.with_name(f".key-{secrets.token_hex(6)}")
            draft.touch(mode=0o600)
            draft.write_bytes(key)
            with suppress(FileExistsError):  # of two that race, one wins
                os.link(draft, path)
            draft.unlink()
        return path.read_bytes()
    return key


def _hint(key: bytes, name: str, value: str) -> str:
    return hmac.digest(key, os.fsencode(f"{name}={value}"), "sha256")[:1].hex()


def _digest(key: bytes, variables: Mapping[str, str]) -> str:
    text = json.dumps(variables, sort_keys=True).encode()
    return hashlib.scrypt(text, salt=key, n=_SCRYPT_COST, r=8, p=1, dklen=16).hex()
