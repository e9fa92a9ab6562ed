"""Deny rules: the files that the settings of Claude Code and Codex forbid agents to read or edit.

A rule such as `Read(./.env)` applies to every provider, whichever client it was written for. Each rule is turned into a
pattern for absolute paths, with one glob for each path component, and covers what it matches and everything below that.
As in Claude Code, letter case is ignored.
"""

from __future__ import annotations

import glob
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase, translate
from functools import cached_property
from pathlib import Path
from typing import Literal

from weft_engine.config.clients import (
    SettingsFile,
    claude_folder_settings,
    claude_settings,
    codex_folder_settings,
    codex_settings,
    other_checkouts,
)
from weft_engine.config.places import START_FOLDER, all_worktrees, origin_of
from weft_engine.errors import HaltError, StepError
from weft_engine.util.variables import environ

Access = Literal["Read", "Edit"]
Pattern = tuple[str, ...]

PATH_RULE = re.compile(r"\s*(Read|Edit)\((.+)\)\s*", re.DOTALL)

_ANY_DEPTH = "**"
# Searching these folders is slow, and finds only files that are not the project's own.
_NOT_SEARCHED = (".git", "node_modules", ".venv")


@dataclass(frozen=True)
class Rule:
    """One deny rule, which is `written` that way in the settings file `source`.

    A `relative` rule is written like a `.gitignore` line. One that `excepts` starts with `!`, and cancels earlier
    relative rules of the same file for the paths that it matches. A rule with a `folder` counts from that subfolder.
    """

    access: Access
    pattern: Pattern
    written: str
    source: Path
    relative: bool = False
    excepts: bool = False
    folder: str = ""

    def __str__(self) -> str:
        return f"{self.written} in {self.source}"


