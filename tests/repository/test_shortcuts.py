"""What is skipped for speed must never change a result."""

import os

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tests.repository.repos import Link, Repo, Script, files, git, put
from weft_engine.git.patches.merging import apply
from weft_engine.git.store.indexes import Index
from weft_engine.git.store.object_store import parse_changes
from weft_engine.git.store.snapshots import scan
from weft_engine.git.wrapper import MOST_PATHSPECS, Git
from weft_engine.git.writes.commits import commit_patches
from weft_engine.worktrees import sweep

CONTENT = {".gitignore": b"*.log\nbuild/\n", "top": b"", "a/b/one": b"1", "a/b/two": b"2", "a/c/three": b"3"}


@pytest.fixture
def repo(tmp_path):
    return Repo.create(tmp_path / "project", CONTENT)


def warm(repo, monkeypatch, **options):
    """A lease whose directories a sweep has found tidy, and old enough to be trusted."""
    repo.lease(**options).release()
    worktree = repo.lease(**options)
    # Until the clock has ticked, a change could leave a directory's stamp as it is.
    newest = max(os.lstat(parent).st_ctime_ns for parent, _, _ in os.walk(worktree.path))
    clock = repo.root.with_name("clock")
    while not clock.exists() or clock.stat().st_ctime_ns <= newest:
        clock.touch()
    worktree.release()
    with monkeypatch.context() as patch:
        patch.setattr(sweep, "_SETTLING_NS", 0)
        return repo.lease("warm", **options)


@pytest.fixture
def listed(monkeypatch):
    """The prefixes of the directories that have been listed."""
    seen, look_in = [], sweep.Outline.look_in

    def spy(self, place, prefix):
        seen.append(prefix)
        return look_in(self, place, prefix)

    monkeypatch.setattr(sweep.Outline, "look_in", spy)
    return seen


def test_only_directories_that_changed_are_listed_again(repo, monkeypatch, listed):
    worktree = warm(repo, monkeypatch)
    listed.clear()
    times = (worktree.path / "a/b").stat()
    put(worktree.path, {"a/b/:new*": b"", "a/b/x.log": b"", "a/b/build/out": b"", "a/b/d/e/deep": b""})
    os.utime(worktree.path / "a/b", ns=(times.st_atime_ns, times.st_mtime_ns))
    (worktree.path / "a/c/three").write_bytes(b"4")
    assert worktree.capture().patch.files == ["a/b/:new*", "a/b/d/e/deep", "a/c/three"]
    worktree.release()
    assert files(repo.lease("next").path) == repo.files()
    assert "a/b/" in listed
    assert not {"a/", "a/c/"} & set(listed)


def test_a_directory_that_has_just_changed_is_not_trusted(repo, monkeypatch, listed):
    monkeypatch.setattr(sweep, "_SETTLING_NS", 10**12)
    repo.lease().release()
    repo.lease().release()
    listed.clear()
    repo.lease().release()
    assert sorted(listed) == ["", "a/", "a/b/", "a/c/"]


def test_a_worktree_gets_a_branch_that_is_new_since_the_last_lease(repo, monkeypatch):
    repo.git("branch", "topic/old")
    warm(repo, monkeypatch).release()
    repo.git("branch", "topic/new")
    monkeypatch.setattr(sweep, "_SETTLING_NS", -(10**12))
    assert "topic/new" in git(repo.lease("next").path, "branch")


def test_files_that_leave_the_tree_leave_a_trusted_directory(repo, monkeypatch):
    warm(repo, monkeypatch).release()
    repo.put({"a/b/one": None, "a/c/three": None, "a/new": b""})
    path = repo.lease("next").path
    assert files(path) == repo.files()
    assert not (path / "a/c").exists()
    assert git(path, "status", "--porcelain") == ""


def test_what_is_no_longer_kept_leaves_a_trusted_directory(repo, monkeypatch):
    first = repo.lease(keep=("cache",))
    put(first.path, {"a/b/cache/x": b""})
    first.release()
    warm(repo, monkeypatch, keep=("cache",)).release()
    assert files(repo.lease("next").path) == repo.files()


@pytest.mark.parametrize("spoil", [lambda notes: notes, lambda notes: notes[:-4], lambda notes: b""])
def test_notes_that_are_old_or_torn_are_ignored(repo, monkeypatch, spoil):
    warm(repo, monkeypatch).release()
    file = repo.store.home / "pool/0.notes"
    old = file.read_bytes()
    repo.put({"a/b/one": b"changed"})
    repo.lease().release()
    file.write_bytes(spoil(old))
    repo.put({"a/b/one": b"1"})
    assert files(repo.lease("next").path) == repo.files()


def test_a_change_made_after_the_capture_is_reset(repo, monkeypatch):
    worktree = warm(repo, monkeypatch)
    worktree.capture()
    (worktree.path / "a/b/one").write_bytes(b"9")
    (worktree.path / "a/b").chmod(0)
    worktree.release()
    assert files(repo.lease("next").path) == repo.files()


def test_a_reset_that_changes_nothing_spares_later_scans_from_reading_the_files(repo):
    """Git reads each file that is as new as the index, which after a checkout are most of them."""
    repo.lease().release()
    (index,) = (repo.root / ".git/weft/pool").glob("*.index")
    os.utime(index, (1, 1))
    worktree = repo.lease()
    assert index.stat().st_mtime_ns >= (worktree.path / "a/b/one").stat().st_mtime_ns
    (worktree.path / "a/b/one").write_bytes(b"9")
    assert worktree.capture().patch.files == ["a/b/one"]


