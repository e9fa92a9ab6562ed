"""`weft gc`."""

from __future__ import annotations

from dataclasses import asdict

from cyclopts import App

from weft_engine.service.gc import Item, collect
from weft_engine.util.text import counted
from weft_mcp.cli.calling import connect
from weft_mcp.cli.options import Switch
from weft_mcp.cli.terminal import paragraph, print_json

_NOUNS = {"run": "run", "worktree": "worktree", "pins": "pin group"}
_NAMES_SHOWN = 8


_DETAILS = """\
Open and damaged runs always stay, and so does any run with an unlanded patch or unsaved work.

```
weft gc --dry-run
weft gc --older-than 7d
```"""

gc = App(name="gc", help_epilogue=_DETAILS)


@gc.default
def free_space(*, older_than: str = "30d", dry_run: Switch = False, json: Switch = False) -> None:
    """Remove old finished runs, idle worktrees, and the snapshots that nothing needs.

    Parameters
    ----------
    older_than
        How long ago a run must have ended, or a worktree been used.
    dry_run
        Say what would be removed, and remove nothing.
    json
        Print JSON, which names every item.
    """
    from rich.filesize import decimal

    collected = collect(connect()[0].places, older_than, dry_run=dry_run)
    items, snapshots = collected.items, collected.snapshots
    freed, kept = [item for item in items if not item.reason], [item for item in items if item.reason]
    size = sum(item.bytes for item in freed) + snapshots.freed
    if json:
        lists = {"freed": list(map(asdict, freed)), "kept": list(map(asdict, kept)), "snapshots": asdict(snapshots)}
        print_json({"dry_run": dry_run, "older_than": older_than, "bytes": size, **lists})
        return
    _show(freed, "Would remove" if dry_run else "Removed", "green")
    _show(kept, "Would keep" if dry_run else "Kept", "yellow")
    if snapshots.freed:
        paragraph(f"{'Would remove' if dry_run else 'Removed'} {decimal(snapshots.freed)} of snapshots.", "green")
    if snapshots.kept:
        paragraph(f"{decimal(snapshots.kept)} of snapshots are needed by runs and worktrees that stay.", "yellow")
    total = f"{'Would free' if dry_run else 'Freed'} {decimal(size)}" if freed or size else "Nothing to remove"
    paragraph(f"{total} (older than {older_than}).", "bold")


def _show(items: list[Item], verb: str, style: str) -> None:
    groups: dict[tuple[str, str | None], list[str]] = {}
    for item in items:
        groups.setdefault((item.kind, item.reason), []).append(item.name)
    for (kind, reason), names in groups.items():
        why = f", {'each ' * (len(names) > 1)}because {reason}" if reason else ""
        what = "files in the workers' store" if kind == "store" else counted(len(names), _NOUNS[kind])
        paragraph(f"{verb} {what}{why}:", style)
        more = [f"and {len(names) - _NAMES_SHOWN:,} more"] if len(names) > _NAMES_SHOWN else []
        paragraph(("\n" if kind == "worktree" else "  ").join(names[:_NAMES_SHOWN] + more), indent=2)
