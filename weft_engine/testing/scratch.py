"""The throwaway project that a workflow under test works in."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from weft_engine.config.places import Places
from weft_engine.errors import UsageError
from weft_engine.git.store.object_store import IDENTITY
from weft_engine.git.wrapper import Git
from weft_engine.util.json_data import plain
from weft_engine.util.paths import project_path

_PLACEHOLDER = "A placeholder. Pass files={...} to run_workflow to give this file its text.\n"


@dataclass(frozen=True)
class ScratchPlaces(Places):
    """The directories of a test run. Only workflows come from the real `project`, and nothing from the user's own."""

    project: Path

    @property
    def worktrees(self) -> Path:
        return self.home.parents[2] / "worktrees"  # beside the project, also when `root` is a run's own checkout

    @property
    def workflows(self) -> Path:
        return self.project / ".weft" / "workflows"

    @property
    def workflow_folders(self) -> tuple[Path, ...]:
        return (self.workflows,)


@contextmanager
def scratch_project(cwd: Path, files: Mapping[str, str | bytes]) -> Iterator[ScratchPlaces]:
    """Create a temporary repository with `files`, whose workflows are those of the project around `cwd`."""
    cwd = cwd.resolve()
    project = next((folder for folder in (cwd, *cwd.parents) if (folder / ".weft").is_dir()), cwd)
    with TemporaryDirectory(prefix="weft-test-") as directory:
        root = Path(directory, "project").resolve()
        # An empty repository, made by hand so that a workflow which only reads starts no process.
        for folder in ("objects", "refs"):
            (root / ".git" / folder).mkdir(parents=True)
        (root / ".git" / "HEAD").write_text("ref: refs/heads/main\n")
        for name, content in files.items():
            if not isinstance(content, str | bytes) or (path := project_path(root, name)) is None:
                raise UsageError(f"files cannot hold {name!r}.", "Give text or bytes, by a path within the project.")
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content.encode() if isinstance(content, str) else content)
        yield ScratchPlaces(root, root / ".git" / "weft", project)


def commit_all(root: Path) -> None:
    """Make the scratch project's first commit, from which a run's own branch can start."""
    git = Git(root).with_env(**IDENTITY)
    git.run("add", "--all")
    git.run("update-ref", "HEAD", git.line("commit-tree", "-m", "The test's files", git.line("write-tree")))


def files_on(root: Path, branch: str) -> dict[str, str]:
    """Return the text of every file on `branch`, by path."""
    git, ref = Git(root), f"refs/heads/{branch}"
    paths = git.fields("ls-tree", "-r", "-z", "--name-only", ref)
    return {path: git.run("cat-file", "blob", f"{ref}:{path}").decode(errors="replace") for path in paths}


def implied_files(git: Mapping[str, Any]) -> dict[str, str]:
    """Return placeholder files for the paths that the `changed_since` fixture lists, so that they can be read."""
    fixture = git.get("changed_since")
    changes = None if callable(fixture) else plain(fixture, "git['changed_since']")
    listed = changes.get("files") if isinstance(changes, dict) else None
    entries = [entry for entry in listed if isinstance(entry, dict)] if isinstance(listed, list) else []
    return {str(entry["path"]): _PLACEHOLDER for entry in entries if "path" in entry and entry.get("status") != "D"}


def files_in(root: Path) -> dict[str, str]:
    """Return the text of every file under `root` except those in `.git`, by path."""
    paths = (path.relative_to(root) for path in sorted(root.rglob("*")) if path.is_file())
    return {str(p): (root / p).read_bytes().decode(errors="replace") for p in paths if p.parts[0] != ".git"}