class DenyRules:
    """The deny rules for the checkout `project`. They also apply in `copy`, a worktree made from it.

    They are those of a client that is started at the root, in the folder in which the run was started, or in `folder`.

    rules = DenyRules(root)
    if rule := rules.against("Read", ".env"):
        print(f"It is denied by {rule}.")
    """

    def __init__(self, project: str | Path, copy: str | Path | None = None, folder: str = "") -> None:
        self.project = Path(os.path.realpath(project))
        self.copy = Path(os.path.realpath(copy)) if copy else self.project
        origin = origin_of(self.project)
        claude, codex = _parsed(claude_settings(self.project)), _parsed(codex_settings(self.project))
        self.rules = [rule for file in claude for rule in _claude_rules(file, origin)]
        self.rules += _codex_rules(codex, origin)
        # Claude Code's settings files in those subfolders.
        self.folder_settings: list[SettingsFile] = []
        for name in filter(None, dict.fromkeys((environ.get(START_FOLDER), folder))):
            if origin in (start := Path(os.path.realpath(origin / name))).parents:
                self._add_folder(origin, start, claude, codex)
        if origin != self.project:  # the checkout of an `on_branch` run, where the same files are denied
            twins = ((rule, rest) for rule in self.rules for rest in _relative_to(rule.pattern, origin.parts[1:]))
            self.rules += [replace(rule, pattern=(*_literal(self.project), *rest)) for rule, rest in twins]

    def _add_folder(self, root: Path, start: Path, claude: list[SettingsFile], codex: list[SettingsFile]) -> None:
        """Add the rules of a client that is started in the subfolder `start`.

        Besides that folder's own, they are those of all other files but the shared one at the root, counted from there.
        """
        own = _parsed(claude_folder_settings(start))
        self.folder_settings += own
        others = (file for file in claude if file.path != root / ".claude" / "settings.json")
        moved = (rule for file in others for rule in _claude_rules(file, start))
        rules = [rule for rule in moved if rule.pattern[: len(start.parts)] != (*_literal(start), _ANY_DEPTH)]
        rules += (rule for file in own for rule in _claude_rules(file, start))
        rules += _codex_rules([*codex, *_parsed(codex_folder_settings(root, start))], start)
        folder = start.relative_to(root).as_posix()
        self.rules += [replace(rule, folder=folder) for rule in rules if rule not in self.rules]

    @cached_property
    def other_checkouts(self) -> list[Path]:
        """The repository's other working trees, where the same files may not be read. Weft's own are left out."""
        wefts = all_worktrees().resolve()
        return [path for path in other_checkouts(self.project) if not path.is_relative_to(wefts)]

    def against(self, access: Access, path: str | Path) -> Rule | None:
        """Return the rule, if any, that forbids this access to `path` (relative to `copy`) or to its link target."""
        if not self.rules:
            return None
        given = self.copy / path
        for spelling in dict.fromkeys(map(Path, (os.path.normpath(given), os.path.realpath(given)))):
            original = (
                self.project / spelling.relative_to(self.copy) if spelling.is_relative_to(self.copy) else spelling
            )
            if rule := self._against(access, original.parts[1:]) or self._in_other_checkout(original):
                return rule
        return None

    def _in_other_checkout(self, path: Path) -> Rule | None:
        """If `path` is in another checkout, return the rule on reading that covers the project's version of it."""
        roots = (root for root in (self.project, *self.other_checkouts) if path.is_relative_to(root))
        root = max(roots, key=lambda root: len(root.parts), default=self.project)
        if root == self.project:
            return None
        return self._against("Read", (self.project / path.relative_to(root)).parts[1:])

    def require(self, access: Access, path: str) -> None:
        """Fail the step if a rule forbids this access to `path`."""
        if rule := self.against(access, path):
            raise StepError(f"{path} is denied by {rule}.", "Leave that file out, or change the rule.", code="denied")

    def within(self, rule: Rule, *checkouts: Path) -> list[Pattern]:
        """Return absolute patterns for what `rule` covers in these copies of the project."""
        rests = sorted(_relative_to(rule.pattern, self.project.parts[1:]))
        return [(*_literal(checkout), *rest) for checkout in checkouts for rest in rests]

    def in_nested_checkouts(self, rule: Rule) -> list[Pattern]:
        """Return what a rule on reading covers in the other checkouts within the project, unless it does so anyway."""
        by_name = _relative_to(rule.pattern, self.project.parts[1:]) == {(_ANY_DEPTH, *rule.pattern[-1:])}
        if by_name or rule.access != "Read":
            return []
        return self.within(rule, *(path for path in self.other_checkouts if path.is_relative_to(self.project)))

    def globs_in_project(self, access: Access) -> list[str]:
        """Globs that count from the project's root, and match at least all that is denied there."""
        rules = (rule for rule in self.rules if rule.access == access and not rule.excepts)
        rests = {rest for rule in rules for rest in _relative_to(rule.pattern, self.project.parts[1:])}
        return sorted("/".join(rest) or _ANY_DEPTH for rest in rests)

    def existing(self, access: Access, *, outside: bool = True) -> list[Path]:
        """List the denied files and folders that exist now, for a sandbox that accepts only paths. This blocks.

        Outside the checkouts, `**` is not searched recursively: it is tried as no folder, and as the home directory.
        Without `outside`, only the project is searched, though a link in it may lead elsewhere.
        """
        rules = [rule for rule in self.rules if rule.access == access and not rule.excepts]
        roots = {self.project, self.copy, *(self.other_checkouts if rules and outside and access == "Read" else ())}
        patterns = {pattern for rule in rules for pattern in (rule.pattern, *self.within(rule, *roots))}
        shallow = {tuple(part for part in pattern if part != _ANY_DEPTH) for pattern in patterns}
        shallow |= {(*_literal(Path.home()), *pattern[1:]) for pattern in patterns if pattern[:1] == (_ANY_DEPTH,)}
        spelled = ("/" + "/".join(pattern).replace(_ANY_DEPTH, "*") for pattern in shallow)
        found = [path for each in spelled for path in glob.glob(each, include_hidden=True)]  # noqa: PTH207
        found = [path for path in found if outside or Path(path).is_relative_to(self.project)]
        deep = [pattern for rule in rules for pattern in self.within(rule, self.copy) if _ANY_DEPTH in pattern]
        for root in roots if deep else ():
            found += self._search(root, access, [pattern[-1] for pattern in deep])
        return sorted({Path(os.path.realpath(p)) for p in found if os.path.exists(p) and self.against(access, p)})  # noqa: PTH110

    def in_fixed_folders(self) -> list[Path]:
        """List globs for files of the project that may not be read, each in one folder that exists now. This blocks.

        `**` is taken as no folder. A rule that may have an exception is left out, since a glob cannot express one.
        """
        excepting = {rule.source for rule in self.rules if rule.excepts}
        rules = (r for r in self.rules if r.access == "Read" and not (r.relative and r.source in excepting))
        rests = {rest for rule in rules for rest in _relative_to(rule.pattern, self.project.parts[1:])}
        roots = {self.project, origin_of(self.project)}
        paths = {root.joinpath(*(part for part in rest if part != _ANY_DEPTH)) for rest in rests for root in roots}
        return sorted(path for path in paths if path.parent.is_dir() and not self.against("Read", path.parent))

    def locked(self) -> list[Path]:
        """List the paths in `copy` that may be read but not edited. This blocks."""
        return [p for p in self.existing("Edit") if p.is_relative_to(self.copy) and not self.against("Read", p)]

    def _search(self, root: Path, access: Access, names: Sequence[str]) -> Iterator[str]:
        may_match = re.compile("|".join(map(translate, names)), re.IGNORECASE).match
        for folder, folders, files in os.walk(root):
            denied = [n for n in (*folders, *files) if may_match(n) and self.against(access, Path(folder, n))]
            yield from (f"{folder}/{name}" for name in denied)
            folders[:] = [name for name in folders if name not in denied and name not in _NOT_SEARCHED]

    def _against(self, access: Access, names: Sequence[str]) -> Rule | None:
        """Return the rule that covers the path with the components `names`, trying outer folders first.

        As in .gitignore, an exception cannot allow something inside a folder that is denied as a whole.
        """
        depths = [(rule, _depths(rule.pattern, names)) for rule in self.rules if rule.access == access]
        for depth in sorted({depth for _, each in depths for depth in each}):
            standing: list[Rule] = []
            for rule in (rule for rule, each in depths if depth in each):
                if rule.excepts:
                    standing = [each for each in standing if not each.relative or each.source != rule.source]
                else:
                    standing.append(rule)
            if standing:
                return standing[0]
        return self._against("Read", names) if access == "Edit" else None  # what may not be read may not be edited


