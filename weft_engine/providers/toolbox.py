"""Weft's own file tools (read, glob, grep, write, edit) for an agent that has no shell, confined to one tree."""

from __future__ import annotations

import posixpath
from dataclasses import dataclass
from glob import escape
from itertools import islice
from pathlib import Path

from weft_engine.config.deny_rules import Access
from weft_engine.errors import WeftError
from weft_engine.files.finding import find
from weft_engine.files.reading import require_globs
from weft_engine.git.wrapper import Git
from weft_engine.providers.instructions import Instructions
from weft_engine.providers.protocol import AgentRequest
from weft_engine.util.json_data import Json, JsonObject, printable
from weft_engine.util.paths import project_path

_LONGEST_REPLY = 30_000
_SEARCH_SECONDS = 20
_FILES_AT_ONCE = 500
_NOTHING = "Nothing matches."
_TYPES = {str: "string", int: "integer"}


@dataclass(frozen=True)
class Tool:
    """A tool as the model sees it: its description, and the type of each argument, all of which are required."""

    description: str
    arguments: dict[str, type]

    @property
    def schema(self) -> JsonObject:
        fields = {name: {"type": _TYPES[kind]} for name, kind in self.arguments.items()}
        return {"type": "object", "properties": fields, "required": list(fields), "additionalProperties": False}


_READING = {
    "read": Tool("Read a text file, from the given line on. The first is 1.", {"path": str, "line": int}),
    "glob": Tool("List the files that match a pattern, such as src/**/*.py.", {"pattern": str}),
    "grep": Tool(
        "Find a POSIX extended regular expression in the files that match `glob`. ** is every file.",
        {"pattern": str, "glob": str},
    ),
}
_WRITING = {
    "write": Tool("Create or replace a file.", {"path": str, "content": str}),
    "edit": Tool("Replace `old`, which must occur in the file just once.", {"path": str, "old": str, "new": str}),
}


def cut_to_size(reply: str) -> str:
    """Return as much of a tool's reply as a model should get."""
    text = printable(reply)
    return f"{text[:_LONGEST_REPLY]}\n[Cut here. Ask for the rest.]" if len(text) > _LONGEST_REPLY else text


class Toolbox:
    """Runs one agent's file tools, within the deny rules.

    A tool's reply about a file also carries any project instructions that apply to that file and are new to the agent.
    """

    def __init__(self, request: AgentRequest) -> None:
        self.instructions = Instructions(request)
        self._denied = self.instructions.denied
        self.tools = _READING if request.write is None else _READING | _WRITING
        self._root = request.cwd
        self._folder = request.folder

    def call(self, name: str, arguments: Json) -> str:
        """Run a tool, and return its result or an error message for the model. This blocks."""
        if name not in self.tools:
            return f'Error: there is no tool "{name}". There are: {", ".join(self.tools)}.'
        expected = self.tools[name].arguments
        if not isinstance(arguments, dict) or {key: type(value) for key, value in arguments.items()} != expected:
            return f"Error: {name} takes {', '.join(f'{key} ({_TYPES[kind]})' for key, kind in expected.items())}."
        # The model's paths count from the folder that it starts in, and those below from the root.
        places = ("pattern",) if name == "glob" else ("path", "glob")
        arguments = arguments | {key: self._from_root(arguments[key]) for key in places if key in arguments}
        try:
            reply = cut_to_size(getattr(self, f"_{name}")(**arguments))
        except (OSError, ValueError, WeftError) as error:
            return printable(f"Error: {error}")
        return "\n\n".join([reply, *(self.instructions.for_file(arguments["path"]) if "path" in arguments else ())])

    def _from_root(self, path: str) -> str:
        return posixpath.normpath(posixpath.join(self._folder, path or "**")) if self._folder else path

    def _from_folder(self, listing: str) -> str:
        """Make the path at the start of each line count from the folder that the model starts in."""
        if not self._folder:
            return listing
        inside, up = f"{self._folder}/", "../" * (self._folder.count("/") + 1)
        lines = listing.split("\n")[:-1]
        return "".join(f"{line.removeprefix(inside) if line.startswith(inside) else up + line}\n" for line in lines)

    def _read(self, path: str, line: int) -> str:
        first, shown, size = max(line, 1), [], 0
        with self._file(path, "Read").open(encoding="utf-8", errors="replace") as file:
            for number, text in enumerate(islice(file, first - 1, None), first):
                shown.append(f"{number}\t{text}")
                if (size := size + len(shown[-1])) > _LONGEST_REPLY:
                    break
        return "".join(shown) or "There are no lines there."

    def _glob(self, pattern: str) -> str:
        return self._from_folder("".join(f"{path}\n" for path in self._matching(pattern))) or _NOTHING

    def _grep(self, pattern: str, glob: str) -> str:
        """Search with `git grep`, in a separate process, so that a runaway pattern cannot stall this one."""
        git, paths, found = Git(Path(self._root), timeout=_SEARCH_SECONDS), self._matching(glob), ""
        options = ("--no-index", "--no-exclude-standard", "--no-color", "-E", "-I", "--line-number", "-e", pattern)
        for start in range(0, len(paths), _FILES_AT_ONCE):
            named = (f":(literal){path}" for path in paths[start : start + _FILES_AT_ONCE])
            found += git.text("grep", *options, "--", *named, ok_codes=(0, 1))
            if len(found) > _LONGEST_REPLY:
                break
        return self._from_folder(found) or _NOTHING

    def _write(self, path: str, content: str) -> str:
        target, data = self._path(path, "Edit"), content.encode()
        target.parent.mkdir(parents=True, exist_ok=True)
        target.write_bytes(data)
        return "Written."

    def _edit(self, path: str, old: str, new: str) -> str:
        target = self._file(path, "Edit")
        content = target.read_bytes()
        if b"\r\n" in content and old.encode() not in content:  # `read` shows every line ending as \n
            old, new = old.replace("\n", "\r\n"), new.replace("\n", "\r\n")
        if (count := content.count(old.encode())) != 1:
            raise ValueError(f"`old` occurs {count} times in {path}. Give text that occurs just once.")
        target.write_bytes(content.replace(old.encode(), new.encode()))
        return "Edited."

    def _path(self, path: str, access: Access | None = None) -> Path:
        if (target := project_path(self._root, path)) is None:
            raise ValueError(f"{path} is outside the project's files.")
        if access and (rule := self._denied.against(access, path)):
            raise ValueError(f"{path} is denied by {rule}.")
        return target

    def _file(self, path: str, access: Access) -> Path:
        if not (target := self._path(path, access)).is_file():
            raise ValueError(f"{path} is not a file.")
        return target

    def _matching(self, glob: str) -> list[str]:
        """List the readable files that match `glob`, except symbolic links, which may lead anywhere."""
        glob = glob.removeprefix(f"{self._root}/") or "**"
        if glob.startswith(f"{self._folder}/"):  # a folder may be named like a pattern, such as app/[id]
            glob = escape(self._folder) + glob.removeprefix(self._folder)
        require_globs([glob])
        self._path(glob)
        found = (path for path in find(Path(self._root), [glob], dots=True) if not Path(self._root, path).is_symlink())
        return [path for path in found if not self._denied.against("Read", path)]
