"""When git's objects are hidden from a sandbox. test_user_settings.py runs the real sandboxes against them."""

import json
import sys

import pytest

from tests.support.project import Project
from weft_engine.config.deny_rules import DenyRules
from weft_engine.providers.claude.settings import Settings
from weft_engine.providers.denied_history import hidden_history

RULES = {"permissions": {"deny": ["Read(.env*)", "Read(!.env.example)", "Read(/app/[[]id]/vault)", "Read(~/.ssh/**)"]}}


@pytest.mark.parametrize(
    ("path", "commands", "hidden"),
    [
        (".env", [], False),
        (".env.example", ["add .", "commit -m a"], False),
        ("pkg/.ENV", ["add ."], True),
        ("app/[id]/vault/key", ["add .", "commit -m a", "rm -r app", "commit -m b"], True),
        (".env", ["switch -c side", "add .", "commit -m a", "switch main"], True),
        (".env", ["add .", "commit -m a", "reset --hard HEAD~"], True),
        (".env", ["stash -u"], True),
    ],
    ids=["untracked", "excepted", "staged", "since deleted", "on a branch", "in the reflog", "stashed"],
)
def test_git_is_taken_away_only_if_it_holds_a_denied_file(project, path, commands, hidden):
    project.commit({".claude/settings.json": json.dumps(RULES)})
    project.write({path: "secret"})
    for command in commands:
        project.git(*command.split())
    denied = DenyRules(project.root)
    history, safe = hidden_history(denied), Settings(denied).safe_commands()
    assert (history is not None and path in history.caveat) == hidden
    assert (safe is not None and "git log" not in safe) == hidden


def test_the_objects_that_a_clone_borrows_are_hidden_too(project, tmp_path):
    project.commit({".claude/settings.json": json.dumps(RULES), ".env": "secret"})
    clone = Project(tmp_path / "clone")
    clone.git("clone", "--shared", str(project.root), ".")
    assert {each.root / ".git/objects" for each in (project, clone)} == {*hidden_history(DenyRules(clone.root)).folders}


@pytest.mark.skipif(sys.platform == "darwin", reason="macOS refuses such names")
def test_the_objects_are_hidden_also_if_the_path_is_not_utf_8(project, tmp_path):
    project.commit({".claude/settings.json": json.dumps(RULES), ".env": "secret"})
    moved = project.root.rename(tmp_path / "caf\udce9")
    assert [*hidden_history(DenyRules(moved)).folders] == [moved / ".git/objects"]
