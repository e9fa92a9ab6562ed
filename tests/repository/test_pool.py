import os
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.repository.repos import Link, Repo, Script, dies, files, git, lines, put
from weft_engine.errors import StepError
from weft_engine.git.patches.merging import apply


def lease_and_die(repo):
    put(repo.lease("run/fix").path, {"a.txt": b"half done"})
    repo.lease()
    os._exit(9)


def test_a_worktree_has_the_users_files_and_history_and_a_clean_status(repo):
    repo.git("tag", "v1")
    repo.put({"a.txt": b"dirty\n", "new.txt": b"new\n"})
    path = repo.lease("w").path
    assert files(path) == repo.files()
    assert git(path, "status", "--porcelain") == ""
    assert git(path, "describe", "--tags", "HEAD~") == "v1"
    assert git(path, "diff", "--name-only", "main").split() == ["a.txt", "new.txt"]


def test_what_an_agent_does_with_git_is_captured_and_stays_in_its_worktree(repo):
    worktree = repo.lease("w")
    refs = repo.git("for-each-ref")
    put(worktree.path, {"a.txt": b"committed"})
    for command in ("checkout -b side", "commit -am mine", "tag v9", "branch -D main"):
        git(worktree.path, *command.split())
    put(worktree.path, {"src/b.txt": b"stashed"})
    git(worktree.path, "stash")
    put(worktree.path, {"new.txt": b"loose"})
    assert worktree.capture().patch.files == ["a.txt", "new.txt"]
    assert repo.git("for-each-ref") == refs
    assert repo.git("status", "--porcelain") == ""


def wreck_git(path, outside):
    put(path, {".git/index.lock": b"", ".git/MERGE_HEAD": b"0" * 40, ".git/config": b"[broken"})
    put(path, {".git/hooks/pre-commit": Script(b"#!/bin/sh\nexit 1\n")})


def link_git(path, outside):
    shutil.rmtree(path / ".git")
    put(path, {".git": Link(str(outside))})


def link_directory(path, outside):
    (path / "src/b.txt").rename(outside / "b.txt")
    (path / "src").rmdir()
    put(path, {"src": Link(str(outside))})


def link_worktree(path, outside):
    shutil.rmtree(path)
    path.symlink_to(outside)


def litter(path, outside):
    put(path, {"a.txt": None, "a.txt/x": b"", "x.log": b"", "src/.git/HEAD": b"", "locked/x": b""})
    os.mkfifo(path / "pipe")
    (path / "locked").chmod(0o500)


@pytest.mark.parametrize("damage", [wreck_git, link_git, link_directory, link_worktree, litter])
def test_the_next_lease_starts_clean_and_deletes_nothing_through_a_link(repo, tmp_path, damage):
    put(outside := tmp_path / "outside", {"precious": b"!"})
    first = repo.lease("one")
    damage(first.path, outside)
    theirs = files(outside)
    first.release()
    second = repo.lease("two")
    assert second.path == first.path
    assert files(second.path) == repo.files()
    assert {path.name for path in second.path.iterdir()} == {".git", ".gitignore", "a.txt", "src"}
    assert os.listdir(second.path / "src") == ["b.txt"]  # noqa: PTH208
    git(second.path, "commit", "--allow-empty", "-m", "Works")
    assert files(outside) == theirs


def test_a_worktree_moves_between_trees_and_outlives_a_torn_index(repo):
    repo.lease().release()
    repo.put({"a.txt": None, "a.txt/inner": b"", "src/b.txt": None, "src": Link("a.txt")})
    for torn in (False, True):
        for index in repo.store.home.rglob("*.index") if torn else ():
            index.write_bytes(b"torn")
        worktree = repo.lease()
        assert files(worktree.path) == repo.files()
        worktree.release()


def test_work_is_captured_without_a_git_directory_and_inside_new_repositories(repo):
    worktree = repo.lease("w")
    shutil.rmtree(worktree.path / ".git")
    Repo.create(worktree.path / "pkg", {"main.rs": b""})
    Repo.create(worktree.path / "pkg/inner", {"lib.rs": b""})
    assert worktree.capture().patch.files == ["pkg/inner/lib.rs", "pkg/main.rs"]


def test_ignored_kept_and_huge_new_files_stay_out_of_the_patch(repo):
    repo.put({".git/info/exclude": b"local\n"})
    put(repo.root.home(), {".config/git/ignore": b"personal\n"})
    worktree = repo.lease("w", keep=("node_modules",))
    put(
        worktree.path,
        dict.fromkeys(["x.log", "local", "personal", "src/node_modules/x", "huge", "real"], b""),
    )
    os.truncate(worktree.path / "huge", 2**31)
    capture = worktree.capture()
    assert (capture.patch.files, capture.left_out) == (["real"], ("huge",))


def test_a_reset_keeps_only_what_it_is_told_to(repo):
    keep = (".venv", "node_modules/", "/cache")
    first = repo.lease(keep=keep)
    kept = dict.fromkeys([".venv/x", "web/node_modules/x", "cache/x"], b"")
    put(first.path, {**kept, "web/cache/x": b"", "x.log": b""})
    first.release()
    assert files(repo.lease("w", keep=keep, setup=["install"]).path) == repo.files() | kept


