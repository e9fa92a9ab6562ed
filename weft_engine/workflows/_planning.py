"""Deciding, without an agent, how many reviewers a change needs, who reads what, and where else they should look."""

import re
from collections import Counter
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import Literal

from weft_engine import Ctx

from ._change import Change, FileChange
from ._findings import lines_of

# One reviewer's share of the work, in changed lines of ordinary code. See `_weights`.
SHARE = 400
# Up to this many changed lines, one reviewer reads all of the files.
SMALL = 50
# From this many changed lines, a change that touches anything sensitive gets a second reading for security alone.
WORTH_A_SECURITY_PASS = 30

_SENSITIVE = re.compile(
    r"subprocess|child_process|shell ?=|\b(?:eval|exec|system|popen)\(|pickle|yaml\.load|innerHTML|\bunsafe\b"
    r"|\b(?:select .* from|insert into|delete from)\b|passw(?:or)?d|secret|credential|authenticat|authoriz"
    r"|permission|is_?admin|csrf|\bjwt|hmac|crypt|saniti[sz]|verify ?=|chmod|pull_request_target",
    re.IGNORECASE,
)
_TEST = re.compile(r"(^|/)(__)?(tests?|specs?)(__)?/|(^|/)test_|[._](test|spec)\.")
_PROSE = (".md", ".rst", ".txt", ".adoc")
_SETTINGS = (".toml", ".ini", ".cfg")
_DEFINITION = re.compile(
    r"\b(?:def|class|function\*?|fn|func(?: \([^)]*\))?|interface|struct|enum|trait) +(\w+)"
    r"|^(?:export |pub )?(?:const|let|var|type|static) +(\w+)|^(\w+)(?:: [^=]+)? = "
    r"|^\s+(?:(?:async|static|get|set|public|private|protected) )*(?!(?:if|for|while|switch|catch)\b)(\w+)\(.*\{$"
)
_LONGEST_DEFINITION = 300
_MOST_NAMES = 40
_MOST_USES = 8
# A name that has more uses than this is probably a common word, so only what imports it is of interest.
_TOO_COMMON = 80


@dataclass(frozen=True)
class Assignment:
    """One reviewer's job: all that can go wrong in `files`, or one kind of fault across them."""

    lens: Literal["files", "contracts", "security"]
    files: list[FileChange]

    @property
    def key(self) -> str:
        """The key of its agent."""
        return f"review:{self.files[0].path[-200:]}" if self.lens == "files" else f"review:+{self.lens}"


def plan(files: list[FileChange], *, whole: bool) -> list[Assignment]:
    """Split files among reviewers, so that related ones stay together and nobody has more than one share."""
    if not files:
        return []
    size = sum(len(file.changed) for file in files)
    groups = [files] if size <= SMALL else _pack(_clusters(files), _weights(files, whole=whole))
    assignments = [Assignment("files", group) for group in groups]
    if whole:
        return assignments
    if len(groups) > 1:
        assignments.append(Assignment("contracts", files))
    sensitive = [file for file in files if _is_code(file.path) and any(_SENSITIVE.search(x.text) for x in file.changed)]
    if sensitive and size >= WORTH_A_SECURITY_PASS:
        assignments.append(Assignment("security", sensitive))
    return assignments


def _is_code(path: str) -> bool:
    return not (_TEST.search(path) or path.endswith(_PROSE))


def _weights(files: list[FileChange], *, whole: bool) -> dict[str, float]:
    """How much work each file is, in lines.

    A sensitive line counts for more. Tests, prose, a deleted file, and an edit that the change repeats count for less.
    """
    times = Counter((line.mark, line.text.strip()) for file in files for line in file.changed)

    def weight(file: FileChange) -> float:
        lines = sum(
            (3 if _SENSITIVE.search(line.text) else 1) / min(4, times[line.mark, line.text.strip()])
            for line in file.changed
        )
        lighter = 0.1 if file.status == "D" else 0.4 if whole or not _is_code(file.path) else 1
        return 5 + max(lines * lighter, sum(len(line.text) for line in file.lines) / 200 * (file.status != "D"))

    return {file.path: weight(file) for file in files}


def _clusters(files: list[FileChange]) -> list[list[FileChange]]:
    """Join each file with its tests, and with the files whose diffs use a definition that it changes."""
    cluster = {file.path: [file] for file in files}
    owners: dict[str, str] = {}
    for file in files:
        for name in (f"/{subject(file.path)}", *_definitions(file)):
            owners.setdefault(name, file.path)
    for file in files:
        used = dict.fromkeys(re.findall(r"\w+", "\n".join(line.text for line in file.changed)))
        for name in (f"/{subject(file.path)}", *used):
            if name in owners and (into := cluster[owners[name]]) is not (moved := cluster[file.path]):
                into += moved
                cluster |= dict.fromkeys((each.path for each in moved), into)
    return list({members[0].path: members for members in cluster.values()}.values())


