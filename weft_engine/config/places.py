"""Where Weft keeps and finds things for one project."""

from __future__ import annotations

import os
from dataclasses import dataclass, field
from pathlib import Path

from weft_engine.util.json_data import digest, printable

# Ends the name of the folder that has the checkouts of a repository's `on_branch` runs.
RUN_CHECKOUTS = ".runs"
# The variable that has the folder of the project in which the current run was started, unless that is the root.
START_FOLDER = "WEFT_START_FOLDER"


@dataclass(frozen=True)
class Places:
    """The directories of one project.

    `root` is its working tree, or a plain directory. `home` is where Weft stores its runs, usually `.git/weft`.
    `folder` is where in `root` the caller stands, or "".
    """

    root: Path
    home: Path
    folder: str = field(default="", compare=False, kw_only=True)

    @property
    def runs(self) -> Path:
        """The folder that has one directory for each run."""
        return self.home / "runs"

    @property
    def worktrees(self) -> Path:
        """The default folder for pooled worktrees. It is outside `home`, since agents refuse to edit under `.git`."""
        return all_worktrees() / digest(printable(str(self.home)))

    @property
    def workflows(self) -> Path:
        """The folder of the project's own workflows."""
        return self.root / ".weft" / "workflows"

    @property
    def workflow_folders(self) -> tuple[Path, ...]:
        """The folders in which a workflow's name is looked up, in order, before the built-in workflows."""
        return self.workflows, user_directory() / "workflows"

    @property
    def config(self) -> Path:
        """The path of the repository's config file, which need not exist."""
        return self.root / ".weft" / "config.json"


def run_folder(root: Path) -> Path | None:
    """Return the folder that holds the checkout `root` and the links around it, if that is an `on_branch` run's."""
    folder = next((each for each in (root, *root.parents) if each.parent.name.endswith(RUN_CHECKOUTS)), None)
    return folder if folder and origin_file(root).is_file() else None


def origin_file(checkout: Path) -> Path:
    """Return the file that names the user's working tree, for which a run's own `checkout` was made."""
    return checkout.with_name(f"{checkout.name}.origin")


def origin_of(root: Path) -> Path:
    """Return the user's working tree: `root` itself, unless that is the checkout of an `on_branch` run."""
    if run_folder(root):
        return Path(os.fsdecode(origin_file(root).read_bytes()))
    return root


def all_worktrees() -> Path:
    """Return the folder with the pooled worktrees and the runs' own checkouts of all repositories."""
    return state_directory() / "worktrees"


def user_directory() -> Path:
    """Return the folder with the user's own `config.json` and `workflows/`."""
    from platformdirs import user_config_path

    return user_config_path("weft")


def state_directory() -> Path:
    """Return the folder for Weft's per-user state, such as worktrees.

    The Unix location is used on macOS too, because the space in "Application Support" breaks make and shebang lines.
    """
    from platformdirs.unix import Unix

    return Unix("weft").user_state_path
