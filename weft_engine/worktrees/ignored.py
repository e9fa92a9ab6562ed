"""Sorts a worktree's new, git-ignored files into source that an agent wrote and output that a tool left.

A `.gitignore` with `lib/` also hides `src/lib/util.py`. No rule tells source from output for certain, so a file counts
as source unless its name or folder is a well-known one for caches and build output.
"""

from __future__ import annotations

import fnmatch
import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache, partial
from pathlib import Path

from weft_engine.git.paths import is_directory, parents
from weft_engine.git.wrapper import native
from weft_engine.util.worktree_variables import ENVIRONMENT_MARK


def _any_of(patterns: str) -> Callable[[str], re.Match[str] | None]:
    """Return a test for these globs. It is compiled on first use, since many runs have no worktree."""
    return partial(re.match, "|".join(map(fnmatch.translate, patterns.split())))


_is_cache = _any_of(
    """.git __pycache__ __pypackages__ node_modules bower_components site-packages .*cache .*cache[-_]* *.egg-info
    *.dist-info .eggs .tox .nox .hypothesis .ipynb_checkpoints .benchmarks .pytype .pyre htmlcov .nyc_output .next
    .nuxt .output .svelte-kit .astro .angular .docusaurus .turbo .vite .yarn .pnpm-store .npm .gradle .build .bundle
    .dart_tool .terraform .stack-work dist-newstyle zig-cache zig-out CMakeFiles cmake-build-* bazel-* DerivedData
    Pods *.dSYM storybook-static playwright-report test-results lcov-report"""
)
_is_output_file = _any_of(
    """*.py[cod] *.[oad] *.so *.so.[0-9]* *.dylib *.dll *.exe *.obj *.pdb *.class *.jar *.war *.rlib *.rmeta *.beam
    *.whl *.egg *.mo *.log *.log.[0-9]* *.pid *.tmp *.sw[op] *~ *.orig *.rej *.tsbuildinfo *.js.map *.css.map *.gcda
    *.gcno *.gcov *.prof *.profraw *.out *.lcov lcov.info .coverage .coverage.* coverage.xml coverage.json junit*.xml
    nosetests.xml .*cache .dmypy.json .DS_Store Thumbs.db CMakeCache.txt"""
)
# These folders usually hold output, but a source package can have such a name too: `src/build/`, `app/coverage/`.
_is_output_folder = _any_of("build _build dist out target obj coverage _site tmp temp log logs cache deps")
_MANIFESTS = (
    "package.json",
    "pyproject.toml",
    "setup.py",
    "Cargo.toml",
    "go.mod",
    "pom.xml",
    "CMakeLists.txt",
    "build.gradle",
    "build.gradle.kts",
    "build.sbt",
    "mix.exs",
    "Makefile",
)


def files_below(root: Path, places: Iterable[str], skip: Callable[[str], bool]) -> Iterator[str]:
    """Yield the files at or below `places`, except caches, virtual environments and paths for which `skip` is true."""
    for place in places:
        path = root / place
        if skip(place):
            continue
        if not is_directory(path):
            yield place
        elif not (_is_cache(path.name) or os.path.lexists(path / ENVIRONMENT_MARK)) and os.access(path, os.R_OK):
            yield from files_below(root, [f"{place}/{child.name}" for child in path.iterdir()], skip)


def sources(root: Path, paths: Iterable[str], scope: Sequence[str]) -> list[str]:
    """Return the paths that look like source rather than caches or build output.

    `scope` is the agent's write scope. A file that it names exactly is always source, and a folder that it names, such
    as `build`, is not assumed to hold output.
    """
    named = {part for pattern in scope for part in pattern.split("/")}

    @cache
    def package_suffixes(folder: str) -> set[str]:
        """Return the file suffixes used in a source folder.

        `src/build/x.py` is source if `src` has other `.py` files. The top folder of a project returns none, because a
        `build/` there is output.
        """
        place = root / native(folder)
        if not (folder and is_directory(place)) or any(os.path.lexists(place / name) for name in _MANIFESTS):
            return set()
        files = (child for child in place.iterdir() if not _is_output_folder(child.name))
        return {Path(path).suffix for path in files_below(place, [child.name for child in files], lambda _: False)}

    def is_output(path: str) -> bool:
        for parent in parents(path):
            above, _, name = parent.rpartition("/")
            if _is_cache(name):
                return True
            if name not in named and _is_output_folder(name) and Path(path).suffix not in package_suffixes(above):
                return True
        return bool(_is_output_file(path.rpartition("/")[2]))

    return sorted(path for path in paths if path in scope or not is_output(path))
