"""Commits in repositories with hooks: the hooks work as ever, and never on what the user has not committed."""

import os
import signal
from pathlib import Path

import pytest

from tests.repository.repos import Repo, Script, dies, git, lines
from weft_engine.errors import StepError
from weft_engine.git.writes import operations
from weft_engine.util import limits
from weft_engine.worktrees.pruning import prune

STAGED = "$(git diff --cached --name-only --diff-filter=d)"
FORMAT = 'for f in %s; do sed s/ugly/neat/ "$f" > .tmp; cat .tmp > "$f"; rm .tmp; done\n'
AGENT = {"l9": "ugly agent"}
USER = {"l1": "staged", "l20": "ugly unstaged"}


def hook(repo, script, name="pre-commit"):
    repo.put({f".git/hooks/{name}": Script(f"#!/bin/sh\n{script}\n".encode())})


def commit(repo, timeout=None, **what):
    return operations.commit("Fix", **what).run(repo.store, "run", repo.root, timeout)


def shown(repo, name):
    return repo.git("show", name).encode() + b"\n"


def committed(repo):
    return repo.git("show", "--format=", "--name-only").split()


@pytest.fixture
def patch(repo):
    """A landed patch amid every kind of uncommitted work."""
    repo.commit({"skipped": b"shared\n", "assumed": b"shared\n"})
    repo.git("update-index", "--skip-worktree", "skipped")
    repo.git("update-index", "--assume-unchanged", "assumed")
    repo.put({"a.txt": lines(l1="staged"), "added": b"ugly\n"})
    repo.git("add", "a.txt", "added")
    repo.put(dict.fromkeys(["skipped", "assumed", "untracked", "src/b.txt", "x.log"], b"ugly\n"))
    repo.put({"a.txt": lines(**USER)})
    return repo.land(repo.patch({"a.txt": lines(**USER, **AGENT)}))


@pytest.mark.parametrize(
    "script",
    [
        f"{FORMAT % STAGED}git add {STAGED}",
        f"{FORMAT % STAGED}git add -u",
        f"{FORMAT % '$(find . -type f)'}git add -A --force",
        f'cd "$(dirname "$0")/../.."\n{FORMAT % STAGED}git add .',
        f"{FORMAT % STAGED}git diff --quiet",
        f"git grep -q --cached ugly || exit 0\n{FORMAT % STAGED}git add -u; exit 1",
    ],
)
def test_a_formatter_changes_the_patch_and_nothing_of_the_users(repo, patch, script):
    hook(repo, script)
    before, status, flags = repo.files(), repo.git("status", "--porcelain"), repo.git("ls-files", "-v")
    commit(repo, patches=[patch])
    assert (committed(repo), shown(repo, "HEAD:a.txt")) == (["a.txt"], lines(l9="neat agent"))
    assert shown(repo, ":a.txt") == lines(l1="staged", l9="neat agent")
    assert repo.files() == before | {"a.txt": lines(**USER, l9="neat agent")}
    assert (repo.git("status", "--porcelain"), repo.git("ls-files", "-v")) == (status, flags)


def test_a_hook_that_goes_to_the_real_tree_commits_nothing_from_there(repo, patch):
    hook(repo, f"cd '{repo.root}' && git add -A")
    commit(repo, patches=[patch])
    assert (committed(repo), shown(repo, "HEAD:a.txt")) == (["a.txt"], lines(**AGENT))


def test_a_commit_of_paths_or_of_the_index_takes_no_more_under_a_hook(repo, patch):
    hook(repo, f"{FORMAT % STAGED}git add -A")
    before = repo.files()
    commit(repo, paths=["untracked", "src"])
    assert (committed(repo), shown(repo, "HEAD:untracked")) == (["src/b.txt", "untracked"], b"neat\n")
    assert repo.git("status", "--porcelain") == "MM a.txt\nA  added"
    commit(repo)
    assert (committed(repo), shown(repo, "HEAD:a.txt")) == (["a.txt", "added"], lines(l1="staged"))
    assert repo.git("status", "--porcelain") == " M a.txt"
    assert repo.files() == before | dict.fromkeys(["untracked", "src/b.txt", "added"], b"neat\n")
    with pytest.raises(StepError, match="nothing"):
        commit(repo)


@pytest.mark.parametrize(
    ("name", "script"),
    [
        ("pre-commit", f"{FORMAT % STAGED}echo No; exit 1"),
        ("pre-commit", "echo more >> a.txt; echo No; exit 1"),
        ("pre-commit", "git diff --cached --quiet && exit; git reset -q; echo No; exit 1"),
        ("commit-msg", "echo No; exit 1"),
    ],
)
def test_a_refusal_fails_and_changes_nothing(repo, patch, name, script):
    hook(repo, script, name)
    before = repo.files(), repo.git("ls-files", "--stage"), repo.git("rev-parse", "HEAD")
    with pytest.raises(StepError, match="No"):
        commit(repo, patches=[patch])
    assert (repo.files(), repo.git("ls-files", "--stage"), repo.git("rev-parse", "HEAD")) == before


def commit_and_die(root, patch, pid):
    Path(pid).write_text(str(os.getpid()))
    signal.signal(signal.SIGTERM, lambda *_: os._exit(9))
    commit(Repo(root), patches=[patch])


