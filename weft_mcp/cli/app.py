"""The `weft` command. Each command's module is imported only when it is called."""

from __future__ import annotations

import io
import os
import sys
from functools import partial
from typing import Literal, NoReturn

import anyio
from cyclopts import App, CycloptsError, Group

from weft_engine.errors import WeftError
from weft_mcp.cli.advice import IN_A_SHELL

_BAD_CALL = 2
# As a shell reports SIGINT and SIGPIPE.
_INTERRUPTED, _PIPE_CLOSED = 130, 141
_DRIVE, _READ, _WRITE, _KEEP, _SET_UP = (
    Group(name, sort_key=place) for place, name in enumerate(["Run", "Read", "Write", "Keep", "Set up"])
)


def _version() -> str:
    from importlib.metadata import version

    return version("weft-mcp")


def _examples(*lines: str) -> str:
    return "  \n".join(["**Examples**", *(f"`weft {line}`" for line in lines)])


app = App(
    name="weft",
    help="Durable multi-agent coding workflows. `weft-mcp` with no arguments serves MCP on stdio.",
    help_epilogue="Exit codes: 0 done, 1 run failed, 2 bad call, 3 waiting, 4 complete but not ok.",
    version=_version,
)


def main() -> NoReturn:
    """Run the command in `sys.argv`, and exit with its code. Weft's errors are printed without a traceback."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        try:
            app(sys.argv[1:], print_error=False, exit_on_error=False)
        finally:
            sys.stdout.flush()
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # Python flushes once more as it exits
        sys.exit(_PIPE_CLOSED)
    except KeyboardInterrupt:
        sys.exit(_INTERRUPTED)
    except CycloptsError as error:
        _refuse(f"{error}\nSee `{' '.join(['weft', *(error.command_chain or ())])} --help`.")
    except (WeftError, OSError) as error:
        _refuse(IN_A_SHELL.explain(error))
    sys.exit(0)


def _refuse(message: str) -> NoReturn:
    from weft_engine.util.markdown import visible

    print(f"weft: {visible(message)}", file=sys.stderr)
    sys.exit(_BAD_CALL)


@app.command
def demo(*, keep: bool = False) -> int:
    """Watch a run in a scratch repository, with scripted agents. It needs no key.

    Parameters
    ----------
    keep
        Leave the scratch repository in place.
    """
    from weft_mcp.cli.demo import run_demo
    from weft_mcp.cli.outcome import exit_code

    try:
        return exit_code(anyio.run(partial(run_demo, keep=keep)))
    except* EOFError:
        raise WeftError("No answer was sent: the input ended.") from None


@app.command(help_epilogue=_examples("completion bash >> ~/.bashrc", "completion zsh > ~/.zfunc/_weft"))
def completion(shell: Literal["bash", "zsh", "fish"], /) -> None:
    """Print a shell's completion script."""
    print(app.generate_completion(shell=shell))


def add_ui(target: str) -> None:
    """Add `weft ui`. It belongs to another host, which this one may not import, so the entry point passes its path."""
    summary, examples = "Serve the browser manager and the HTTP API.", _examples("ui", "ui --port 0 --no-open")
    app.command(target, "ui", alias=None, help=summary, group=_READ, help_epilogue=examples)


def _add(target: str, group: Group, summary: str, *examples: str, **options: object) -> None:
    path, name = f"weft_mcp.cli.{target}", target.partition(":")[2]
    if examples:
        options["help_epilogue"] = _examples(*examples)
    app.command(path, name, alias=None, help=summary, group=group, **options)


_add(
    "running:run",
    _DRIVE,
    "Start a workflow, and stay until it ends or waits.",
    "run review --base main --watch",
    """run review --input '{"base": "main"}' --budget '$5' --json""",
    "run review --help",
    help_flags=[],
    usage="weft run [WORKFLOW] [--FIELD VALUE]... [OPTIONS]",
)
_add(
    "running:resume",
    _DRIVE,
    "Continue a run with today's code. Finished steps are kept.",
    "resume last --watch",
    "resume last --rerun 'review:*' --fork",
)
_add("running:replay", _DRIVE, "Show what a resume would run again, and why.", "replay last --dry")
_add(
    "answering:answer",
    _DRIVE,
    "Answer a run's request, as a person.",
    "answer last",
    """answer last h1 '{"approved": true}'""",
)
_add("answering:signal", _DRIVE, "Send a run a signal.", """signal last deployed '{"version": "1.2"}'""")
_add("steering:say", _DRIVE, "Tell a running agent something.", "say last fix:app.py 'Leave the tests alone'")
_add("steering:skip", _DRIVE, "Stop one step and count it as failed. What it wrote is kept.", "skip last fix:app.py")
_add("steering:retry", _DRIVE, "Start one step again. What it wrote is kept.", "retry last fix:app.py")
_add("steering:pause", _DRIVE, "Park a run until it is resumed.", "pause last")
_add("steering:undo", _DRIVE, "Take what a run landed back out of your files.", "undo last", "undo last fix:app.py")
_add("running:cancel", _DRIVE, "Stop a run. It stays resumable.", "cancel last")
_add("reading:ls", _READ, "List runs, newest first, and workflows.", "ls --status open", "ls --workflow review --json")
_add("reading:status", _READ, "Show a run's tree, live at a terminal.", "status", "status last --no-watch")
_add("reading:report", _READ, "Print a run's report, tree, output or patches.", "report", "report last --section patch")
_add("reading:explain", _READ, "Show a step's prompt, route, attempts, output and cost.", "explain last review:app.py")
_add("reading:diff", _READ, "Compare two runs, step by step.", "diff r-1k4f last")
_add("setting_up:init", _SET_UP, "Register Weft with your agents and editors.", "init", "init --client codex --dry-run")
_add("setting_up:doctor", _SET_UP, "Check git, config, sandbox and logins.", "doctor", "doctor --json")
_add(
    "setting_up:skill",
    _SET_UP,
    "Write a skill that teaches agents Weft.",
    "skill",
    "skill --user --client claude",
)
_add(
    "authoring:new",
    _WRITE,
    "Start a workflow, with a test that passes.",
    "new explain",
    "new security-review --template review",
)
_add(
    "authoring:check",
    _WRITE,
    "Find mistakes in workflows before anything is paid.",
    "check",
    "check triage drafts/audit.py --no-types",
)
_add(
    "worker:worker",
    _DRIVE,
    "Run other machines' steps here, until stopped.",
    "worker farm",
    "worker farm --store s3://bucket/weft --temporal temporal.example.org:7233",
)
_add("schedule:schedule", _KEEP, "Run workflows at set times.")
_add("task:task", _KEEP, "Read and edit the tasks that workflows keep.")
_add("gc:gc", _KEEP, "Remove old finished runs, their pins, and idle worktrees.")
