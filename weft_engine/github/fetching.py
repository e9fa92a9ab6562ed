"""Fetches a pull request's commits without moving any ref, and makes the tree in which agents and tests see it.

That tree is the head's, except for what would steer an agent. Instruction files, all that they import or link to, and
the assistants' settings are as the base branch has them. So is a link that leads out of the repository.
"""

from __future__ import annotations

import posixpath
import re
from dataclasses import dataclass

from weft_engine.config.clients import codex_settings
from weft_engine.errors import StepError
from weft_engine.git import reads
from weft_engine.git.store.object_store import ObjectStore
from weft_engine.git.store.trees import LINK, SUBMODULE, Entry, blob, mode
from weft_engine.git.wrapper import Git, as_text
from weft_engine.values.git import ChangedFile

_AGENT_FILES = frozenset(
    {"agents.md", "agents.override.md", "claude.md", "claude.local.md", "gemini.md", "review.md", "contributing.md"}
    | {".agents", ".claude", ".codex", ".gemini", ".opencode", "opencode.json", "opencode.jsonc", ".mcp.json"}
    | {".worktreeinclude", ".ignore", ".rgignore"}
)
_IMPORT = re.compile(r"(?<!\S)@((?:\\ |[^\s#])+)")
_LARGEST_INSTRUCTIONS = 1_000_000
_TIMEOUT = 10 * 60
# With these, a fetch adds objects and does nothing else.
_ONLY_OBJECTS = (
    *("--quiet", "--no-write-fetch-head", "--no-tags", "--no-prune", "--refmap="),
    *("--no-recurse-submodules", "--no-auto-gc", "--no-write-commit-graph"),
)


@dataclass(frozen=True)
class Fetched:
    """The fields of a `PullRequest` that come from git."""

    base: str
    files: list[ChangedFile]
    tree: str
    withheld: list[str]


def fetch(store: ObjectStore, run_id: str, remote: str, target: str, head: str) -> Fetched:
    """Fetch the commit `head`, and `target`, which the base branch has. The tree is pinned for the run. This blocks."""
    git = Git(store.root, timeout=_TIMEOUT)
    git.run("fetch", *_ONLY_OBJECTS, "--", remote, head, target)
    if git.line("config", "--type=bool", f"remote.{remote}.promisor", ok_codes=(0, 1)) == "true":
        for commit in (head, target):  # a partial clone downloads the files that a diff needs, all at once
            git.run("diff", "--shortstat", "--no-ext-diff", "--no-textconv", "HEAD", commit, "--")
    base = reads.merge_base(git, target, head).sha
    files = reads.changed_files(git, base, head)
    trusted, proposed = git.text("rev-parse", f"{target}^{{tree}}", f"{head}^{{tree}}").split()
    edits = _restorations(store, trusted, proposed)
    tree = store.edited(proposed, edits)
    if _restorations(store, trusted, tree):
        raise StepError("The pull request's instruction files could not be replaced with those of its base.")
    store.pin(run_id, tree)
    return Fetched(base, files, tree, [file.path for file in files if file.path in edits or file.old_path in edits])


def _restorations(store: ObjectStore, trusted: str, proposed: str) -> dict[str, Entry | None]:
    """Return the entries of the tree `trusted` to put in `proposed`."""
    fallbacks = (name for file in codex_settings(store.root) for name in file.strings("project_doc_fallback_filenames"))
    names = _AGENT_FILES | {posixpath.basename(name).casefold() for name in fallbacks}
    reached = _reached(store, store.entries(trusted), names)
    changes = store.changes(trusted, proposed)
    links = {change.path: blob(change.new) for change in changes if change.new and mode(change.new) == LINK}
    targets = store.read(links.values())
    return {
        change.path: change.old
        for change in changes
        if _instructs_agents(change.path, names, reached)
        or (change.path in links and _may_leave(change.path, as_text(targets[links[change.path]])))
    }


def _instructs_agents(path: str, names: frozenset[str], reached: set[str]) -> bool:
    """Whether `path` has one of `names` in it, or lies at, below or on the way to one of the paths `reached`."""
    own = f"{path.casefold()}/"
    return not names.isdisjoint(own.split("/")) or any(own.startswith(p) or p.startswith(own) for p in reached)


def _reached(store: ObjectStore, entries: dict[str, Entry], names: frozenset[str]) -> set[str]:
    """Return the paths that instruction files import or link to, however indirectly, each with a closing "/"."""
    reached: set[str] = set()
    unread = {path: entry for path, entry in entries.items() if mode(entry) != SUBMODULE}
    while due := {path: unread.pop(path) for path in list(unread) if _instructs_agents(path, names, reached)}:
        texts = store.read_available(map(blob, due.values()), _LARGEST_INSTRUCTIONS)
        for path, entry in due.items():
            text = as_text(texts.get(blob(entry), b""))
            imports = (name.replace("\\ ", " ").rstrip(".,;:)") for name in _IMPORT.findall(text))
            for name in [text] if mode(entry) == LINK else filter(None, imports):
                reached.add(f"{posixpath.normpath(posixpath.join(posixpath.dirname(path), name)).casefold()}/")
    return reached


def _may_leave(link: str, target: str) -> bool:
    """Whether a link may lead out of the repository. A ".." after a name counts, since that name may be a link too."""
    rest = re.sub(rf"^(?:\.\.(?:/|$)){{0,{link.count('/')}}}", "", target)
    return target.startswith("/") or ".." in rest.split("/")