def _parsed(files: list[SettingsFile]) -> list[SettingsFile]:
    """Return `files`, or stop the run if one with deny rules cannot be parsed."""
    for file in files:
        if file.problem and "deny" in file.text:
            raise HaltError(
                f"{file.path} cannot be parsed, so its deny rules could not be kept: {file.problem}.",
                "Correct the file, then resume the run.",
            )
    return files


def _match_positions(pattern: Pattern, names: Sequence[str]) -> Iterator[set[int]]:
    """Match `pattern` against a path, one component at a time.

    At the start and after each of `names`, yield the positions in `pattern` that the match can have reached. There can
    be several, because `**` matches any number of components.
    """
    reached = {0}
    for name in (None, *names):
        if name is not None:
            going = [at for at in reached if at < len(pattern) and fnmatchcase(name.lower(), pattern[at].lower())]
            reached = {at + (pattern[at] != _ANY_DEPTH) for at in going}
        reached |= {at + 1 for at in reached if pattern[at : at + 1] == (_ANY_DEPTH,)}
        yield reached
        if not reached:
            return


def _depths(pattern: Pattern, names: Sequence[str]) -> set[int]:
    """Return each n for which `pattern` matches the first n components of a path."""
    return {depth for depth, reached in enumerate(_match_positions(pattern, names)) if len(pattern) in reached}


