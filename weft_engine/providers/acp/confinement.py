"""Puts an agent's whole process in Weft's sandbox, since the protocol does not oblige it to ask before it acts.

The process needs the network and its own login, and its commands must have neither. So the `bash` and the `SHELL` that
it finds are a script, which starts the real shell in a second sandbox within the first.
"""

from __future__ import annotations

import os
import shlex
import shutil
import sys
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from weft_engine import sandbox
from weft_engine.config.deny_rules import DenyRules
from weft_engine.config.files import user_sandbox
from weft_engine.config.sandbox import Sandbox
from weft_engine.config.user_credentials import is_credential
from weft_engine.errors import HaltError
from weft_engine.git.wrapper import Git
from weft_engine.providers.acp.program import Launch, Program
from weft_engine.providers.briefing import SANDBOX_VARIABLES
from weft_engine.providers.credentials import Secrets
from weft_engine.providers.denied_history import HiddenHistory, hidden_history, wefts_copies
from weft_engine.providers.protocol import AgentRequest
from weft_engine.sandbox.policy import Policy, let_in, private_files
from weft_engine.util.variables import environ, trusted_path
from weft_engine.worktrees.slots import outer_folder, private_folder

PYTHON = os.path.realpath(sys.executable)

# A command comes with options such as -c. Without them, this is the interpreter of a script that starts the agent.
_SHELL = """\
#!/bin/sh
case "$1" in -*|"") exec {confined} "$@";; esac
exec {shell} "$@"
"""
_FOR_GIT = {"GIT_OPTIONAL_LOCKS": "0"}
_CACHE = {"XDG_CACHE_HOME": "/tmp/cache"}
_SHELLS = ("bash", "zsh")  # not sh, through which npx starts an agent


@dataclass(frozen=True)
class Plan:
    """How to start an agent for a step. Steps with equal plans can use the same process, one after the other."""

    argv: tuple[str, ...]
    start: Path
    variables: dict[str, str] = field(repr=False)
    # None if the user has turned the sandbox off. The folders of the process are filled in when the process starts.
    policy: Policy | None
    # Whether its commands may run, the variables that they get, and those of the agent's own that they do not.
    shell: bool
    shell_variables: dict[str, str] = field(default_factory=dict)
    own_variables: tuple[str, ...] = ()
    own_paths: tuple[Path, ...] = ()
    history: HiddenHistory | None = None

    def command(self, scratch: Path) -> tuple[list[str], dict[str, str]]:
        """Return the command line and its environment. `scratch` is an empty folder for this process. It blocks."""
        if self.policy is None:
            return list(self.argv), self.variables
        (shells := scratch / "bin").mkdir()
        (unused := scratch / "empty").mkdir()
        policy = replace(self.policy, worktree=unused, private=scratch, outer=unused)
        policy = replace(policy, readable=(*policy.readable, shells))
        variables = dict(self.variables)
        if sandbox.can_nest():
            inner = [*sandbox.offline(policy, self.own_paths), "/usr/bin/env"]
            inner += [f"-u{name}" for name in self.own_variables]
            inner += [f"{name}={value}" for name, value in self.shell_variables.items()]
            for name in _SHELLS:
                if shell := shutil.which(name, path=environ.get("PATH")):
                    script = _SHELL.format(confined=shlex.join([*inner, shell]), shell=shlex.quote(shell))
                    (shells / name).write_bytes(os.fsencode(script))
                    (shells / name).chmod(0o700)
            variables |= {"PATH": os.pathsep.join([str(shells), variables["PATH"]]), "SHELL": str(shells / "bash")}
        return sandbox.command(policy, self.argv, self.start, variables)


