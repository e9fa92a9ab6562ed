"""Tells the changes that someone else made to a file during a run from the run's own.

Each step that may change files records the tree before and after it. A file is the run's own work if its content can be
reached, through those changes alone, from what the run last knew of it: what it read or wrote there, or else what the
first recorded tree had, unless the file had been edited by then. Anything else is an *outside edit*.

The system does not say which program wrote a file, and people go on editing while they wait for a command. So what
changed during a *slow* command or check counts as an outside edit too, unless the workflow names that file.

A *sighting* is a step that told the run what a file held: it read the file, wrote it or found it missing.
"""

from __future__ import annotations

import hashlib
import re
import time
from codecs import BOM_UTF8
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from os.path import normpath, relpath
from typing import TypeAlias

from weft_engine.git.assumptions import Difference, as_at_outset, file_digest, uncommitted
from weft_engine.git.store.object_files import GitObject
from weft_engine.git.store.object_store import ObjectStore
from weft_engine.git.store.snapshots import fingerprint
from weft_engine.git.store.trees import blob
from weft_engine.git.wrapper import MOST_PATHSPECS, Git, GitError, native, on_disk, spell
from weft_engine.journal.outcomes import tree_of
from weft_engine.journal.records import Record
from weft_engine.steps.repository import RunRepository
from weft_engine.util.paths import within

# A file's time may lag behind the clock by one tick of the kernel.
_CLOCK_TICK = 0.01
# A command or a check that takes more seconds than this is slow.
_SLOW = 10.0
# Package managers write these, and people do not.
_LOCK_FILE = re.compile(r"(\.lockb?|[.-]lock\.(json|yaml)|(^|/)go\.sum)$")
_COMMANDS = ("exec", "bash", "check")
_SIGHTINGS = ("fs.read", "fs.stat", "fs.write")
_IN_DOUBT = "{} changed while a command of this run was at work, so someone else may have changed it."

_Pair: TypeAlias = tuple[str, str]
Transitions: TypeAlias = dict[str, set[tuple[str, str]]]
"""For each path, the pairs of an old and a new content id. "" stands for no file."""

_CHANGE = re.compile(r":\d{6} \d{6} ([0-9a-f]+) ([0-9a-f]+) \w\0([^\0]+)\0")


