"""Finds the GitHub repository behind a git remote, its API, and the token that may be sent there.

A token goes only to the host of one of the repository's own remotes. Even then, one from a variable goes only to a host
that is known to be GitHub, since a remote may as well be on GitLab.
"""

from __future__ import annotations

import re
import subprocess
from contextlib import suppress
from dataclasses import dataclass
from urllib.parse import urlsplit

from weft_engine.errors import StepError, UsageError
from weft_engine.git.wrapper import Git
from weft_engine.util.variables import environ

_USUAL_TOKENS = ("GH_TOKEN", "GITHUB_TOKEN")
_ENTERPRISE_TOKENS = ("GH_ENTERPRISE_TOKEN", "GITHUB_ENTERPRISE_TOKEN")
TOKEN_VARIABLES = (*_ENTERPRISE_TOKENS, *_USUAL_TOKENS)

_LOOPBACK = ("127.0.0.1", "localhost")
# In a clone of a fork, pull requests are on `upstream`.
_PREFERRED = ("upstream", "github", "origin")
_PATH = r"(?P<owner>\w[\w.-]*)/(?P<name>[\w.-]+?)"
_REMOTE = re.compile(
    r"(?:(?P<scheme>https?|ssh|git)://(?:[^/]*@)?(?P<host>\w[\w.-]*)(?P<port>:\d+)?/"
    rf"|(?:[^/@]+@)?(?P<ssh_host>\w[\w.-]*):/?){_PATH}(?:\.git)?/?"
)
_LINK = re.compile(rf"(?:https?://)?(?:www\.)?(?P<host>[\w.-]+)(?::\d+)?/{_PATH}/pull/(?P<number>\d+)(?:[/?#].*)?")


@dataclass(frozen=True)
class Repository:
    """A repository on GitHub, which the git remote `remote` leads to. `site` is its host's address on the web."""

    remote: str
    site: str
    owner: str
    name: str

    @property
    def host(self) -> str:
        return urlsplit(self.site).hostname or ""

    @property
    def address(self) -> str:
        """Its "host/owner/name" in lower case, by which steps name it."""
        return f"{self.host}/{self}".lower()

    @property
    def api(self) -> str:
        """The address of its host's REST API. `GITHUB_API_URL` counts only if it is on that host or this machine."""
        given = environ.get("GITHUB_API_URL", "").strip().rstrip("/")
        if urlsplit(given).hostname in (self.host, f"api.{self.host}", *_LOOPBACK):
            return given
        return f"https://api.{self.host}" if _is_cloud(self.host) else f"{self.site}/api/v3"

    def __str__(self) -> str:
        return f"{self.owner}/{self.name}"


def parse_pull_request(given: object) -> tuple[str | None, int]:
    """Return the "host/owner/name" that a pull request's number or link names, if any, and its number."""
    text = str(given).strip()
    if link := _LINK.fullmatch(text):
        return f"{link['host']}/{link['owner']}/{link['name']}".lower(), int(link["number"])
    if re.fullmatch(r"#?[1-9][0-9]{0,9}", text):
        return None, int(text.removeprefix("#"))
    raise UsageError(f"{given!r:.80} names no pull request.", "Give its number, or a link that ends like /pull/12.")


def find_repository(git: Git, *, named: str | None = None, remote: str | None = None) -> Repository:
    """Return the repository that is `named` or that `remote` leads to, or else the one that gets pull requests."""
    rows = git.text("config", "--get-regexp", r"^remote\..*\.(url|gh-resolved)$", ok_codes=(0, 1)).splitlines()
    settings = {key.removeprefix("remote."): value for key, _, value in (row.partition(" ") for row in reversed(rows))}
    names = sorted(key.removesuffix(".url") for key in settings if key.endswith(".url"))
    chosen = [name for name in names if settings.get(f"{name}.gh-resolved") == "base"]  # by `gh repo set-default`
    ordered = [name for name in dict.fromkeys([*chosen, *_PREFERRED, *names]) if name in names]
    found = [each for name in ordered if remote in (None, name) and (each := _repository_of(git, name, settings))]
    for each in sorted(found, key=lambda each: not _is_known(each.host)):
        if named in (None, each.address):
            return each
    if named:
        raise StepError(f"No remote of this repository leads to {named}.", "Work in a clone of it, or add the remote.")
    which = f"The remote {remote} does not lead" if remote else "No remote of this repository leads"
    raise StepError(f"{which} to GitHub.", "`git remote -v` should show a URL like https://github.com/OWNER/NAME.")


def token_for(repository: Repository) -> str | None:
    """Return the token for a repository's host: from the run's variables, or else from the login of `gh`."""
    host = repository.host
    for name in (_USUAL_TOKENS if _is_cloud(host) else TOKEN_VARIABLES) if _is_known(host) else ():
        if token := environ.get(name, "").strip():
            return token
    return _output_of("gh", "auth", "token", "--hostname", urlsplit(repository.site).netloc).strip() or None


def _repository_of(git: Git, remote: str, settings: dict[str, str]) -> Repository | None:
    """Parse a remote's URL as it is written, since `insteadOf` may lead to a mirror. Expand it only if that fails."""
    found = _REMOTE.fullmatch(settings[f"{remote}.url"])
    if not (found and "." in (found["host"] or found["ssh_host"])):
        found = _REMOTE.fullmatch(git.line("remote", "get-url", "--", remote))
    if not found:
        return None
    host, on_the_web = (found["host"] or found["ssh_host"]).lower(), found["scheme"] in ("http", "https")
    if not (on_the_web or _is_known(host)) and (
        real := re.search(r"(?m)^hostname (\S+)", _output_of("ssh", "-G", host))
    ):
        host = real[1]  # it was an alias in the user's ssh config
    host = "github.com" if host in ("ssh.github.com", "www.github.com") else host
    scheme = "http" if found["scheme"] == "http" and host in _LOOPBACK else "https"
    return Repository(
        remote, f"{scheme}://{host}{found['port'] or '' if on_the_web else ''}", *found.group("owner", "name")
    )


def _is_cloud(host: str) -> bool:
    return host == "github.com" or host.endswith(".ghe.com")


def _is_known(host: str) -> bool:
    named = (f"//{environ.get('GH_HOST', '').strip()}", environ.get("GITHUB_API_URL", "").strip())
    return _is_cloud(host) or host in (*_LOOPBACK, *(urlsplit(address).hostname for address in named))


def _output_of(*argv: str) -> str:
    """Return what a program prints, or "" if it fails. It gets no token, which `gh` would give out for any host."""
    variables = {name: value for name, value in environ.items() if name not in TOKEN_VARIABLES}
    with suppress(OSError, subprocess.SubprocessError):
        return subprocess.check_output(
            argv, stdin=subprocess.DEVNULL, stderr=subprocess.DEVNULL, env=variables, text=True, timeout=60
        )
    return ""