def test_included_files_are_copied_anew_and_never_captured(repo):
    repo.commit({".worktreeinclude": b".env\n.venv\n", ".gitignore": b".env\n.venv\n"})
    repo.put({".env": b"old", ".venv/pyvenv.cfg": b"", ".venv/lib/x.pth": b""})
    repo.lease().release()
    repo.put({".env": b"SECRET"})
    worktree = repo.lease("w")
    assert (worktree.path / ".env").read_bytes() == b"SECRET"
    assert not (worktree.path / ".venv").exists()
    put(worktree.path, {".gitignore": None})
    patch = worktree.capture().patch
    assert patch.files == [".gitignore"]
    assert b"SECRET" not in patch.data


def test_an_included_file_is_not_captured_against_a_base_from_before_it_was_included(repo):
    repo.put({".env": b"harmless"})
    base = repo.tree()
    repo.put({".env": b"SECRET", ".worktreeinclude": b".env\n"})
    assert repo.pool().lease(base, "w").capture().patch.files == []


def test_setup_is_needed_again_only_when_what_it_depends_on_changes(repo):
    def needed(command="sync", *, finish=True, then=None):
        worktree = repo.lease(setup=[command], keep=(".venv",))
        if worktree.needs_setup and finish:
            put(worktree.path, {".venv/x": b""})
            worktree.mark_set_up()
        put(worktree.path, then or {})
        worktree.release()
        return worktree.needs_setup

    repo.put({"uv.lock": b"1"})
    assert needed()
    repo.put({"a.txt": b"unrelated"})
    assert not needed(then={"uv.lock": b"1"})
    assert not needed()
    repo.put({"uv.lock": b"2"})
    assert needed()
    assert needed("install", finish=False)
    assert needed()
    assert not needed(then={"uv.lock": b"the agent added a package"})
    assert needed(then={".venv/x": None})
    assert needed()


def test_a_write_lease_survives_its_process_and_a_scratch_lease_does_not(repo):
    assert dies(lease_and_die, repo)
    slots = set(repo.pool().directory.iterdir())
    repo.put({"src/b.txt": b"the user went on"})
    repo.store.unpin("run")
    repo.git("gc", "--prune=now")
    assert slots.intersection(repo.lease("other/step").path.parents)

    again = repo.lease("run/fix")
    assert again.resumed
    assert again.capture().patch.files == ["a.txt"]
    assert [worktree.path for worktree in repo.pool().held("run/")] == [again.path]
    again.release()
    assert repo.pool().held("run/") == []
    assert not repo.lease("next/step").resumed
    again.release()
    assert len(repo.pool().held("next/")) == 1
    with pytest.raises(StepError, match="released"):
        again.capture()


def test_sixteen_writers_at_once_each_get_their_own_worktree(repo):
    def work(number):
        worktree = Repo(repo.root).lease(f"run/{number}" if number % 2 else None)
        put(worktree.path, {f"{number}.txt": b"mine"})
        return worktree

    with ThreadPoolExecutor(16) as threads:
        worktrees = list(threads.map(work, range(16), timeout=60))
        patches = list(threads.map(lambda worktree: worktree.capture().patch, worktrees, timeout=60))
    assert [patch.files for patch in patches] == [[f"{number}.txt"] for number in range(16)]
    for worktree in worktrees:
        worktree.release()


def test_a_patch_can_include_those_that_it_ran_on(repo):
    base, first = repo.tree(), repo.patch({"a.txt": lines(l1="first")})
    worktree = repo.pool().lease(apply(repo.store, base, [first]).tree, "w")
    put(worktree.path, {"second": b""})
    assert worktree.capture().patch.files == ["second"]
    assert worktree.capture(since=base).patch.files == ["a.txt", "second"]


def test_a_shallow_clone_has_a_log(repo, tmp_path):
    repo.commit({"a.txt": b"second"})
    git(tmp_path, "clone", "--depth=1", repo.root.as_uri(), "shallow")
    assert git(Repo(tmp_path / "shallow").lease("w").path, "log", "--format=%s") == "Work"


def test_submodule_files_are_there_and_edits_to_them_land(repo, tmp_path):
    library = Repo.create(tmp_path / "library", {"lib.txt": lines()})
    repo.git("-c", "protocol.file.allow=always", "submodule", "add", str(library.root), "lib")
    repo.git("commit", "-m", "Add it")
    repo.put({"lib/lib.txt": lines(l1="user"), "lib/untracked": b""})
    assert files(repo.lease("w").path) == repo.files()
    repo.land(repo.patch({"lib/lib.txt": lines(l1="user", l9="agent")}))
    assert repo.files()["lib/lib.txt"] == lines(l1="user", l9="agent")


def test_the_agents_git_works_where_reftable_is_the_default(tmp_path):
    git(tmp_path, "config", "--global", "init.defaultRefFormat", "reftable")  # it counts from git 2.47 on
    repo = Repo.create(tmp_path / "new")
    assert git(repo.lease("w").path, "rev-parse", "HEAD", "main").split() == [repo.git("rev-parse", "HEAD")] * 2


def test_a_rename_that_changes_only_the_case_is_captured_or_named(repo):
    worktree = repo.lease("w")
    for old, new in (("a.txt", "A.txt"), ("src", "Src")):
        (worktree.path / old).rename(worktree.path / "between").rename(worktree.path / new)
    capture = worktree.capture()
    worktree.release()
    if (repo.root / "A.TXT").exists():
        assert (capture.patch.files, capture.left_out) == ([], ("A.txt", "Src"))
    else:
        assert (capture.patch.files, capture.left_out) == (["A.txt", "Src/b.txt", "a.txt", "src/b.txt"], ())
    assert files(repo.lease("next").path) == repo.files()