class OutsideEdits:
    """Finds outside edits. The methods block. Paths are from the top of the working tree, as git spells them."""

    def __init__(self, repo: RunRepository) -> None:
        self._repo = repo
        self._state = repo.state
        self._root = repo.places.root
        self._sightings: dict[str, list[Record]] = {}
        self._indexed = dict.fromkeys(_SIGHTINGS, 0)
        surveys = (record.memo.edited_first for record in self._state.steps.values())
        self.edited_first = next((files for files in surveys if files is not None), None)

    def survey(self) -> Sequence[str]:
        """Find the files that have an outside edit so far, remember them in `edited_first`, and return them.

        Call it before the run records its first tree, which will include those edits and so hide them.
        """
        self.edited_first = self.so_far()
        return self.edited_first

    def so_far(self) -> list[str]:
        """Return the files that have an uncommitted outside edit."""
        return [item.subject.removeprefix("file ") for item in self.among(uncommitted(Git(self._root), untracked=True))]

    def among(self, paths: Iterable[str], named: Iterable[str] = ()) -> list[Difference]:
        """Return a `Difference` for each of `paths` that has an outside edit.

        `named` are the paths that the workflow gave to the git write that is asking.
        """
        sightings = {path: self.last_sighting(path) for path in paths}
        touched = self._touched([path for path, seen in sightings.items() if seen is None])
        suspects = {
            path: seen for path, seen in sightings.items() if (self._differs(path, seen) if seen else path in touched)
        }
        if not suspects:
            return []
        commands = self._state.of_kind(*_COMMANDS)
        sentences = {path: _sentence(path, suspects[path]) for path in self._not_own(suspects, commands)}
        quick = [record for record in commands if not _is_slow(record)]
        if len(quick) < len(commands) and not self._state.on_branch:
            meant = self._named(named)
            unclaimed = {
                path: seen
                for path, seen in suspects.items()
                if not (path in sentences or native(path) in meant or _LOCK_FILE.search(path))
            }
            doubtful = self._not_own(unclaimed, quick) if unclaimed else ()
            sentences |= {path: _IN_DOUBT.format(path) for path in doubtful}
        return [
            Difference(f"file {path}", file_digest(on_disk(self._root, path)), sentences[path])
            for path in suspects
            if path in sentences
        ]

    def _named(self, now: Iterable[str]) -> set[str]:
        """Return the paths that the workflow has told git to add or commit, `now` or earlier."""
        contents = (self._repo.journal.load(record.content) for record in self._state.of_kind("git.add", "git.commit"))
        return {normpath(path) for path in (*now, *(path for content in contents for path in content["paths"]))}

    def last_sighting(self, path: str) -> Record | None:
        """Return the step in which the run last read or wrote the file, or found it missing."""
        self._index()
        usable = (record for record in reversed(self._sightings.get(native(path), ())) if self._is_usable(record))
        return max(usable, key=lambda record: record.position, default=None)

    def _index(self) -> None:
        for kind, done in self._indexed.items():
            records = self._state.of_kind(kind)
            self._indexed[kind] = len(records)
            for record in records[done:]:
                content = self._repo.journal.load(record.content)
                path, *on = [content["path"]] if kind == "fs.write" else content
                # A read `on` patches says nothing of the user's file.
                if not on and (place := within(self._root, path)):
                    self._sightings.setdefault(relpath(place, self._root), []).append(record)

    def _is_usable(self, record: Record) -> bool:
        if record.kind == "fs.write":
            return record.status == "done" and not record.file_write.skipped
        return (
            record.status == "done"
            and record.current
            and (record.kind == "fs.read" or not self._repo.journal.load(record.value)["exists"])
        )

    def _content_at(self, sighting: Record) -> bytes | None:
        """Return what the file held at a sighting. A read of a secret is stored redacted, and then matches no file."""
        load = self._repo.journal.load
        if sighting.kind == "fs.stat":
            return None
        if sighting.kind == "fs.write":
            return str(load(sighting.content)["text"]).encode()
        read = load(sighting.value)
        content = str(read["content"]).encode()
        return content if len(content) == read["size"] else BOM_UTF8 + content

    def _touched(self, paths: Sequence[str]) -> set[str]:
        """Return the `paths` that have been changed, moved into place or deleted since the run began."""
        began, deleted = self._state.created["at"], set(self._state.created.get("deleted", ()))
        written, unsure = set(), set()
        for path in paths:
            try:
                status = on_disk(self._root, path).lstat()
            except OSError:
                unsure |= {path} - deleted
                continue
            if began < status.st_mtime <= time.time():
                written.add(path)
            elif began < status.st_ctime:  # `mv` keeps a file's time, but so does `cp -a` of the whole repository
                unsure.add(path)
        only = [native(path) for path in unsure] if len(unsure) <= MOST_PATHSPECS else []
        git, created = Git(self._root), self._state.created
        written |= unsure.intersection(uncommitted(git, only, untracked=True) if unsure else ())
        return written - as_at_outset(git, written, created.get("head", ""), created.get("dirty", {}))

    def _differs(self, path: str, sighting: Record) -> bool:
        if sighting.kind == "fs.read":
            known = str(self._repo.journal.load(sighting.value)["sha256"])
        elif (content := self._content_at(sighting)) is None:
            known = ""
        else:
            known = sighting.file_write.sha256 or hashlib.sha256(content).hexdigest()
        return file_digest(on_disk(self._root, path)) != known

    def _modified_between(self, path: str, start: float, end: float) -> bool:
        with suppress(OSError):
            return start < on_disk(self._root, path).lstat().st_mtime <= end
        return False

    def _not_own(self, suspects: dict[str, Record | None], commands: Collection[Record]) -> set[str]:
        """Return the `suspects` that the run did not make what they are. Of its commands, only `commands` count."""
        now: dict[str, str] = {}
        first: dict[str, str] = {}
        own: Transitions = {}
        pairs, checks = list(self._own_changes(set(commands))), list(_check_changes(commands))
        if (self._root / ".git").exists() and (pairs or checks):
            store = self._repo.store
            with suppress(GitError):
                now = {path: blob(entry) for path, entry in store.around(fingerprint(store), suspects).items()}
                own = transitions(store, pairs, list(suspects))
                first = self._first_entries(list(suspects))
                for path, changes in (transitions(store, checks, list(suspects)) if checks else {}).items():
                    if not first.get(path):
                        own.setdefault(path, set()).update(changes)

        edited_first, taken_in = set(self.edited_first or ()), self._taken_in()

        def is_own(path: str, sighting: Record | None) -> bool:
            if (sighting is None and path in edited_first) or taken_in.get(path, 0) > (
                sighting.position if sighting else 0
            ):
                return False
            if path not in own:
                return path not in now and self._written_by(commands, path, sighting)
            start = self._blob_of(self._content_at(sighting)) if sighting else first.get(path, "")
            return now.get(path, "") in reachable(own[path], start)

        return {path for path, sighting in suspects.items() if not is_own(path, sighting)}

    def _taken_in(self) -> dict[str, int]:
        """Map each file to the position of the last step whose recorded change includes an outside edit of it.

        That is a git write during which the file was edited, or the pop of a stash that has the edit.
        """
        positions: dict[str, int] = {}
        stashed: list[str] = []
        for record in list(self._state.tree_changes):
            if record.kind.startswith("git."):
                stashed += record.git_write.stashed
                edited = stashed if record.kind == "git.stash.pop" else record.git_write.edited
                positions |= dict.fromkeys(edited, record.position)
        return positions

    def _own_changes(self, commands: Collection[Record]) -> Iterator[_Pair]:
        last = self._first_tree()
        for record in list(self._state.tree_changes):
            # A step that was interrupted by a crash has no `before`.
            pair = tree_of(record.memo.before) or last, (last := tree_of(record.memo.after))
            if record.kind not in _COMMANDS or record in commands:
                yield pair

    def _first_tree(self) -> str:
        for record in list(self._state.steps.values()):
            check = record.check.check
            tested = check["tested"] if check and not check["on"] else None
            if mark := record.agent.since or record.memo.before or tested:
                return tree_of(mark)
        return ""

    def _first_entries(self, paths: Sequence[str]) -> dict[str, str]:
        with suppress(GitError):  # a fresh clone has never seen that tree
            return {path: blob(entry) for path, entry in self._repo.store.around(self._first_tree(), paths).items()}
        return {}

    def _blob_of(self, content: bytes | None) -> str:
        if content is None:
            return ""
        return GitObject("blob", content).name(self._repo.store.algorithm)

    def _written_by(self, commands: Iterable[Record], path: str, sighting: Record | None) -> bool:
        """Return whether the file was last modified while one of `commands` was running.

        This is a guess, for files that snapshots leave out, such as ignored ones. Commands that ended before
        `sighting`, the step in which the run last saw the file, do not count.
        """
        return any(
            self._modified_between(path, record.started_at - _CLOCK_TICK, record.ended_at or time.time())
            for record in commands
            if not (sighting and record.ended_at and record.position < sighting.position)
        )


