"""Finds the instruction files (CLAUDE.md, AGENTS.md), rules and skills to give an agent.

Claude Code and Codex load a project's instructions only together with its settings, which can start programs. So they
are told to load neither, and the instructions are found here.
"""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Literal

from weft_engine.config.clients import claude_directory, claude_plugins, claude_settings
from weft_engine.errors import UsageError
from weft_engine.providers.protocol import AgentRequest
from weft_engine.util.globs import from_gitignore, matching
from weft_engine.util.json_data import printable
from weft_engine.util.paths import project_path

Client = Literal["claude", "codex"]

_LONGEST_FILE = 64 * 1024
_LONGEST_DESCRIPTION = 500
_IMPORT_DEPTH = 5
_FRONT_MATTER = re.compile(r"---[ \t]*\n(.*?\n)??---[ \t]*(?:\n|\Z)", re.DOTALL)
_CODE = re.compile(r"```.*?```|`[^`\n]*`", re.DOTALL)
_IMPORT = re.compile(r"(?:^|(?<=\s))@((?:\\ |[^\s#])+)")
_SKILLS = "These skills hold instructions for particular tasks. When one fits yours, read its file and follow it:"


class Instructions:
    """The instructions for one conversation. Each text is returned only once.

    Every agent gets the project's. With a `client`, it also gets what that program would normally add for this user,
    except what the program still loads by itself. `fallbacks` are further names for AGENTS.md. With `outside`, a
    repository's files may link to and import files outside it.
    """

    def __init__(
        self,
        request: AgentRequest,
        client: Client | None = None,
        fallbacks: Sequence[str] = (),
        *,
        outside: bool = False,
    ) -> None:
        self.denied = denied = request.deny_rules()
        self._root, self._project = denied.copy, denied.project
        self._prompt = request.prompt
        self._folder = request.folder
        self._client = client
        self._outside = outside
        self._agents_md = ("AGENTS.md",) if client == "claude" else ("AGENTS.override.md", "AGENTS.md", *fallbacks)
        self._given: set[str] = set()

    def at_start(self) -> list[str]:
        """Return the instructions that apply to every file, most general first, and then the list of skills."""
        files: list[Path] = []
        if self._client == "claude":
            files += [claude_directory() / "CLAUDE.md"]
            files += [path for folder in reversed(self._project.parents) for path in self._claude_files(folder)]
        files += self._files_in(self._root)
        files += [path for path, _, globs in self._rules if not globs]
        return [*self._texts(files), *(self.for_file(self._folder) if self._folder else ()), *self._skill_list()]

    def for_file(self, path: str, room: int | None = None) -> list[str]:
        """Return the instructions for `path` that were not given yet. Past `room` characters, files are only named."""
        if (target := project_path(self._root, path)) is None:
            return []
        below = [folder for folder in (target, *target.parents) if self._root in folder.parents and folder.is_dir()]
        files = [file for folder in reversed(below) for file in self._files_in(folder)]
        for rule, base, globs in (*self._rules, *(each for folder in below for each in self._rules_in(folder, folder))):
            if not globs or _applies(globs, target.relative_to(base).as_posix()):
                files.append(rule)
        return list(self._texts(files, room))

    def for_prompt(self) -> list[str]:
        """Like `for_file`, for each path in the prompt. This is for an agent whose file reads Weft cannot see."""
        words = dict.fromkeys(word.rstrip(".") for word in re.findall(r"[\w@+\[\]./-]+", self._prompt))
        paths = [word for word in words if ("/" in word or "." in word) and os.path.lexists(self._root / word)]
        return [text for path in paths for text in self.for_file(path)]

    @cached_property
    def skills(self) -> list[Path]:
        """The SKILL.md files to offer. Codex finds its own."""
        if self._client == "codex":
            return []
        folders = [self._root / ".claude", self._project / ".claude"]
        folders = [claude_directory(), *folders, *claude_plugins(self._project).values()] if self._client else folders
        folders += [] if self._client else [self._root / ".agents"]
        by_name: dict[tuple[Path | None, str], Path] = {}
        for folder in folders:
            plugin = None if folder in folders[:3] else folder
            for path in sorted(folder.glob("skills/*/SKILL.md")):
                # Without a client, the agent has only Weft's file tools, which cannot read outside its tree.
                if self._client or project_path(self._root, str(path)):
                    by_name.setdefault((plugin, path.parent.name), path)
        return [path for path in by_name.values() if self._read(path) is not None]

    def _skill_list(self) -> list[str]:
        lines = []
        for path in self.skills:
            front, body = _split(self._read(path) or "")
            if _field(front, "disable-model-invocation").lower() != "true":
                about = f"{_field(front, 'description') or body} {_field(front, 'when_to_use')}".lstrip(">|-+")
                lines.append(f"- {self._name(path)}: {' '.join(about.split())[:_LONGEST_DESCRIPTION]}")
        return ["\n".join([_SKILLS, *lines])] if lines else []

    def _files_in(self, folder: Path) -> list[Path]:
        agents = [folder / name for name in self._agents_md if (self._read(folder / name) or "").strip()]
        # A worktree lacks the files that git ignores, so look for those in the user's checkout.
        original = self._project / folder.relative_to(self._root)
        pairs = zip(self._claude_files(folder), self._claude_files(original), strict=True)
        return [*agents[:1], *(own if own.exists() else other for own, other in pairs)]

    def _claude_files(self, folder: Path) -> list[Path]:
        personal = [folder / "CLAUDE.local.md"] if self._client == "claude" else []
        return [folder / "CLAUDE.md", folder / ".claude" / "CLAUDE.md", *personal]

    @cached_property
    def _rules(self) -> list[tuple[Path, Path, list[str]]]:
        """For each rule: its file, the folder that its `paths` are relative to, and those globs."""
        folders = [*reversed(self._project.parents)] if self._client == "claude" else []
        folders.append(self._root if (self._root / ".claude" / "rules").exists() else self._project)
        own = _markdown_in(claude_directory() / "rules") if self._client == "claude" else []
        found = [(path, self._root, self._paths_of(path)) for path in own]
        return found + [rule for folder in folders for rule in self._rules_in(folder, self._root)]

    def _rules_in(self, folder: Path, base: Path) -> list[tuple[Path, Path, list[str]]]:
        return [(path, base, self._paths_of(path)) for path in _markdown_in(folder / ".claude" / "rules")]

    def _paths_of(self, rule: Path) -> list[str]:
        """Return the globs in a rule's `paths`, which is a YAML list in either style or a string with commas."""
        listed = re.sub(r"(?m)^\s*- |(^|\s)#.*|[\"']", "", _field(_split(self._read(rule) or "")[0], "paths"))
        listed = listed[1:-1] if listed.startswith("[") and listed.endswith("]") else listed
        return [glob for part in re.findall(r"(?:\{[^}]*\}|[^,\n])+", listed) if (glob := part.strip())]

    def _texts(self, files: Iterable[Path], room: int | None = None) -> Iterator[str]:
        for path in (each for file in files if not self._excluded(file) for each in self._with_imports(file)):
            text = _split(self._read(path) or "")[1].strip()
            if text and text not in self._given:
                self._given.add(text)
                said = f"Follow these instructions, from {self._name(path)}:\n\n{text}"
                if room is not None and len(said) > room:
                    said = f"Read {self._name(path)} now, and follow its instructions."
                room = None if room is None else room - len(said)
                yield said

    def _with_imports(self, file: Path) -> list[Path]:
        """Return `file` and the files that it imports with `@path`, as far as `_may_reach` allows."""
        found = {file: 0}
        queue = [file]
        for path in queue:  # the list grows during the loop
            for name in _IMPORT.findall(_CODE.sub("", self._read(path) or "")) if found[path] < _IMPORT_DEPTH else ():
                named = os.path.expanduser(name.replace("\\ ", " ").rstrip(".,;:)"))  # noqa: PTH111
                target = Path(os.path.realpath(Path(os.path.realpath(path)).parent / named))
                if target not in found and self._may_reach(file, target):
                    found[target] = found[path] + 1
                    queue.append(target)
        return queue

    @cached_property
    def _exclusions(self) -> list[str]:
        return [glob for file in claude_settings(self._project) for glob in file.strings("claudeMdExcludes")]

    def _excluded(self, path: Path) -> bool:
        original = self._project / path.relative_to(self._root) if path.is_relative_to(self._root) else path
        return _applies(self._exclusions, str(original).lstrip("/"))

    def _may_reach(self, file: Path, target: Path) -> bool:
        """Return whether `file` may import or link to `target`: a repository's file must stay in that repository.

        A linked worktree can lie inside another checkout, whose files are restricted in the same way.
        """
        if self._outside or file.is_relative_to(claude_directory()):
            return True
        above = [folder for folder in self._project.parents if folder in file.parents and (folder / ".git").exists()]
        own = [self._root, self._project] if {self._root, self._project} & set(file.parents) else above[:1]
        return not own or any(project_path(root, str(target)) for root in own)

    def _read(self, path: Path) -> str | None:
        """Return a file's text, or None if it is missing, denied, or a link that leads out of its repository."""
        if not os.path.isfile(path) or self.denied.against("Read", path):  # noqa: PTH113
            return None
        if not self._may_reach(path, path):
            return None
        with suppress(OSError), path.open(encoding="utf-8-sig", errors="replace") as file:
            text = file.read(_LONGEST_FILE).replace("\0", "")
            return text + ("\n[Read the file for the rest.]" if file.read(1) else "")
        return None

    def _name(self, path: Path) -> str:
        return printable(str(path.relative_to(self._root) if path.is_relative_to(self._root) else path))


def _split(text: str) -> tuple[str, str]:
    """Split a Markdown file into its front matter and its body."""
    found = _FRONT_MATTER.match(text)
    return (found[1] or "", text[found.end() :]) if found else ("", text)


def _field(front: str, name: str) -> str:
    """Return the text of a top-level key. Front matter is often invalid YAML, which the clients accept anyway."""
    found = re.search(rf"(?m)^{name}:(.*(?:\n(?:[ \t#-].*)?$)*)", front)
    return found[1].strip() if found else ""


def _applies(globs: Sequence[str], path: str) -> bool:
    """Return whether a glob matches `path` or a folder above it. One without a slash matches at any depth."""
    patterns = [from_gitignore(glob) for glob in globs]
    with suppress(UsageError):
        return bool(matching([*patterns, *(f"{pattern}/**" for pattern in patterns)], [path]))
    return False


def _markdown_in(folder: Path) -> list[Path]:
    """List the Markdown files below `folder`. Links to folders are followed only at the top, so none can loop."""
    tops = sorted(path for path in folder.glob("*") if path.is_dir())
    return sorted([*folder.glob("*.md"), *(path for top in tops for path in top.rglob("*.md"))])
