"""Chooses which of the user's and the project's settings a step's Claude Code gets.

It is started with no settings files, since they can start programs and widen what an agent may do. Only the keys listed
here are passed to it, so a key that a later release adds is left out. It loads managed settings by itself.
"""

from __future__ import annotations

import glob
import json
import re
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from weft_engine.config.clients import SettingsFile, claude_settings
from weft_engine.config.deny_rules import PATH_RULE, Access, DenyRules, Pattern
from weft_engine.errors import HaltError
from weft_engine.providers.claude.key_helper import reporting
from weft_engine.providers.denied_history import hidden_history, journals
from weft_engine.util.json_data import Json, JsonObject


def _text(value: Json) -> bool:
    return isinstance(value, str)


def _switch(value: Json) -> bool:
    return isinstance(value, bool)


def _effort(value: Json) -> bool:
    return value in ("low", "medium", "high", "xhigh", "max")


def _texts(value: Json) -> bool:
    return isinstance(value, list) and all(map(_text, value))


# Each key has a check for its value, because one bad value makes Claude Code silently drop all the settings that it is
# passed, deny rules included. These keys only tune the model, so a project may set them too.
_PREFERENCES: dict[str, Callable[[Json], bool]] = {
    **dict.fromkeys(("model", "language"), _text),
    **dict.fromkeys(("effortLevel", "maxEffortLevel"), _effort),
    **dict.fromkeys(("alwaysThinkingEnabled", "respectGitignore", "includeGitInstructions"), _switch),
}
_HELPERS = ("apiKeyHelper", "awsAuthRefresh", "awsCredentialExport", "gcpAuthRefresh", "proxyAuthHelper")
# These keys run a command, choose the account, or have effects beyond the step, so only the user may set them.
_USER_ONLY: dict[str, Callable[[Json], bool]] = {
    **dict.fromkeys((*_HELPERS, "otelHeadersHelper", "forceLoginOrgUUID"), _text),
    **dict.fromkeys(("availableModels", "fallbackModel"), _texts),
    "forceLoginMethod": lambda value: value in ("claudeai", "console"),
    "modelOverrides": lambda value: isinstance(value, dict) and all(map(_text, value.values())),
    "cleanupPeriodDays": lambda value: type(value) is int and value > 0,  # or its default would delete older sessions
}
_LISTING_COMMANDS = ("ls", "wc", "git ls-files", "git rev-parse", "git merge-base", "git branch")
_HISTORY_COMMANDS = ("git status", "git diff", "git log", "git show", "git blame")
_CHOOSES_THE_BILL = re.compile(r'"(model|env|apiKeyHelper)"')
_ACCOUNT_VARIABLE = re.compile(r"ANTHROPIC_(API_KEY|AUTH_TOKEN|\w*BASE_URL)|CLAUDE_CODE_(USE_\w+|OAUTH_TOKEN)")


def variables(files: list[SettingsFile]) -> dict[str, str]:
    """Return the `env` of the user's and the managed settings. In Claude Code, it overrides the shell's variables."""
    given = [item for file in files if file.scope != "project" for item in file.table("env").items()]
    texts = {name: value if isinstance(value, str) else json.dumps(value) for name, value in given if value is not None}
    return {name: text for name, text in texts.items() if name and "=" not in name and "\0" not in name + text}