def _relative_to(pattern: Pattern, folder: Sequence[str]) -> set[Pattern]:
    """Return what `pattern` covers inside `folder`, as patterns relative to that folder."""
    if _depths(pattern, folder):
        return {()}
    *_, reached = _match_positions(pattern, folder)
    return {pattern[at:] for at in reached if at - 1 not in reached or pattern[at - 1] != _ANY_DEPTH}


def _literal(path: Path) -> Pattern:
    return tuple(map(glob.escape, path.parts[1:]))


def _pattern(base: Path, text: str) -> Pattern:
    """Parse the glob `text`, relative to `base`. A final `/**` is dropped, since a rule covers all below it anyway."""
    text = re.sub(r"\\(.)", lambda escaped: glob.escape(escaped[1]), text).replace("[^", "[!")
    parts = list(_literal(base))
    for part in text.split("/"):
        if part == "..":
            del parts[-1:]
        elif part not in ("", ".") and not (part == _ANY_DEPTH and parts[-1:] == [_ANY_DEPTH]):
            parts.append(part)
    return tuple(parts[:-1] if parts[-1:] == [_ANY_DEPTH] else parts)


def _anchored(access: Access, base: Path, text: str, written: str, source: Path) -> Iterator[Rule]:
    """Yield the rule, and a second one for the real path if its fixed prefix goes through a symbolic link."""
    pattern = _pattern(base, text)
    plain = next((at for at, part in enumerate(pattern) if glob.has_magic(part)), len(pattern))
    resolved = (*_literal(Path(os.path.realpath(Path("/", *pattern[:plain])))), *pattern[plain:])
    for each in dict.fromkeys((pattern, resolved)):
        yield Rule(access, each, written, source)


def _claude_rules(file: SettingsFile, project: Path) -> Iterator[Rule]:
    """Yield the rules in a Claude Code settings file. An "ask" rule for reads denies too, since nobody can answer."""
    asking = [written for written in file.strings("permissions", "ask") if written.startswith("Read(")]
    for written in (*asking, *file.strings("permissions", "deny")):
        if "\0" in written or not (found := PATH_RULE.fullmatch(written)):
            continue
        access: Access = "Read" if found[1] == "Read" else "Edit"
        text = re.sub(r"\\([\\()])", r"\1", found[2].strip())
        if text.startswith(("/", "~/")):
            own = file.path.parent if file.scope == "user" else project
            base = Path("/") if text.startswith("//") else Path.home() if text.startswith("~") else own
            yield from _anchored(access, base, text.removeprefix("~"), written, file.path)
            continue
        name = text.removeprefix("!").removeprefix("./").rstrip("/").removesuffix("/**")
        pattern = _pattern(project, name if "/" in name else f"{_ANY_DEPTH}/{name}")
        yield Rule(access, pattern, written, file.path, relative=True, excepts=text.startswith("!"))


def _codex_rules(files: Sequence[SettingsFile], project: Path) -> Iterator[Rule]:
    """Yield what Codex's administrator denies, and what its default permission profile or a base of that denies."""
    profiles = [name for file in files for name in file.strings("default_permissions")]
    for name in profiles:  # the list grows during the loop
        extended = [base for file in files for base in file.strings("permissions", name, "extends")]
        profiles += [base for base in extended if base not in profiles]
    for file in files:
        denied = [(file.path.parent, text) for text in file.strings("permissions", "filesystem", "deny_read")]
        for key, value in (item for name in profiles for item in file.table("permissions", name, "filesystem").items()):
            if key in (":workspace_roots", ":project_roots") or not key.startswith(":"):
                below = value if isinstance(value, dict) else {".": value}
                folder = "." if key.startswith(":") else key
                denied += [(project, f"{folder}/{sub}") for sub, mode in below.items() if mode in ("deny", "none")]
        for base, text in denied:
            base = Path("/") if text.startswith("/") else Path.home() if text.startswith("~/") else base
            written = f'"{os.path.normpath(text)}"'
            yield from _anchored("Read", base, text.removeprefix("~/"), written, file.path)
