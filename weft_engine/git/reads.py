"""The read-only calls of `ctx.git`, such as `status`, `diff` and `log`, parsed from git's stable output formats."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

from weft_engine.config.deny_rules import DenyRules
from weft_engine.git.facts import DETACHED, current_branch, local_branches
from weft_engine.git.wrapper import PLAIN_DIFF, Git, GitError, as_text, git_directory
from weft_engine.util import limits
from weft_engine.util.globs import as_pathspec
from weft_engine.util.variables import COMMIT_INDEX, environ
from weft_engine.values.git import (
    Blame,
    BlameLine,
    Branches,
    ChangedFile,
    Changes,
    Commit,
    Content,
    Diff,
    Log,
    Match,
    Matches,
    Revision,
    Status,
    Tag,
    Tags,
)
from weft_engine.values.patches import DiffStats

_BLAME_HEADER = re.compile(r"([0-9a-f]{40,64}) \d+ (\d+)")
_FILE_IN_REF = re.compile(r"(?::[0-3]|(?:\{[^}]*\}|[^:{])*):([^/].*)")
_GREP_LINE = re.compile(r"([^\0]+)\0(\d+)\0([^\n]*)\n")
_LONGEST_MATCH = 300
_MOST_MATCHES = 5000
_LISTING = ("-z", "--no-ext-diff", "--no-textconv", "--no-relative", "--find-renames")
_UNSHALLOW = "Run `git fetch --unshallow`, and fetch the branch to compare with."
_STATUS: dict[str, Literal["A", "D"]] = {"A": "A", "D": "D"}


def status(git: Git) -> Status:
    """Return the branch and the staged, unstaged and untracked files.

    In a run that a commit hook started, the files being committed count as staged for as long as that commit lasts.
    """
    index = Path(environ.get(COMMIT_INDEX, ""))
    if index.is_file() and index.parent.resolve() == git_directory(git.root):
        git = git.with_env(GIT_INDEX_FILE=str(index))
    entries = git.fields("status", "--porcelain", "-z", "--no-renames", "--untracked-files=all")
    return Status(
        branch=current_branch(git),
        clean=not entries,
        staged=[entry[3:] for entry in entries if entry[0] not in " ?"],
        unstaged=[entry[3:] for entry in entries if entry[1] not in " ?"],
        untracked=[entry[3:] for entry in entries if entry[0] == "?"],
    )


def head(git: Git) -> Revision:
    """Return the commit that is checked out. Raise `GitError` if the repository has none yet."""
    return Revision(_commit(git, "HEAD"))


def branches(git: Git) -> Branches:
    """Return the current branch and the names of all local branches."""
    return Branches(current_branch(git), local_branches(git))


def tags(git: Git) -> Tags:
    """Return the tags, newest first, each with the commit that it points at."""
    target = "%(if)%(*objectname)%(then)%(*objectname)%(else)%(objectname)%(end)"
    shape = f"--format=%(refname:lstrip=2) {target} %(creatordate:iso-strict)"
    rows = git.text("for-each-ref", "--sort=-version:refname", "--sort=-creatordate", shape, "refs/tags")
    return Tags([Tag(*row.split(" ")) for row in rows.split("\n") if row])


def default_branch(git: Git) -> str:
    """Return the default branch of `origin`, else main, master or trunk, else the current branch."""
    return _known_default(git) or current_branch(git)


def _known_default(git: Git) -> str | None:
    remote = git.line("symbolic-ref", "--quiet", "--short", "refs/remotes/origin/HEAD", ok_codes=(0, 1))
    usual = ("main", "master", "trunk")
    candidates = [remote.removeprefix("origin/"), remote, *usual, *(f"origin/{name}" for name in usual)]
    existing = git.text("for-each-ref", "--format=%(refname:lstrip=2)", "refs/heads", "refs/remotes").split()
    return next((name for name in candidates if name in existing), None)


def merge_base(git: Git, a: str, b: str) -> Revision:
    """Return the best common ancestor of two refs. Raise `GitError` if they have none."""
    sha = git.line("merge-base", _commit(git, a), _commit(git, b), ok_codes=(0, 1))
    if not sha:
        raise GitError(f"{a} and {b} have no commit in common.", "In a shallow clone, run `git fetch --unshallow`.")
    return Revision(sha)


def changed_since(git: Git, ref: str | None) -> Changes:
    """Return the files that differ from the merge base of HEAD and `ref`, including uncommitted and untracked ones.

    Without `ref`, it uses the default branch.
    """
    tip = git.resolve("HEAD")
    other = ref or _known_default(git)
    base = None if ref is None and tip is None else merge_base(git, other or "HEAD", "HEAD").sha
    files = {file.path: file for file in changed_files(git, base or _empty_tree(git))}
    for path in git.fields("ls-files", "-z", "--others", "--exclude-standard"):
        files[path] = ChangedFile(path, "M" if path in files else "A")
    caveat = _why_no_commits(git, other, changed=bool(files)) if ref is None and tip and base == tip else None
    return Changes([files[path] for path in sorted(files)], base, caveat)


def changed_files(git: Git, *ends: str) -> list[ChangedFile]:
    """Return the tracked files that differ between two commits, or between one and the working tree."""
    # Unlike --name-status, --numstat compares content, so a file that was only touched is not in it.
    differing = {path for path, _, _ in _numstat(git, *ends)}
    files = []
    fields = iter(git.fields("diff", *_LISTING, "--name-status", *ends, "--"))
    for code in fields:
        old_path = next(fields) if code.startswith("R") else None
        if (path := next(fields)) in differing:
            files.append(ChangedFile(path, "R" if old_path else _STATUS.get(code[0], "M"), old_path))
    return files


def _why_no_commits(git: Git, default: str | None, *, changed: bool) -> str | None:
    """Return a warning if the merge base is HEAD itself only because this clone lacks the real base."""
    detached = current_branch(git) == DETACHED
    state = " and HEAD is detached" * detached
    if _is_shallow(git) and (detached or not default or not changed):
        return f"This clone is shallow{state}, so there is no earlier commit to compare with. {_UNSHALLOW}"
    if not default:
        return f"No default branch was found (origin's, main, master or trunk){state}, so no commits were compared."
    return None


def _is_shallow(git: Git) -> bool:
    return git.line("rev-parse", "--is-shallow-repository") == "true"


def diff(git: Git, from_: str | None, to: str | None, paths: Sequence[str]) -> Diff:
    """Return the diff from `from_` (default: HEAD) to `to` (default: the working tree), without denied files."""
    ends = [from_ or git.resolve("HEAD") or _empty_tree(git), *([to] if to else [])]
    paths = _pathspecs(git, paths)
    denied = _denied_in(git, ends, ["diff", *ends, "--", *paths])
    paths += _excluding(denied)
    counts = _numstat(git, *ends, paths=paths)
    patch = _text_within_limit(git.run("diff", *PLAIN_DIFF, *ends, "--", *paths), "The diff")
    return Diff(patch, DiffStats(len(counts), sum(c[1] for c in counts), sum(c[2] for c in counts)), denied)


def log(git: Git, from_: str | None, to: str | None, paths: Sequence[str], most: int | None) -> Log:
    """Return at most `most` commits of the range `from_..to` that touch `paths`, newest first."""
    if not from_ and not to and git.resolve("HEAD") is None:
        return Log([])
    span = f"{from_}..{to or 'HEAD'}" if from_ else to or "HEAD"
    count = [] if most is None else [f"--max-count={most}"]
    paths = _pathspecs(git, paths)
    output = git.run("log", "-z", "--format=%H%x00%an%x00%aI%x00%s%x00%b", *count, span, "--", *paths)
    fields = [field.strip() for field in _text_within_limit(output, "The log").split("\0")[:-1]]
    return Log([Commit(*fields[start : start + 5]) for start in range(0, len(fields), 5)])


def show(git: Git, ref: str) -> Content:
    """Return the output of `git show`, with a note in place of each file that a deny rule covers."""
    denied = _denied_in(git, [ref], ["log", "--no-walk", "-m", "--format=", ref, "--"])
    # With `--full-history --sparse`, a commit is shown even if all of its files are left out.
    shape = ("--format=medium", "--no-decorate", "--date=iso-strict", "--full-history", "--sparse")
    output = git.run("show", *PLAIN_DIFF, *shape, ref, "--", *_excluding(denied))
    return Content(
        _text_within_limit(output, ref) + "".join(f"[{path} is left out by a deny rule.]\n" for path in denied)
    )


def file_at(git: Git, ref: str, path: str) -> Content:
    """Return the content of `path` in the commit `ref`, unless a deny rule covers it."""
    DenyRules(git.root).require("Read", path)
    return Content(_text_within_limit(git.run("cat-file", "blob", f"{ref}:{path}"), path))


def blame(git: Git, path: str, lines: Sequence[int] | None) -> Blame:
    """Return the commit and author of each line of `path`. `lines` is an optional first and last line."""
    DenyRules(git.root).require("Read", path)
    span = [f"-L{lines[0]},{lines[1]}"] if lines else []
    found, sha, number, author = [], "", 0, ""
    for row in git.text("blame", "--line-porcelain", "--no-textconv", *span, "--", path).split("\n"):
        if row.startswith("\t"):
            found.append(BlameLine(number, sha, author, row[1:].removesuffix("\r")))
        elif row.startswith("author "):
            author = row.removeprefix("author ")
        elif header := _BLAME_HEADER.match(row):
            sha, number = header[1], int(header[2])
    return Blame(found)


def grep(git: Git, words: Sequence[str], ref: str | None) -> Matches:
    """Return the lines that have any of `words` as a whole word, in the commit `ref` or else in the working tree."""
    if not words:
        return Matches([])
    commit, rules = ref and _commit(git, ref), DenyRules(git.root)
    options = ("-z", "-n", "-I", "-w", "-F", "--no-color", "--no-column", "--full-name", "--no-recurse-submodules")
    patterns = [part for word in words for part in ("-e", word)]
    output = git.run("grep", *options, *patterns, commit or "--untracked", "--", ok_codes=(0, 1))
    found = []
    for path, line, text in _GREP_LINE.findall(as_text(output)):
        name = path.removeprefix(f"{commit}:") if commit else path
        if not rules.against("Read", name):
            found.append(Match(name, int(line), text.removesuffix("\r")[:_LONGEST_MATCH]))
        if len(found) == _MOST_MATCHES:
            break
    return Matches(found)


def _denied_in(git: Git, refs: Sequence[str], command: Sequence[str]) -> list[str]:
    """Return the files that git's `command` would show and that a deny rule covers.

    A ref that names such a file directly, as `HEAD:.env` does, fails the step.
    """
    rules = DenyRules(git.root)
    if not rules.rules:
        return []
    for named in filter(None, map(_FILE_IN_REF.fullmatch, refs)):
        rules.require("Read", named[1])
    paths = git.fields(command[0], *_LISTING, "--no-renames", "--name-only", *command[1:])
    return [path for path in dict.fromkeys(paths) if rules.against("Read", path)]


def _excluding(paths: Sequence[str]) -> list[str]:
    return [f":(exclude,literal){path}" for path in paths]


def _pathspecs(git: Git, paths: Sequence[str]) -> list[str]:
    return [as_pathspec(path, exists=os.path.lexists(git.root / path)) for path in paths]


def _numstat(git: Git, *ends: str, paths: Sequence[str] = ()) -> list[tuple[str, int, int]]:
    counts = []
    fields = iter(git.fields("diff", *_LISTING, "--numstat", *ends, "--", *paths))
    for field in fields:
        added, removed, path = field.split("\t", 2)
        if not path:  # a rename: the old and the new path follow
            _, path = next(fields), next(fields)
        counts.append((path, int(added.replace("-", "0")), int(removed.replace("-", "0"))))
    return counts


def _commit(git: Git, ref: str) -> str:
    if sha := git.resolve(ref):
        return sha
    if git.resolve("HEAD") is None:
        raise GitError("This repository has no commit yet.", "Make a first commit.")
    known = ", ".join(branches(git).all[:10])
    hint = f"The clone is shallow. {_UNSHALLOW}" if _is_shallow(git) else f"Its branches: {known}."
    raise GitError(f"{ref!r} names no commit in this repository.", hint)


def _empty_tree(git: Git) -> str:
    return git.line("hash-object", "-t", "tree", "--stdin")


def _text_within_limit(output: bytes, name: str) -> str:
    if len(output) > limits.FILE:
        raise GitError(f"{name} is {len(output):,} bytes, over the limit of {limits.FILE:,}.", "Ask for fewer paths.")
    return as_text(output)