def test_a_crash_in_a_hook_loses_nothing(repo, patch, tmp_path):
    hook(repo, f"git checkout -q HEAD -- .; git clean -qfdx; kill $(cat {tmp_path}/pid); exit 1")
    before = repo.files(), repo.git("ls-files", "--stage")
    assert dies(commit_and_die, repo.root, patch, tmp_path / "pid")
    assert (repo.files(), repo.git("ls-files", "--stage")) == before
    (left,) = (item for item in prune(repo.pool(), 0, (), dry_run=False) if not item.kept)
    assert left.size and not left.path.exists()
    hook(repo, "true")
    commit(repo, patches=[patch])
    assert shown(repo, "HEAD:a.txt") == lines(**AGENT)


def test_hooks_find_what_they_find_in_a_plain_commit(repo, tmp_path):
    look = 'echo "${0##*/} $(git branch --show-current) $(git config core.hooksPath) $(tool) $(cat notes)'
    script = (
        f'#!/bin/sh\nPATH=node_modules/.bin:$PATH\n{look} $(git status --porcelain -- "[n]*")" >> {tmp_path}/seen\n'
    )
    names = ("pre-commit", "prepare-commit-msg", "commit-msg", "post-commit")
    repo.commit({".gitignore": b"node_modules/\n", "large": b"0" * (limits.FILE + 1)})
    repo.put({f".husky/_/{name}": Script(script.encode()) for name in names} | {".husky/_/.gitignore": b"*"})
    repo.put({"node_modules/.bin/tool": Script(b"#!/bin/sh\nwc -c < large"), "notes": b"untracked"})
    repo.git("config", "core.hooksPath", ".husky/_")
    repo.git("commit", "--allow-empty", "-m", "Plain")
    plain = (tmp_path / "seen").read_text()
    commit(repo, patches=[repo.land(repo.patch({"a.txt": b"1"}))])
    assert (plain.count("main .husky/_"), (tmp_path / "seen").read_text()) == (4, plain * 2)


def test_what_a_hook_generates_or_amends_reaches_the_tree(repo):
    hook(repo, "echo 2 > src/b.txt; echo new > made; git add src made; echo ran > note")
    hook(repo, "grep -q 3 made || { echo 3 > made; git commit -qna --amend --no-edit; }", "post-commit")
    repo.put({"a.txt": b"the user's"})
    commit(repo, patches=[repo.land(repo.patch({"new": b"1"}))])
    assert (committed(repo), repo.files()["made"]) == (["made", "new", "src/b.txt"], b"3\n")
    assert repo.git("status", "--porcelain") == " M a.txt\n?? note"


def test_a_commit_that_the_user_makes_meanwhile_is_not_undone(repo):
    hook(repo, f"cd '{repo.root}'; unset GIT_INDEX_FILE; echo 1 > a.txt; git commit -qnm Theirs a.txt")
    with pytest.raises(StepError, match="HEAD moved"):
        commit(repo, patches=[repo.land(repo.patch({"new": b"1"}))])
    assert repo.git("log", "-1", "--format=%s") == "Theirs"


def test_a_patch_on_a_skipped_file_leaves_it_skipped(repo):
    repo.git("update-index", "--skip-worktree", "a.txt")
    repo.put({"a.txt": lines(l1="local")})
    commit(repo, patches=[repo.land(repo.patch({"a.txt": lines(l1="local", **AGENT)}))])
    assert (shown(repo, "HEAD:a.txt"), repo.git("status", "--porcelain")) == (lines(**AGENT), "")


@pytest.mark.parametrize("kind", ["sparse", "filtered", "linked", "submodule", "detached"])
def test_a_formatter_works_in_every_kind_of_checkout(repo, tmp_path, kind):
    if kind == "sparse":
        repo.git("sparse-checkout", "set", "--cone", "--sparse-index", "other")
    elif kind == "filtered":
        repo.git("config", "filter.pack.clean", "gzip -n")
        repo.git("config", "filter.pack.smudge", "gzip -d")
        repo.commit({".gitattributes": b"a.txt filter=pack\n", "a.txt": lines()})
    elif kind == "linked":
        repo.git("worktree", "add", str(tmp_path / "linked"))
        repo = Repo(tmp_path / "linked")
    elif kind == "submodule":
        outer = Repo.create(tmp_path / "outer")
        git(outer.root, "-c", "protocol.file.allow=always", "submodule", "add", repo.root, "inner")
        repo = Repo(outer.root / "inner")
    else:
        repo.git("checkout", "--detach")
    repo.put({"../hooks/pre-commit": Script(f"#!/bin/sh\n{FORMAT % STAGED}git add -A".encode())})
    repo.git("config", "core.hooksPath", str((repo.root / "../hooks").resolve()))
    repo.put({"a.txt": lines(l20="ugly")})
    patch = repo.land(repo.patch({"a.txt": lines(l20="ugly", **AGENT)}))
    before = repo.files()
    commit(repo, patches=[patch])
    assert repo.git("cat-file", "--filters", "HEAD:a.txt").encode() + b"\n" == lines(l9="neat agent")
    assert (committed(repo), repo.git("status", "--porcelain")) == (["a.txt"], " M a.txt")
    assert repo.files() == before | {"a.txt": lines(l20="ugly", l9="neat agent")}