def plan_for(program: Program, request: AgentRequest, secrets: Secrets, sockets: Sequence[Path]) -> Plan:
    """Work out how to start `program` for `request`. `sockets` lead to its MCP servers. It blocks.

    Raise `HaltError` if it is missing or cannot be confined.
    """
    name, writes = program.name, request.write is not None
    if not (executable := program.executable()):
        raise HaltError(f"{program.command[0]}, which runs {name}, was not found.", "Install it, then resume the run.")
    if (confined := program.settings.sandbox) and (obstacle := sandbox.obstacle()):
        raise HaltError(
            f"{name} has no sandbox of its own, and Weft's cannot be made: {obstacle}.",
            f"Fix that, or set providers.{name}.sandbox to false in your config. Then resume the run.",
        )
    # Only the programs that Weft knows are sure to use the second sandbox, so a reader on any other gets no shell.
    shell = (sandbox.can_nest() and (program.known or writes)) if confined else writes
    launch = program.launch(request, shell=shell)
    argv, start = (executable, *program.command[1:], *launch.arguments), Path(os.path.realpath(request.start))
    plan = Plan(argv, start, launch.variables | {"PWD": str(start)}, None, shell, request.environment | _FOR_GIT)
    if confined:
        return _confined(plan, program, request, secrets, replace(launch, writable=(*launch.writable, *sockets)))
    if in_project := [path for path in launch.hidden if path.is_relative_to(os.path.realpath(request.cwd))]:
        raise HaltError(
            f"Without the sandbox, {name} would start what is in {in_project[0]}.",
            f"Remove providers.{name}.sandbox from your config, or use another provider. Then resume the run.",
        )
    withheld = set(request.hidden).difference(program.account().variables, launch.keys)
    inherited = {key: value for key, value in environ.items() if key not in withheld}
    return replace(plan, variables=inherited | plan.shell_variables | plan.variables)


def _confined(plan: Plan, program: Program, request: AgentRequest, secrets: Secrets, launch: Launch) -> Plan:
    """Return `plan` with the sandbox's policy, and with the variables that the agent and its commands get there."""
    denied, settings = request.deny_rules(), program.settings
    keys = (*settings.env, *launch.keys, *filter(None, [settings.api_key_env]))
    proxies = (name for name in environ if name.lower().endswith("_proxy"))
    own = Sandbox(True, settings.write, (*keys, *program.account().variables, *proxies)).resolved(denied.project)
    general = user_sandbox().resolved(denied.project)
    for path in map(Path, (own | general).write):
        if not path.exists():
            path.mkdir(parents=True)
    launch = replace(launch, writable=(*launch.writable, *map(Path, own.write)))
    variables = let_in(environ, own | general, (secrets + Secrets(request.hidden)).set_variables())
    # The agent's own process must not run programs from the worktree, which its commands may have written.
    search = variables.get("PATH", os.defpath)
    variables["PATH"] = trusted_path(variables)
    variables |= ({} if program.known else plan.shell_variables) | plan.variables
    history = hidden_history(denied)
    opened = _real(map(Path, general.write))
    return replace(
        plan,
        variables=variables,
        policy=_policy(denied, launch, secrets, history, opened, writes=request.write is not None),
        shell_variables={"PATH": search} | plan.shell_variables | SANDBOX_VARIABLES | _CACHE,
        own_variables=(*keys, *(name for name, value in variables.items() if is_credential(name, value))),
        own_paths=tuple(p for p in _real((*launch.readable, *launch.writable)) if not plan.start.is_relative_to(p)),
        history=history,
    )


def _real(paths: Iterable[Path]) -> list[Path]:
    return list(dict.fromkeys(path.resolve() for path in paths if path.exists()))


def _policy(
    denied: DenyRules,
    launch: Launch,
    secrets: Secrets,
    history: HiddenHistory | None,
    opened: list[Path],
    *,
    writes: bool,
) -> Policy:
    """Return what the process may reach. `opened` are the paths that the user lets all sandboxed programs write."""
    tree, git_dir = denied.copy, denied.project / ".git"
    if git_dir.exists():
        git_dir = Git(denied.project).common_directory().resolve()
    private, redacted = private_files(git_dir / "weft", git_dir, secrets.existing_files())
    own = _real((*launch.readable, *launch.writable))
    hidden = [path for path in private if path not in own]
    hidden += [*denied.existing("Read"), *_real(launch.hidden), *(history.folders if history else ())]
    readable = [denied.project, git_dir, private_folder(tree), outer_folder(tree), Path(PYTHON), *launch.readable]
    if tree != denied.project and not history:  # git in a worktree borrows the objects in Weft's store
        readable.append(git_dir / "weft" / "raw.git" / "objects")
        hidden += wefts_copies(denied)
    readable += [tree / ".git", *denied.locked()] if writes else [tree]
    # What the user lets commands write is no way into the checkout for an agent.
    wider = [path for path in (*_real(launch.writable), *opened) if not path.is_relative_to(denied.project)]
    return Policy(
        tree,
        Path(),
        tree,
        readable=tuple(path for path in _real(readable) if path not in wider and not (writes and path == tree)),
        writable=(*wider, *[tree] * writes),
        hidden=tuple(hidden),
        redacted=redacted,
        network=True,
        installs=False,
        nests=True,
    )
