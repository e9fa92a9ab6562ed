"""A worktree has the checkout's ignored files, follows them, and never writes to them."""

import os
import shutil
import time

import pytest

from tests.repository.repos import Link, Repo, Script, files, put
from weft_engine.worktrees import ignored_listing
from weft_engine.worktrees.copying import can_clone
from weft_engine.worktrees.pruning import prune

KEEP = (".venv", "node_modules")
DEPENDENCY = "web/node_modules/left-pad/index.js"
IGNORED = {
    DEPENDENCY: b"1.0",
    "web/node_modules/left-pad/cli.js": Script(b"#!/bin/sh\n"),
    "web/node_modules/.bin/pad": Link("../left-pad/cli.js"),
    "web/node_modules/@shop/core": Link("../../core"),
    "web/node_modules/.cache/results": b"cached",
    "web/core/dist/index.js": b"built",
    "src/lib/generated.py": b"generated",
    ".env": b"KEY=1",
}


@pytest.fixture
def repo(tmp_path):
    ignores = b"node_modules\ndist/\nlib/\n.env*\ntarget\n.pnp.cjs\n.claude\n__pycache__\n"
    repo = Repo.create(tmp_path / "repo", {".gitignore": ignores, "web/core/index.ts": b"", "src/a.py": b""})
    install(repo, IGNORED)
    return repo


def install(repo, content):
    repo.put(content)
    time.sleep(0.03)  # files that are younger are never shared


def lease(repo, owner=None, **options):
    return repo.lease(owner, **{"keep": KEEP} | options)


def once(repo, **options):
    worktree = lease(repo, **options)
    worktree.release()
    return worktree.path


def scribble(path):
    for name in (DEPENDENCY, "web/node_modules/.cache/results", "web/core/dist/index.js", ".env"):
        with (path / name).open("ab") as file:
            file.write(b" and more")
    (path / "web/node_modules/left-pad/cli.js").chmod(0o600)
    put(path, {"web/node_modules/extra/x": b"", "web/core/node_modules/left-pad/index.js": b"", "web/core/dist/y": b""})
    shutil.rmtree(path / "src/lib")
    put(path, {"src/lib": Link(str(path / "web"))})
    (path / "web/node_modules/.bin").chmod(0o000)


def test_writes_in_place_reach_neither_the_checkout_nor_the_next_step(repo):
    before = repo.files()
    for _ in range(2):
        path = once(repo)
        assert files(path) == before
        scribble(path)
        assert repo.files() == before


def test_a_warm_worktree_follows_installs_builds_and_removals(repo):
    path = once(repo)
    unchanged = (path / "web/node_modules/left-pad/cli.js").stat().st_ino
    was = (repo.root / DEPENDENCY).stat()
    (repo.root / DEPENDENCY).write_bytes(b"2.0")
    os.utime(repo.root / DEPENDENCY, ns=(was.st_atime_ns, was.st_mtime_ns))  # as from a tarball with fixed dates
    repo.put({"web/node_modules/new/x": b"", "web/core/dist/index.js": None, "web/core/dist/index.js/x": b""})
    assert files(once(repo)) == repo.files()
    assert (path / "web/node_modules/left-pad/cli.js").stat().st_ino == unchanged
    repo.git("clean", "-fdx")
    assert files(once(repo)) == repo.files()
    assert not list(repo.pool().shared.iterdir())


