"""What Weft knows about an ACP agent besides the protocol: its login, and how to start it with nothing else.

`Program` holds for any agent. `gemini.py` and `opencode.py` have the switches and quirks of those two.
"""

from __future__ import annotations

import shutil
from dataclasses import dataclass, field
from pathlib import Path

from weft_engine.config.sandbox import in_home
from weft_engine.config.settings import ProviderSettings
from weft_engine.providers.credentials import Billing, Secrets
from weft_engine.providers.protocol import Account, AgentRequest, Capability
from weft_engine.util.variables import trusted_path
from weft_engine.values.budgets import Usage


@dataclass(frozen=True)
class Launch:
    """What a program needs for one step: more `arguments` and `variables`, and some paths."""

    arguments: tuple[str, ...] = ()
    variables: dict[str, str] = field(default_factory=dict, repr=False)
    # The variables with credentials that it gets besides those of its account.
    keys: tuple[str, ...] = ()
    # Its login and state. Its shell sees neither.
    readable: tuple[Path, ...] = ()
    writable: tuple[Path, ...] = ()
    # Where it would load hooks or plugins from, whatever it is told. It cannot start unless they are hidden.
    hidden: tuple[Path, ...] = ()


class Program:
    """The agent that the user's config calls `name`, and that `command` starts."""

    capabilities: frozenset[Capability] = frozenset({"session_fork", "tools", "media", "cwd"})
    # Whether Weft has turned off its hooks, plugins and servers, and knows that it finds its shell by PATH or SHELL.
    known = False
    # Whether `launch` passes the step's model, which is otherwise set as an option of the session.
    takes_model = False
    # The file in which projects keep instructions for this program alone.
    instruction_files: tuple[str, ...] = ()
    # Whose list prices apply to its tokens, and the model to assume until it has named one.
    price_list: str | None = None
    usual_model: str | None = None
    reports_dollars = False
    # Where its reports depart from the protocol: its `used` is one whole request, its reply counts only the last
    # request, or its output tokens leave out its thoughts.
    reports_each_request = False
    reports_last_request = False
    thoughts_apart = False
    # Whether a cancel during a request makes it forget the whole turn, which a kill does not.
    forgets_on_cancel = False
    # Whether a fork works in the folder of its original, whichever it is given.
    forks_in_place = False

    def __init__(self, name: str, command: tuple[str, ...], settings: ProviderSettings) -> None:
        self.name = name
        self.command = command
        self.settings = settings

    def executable(self) -> str | None:
        """Find the program, or return None. A relative path counts for nothing, since it would lead into a project."""
        word = str(in_home(self.command[0]))
        found = shutil.which(word, path=trusted_path())
        return found if found and found.startswith("/") else None

    def account(self) -> Account:
        """Describe its login."""
        login = f"Log in to {self.name}, and list its folders and keys as `write` and `env` of providers.{self.name}."
        return Account(self.name, self.settings.env, login=login)

    def is_set_up(self) -> bool:
        """Return whether its own files show a login."""
        return False

    def billing(self) -> Billing:
        """Return which kind of account pays."""
        return Billing("unknown", f"the login of {self.name}")

    def secrets(self) -> Secrets:
        """Return what of its login other agents and commands must not see."""
        return Secrets(self.settings.env)

    def launch(self, request: AgentRequest, *, shell: bool) -> Launch:
        """Prepare it for a step, in which it has a `shell` or not. It blocks."""
        return Launch()

    def totals(self, session: str) -> Usage | None:
        """Return what a session has used so far, if the program keeps that where Weft can read it."""
        return None
