"""Weft's own store: nothing of it is in the user's repository, and no collection takes what a run needs."""

import os
import shutil

import pytest

from tests.repository.repos import Repo, files, git, lines, put
from weft_engine.git.paths import size_of
from weft_engine.git.store.object_store import ObjectStore
from weft_engine.git.store.snapshots import fingerprint, scan
from weft_engine.git.writes import operations


def objects(repo):
    return set(repo.git("cat-file", "--batch-all-objects", "--batch-check=%(objectname)").split())


def content(store, tree, path):
    return store.raw().run("show", f"{tree}:{path}")


def test_the_users_repository_gains_only_what_a_commit_needs(repo):
    before = objects(repo)
    repo.put({"prod.env": b"KEY=1", "a.txt": lines(l1="private")})
    patch = repo.land(repo.patch({"a.txt": lines(l1="private", l9="agent")}))
    assert (objects(repo), repo.git("for-each-ref", "--format=%(refname)")) == (before, "refs/heads/main")
    operations.commit("Fix", patches=[patch]).run(repo.store, "run", repo.root)
    assert objects(repo) - before == set(repo.git("rev-parse", "HEAD", "HEAD:", "HEAD:a.txt").split())
    assert repo.git("fsck", "--lost-found") == ""


def test_a_fingerprint_stores_no_content_and_a_later_scan_does(repo):
    repo.put({"dump": (dump := os.urandom(500_000)), "wanted": b"wanted", "odd\nname": b"odd"})
    tree = fingerprint(repo.store, ["wanted"])
    assert size_of(repo.store.objects.own) < 5_000
    assert content(repo.store, tree, "wanted") == b"wanted"
    assert scan(repo.store).tree == tree
    assert content(repo.store, tree, "dump") == dump


@pytest.mark.parametrize("dirty", [False, True])
def test_a_leased_worktree_outlives_an_amend_and_every_collection(repo, dirty):
    repo.commit({"a.txt": lines(l1="amended away"), "only/here": b"soon gone"})
    repo.put({"notes": b"untracked"} if dirty else {})
    worktree = repo.lease("run/fix")
    put(worktree.path, {"only/here": b"paid work"})
    repo.store.unpin("run")
    repo.git("rm", "-r", "only")
    repo.put({"a.txt": b"other"})
    repo.git("commit", "--amend", "-am", "Other")
    repo.tree()
    repo.collect()
    assert "-soon gone" in repo.lease("run/fix").capture().patch.diff
    assert "-soon gone" in git(worktree.path, "diff", "HEAD")


def test_a_file_whose_borrowed_content_was_pruned_is_read_again(repo):
    repo.commit({"deep/oops": b"committed by mistake"})
    fingerprint(repo.store)
    repo.git("reset", "HEAD~")
    repo.collect()
    assert files(repo.lease().path) == repo.files()


def test_a_commit_comes_back_with_the_branch_that_it_was_on(repo):
    repo.git("checkout", "-b", "feature")
    repo.commit({"users": b"1"})
    repo.store.pin("run", tip := repo.commit({"runs": b"2"}))
    repo.git("checkout", "main")
    repo.git("branch", "-D", "feature")
    repo.collect()
    assert tip not in objects(repo)
    repo.store.objects.give_back([tip])
    repo.git("branch", "feature", tip)
    assert repo.git("fsck", "--full") == ""


@pytest.mark.parametrize("move", [shutil.move, shutil.copytree])
def test_the_store_needs_nothing_from_where_it_was(repo, tmp_path, move):
    repo.put({"notes": b"untracked"})
    tree = repo.tree()
    moved = Repo(move(repo.root, tmp_path / 'a:b "c"'))
    shutil.rmtree(repo.root, ignore_errors=True)
    assert content(moved.store, tree, "notes") == b"untracked"
    assert content(moved.store, moved.git("rev-parse", "HEAD"), "a.txt") == lines()
    moved.land(moved.patch({"a.txt": b"new"}))


@pytest.mark.parametrize("how", [["--depth=1"], ["--filter=blob:none", "--sparse"]])
def test_a_shallow_or_partial_clone_downloads_nothing(repo, tmp_path, how):
    repo.commit({"src/b.txt": b"later"})
    repo.git("config", "uploadpack.allowFilter", "true")
    git(tmp_path, "clone", *how, repo.root.as_uri(), "clone")
    shutil.rmtree(repo.root)
    clone = Repo(tmp_path / "clone")
    clone.git("remote", "set-head", "origin", "--delete")
    clone.git("update-ref", "-d", "refs/remotes/origin/main")
    patch = clone.land(clone.patch({"a.txt": b"new"}))
    operations.commit("Fix", patches=[patch]).run(clone.store, "run", clone.root)
    clone.store.unpin("pool")
    clone.collect()
    assert (clone.git("show", "HEAD:a.txt"), clone.git("status", "--porcelain")) == ("new", "")


def test_a_pack_that_is_partly_needed_keeps_that_part(repo):
    repo.commit({"big": os.urandom(200_000)})
    repo.tree("old")
    repo.git("reset", "--hard", "HEAD~")
    tree = repo.tree("new")
    repo.store.unpin("old")
    before = size_of(repo.store.objects.own)
    result = repo.collect()
    assert (result.freed, result.kept) == (before - result.kept, size_of(repo.store.objects.own))
    assert result.kept < 5_000
    shutil.rmtree(repo.root / ".git/objects/pack")
    assert content(repo.store, tree, "a.txt") == lines()


def test_the_refs_of_0_1_become_pins_even_if_the_first_try_is_cut_short(repo):
    repo.put({"prod.env": b"KEY=1"})
    repo.git("add", "prod.env")
    tree = repo.git("write-tree")
    commit = repo.git("commit-tree", "-p", "HEAD", "-m", "Work", tree)
    repo.git("reset", "--hard")
    repo.git("update-ref", "refs/weft/pool/0", tree)
    repo.git("pack-refs", "--all")
    repo.git("update-ref", f"refs/weft/r-1/{commit}", commit)
    (lock := repo.root / ".git/packed-refs.lock").touch()
    repo.git("config", "core.packedRefsTimeout", "0")
    assert repo.store.pinned() == {"pool", "r-1"}
    lock.unlink()
    store = ObjectStore.open(repo.root, repo.store.home)
    assert repo.git("for-each-ref", "--format=%(refname)") == "refs/heads/main"
    repo.collect()
    assert objects(repo).isdisjoint({tree, commit})
    assert content(store, tree, "prod.env") == content(store, commit, "prod.env") == b"KEY=1"
