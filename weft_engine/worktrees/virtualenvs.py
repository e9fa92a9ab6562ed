"""Gives a worktree an overlay for each Python virtual environment in the user's checkout.

An overlay is an empty environment that reads the user's packages, with their editable installs pointed at the worktree.
A copy or a link would import the checkout's code, and would let an installer change the user's environment.
"""

from __future__ import annotations

import os
import shlex
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from weft_engine.git.paths import is_directory, obstacle, remove
from weft_engine.git.wrapper import spell
from weft_engine.util.json_data import digest
from weft_engine.util.worktree_variables import (
    ENVIRONMENT_MARK,
    HOOKS,
    QUOTED_PATH,
    SITE_PACKAGES,
    former_root,
    own_environments,
    text_of,
    twin,
)

_OVERLAY_MARK = ".weft-overlay"
# Python reads `.pth` files in order of name. This one must come first, since the others may import the user's packages.
_FIRST_PTH = "!weft.pth"
_WRAPPER = "#!/bin/sh\nexec "


def lay_overlays(root: Path, worktree: Path, ignored: Iterable[str] = (), *, wanted: bool) -> None:
    """Give the worktree an *overlay* of each virtual environment in `root`: an empty one that reads its packages.

    That covers the environments near the top of the checkout, and those in `ignored`. An overlay that is up to date is
    left alone, with whatever was installed in it. If they are not `wanted`, the overlays are removed.
    """
    for original in sorted({*own_environments(root), *(root / path for path in ignored)}):
        name = original.relative_to(root)
        place = worktree / name
        if obstacle(worktree, spell(os.fsencode(name))) or not is_directory(place.parent):
            continue
        mark = text_of(place / _OVERLAY_MARK) if is_directory(place) else ""
        if os.path.lexists(place) and not mark:
            continue  # a real environment, not an overlay
        files = (
            dict(_files(original, place, root, worktree))
            if wanted and os.access(original / "bin/python", os.X_OK)
            else {}
        )
        if mark != (current := digest(ascii(sorted(files.items())))):
            remove(place)
            if files:
                _write(place, files, current)


def sites_behind(overlay: Path) -> list[Path]:
    """Return the user's `site-packages` folders that an overlay reads."""
    return [Path(line) for file in overlay.glob(f"{SITE_PACKAGES}/{_FIRST_PTH}") for line in text_of(file).splitlines()]


def _write(place: Path, files: dict[str, str | Path], mark: str) -> None:
    place.mkdir()
    (place / _OVERLAY_MARK).write_text("unfinished")
    for name, content in files.items():
        file = place / name
        file.parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, Path):
            file.symlink_to(content)
        else:
            file.write_bytes(os.fsencode(content))
            file.chmod(0o755 if name.startswith("bin/") else 0o644)
    (place / _OVERLAY_MARK).write_text(mark)


def _files(original: Path, place: Path, root: Path, worktree: Path) -> Iterator[tuple[str, str | Path]]:
    """Yield the path of each file of an overlay, with its text or, for a symbolic link, its target."""

    roots = [root, *former_root(original, root)]

    def own(path: str) -> str | None:
        return next(filter(None, (twin(path, each, worktree) for each in roots)), None)

    def moved(path: str) -> str:
        return own(path) or path

    yield ".gitignore", "*\n"
    yield ENVIRONMENT_MARK, text_of(original / ENVIRONMENT_MARK)
    # The checkout of an `on_branch` run has only an overlay itself.
    stacked = (original / _OVERLAY_MARK).exists()
    yield from _programs(original, place, stacked=stacked)
    for site in original.glob(SITE_PACKAGES):
        folder = site.relative_to(original)
        yield f"{folder}/{_FIRST_PTH}", f"{site}\n"
        for file in site.glob("*.pth"):
            lines = [line.rstrip() for line in text_of(file).removeprefix("\ufeff").splitlines() if line.strip()]
            kept = (
                line if line.startswith(("#", "import ", "import\t")) else moved(str(site / line)) for line in lines
            )
            first = f"{site}\n" * (file.name == _FIRST_PTH)
            yield f"{folder}/{file.name}", first + "".join(f"{line}\n" for line in kept)
        for hook in (file for pattern in HOOKS for file in site.glob(pattern)):
            yield (
                f"{folder}/{hook.name}",
                QUOTED_PATH.sub(lambda path: _repoint_hook_path(path[0], own), text_of(hook)),
            )


def _repoint_hook_path(path: str, in_worktree: Callable[[str], str | None]) -> str:
    """Point a path in an editable install's import hook at the worktree.

    Only the folder is looked up, because a hook may name a module without its suffix.
    """
    parent, _, name = path.rpartition("/")
    own = in_worktree(parent)
    return f"{own}/{name}".replace("\\", "\\\\").replace("'", "\\'") if own else path


def _programs(original: Path, place: Path, *, stacked: bool) -> Iterator[tuple[str, str | Path]]:
    """Yield the overlay's `bin` folder: an activate script, links to Python, and a wrapper for each other program."""
    exports = f'export VIRTUAL_ENV={shlex.quote(str(place))}\nexport PATH="$VIRTUAL_ENV/bin:$PATH"\n'
    yield "bin/activate", f"{exports}deactivate() {{ :; }}\n"
    for program in original.glob("bin/*"):
        if os.access(program, os.R_OK | os.X_OK) and program.is_file() and not program.name.startswith("activate"):
            python = [str(place / "bin" / "python")] if _is_python_script(program) else []
            if program.name.startswith("python") and not python:
                yield f"bin/{program.name}", program.resolve()
            elif stacked and (text := text_of(program)).startswith(_WRAPPER):
                yield f"bin/{program.name}", text.replace(f"{original}/bin/python", f"{place}/bin/python", 1)
            else:  # a wrapper and not a link, because an installer might write through a link
                yield f"bin/{program.name}", f'{_WRAPPER}{shlex.join([*python, str(program)])} "$@"\n'


def _is_python_script(program: Path) -> bool:
    """Return whether this is a Python script, including one that starts through `sh`.

    Installers write the `sh` form when Python's path is long or has a space.
    """
    with program.open("rb") as file:
        first, _, rest = file.read(1024).partition(b"\n")
    return first.startswith(b"#!") and (b"python" in first or rest.startswith(b"'''exec'"))