def _pack(clusters: list[list[FileChange]], weights: dict[str, float]) -> list[list[FileChange]]:
    """Put each cluster in the first group that has room. One that is too large for any is split, file by file."""

    def load(files: list[FileChange]) -> float:
        return sum(weights[file.path] for file in files)

    groups: list[list[FileChange]] = []
    for cluster in clusters:
        for part in [cluster] if load(cluster) <= SHARE else [[file] for file in cluster]:
            if group := next((group for group in groups if load(group) + load(part) <= SHARE), None):
                group += part
            else:
                groups.append(list(part))
    # What is left over, such as a version bump, is not worth a reviewer of its own.
    if len(groups) > 1 and load(least := min(groups, key=load)) <= SHARE / 10:
        groups.remove(least)
        min(groups, key=load).extend(least)
    return groups


def subject(path: str) -> str:
    """The name by which other files refer to this one: `src/paging.py` and `test_paging.py` both give "paging"."""
    file = PurePosixPath(path)
    stem = file.name.lstrip(".").partition(".")[0].removeprefix("test_").removesuffix("_test")
    return (file.parent.name or stem) if stem in ("__init__", "index", "mod") else stem


def _defined_by(line: str) -> str | None:
    found = _DEFINITION.search(line[:_LONGEST_DEFINITION])
    name = "".join(found.groups("")) if found else ""
    return name if len(name) > 3 and not name.startswith("__") and name != "constructor" else None


def _definitions(file: FileChange) -> list[str]:
    """The names whose definition the file's diff removes, alters, or changes the inside of."""
    if not _is_code(file.path) or file.path.endswith(_SETTINGS) or not file.patch:
        return []
    names = [_defined_by(line.text) for line in file.changed if line.mark == "-"]
    lines = lines_of(file.content)
    for changed in file.changed:
        depth = len(changed.text) - len(changed.text.lstrip())
        for above in reversed(lines[max(0, changed.number - 200) : changed.number - 1]) if depth else ():
            if len(above) - len(above.lstrip()) < depth and (name := _defined_by(above)):
                names.append(name)
                break
    return list(dict.fromkeys(filter(None, names)))


async def uses_elsewhere(ctx: Ctx, change: Change) -> list[str]:
    """List lines outside the diff that mention what it deletes, renames or alters, as "name: path:line: text".

    These are where a change breaks code that it does not touch. What no longer exists comes first.
    """
    moved = [subject(file.old_path or file.path) for file in change.files if file.status in ("D", "R")]
    altered = [name for file in change.files for name in _definitions(file)]
    defined = {_defined_by(line) for file in change.files if altered for line in lines_of(file.content)}
    gone = [*filter(None, moved), *(name for name in altered if name not in defined)]
    if not (names := list(dict.fromkeys([*gone, *altered]))[:_MOST_NAMES]):
        return []
    shown = {(file.path, line.number) for file in change.files for line in file.lines if line.mark in "+ "}
    searches = [words for words in ([n for n in names if n in gone], [n for n in names if n not in gone]) if words]
    matches = [match for words in searches for match in (await ctx.git.grep(words, ref=change.head)).matches]
    matches = [match for match in dict.fromkeys(matches) if (match.path, match.line) not in shown]
    found = []
    for name in names:
        word = re.compile(rf"(?<!\w){re.escape(name)}(?!\w)")
        uses = [match for match in matches if word.search(match.text) and _defined_by(match.text) != name]
        imports = re.compile(rf"(?:/|\b(?:import|from|use|mod) [\w.:{{, ]*?){word.pattern}")
        if len(uses) > _TOO_COMMON:
            uses = [use for use in uses if name in gone and imports.search(use.text)]
        uses.sort(key=lambda use: (not _is_code(use.path), not imports.search(use.text)))
        label = f"{name} (removed or moved)" if name in gone else name
        found += [f"{label}: {use.path}:{use.line}: {use.text.strip()[:140]}" for use in uses[:_MOST_USES]]
        found += [f"{label}: {len(uses) - _MOST_USES} more; search for them"] * (len(uses) > _MOST_USES)
    return found


def related(change: Change, paths: list[str], texts: list[str]) -> list[FileChange]:
    """The files of the change that are among `paths`, that those files' `texts` name, or that name one of them."""
    words = set(re.findall(r"[\w-]+", "\n".join(texts)))
    named = re.compile("|".join(rf"\b{re.escape(subject(path))}\b" for path in paths))
    return [
        file
        for file in change.files
        if file.path in paths
        or subject(file.old_path or file.path) in words
        or (_is_code(file.path) and named.search(file.content))
    ]