def _is_slow(command: Record) -> bool:
    return (command.ended_at or time.time()) - command.started_at > _SLOW


def _check_changes(commands: Iterable[Record]) -> Iterator[_Pair]:
    """Yield the trees before and after each check among `commands`.

    These count only for new files: a check may generate files, but is not there to edit any.
    """
    for record in commands:
        if record.kind == "check" and (check := record.check.check) and check["tested"] and check["left"]:
            yield check["tested"], check["left"]


def _sentence(path: str, sighting: Record | None) -> str:
    if sighting is None:
        return f"{path} has been changed from outside since this run began."
    since = {"fs.read": "read it", "fs.write": "wrote it", "fs.stat": "found it missing"}[sighting.kind]
    return f"{path} has been changed from outside since this run {since}."


def transitions(store: ObjectStore, trees: Iterable[tuple[str, str]], paths: Sequence[str]) -> Transitions:
    """Return, by path, the (old, new) content ids of each change between a pair of `trees`. "" stands for no file.

    The result covers `paths`, and perhaps others. A missing tree adds nothing.
    """
    pairs = "".join(f"{old} {new}\n" for old, new in trees if old and old != new)
    only = [f":(literal){native(path)}" for path in paths] if len(paths) <= MOST_PATHSPECS else []
    output = store.raw().run("diff-tree", "--stdin", "-r", "-z", "--raw", "--", *only, stdin=pairs.encode())
    found: Transitions = {}
    for old, new, path in _CHANGE.findall(spell(output)):
        found.setdefault(path, set()).add((old if old.strip("0") else "", new if new.strip("0") else ""))
    return found


def reachable(steps: Collection[tuple[str, str]], start: str) -> set[str]:
    """Return every content that can be reached from `start` by following (old, new) `steps`."""
    following: dict[str, list[str]] = {}
    for old, new in steps:
        following.setdefault(old, []).append(new)
    reached = [start]
    for content in reached:
        reached += following.pop(content, ())
    return set(reached)