class Settings:
    """The Claude Code settings for one step, filtered from the user's and the project's files."""

    def __init__(self, denied: DenyRules, *, at_root: bool = True) -> None:
        self._at_root = at_root
        self.denied = denied
        self._files = claude_settings(denied.project)
        for file in self._files:
            if file.problem and file.scope != "project" and _CHOOSES_THE_BILL.search(file.text):
                raise HaltError(
                    f"{file.path} cannot be parsed, so its model or login would not be used: {file.problem}.",
                    "Correct the file, then resume the run.",
                )
        self.variables = variables(self._files)

    def passed_on(self, readable: list[Path], allowed: Sequence[str] = (), denied: Sequence[str] = ()) -> JsonObject:
        """Return the value for `--settings`, which holds no secret.

        The agent may also read the folders `readable`. `allowed` and `denied` are further permission rules.
        """
        chosen: JsonObject = {}
        for file in (file for file in self._files if file.scope != "managed"):
            checks = _PREFERENCES | (_USER_ONLY if file.scope == "user" else {})
            chosen |= {key: file.get(key) for key, fits in checks.items() if fits(file.get(key))}
            for model in file.table("modelSettings"):
                given = file.table("modelSettings", model)
                efforts = {key: given[key] for key in ("effortLevel", "maxEffortLevel") if _effort(given.get(key))}
                chosen.setdefault("modelSettings", {}).setdefault(model, {}).update(efforts)
        if helper := chosen.get("apiKeyHelper"):
            chosen["apiKeyHelper"] = reporting(helper)
        allow = [_format_rule("Read", (*map(glob.escape, folder.parts[1:]), "**")) for folder in readable]
        return chosen | {"permissions": {"allow": [*allow, *allowed], "deny": [*dict.fromkeys(self._deny()), *denied]}}

    def caveats(self) -> Iterator[str]:
        """Yield a caveat for each file that cannot be parsed, and each project file that tried to choose the login."""
        for file in (file for file in self._files if file.problem):
            yield f"{file.path} was not used, because it cannot be parsed: {file.problem}."
        for file in (file for file in self._files if file.scope == "project"):
            names = [*filter(file.get, _HELPERS), *filter(_ACCOUNT_VARIABLE.fullmatch, file.table("env"))]
            if names:
                yield (
                    f"{', '.join(names)} in .claude/{file.path.name} was not used, because a repository may not "
                    "choose the login or the endpoint. To use it, set it in your own settings.json or your shell."
                )

    def safe_commands(self) -> list[str] | None:
        """Return the commands that cannot print a denied file, or None if no denied file exists. This blocks.

        Claude Code applies a rule only to the paths in a command, so `grep -r`, `cat *` and `git diff` get past it.
        """
        if hidden_history(self.denied):
            return [*_LISTING_COMMANDS]
        present = any(path.is_relative_to(self.denied.copy) for path in self.denied.existing("Read"))
        return [*_LISTING_COMMANDS, *_HISTORY_COMMANDS] if present else None

    def _deny(self) -> Iterator[str]:
        """Yield the deny rules of all settings files as one list.

        In one list, a file's `!` exception would cancel another file's rules. So only the first file with exceptions
        keeps them, and the other files' rules are made absolute, which exceptions do not affect. A relative rule counts
        from where Claude Code starts, so all are made absolute unless that is the root.
        """
        for file in (*self._files, *self.denied.folder_settings):
            yield from (rule for rule in file.strings("permissions", "deny") if not PATH_RULE.fullmatch(rule))
            yield from (rule for rule in file.strings("permissions", "ask") if re.match(r"Bash\(\w", rule))
        denied = self.denied
        if runs := journals(denied):
            yield _format_rule("Read", (*map(glob.escape, runs.parts[1:]), "**"))
        keeps = next((rule.source for rule in denied.rules if rule.excepts and not rule.folder), None)
        for rule in denied.rules:
            patterns = [] if rule.excepts else [rule.pattern, *denied.within(rule, denied.copy)]
            if rule.relative and rule.source == keeps and self._at_root and not rule.folder:
                yield rule.written
                patterns = [] if denied.copy == denied.project else patterns[:1]
            patterns += [] if rule.excepts else denied.in_nested_checkouts(rule)
            yield from (_format_rule(rule.access, pattern) for pattern in patterns)


def _format_rule(access: Access, pattern: Pattern) -> str:
    return "{}(//{})".format(access, re.sub(r"[\\()]", r"\\\g<0>", "/".join(pattern) or "**"))
