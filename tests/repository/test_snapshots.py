import os

from tests.repository.repos import Link, Repo, files, lines
from weft_engine.git.store.snapshots import scan
from weft_engine.util import limits


def names(repo):
    return set(repo.store.entries(scan(repo.store).tree))


def test_a_snapshot_has_dirty_and_untracked_files_and_leaves_the_index_alone(repo):
    repo.commit({"forced.log": b"tracked although ignored"})
    before = repo.tree()
    repo.put({"a.txt": b"dirty", "new.txt": b"new", "x.log": b"ignored", "src/b.txt": None})
    index = (repo.root / ".git/index").read_bytes()
    assert [change.path for change in repo.store.changes(before, repo.tree())] == ["a.txt", "new.txt", "src/b.txt"]
    assert names(repo) == {".gitignore", "a.txt", "forced.log", "new.txt"}
    assert (repo.root / ".git/index").read_bytes() == index


def test_the_hash_depends_on_the_files_and_not_on_earlier_scans(repo):
    clean = repo.tree()
    assert clean == repo.git("rev-parse", "HEAD^{tree}")
    repo.put({"notes": b"x"})
    assert repo.tree() != clean
    repo.put({".git/info/exclude": b"notes\n"})
    assert repo.tree() == clean


def test_an_edit_of_the_same_size_in_the_same_instant_is_seen(repo):
    seen = set()
    for digit in b"12345":
        (repo.root / "a.txt").write_bytes(bytes([digit]))
        seen.add(scan(repo.store).tree)
    assert len(seen) == 5


def test_a_snapshot_outlives_gc_until_its_run_is_unpinned(repo):
    repo.put({"new.txt": b"only here"})
    tree = repo.tree("run")
    repo.tree("run-2")
    repo.store.unpin("run")

    def content():
        return repo.store.raw().line("show", f"{tree}:new.txt", ok_codes=(0, 128))

    repo.collect()
    assert content() == "only here"
    repo.store.unpin("run-2")
    repo.collect()
    assert content() == ""
    assert scan(repo.store).tree == tree
    assert content() == "only here"


def test_what_is_left_out_is_named(repo):
    repo.commit({"asset.bin": b"", "tracked.bin": b"", ".gitattributes": b"asset.bin filter=lfs\n"})
    repo.put({"dump.bin": b"small at first", "env/pyvenv.cfg": b"", "env/lib/x.py": b""})
    Repo.create(repo.root / "vendor")
    assert "dump.bin" in names(repo)
    for name, size in (("dump.bin", 2**31), ("asset.bin", 2**31), ("tracked.bin", limits.FILE + 1)):
        os.truncate(repo.root / name, size)
    assert scan(repo.store).left_out == ("asset.bin", "dump.bin", "env/", "vendor/")
    assert names(repo) == {".gitattributes", ".gitignore", "a.txt", "src/b.txt", "tracked.bin"}


def test_included_files_stay_out_even_when_git_does_not_ignore_them(repo):
    repo.commit({".worktreeinclude": b".env*\n!.env.sample\n", ".gitignore": b"!.env\n"})
    repo.put({".env": b"KEY=1", "src/.env": b"KEY=2", ".env.sample": b"", ":odd": b""})
    assert {name for name in names(repo) if ".env" in name} == {".env.sample"}


def test_files_behind_a_link_are_not_taken_for_tracked_ones(repo, tmp_path):
    repo.tree()
    (repo.root / "src").rename(tmp_path / "elsewhere")
    repo.put({"src": Link(str(tmp_path / "elsewhere"))})
    assert names(repo) == {".gitignore", "a.txt", "src"}


def test_a_repository_with_no_commit_works(tmp_path):
    repo = Repo.create(tmp_path / "new", {})
    repo.land(repo.patch({"first": b"1"}))
    assert repo.files() == {"first": b"1"}


def test_a_sha256_repository_works(tmp_path, monkeypatch):
    monkeypatch.setenv("GIT_DEFAULT_HASH", "sha256")
    repo = Repo.create(tmp_path / "long")
    repo.land(repo.patch({"a.txt": b"1", "src/b.txt": None}))
    assert repo.files() == {"a.txt": b"1", ".gitignore": b"*.log\n"}


def test_linked_worktrees_each_have_their_own_live_tree(repo, tmp_path):
    repo.git("worktree", "add", str(tmp_path / "linked"))
    linked = Repo(tmp_path / "linked")
    clean = repo.tree()
    linked.land(linked.patch({"a.txt": lines(l1="linked")}))
    assert files(linked.root)["a.txt"] == lines(l1="linked")
    assert repo.tree() == clean != linked.tree()