def test_worktrees_share_packages_until_one_is_written_to(repo):
    first, second = lease(repo), lease(repo)
    if can_clone(repo.root, repo.pool().directory):
        pytest.skip("every file is a clone here")
    assert (first.path / DEPENDENCY).samefile(second.path / DEPENDENCY)
    assert not (first.path / ".env").samefile(second.path / ".env")
    assert second.mirror.written_while_shared() == []
    time.sleep(0.01)  # a tick of the file system's clock
    before = (first.path / DEPENDENCY).stat()
    (first.path / DEPENDENCY).write_bytes(b"x" * before.st_size)
    os.utime(first.path / DEPENDENCY, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert second.mirror.written_while_shared() == [DEPENDENCY]
    first.release(), second.release()

    first, second = lease(repo), lease(repo)
    first.begin_install()
    for name in (DEPENDENCY, "web/node_modules/left-pad/cli.js"):
        (first.path / name).write_bytes(b"edited")
    assert files(second.path) == repo.files()
    first.release(), second.release()
    assert files(once(repo)) == repo.files()
    list(prune(repo.pool(), time.time() + 1, (), dry_run=False))
    assert not list(repo.pool().shared.iterdir())


def test_links_and_paths_that_name_the_checkout_name_the_worktree(repo, tmp_path):
    put(tmp_path, {"beside/x": b"outside", "cache/a.zip": b""})
    location = '"packageLocation": "{}"\n'.format
    repo.put(
        {
            "web/node_modules/absolute": Link(str(repo.root / "web/core")),
            "web/node_modules/roundabout": Link("../../../repo/web/core"),
            "web/node_modules/outside": Link("../../../beside"),
            "web/node_modules/.bin/shim": f'NODE_PATH="{repo.root}/web:{repo.root}"'.encode(),
            ".env": f"DB=file://{repo.root}/dev.db\nOTHER={repo.root}-old /srv{repo.root}".encode(),
            ".pnp.cjs": "".join(
                map(location, ["./web/", "../cache/a.zip/", "./.yarn/__virtual__/a/2/cache/a.zip/"])
            ).encode(),
        }
    )
    path = once(repo)
    leads_to = [(path / "web/node_modules" / name).resolve() for name in ("absolute", "roundabout", "outside")]
    assert leads_to == [path / "web/core", path / "web/core", tmp_path / "beside"]
    assert (path / "web/node_modules/.bin/shim").read_text() == f'NODE_PATH="{path}/web:{path}"'
    assert (path / ".env").read_text() == f"DB=file://{path}/dev.db\nOTHER={repo.root}-old /srv{repo.root}"
    up = len(path.relative_to(tmp_path).parts)
    moved = ["./web/", f"{'../' * up}cache/a.zip/", f"./.yarn/__virtual__/a/{up + 1}/cache/a.zip/"]
    assert (path / ".pnp.cjs").read_text() == "".join(map(location, moved))


def test_packages_that_the_checkout_links_to_are_copied_too(repo, tmp_path):
    (repo.root / "web/node_modules").rename(tmp_path / "packages")
    (repo.root / "web/node_modules").symlink_to(tmp_path / "packages")
    path = once(repo)
    (path / DEPENDENCY).write_bytes(b"edited")
    assert (repo.root / DEPENDENCY).read_bytes() == b"1.0"
    assert (path / "web/node_modules/@shop/core").resolve() == path / "web/core"


def test_output_is_never_newer_than_the_worktrees_sources(repo):
    once(repo)
    later = time.time() + 60
    os.utime(repo.root / "web/core/dist/index.js", (later, later))
    path = once(repo)
    assert (path / "web/core/dist/index.js").stat().st_mtime < (path / "web/core/index.ts").stat().st_mtime


def test_copies_are_no_part_of_a_patch_and_an_edited_one_is_private(repo):
    worktree = lease(repo, "w")
    assert (worktree.capture().patch.files, worktree.capture().ignored) == ([], ())
    put(
        worktree.path,
        {".gitignore": b"", ".env": b"KEY=2", "src/lib/new.py": b"", "src/lib/generated.py": b"generated"},
    )
    capture = worktree.capture()
    assert (capture.patch.files, capture.private) == ([".gitignore", "src/lib/new.py"], (".env",))


def test_a_file_of_the_patch_wins_over_an_ignored_one(repo):
    once(repo)
    base = repo.tree()
    mine = f"100644 {repo.store.write([b'mine'])[0]}"
    tree = repo.store.edited(base, {"src/lib/generated.py": mine, "src/lib/new.py": mine, "web/core/dist": mine})
    worktree = repo.pool(keep=KEEP).lease(tree)
    found = files(worktree.path)
    assert [found[name] for name in ("src/lib/generated.py", "src/lib/new.py", "web/core/dist")] == [b"mine"] * 3
    worktree.release()
    assert files(once(repo)) == repo.files()


def test_what_is_left_out(repo, monkeypatch):
    monkeypatch.setattr(ignored_listing, "MOST_ENTRIES", 3)
    left_out = [".claude/settings.local.json", "src/__pycache__/a.pyc", "lib/linked/a", "lib/env/pyvenv.cfg"]
    left_out += [f"{folder}/{name}" for folder in ("dist", "target") for name in "abc"] + ["target/CACHEDIR.TAG"]
    repo.put(dict.fromkeys([*left_out, "lib/linked/.git"], b""))
    worktree = lease(repo)
    assert repo.files().keys() - files(worktree.path).keys() == set(left_out)
    assert worktree.mirror.too_large == ["dist"]
    put(worktree.path, {"target/own": b"", "dist/own": b""})
    worktree.release()
    assert files(once(repo)).keys() - repo.files().keys() == {"target/own"}


def test_a_setup_and_keep_give_a_worktree_its_own_version(repo):
    path = once(repo, setup=["install"])
    assert DEPENDENCY not in files(path)
    put(path, {DEPENDENCY: b"installed", "web/core/dist/index.js": b"rebuilt"})
    found = files(once(repo, setup=["install"], keep=(*KEEP, "dist")))
    assert (found[DEPENDENCY], found["web/core/dist/index.js"], found[".env"]) == (b"installed", b"rebuilt", b"KEY=1")
    assert files(once(repo)) == repo.files()


def test_a_submodules_ignored_files_are_there(repo, tmp_path):
    library = Repo.create(tmp_path / "library", {".gitignore": b"out\n"})
    repo.git("-c", "protocol.file.allow=always", "submodule", "add", str(library.root), "library")
    repo.put({"library/out/x": b"built"})
    assert files(once(repo)) == repo.files()