def test_more_new_places_than_pathspecs_are_all_captured(repo):
    content = {f"a/{number}/new": b"" for number in range(MOST_PATHSPECS + 1)}
    patch = repo.patch(content)
    repo.put(content)
    assert patch.tree == repo.tree()


def test_a_scan_outlives_the_shared_part_of_its_index(repo):
    before = scan(repo.store)
    shared = list(repo.store.git_dir.glob("sharedindex.*"))
    assert shared
    for file in shared:
        file.unlink()
    assert scan(repo.store) == before


NAMES = st.sampled_from(["a", "a.b", "a0", ":c", "*", "é\n\\"])
TREES = st.dictionaries(
    st.lists(NAMES, min_size=1, max_size=3).map("/".join),
    st.sampled_from([b"1", b"22", Script(b"1"), Link("a")]),
    max_size=6,
).map(lambda tree: {p: c for p, c in tree.items() if not any(other.startswith(f"{p}/") for other in tree)})


def become(directory, tree):
    now = files(directory)
    put(directory, dict.fromkeys(now.keys() - tree.keys()))
    put(directory, {path: content for path, content in tree.items() if now.get(path) != content})


@settings(max_examples=15, derandomize=True, deadline=None, database=None, suppress_health_check=HealthCheck)
@given(old=TREES, new=TREES)
def test_edited_and_captured_trees_are_those_that_git_would_write(tmp_path, old, new):
    repo = Repo(tmp_path / "random") if (tmp_path / "random").exists() else Repo.create(tmp_path / "random", {})
    become(repo.root, old)
    worktree = repo.lease()
    assert files(worktree.path) == old
    become(worktree.path, new)
    patch = worktree.capture().patch
    worktree.release()
    become(repo.root, new)
    repo.git("add", "--all")
    assert patch.tree == repo.git("write-tree") == repo.tree()
    by_git = repo.store.raw().paths("diff-tree", "-r", "-z", "--raw", "--no-renames", patch.base, patch.tree)
    assert repo.store.changes(patch.base, patch.tree) == parse_changes(by_git)
    edits = {change.path: change.new for change in repo.store.changes(patch.base, patch.tree)}
    assert repo.store.edited(patch.base, edits) == patch.tree
    assert apply(repo.store, patch.base, [patch]).tree == patch.tree
    everything = repo.store.entries(patch.base)
    for path in new:
        near = {name for name in everything if f"{name}/".startswith(f"{path}/") or path.startswith(f"{name}/")}
        assert near <= repo.store.around(patch.base, [path]).keys()


def test_an_edit_puts_no_path_in_a_tree_that_git_would_refuse(repo):
    tree = repo.tree()
    paths = ["../outside", ".git/hooks/pre-commit", "a/.GIT/config", "/absolute", "a//b", "./top"]
    assert repo.store.edited(tree, dict.fromkeys(paths, repo.store.entries(tree)["a/b/one"])) == tree


def test_a_packed_branch_is_read_as_git_reads_it(repo):
    branch, first = repo.git("branch", "--show-current"), repo.git("rev-parse", "HEAD")
    repo.git("branch", f"a/{branch}")
    repo.git("commit", "--allow-empty", "-m", "Second")
    repo.git("pack-refs", "--all")
    assert Git(repo.root).resolve("HEAD") == repo.git("rev-parse", "HEAD") != first
    repo.git("reset", first)
    assert Git(repo.root).resolve("HEAD") == first
    repo.git("checkout", "--orphan", "a-new-one")
    assert Git(repo.root).resolve("HEAD") is None


def test_a_file_that_vanishes_during_a_scan_is_seen_when_it_is_back(repo, monkeypatch):
    scan(repo.store)
    repo.put({"top": b"edited"})
    sort = Index.sort

    def sort_then_lose(index, paths):
        found = sort(index, paths)
        repo.put({"top": None})
        return found

    with monkeypatch.context() as patch:
        patch.setattr(Index, "sort", sort_then_lose)
        assert "top" not in repo.store.entries(scan(repo.store).tree)
    repo.put({"top": b""})
    assert scan(repo.store).tree == repo.git("rev-parse", "HEAD^{tree}")


def test_more_patches_cost_a_commit_no_more_processes(repo, monkeypatch):
    patches = [repo.land(repo.patch({f"new/{number}": b"%d" % number})) for number in range(7)]
    commit_patches(repo.store, "First", [patches.pop()])  # from here on, each commit has a tree that is new
    calls, attempt = [], Git.attempt
    monkeypatch.setattr(Git, "attempt", lambda *given, **options: calls.append(given) or attempt(*given, **options))
    commit_patches(repo.store, "One", patches[:1])
    for_one = len(calls)
    commit_patches(repo.store, "Five", patches[1:])
    assert (len(calls), repo.git("status", "--short")) == (2 * for_one, "")


def test_patches_that_cannot_lie_side_by_side_are_committed_in_turn(repo):
    steps = [
        {"crlf": b"kept\r\n"},
        {"a/.gitattributes": b"*.txt text\n", "a/b/x.txt": b"converted\r\n"},
        {"top": None},
        {"top/inner": b"1"},
        {"top/inner": b"2"},
    ]
    commit_patches(repo.store, "All", [repo.land(repo.patch(step)) for step in steps])
    shown = [repo.git("show", f"HEAD:{name}") for name in ("crlf", "a/b/x.txt", "top/inner")]
    assert shown == ["kept\r", "converted", "2"]
