"""Where a token may go, and what is made of the text to post."""

import os

import pytest

from weft_engine import Comment, PullRequest, StepError
from weft_engine.git.wrapper import Git
from weft_engine.github.remotes import find_repository, token_for
from weft_engine.github.text import compose, inert, marker_in

CLOUD, CORP = "https://api.github.com", "https://git.corp.test/api/v3"


def test_a_token_goes_only_to_the_remotes_own_host_and_only_if_that_is_github(project, monkeypatch, tmp_path):
    # This ssh knows an alias, and this gh has no login but, as the real one may, prints a variable's token for any host.
    for name, script in {"ssh": "echo hostname ssh.github.com", "gh": "printenv GITHUB_TOKEN"}.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / name).chmod(0o755)
    os.environ.update(GITHUB_TOKEN="usual", PATH=f"{tmp_path}:{os.environ['PATH']}")
    project.git("remote", "add", "origin", "../elsewhere")
    with pytest.raises(StepError, match="No remote of this repository leads to GitHub"):
        find_repository(Git(project.root))
    for url, variables, expected in [
        ("https://me:secret@GitHub.com/octo/app.git/", {"GH_TOKEN": "first\n"}, (CLOUD, "first")),
        ("ssh://git@github.com:22/octo/app", {"GH_ENTERPRISE_TOKEN": "corp", "GITHUB_API_URL": CORP}, (CLOUD, "usual")),
        ("work:octo/app.git", {}, (CLOUD, "usual")),
        ("git@acme.ghe.com:octo/app.git", {}, ("https://api.acme.ghe.com", "usual")),
        ("https://git.corp.test/octo/app", {}, (CORP, None)),
        ("http://git.corp.test/octo/app", {"GH_HOST": "git.corp.test", "GH_ENTERPRISE_TOKEN": "corp"}, (CORP, "corp")),
        ("git@git.corp.test:octo/app", {"GITHUB_API_URL": f"{CORP}/"}, (CORP, "usual")),
        ("https://github.com.other.test/octo/app", {}, ("https://github.com.other.test/api/v3", None)),
    ]:
        project.git("remote", "set-url", "origin", url)
        with monkeypatch.context() as patch:
            for name, value in variables.items():
                patch.setenv(name, value)
            found = find_repository(Git(project.root))
            assert (found.api, token_for(found), str(found)) == (*expected, "octo/app"), url
    project.git("remote", "add", "upstream", "https://github.com/parent/app")
    assert str(find_repository(Git(project.root))) == "parent/app"


def test_text_pings_nobody_and_closes_nothing():
    active = {
        "cc @alice, (@org/team) _@bob_": ["@alice", "@org", "@bob"],
        "&#64;alice &commat;bob @&#97;lice": ["&#64;", "&commat;", "@&"],
        "Fixes #7, closes: o/r#8 and GH-9": ["Fixes", "closes", "#7", "#8", "GH-9"],
        "**Resolved** https://github.com/o/r/issues/7": ["Resolved"],
        "```\nfix #7\n```\n@alice": ["fix #7", "@alice"],
        "- ```\n@alice\n```": ["@alice"],
    }
    for text, parts in active.items():
        assert ([part for part in parts if part in inert(text)], inert(text).replace("\u2060", "")) == ([], text)
    for text in ("## It fixes a@example.com in C#", "```python\n@cache\ndef f(): ...  #1\n```"):
        assert inert(text) == text


def test_a_review_fits_the_diff_and_githubs_limits():
    pr = PullRequest(1, "https://github.com/o/r/pull/1", "T", "a", "b", [], hunks={"a.py": [(1, 5), (20, 25)]})
    (across,) = compose(pr, "Body", [Comment("a.py", 4, "Wrong.", 21, "```\nnew")], ()).comments
    assert (across["start_line"], across["line"]) == (4, 5)
    assert across["body"] == "Wrong.\n\nSuggested for lines 4 to 21:\n\n````text\n```\nnew\n````"
    huge = compose(pr, "x" * 99_000, [Comment("a.py", 1, "y" * 70_000, id=str(n)) for n in range(55)], ())
    assert max(len(huge.body), *(len(comment["body"]) for comment in huge.comments)) < 65_536
    assert ("lack of room: 4 comments" in huge.body, len(huge.comments), len(marker_in(huge.body)[1])) == (True, 50, 51)
