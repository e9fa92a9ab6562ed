"""New files from templates: a workflow with its test for `weft new`, and a repository for `weft demo`."""

from __future__ import annotations

import builtins
import keyword
import os
import re
from dataclasses import dataclass
from pathlib import Path
from string import Template
from typing import Literal

from weft_engine.config.places import Places
from weft_engine.errors import UsageError
from weft_engine.git.wrapper import Git
from weft_engine.loading.registry import Registry

TemplateName = Literal["simple", "review", "task"]

_TEMPLATES = Path(__file__).with_name("templates")
_NAME = re.compile(r"[a-z][a-z0-9_-]{0,63}")


@dataclass(frozen=True)
class Scaffold:
    """The files that were made. `hides` is the user's or built-in workflow that had this name until now."""

    workflow: Path
    test: Path
    hides: Path | None


def scaffold(places: Places, name: str, template: TemplateName) -> Scaffold:
    """Write a new workflow and its test. No existing file is replaced."""
    if not _NAME.fullmatch(name):
        raise UsageError(
            f"{name!r:.80} cannot name a workflow.",
            "Use up to 64 lower-case letters, digits, - and _, starting with a letter, as in triage-bugs.",
        )
    try:
        earlier = Registry(places).by_name(name)
    except UsageError:
        earlier = None
    identifier = name.replace("-", "_")
    workflow, test = places.workflows / f"{name}.py", places.workflows.with_name("tests") / f"test_{identifier}.py"
    for path in (workflow, test, *([earlier] if earlier and earlier.parent == places.workflows else [])):
        if os.path.lexists(path):
            raise UsageError(f"{path} exists already.", "Choose another name, or remove it.")
    code, test_code = ((_TEMPLATES / f"{stem}.py.txt").read_text() for stem in (template, f"test_{template}"))
    # The function must not take a name that the template needs for something else.
    taken = {*keyword.kwlist, *dir(builtins), "workflow"}
    values = {"name": name, "function": "main" if identifier in taken else identifier}
    _create({workflow: Template(code).substitute(values), test: Template(test_code).substitute(values)})
    return Scaffold(workflow, test, earlier)


def start_repository(root: Path, message: str, identity: dict[str, str]) -> None:
    """Make `root` a git repository whose one commit has all of its files. The user's git config is not read.

    `identity` holds git's environment variables for the author and the committer.
    """
    for command in (["init", "--initial-branch=main"], ["add", "."], ["commit", "-m", message]):
        Git(root).run(*command, env={"GIT_CONFIG_GLOBAL": os.devnull, **identity})


def _create(files: dict[Path, str]) -> None:
    """Create all of the files, or none of them."""
    made = []
    try:
        for path, text in files.items():
            path.parent.mkdir(parents=True, exist_ok=True)
            with path.open("x", encoding="utf-8") as file:
                made.append(path)
                file.write(text)
    except OSError as error:
        for path in made:
            path.unlink()
        raise UsageError(f"{error.filename or path} cannot be created: {error.strerror}.") from None
