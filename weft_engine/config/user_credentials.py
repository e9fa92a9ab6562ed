"""The files and variables in which users usually keep credentials. Sandboxes hide them from commands and agents."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from weft_engine.config.places import user_directory
from weft_engine.config.sandbox import in_home
from weft_engine.util.variables import environ

# Files and folders that hold credentials, and nothing that a build needs. Each is in the home directory, unless it
# starts with a variable. Those count only if the variable is set.
_PRIVATE = [
    ".ssh",
    ".gnupg",
    "$GNUPGHOME",
    ".netrc",
    "$NETRC",
    ".git-credentials",
    ".password-store",
    ".local/share/keyrings",
    ".local/share/kwalletd",
    ".aws",
    "$AWS_SHARED_CREDENTIALS_FILE",
    "$AWS_WEB_IDENTITY_TOKEN_FILE",
    ".azure",
    "$AZURE_CONFIG_DIR",
    ".oci",
    ".boto",
    ".s3cfg",
    "$CLOUDSDK_CONFIG",
    "$GOOGLE_APPLICATION_CREDENTIALS",
    ".kube",
    "$KUBECONFIG",
    ".docker/config.json",
    "$DOCKER_CONFIG/config.json",
    ".vault-token",
    ".terraformrc",
    ".terraform.d/credentials.tfrc.json",
    ".pulumi/credentials.json",
    ".fly/config.yml",
    ".wrangler",
    ".pypirc",
    ".cargo/credentials",
    ".cargo/credentials.toml",
    "$CARGO_HOME/credentials",
    "$CARGO_HOME/credentials.toml",
    ".gem/credentials",
    ".composer/auth.json",
    ".cache/huggingface/token",
    "$HF_HOME/token",
    ".local/share/uv/credentials",
    ".pgpass",
    ".my.cnf",
    ".claude.json",
    "$CLAUDE_CONFIG_DIR/.claude.json",
    ".claude/.credentials.json",
    ".codex/auth.json",
    ".gemini/oauth_creds.json",
    ".gemini/gemini-credentials.json",
    ".gemini/mcp-oauth-tokens.json",
    ".gemini/.env",
    "$GEMINI_CLI_HOME/.gemini",
    ".local/share/opencode",
    "$XDG_DATA_HOME/opencode",
    "$GH_CONFIG_DIR",
    ".Xauthority",
    "$XAUTHORITY",
    ".bash_history",
    ".zsh_history",
    ".python_history",
    ".psql_history",
    ".mysql_history",
    ".local/share/fish/fish_history",
    ".mozilla",
    "Library/Keychains",
    "Library/Cookies",
]
# The same in ~/.config, and in XDG_CONFIG_HOME.
_PRIVATE_CONFIG = [
    "gh",
    "hub",
    "glab-cli",
    "git/credentials",
    "gcloud",
    "doctl",
    "op",
    "rclone",
    "sops",
    "containers/auth.json",
    "helm/registry",
    "stripe",
    "github-copilot",
    "opencode",
    "pypoetry/auth.toml",
    "composer/auth.json",
    "google-chrome",
    "chromium",
    "BraveSoftware",
]
# Settings that tools need, and to which many users add a token.
_SETTINGS = [
    ".npmrc",
    "$NPM_CONFIG_USERCONFIG",
    ".yarnrc",
    ".yarnrc.yml",
    ".bunfig.toml",
    ".config/pip/pip.conf",
    ".pip/pip.conf",
    ".config/uv/uv.toml",
    ".cargo/config.toml",
    "$CARGO_HOME/config.toml",
    ".config/go/env",
    ".bundle/config",
    ".m2/settings.xml",
    ".gradle/gradle.properties",
    ".bashrc",
    ".bash_profile",
    ".profile",
    ".zshrc",
    ".zshenv",
    ".zprofile",
    ".config/fish/config.fish",
    ".env",
    ".envrc",
    ".codex/config.toml",
]
_GIT_SETTINGS = (".gitconfig", ".config/git/config")

_URL_WITH_LOGIN = r"://[^/\s:@]*:[^/\s@]+@|https?://[^/\s@]+@"
_NAME = re.compile(
    r"KEY|SECRET|TOKEN(?!IZER)|PASSW|PASSPHRASE|CREDENTIAL|_HEADERS|WEBHOOK|COOKIE|AUTH(?!OR_)|_(PASS|PWD|PAT|DSN|JWT)$",
    re.IGNORECASE,
)
_LINE = re.compile(
    rf"""{_URL_WITH_LOGIN}|(token|secret|password|passphrase|_auth|authident|(api|access|_)key|extraheader)\w*["']?\s*[=:>"]""",
    re.IGNORECASE,
)


def is_credential(name: str, value: str) -> bool:
    """Whether a variable is named like a credential, or holds a URL with a login."""
    if name.startswith("GIT_CONFIG_"):  # git fails if one of the numbered ones is missing, so they go together
        settings = (f"{text}=" for each, text in environ.items() if each.startswith("GIT_CONFIG_"))
        return name not in ("GIT_CONFIG_GLOBAL", "GIT_CONFIG_SYSTEM", "GIT_CONFIG_NOSYSTEM") and any(
            map(_LINE.search, settings)
        )
    is_proxy = name.lower().endswith("_proxy")  # its address may have no scheme
    return bool(_NAME.search(name) or re.search(_URL_WITH_LOGIN, value) or (is_proxy and "@" in value))


def private_paths() -> list[Path]:
    """The files and folders with credentials that exist now, with links resolved. Weft's own config is one."""
    in_config = (f"{folder}/{name}" for folder in (".config", "$XDG_CONFIG_HOME") for name in _PRIVATE_CONFIG)
    return list(dict.fromkeys(_existing([*_PRIVATE, *in_config, str(user_directory() / "config.json")])))


def settings_with_credentials() -> dict[Path, bytes]:
    """Return each of the user's settings files that holds a credential, with its content less those lines."""
    return _without_credentials(_SETTINGS)


def git_settings_with_credentials(git_dir: Path) -> dict[Path, bytes]:
    """Return each git config file that holds a credential, with its content less those lines.

    That covers the user's files and the one in `git_dir`. They cannot simply be denied, or git would not start.
    """
    return _without_credentials([*_GIT_SETTINGS, str(git_dir / "config")])


def _without_credentials(names: list[str]) -> dict[Path, bytes]:
    found = {}
    for path in filter(Path.is_file, _existing(names)):
        with suppress(OSError):
            lines = os.fsdecode(path.read_bytes()).splitlines(keepends=True)
            if len(rest := [line for line in lines if not _LINE.search(line)]) < len(lines):
                found[path] = os.fsencode("".join(rest))
    return found


def _existing(names: list[str]) -> Iterator[Path]:
    home = in_home("~")
    for name in names:
        variable, _, rest = name[1:].partition("/")
        listed = environ.get(variable, "").split(os.pathsep)
        for path in [Path(each, rest) for each in listed if each.startswith("/")] if name[0] == "$" else [home / name]:
            # A variable may be set to /dev/null, or to the home directory itself.
            if (os.path.isfile(path) or os.path.isdir(path)) and not home.is_relative_to(path):  # noqa: PTH112, PTH113
                yield Path(os.path.realpath(path))
