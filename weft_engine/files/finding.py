"""Finding the files that patterns match, without entering what git ignores.

A wildcard sees only what git would list. A name that is spelled out is entered whether git ignores it or not, so
`dist/*.js` finds build output and `**/*.js` does not.
"""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from weft_engine.git.store.trees import SUBMODULE
from weft_engine.git.wrapper import Git
from weft_engine.util import globs
from weft_engine.util.globs import ANY_DEPTH, Segment
from weft_engine.util.json_data import printable
from weft_engine.util.paths import project_path

# No wildcard matches these names, not even when ignored files are included.
_SKIPPED = (".git", "node_modules")
# The files that mark a folder as a virtual environment: Python's own, and conda's.
_ENVIRONMENT_MARKS = ("pyvenv.cfg", "conda-meta/history")
_EVERYTHING = globs.alternatives(ANY_DEPTH)[0]

# The names in a folder, and whether each is a folder itself. A link to a folder does not count as one.
_Entries = dict[str, bool]


def find(
    root: Path, patterns: Sequence[str], *, cwd: str = ".", ignored: bool = False, dots: bool = False
) -> list[str]:
    """Return the files that match `patterns`, sorted and relative to `cwd`. A leading `!` excludes.

    With `ignored`, wildcards also match what git ignores. With `dots`, they also match names that start with a dot.
    """
    return _search(_Walk(root, ignored=ignored, dots=dots), Path(os.path.realpath(root / cwd)), patterns)


def find_through_git(root: Path, pattern: str) -> list[str]:
    """Like `find` for one pattern, but return nothing if a wildcard had to look into a folder that git ignores."""
    walk = _Walk(root, ignored=False, dots=False)
    found = _search(walk, Path(os.path.realpath(root)), [pattern])
    return [] if walk.read_from_disk else found


def _search(walk: _Walk, start: Path, patterns: Sequence[str]) -> list[str]:
    found: set[str] = set()
    excluded = []
    for pattern in patterns:
        if os.path.lexists(start / pattern):
            spellings = [tuple(Segment(name, literal=True) for name in Path(pattern).parts)]
        elif pattern.startswith("!"):
            excluded.append(os.path.normpath(pattern[1:]))
            continue
        else:
            spellings = globs.alternatives(pattern)
        for segments in spellings:
            is_folder = all(s.literal for s in segments) and os.path.isdir(start.joinpath(*(s.text for s in segments)))  # noqa: PTH112
            found.update(walk.files(str(start), "", segments + _EVERYTHING if is_folder else segments))
    return sorted(map(printable, found - globs.matching(excluded, found) if excluded else found))


