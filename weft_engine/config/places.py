"""Where Weft keeps and finds things for one project."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

from weft_engine.util.json_data import digest, printable


@dataclass(frozen=True)
class Places:
    """`root` is the working tree, or a plain directory. `home` holds its runs, outside that tree."""

    root: Path
    home: Path

    @property
    def runs(self) -> Path:
        return self.home / "runs"

    @property
    def worktrees(self) -> Path:
        """Not under `home`: agents refuse to edit anything within a `.git` directory."""
        return state_directory() / "worktrees" / digest(printable(str(self.home)))

    @property
    def workflows(self) -> Path:
        return self.root / ".weft" / "workflows"

    @property
    def workflow_folders(self) -> tuple[Path, ...]:
        """Where a name is looked up, before the built-in workflows."""
        return self.workflows, user_directory() / "workflows"

    @property
    def config(self) -> Path:
        return self.root / ".weft" / "config.json"


def user_directory() -> Path:
    """Holds the user's own `config.json` and `workflows/`."""
    from platformdirs import user_config_path

    return user_config_path("weft")


def state_directory() -> Path:
    """On macOS too: worktrees lie here, and the space in "Application Support" breaks make and shebangs."""
    from platformdirs.unix import Unix

    return Unix("weft").user_state_path