class _Walk:
    """The state of one search. It asks git for a listing once for each repository that it enters."""

    def __init__(self, root: Path, *, ignored: bool, dots: bool) -> None:
        self._root = Path(os.path.realpath(root))
        self._ignored = ignored
        self._dots = dots
        self._listed: dict[str, _Entries] = {}
        # Folders inside an ignored one, which need no further question to git.
        self._within_ignored: set[str] = set()
        self.read_from_disk = False

    def files(self, folder: str, shown: str, segments: Sequence[Segment]) -> Iterator[str]:
        """Yield the files below `folder`, a real path, that match `segments`. `shown` is their prefix in results."""
        first, rest = segments[0], segments[1:]
        if first.text == ANY_DEPTH and not first.literal:
            yield from self.files(folder, shown, rest)
            for name, is_folder in self._entries(folder).items():
                if is_folder and (self._dots or not name.startswith(".")):
                    yield from self.files(f"{folder}/{name}", f"{shown}{name}/", segments)
            return
        for name in [first.text] if first.literal else first.among(self._entries(folder), dots=self._dots):
            path = f"{folder}/{name}"
            if not rest:
                if os.path.isfile(path) and name != ".git":  # noqa: PTH113
                    yield shown + name
            elif os.path.isdir(path) and (real := project_path(self._root, path)):  # noqa: PTH112
                yield from self.files(str(real), f"{shown}{name}/", rest)

    def _entries(self, folder: str) -> _Entries:
        if folder not in self._listed:
            if project_path(self._root, folder) is None or not Path(folder).is_dir():
                self._listed[folder] = {}
            elif self._ignored or folder in self._within_ignored or not self._list_with_git(Path(folder)):
                self._list_from_disk(folder)
        return self._listed[folder]

    def _list_from_disk(self, folder: str) -> None:
        self.read_from_disk = True
        entries = self._listed[folder] = {}
        with suppress(OSError), os.scandir(folder) as found:
            for entry in found:
                is_folder = entry.is_dir(follow_symlinks=False)
                if entry.name in _SKIPPED or (is_folder and not self._ignored and _is_environment(entry.path)):
                    continue
                entries[entry.name] = is_folder
                if is_folder:
                    self._within_ignored.add(entry.path)

    def _list_with_git(self, folder: Path) -> bool:
        """Cache git's listing of everything below `folder`. Return False if git ignores the folder itself."""
        above = (path for path in (folder, *folder.parents) if path.is_relative_to(self._root))
        top = next((path for path in above if (path / ".git").exists()), self._root)
        inner = "" if folder == top else f"{folder.relative_to(top)}/"
        if not set(_SKIPPED).isdisjoint(inner.split("/")):
            return False
        with _git_at(top) as git:
            if inner and _ignores(git, inner.removesuffix("/")):
                return False
            paths = _visible(git, inner)
            # The folder also counts as ignored if all its content is, as with `build/*` beside a tracked
            # `build/.gitkeep`, or a folder whose own .gitignore says `*`.
            if inner and all(path.startswith(".") for path in paths) and _ignores(git, f"{inner}any-name"):
                return False
        self._listed[str(folder)] = {}
        for path, is_repository in paths.items():
            self._add(f"{folder}/{path}", is_folder=is_repository)
        return True

    def _add(self, path: str, *, is_folder: bool) -> None:
        parent, _, name = path.rpartition("/")
        if parent not in self._listed:
            self._listed[parent] = {}
            self._add(parent, is_folder=True)
        if name not in _SKIPPED:
            self._listed[parent][name] = is_folder


def _visible(git: Git, inner: str) -> dict[str, bool]:
    """Return the paths below `inner` that git does not ignore, and whether each is a repository of its own."""
    options = ("-z", "--stage", "-t", "--cached", "--others", "--exclude-standard", "--exclude=node_modules/")
    tracked, untracked = {}, {}
    for row in os.fsdecode(git.run("ls-files", *options, "--", f":(literal)./{inner}")).split("\0")[:-1]:
        if row.startswith("?"):
            untracked[row[2:].removeprefix(inner).removesuffix("/")] = row.endswith("/")
        elif (path := row.partition("\t")[2]).startswith(inner):
            tracked[path.removeprefix(inner)] = row.startswith(SUBMODULE, 2)
    marks = ((path, mark) for mark in _ENVIRONMENT_MARKS for path in untracked if path.endswith(f"/{mark}"))
    environments = tuple(path.removesuffix(mark) for path, mark in marks)
    return tracked | {path: nested for path, nested in untracked.items() if not path.startswith(environments)}


def _ignores(git: Git, path: str) -> bool:
    return git.attempt("check-ignore", "--no-index", "-z", "--stdin", stdin=os.fsencode(f"./{path}\0"))[0] == 0


def _is_environment(folder: str) -> bool:
    return any(os.path.lexists(f"{folder}/{mark}") for mark in _ENVIRONMENT_MARKS)


@contextmanager
def _git_at(top: Path) -> Iterator[Git]:
    """Provide git for `top`. A plain directory gets a temporary repository, so that its .gitignore files apply."""
    if (top / ".git").exists():
        yield Git(top)
        return
    with TemporaryDirectory(prefix="weft-glob-") as empty:
        Git(Path(empty)).run("init", "--quiet", "--template=")
        yield Git(top).with_env(GIT_DIR=f"{empty}/.git", GIT_WORK_TREE=str(top))
