import json
import os
from concurrent.futures import ThreadPoolExecutor
from itertools import count
from pathlib import Path

import pytest

from tests.repository.repos import Link, Script, dies, files, lines, put
from weft_engine.errors import StepError
from weft_engine.git.patches.landing import Intent, Recovery, recover, tree_lock, write

CHANGE = {"a.txt": lines(l9="agent"), "new/file": b"new", "src/b.txt": None, "src": b"now a file"}


def fail_at(monkeypatch, number, fail):
    """Call `fail` just before the `number`th file is put in place."""
    real, calls = Path.replace, count()

    def replace(self, target):
        if next(calls) == number:
            fail()
        return real(self, target)

    monkeypatch.setattr(Path, "replace", replace)


def refuse():
    raise PermissionError("read-only")


def write_and_die(store, intent, number):
    fail_at(pytest.MonkeyPatch(), number, lambda: os._exit(9))
    write(store, intent)


def crashed(repo, number):
    intent = repo.plan(repo.patch(CHANGE)).intent
    assert dies(write_and_die, repo.store, intent, number)
    return Intent.from_json(json.loads(json.dumps(intent.to_json())))


def test_edits_to_other_lines_survive_and_nothing_else_is_touched(repo):
    patch = repo.patch({"a.txt": Script(lines(l9="agent"))})
    repo.put({"a.txt": lines(l1="staged"), "x.log": b"ignored", "notes": b"untracked"})
    repo.git("add", "a.txt")
    (repo.root / "a.txt").chmod(0o600)
    before, index = repo.files(), (repo.root / ".git/index").read_bytes()
    repo.land(patch)
    assert repo.files() == before | {"a.txt": Script(lines(l1="staged", l9="agent"))}
    assert (repo.root / "a.txt").stat().st_mode & 0o777 == 0o700
    assert (repo.root / ".git/index").read_bytes() == index


def test_a_rename_carries_the_users_edit_along(repo):
    patch = repo.patch({"a.txt": None, "c.txt": lines(l9="agent")})
    repo.put({"a.txt": lines(l1="user")})
    repo.land(patch)
    assert repo.files()["c.txt"] == lines(l1="user", l9="agent")
    assert "a.txt" not in repo.files()


@pytest.mark.parametrize(
    ("agent", "user", "path"),
    [
        ({"a.txt": lines(l9="agent")}, {"a.txt": lines(l9="user")}, "a.txt"),
        ({"a.txt": None}, {"a.txt": lines(l9="user")}, "a.txt"),
        ({"a.txt": lines(l9="agent")}, {"a.txt": None}, "a.txt"),
        ({"a.txt": None, "c": lines()}, {"c": b"user"}, "c"),
        ({"x": b"\0agent"}, {"x": b"\0user"}, "x"),
        ({"x": b"file"}, {"x/y": b"user"}, "x"),
        ({"x/y": b"agent"}, {"x": Link("src")}, "x/y"),
        ({".gitignore": b"", "x.log": b"agent"}, {"x.log": b"ignored"}, "x.log"),
        ({".gitignore": b"", "x.log/y": b"agent"}, {"x.log": Link("src")}, "x.log/y"),
        ({"src/b.txt": None, "src": b"file"}, {"src/x.log": b"ignored"}, "src"),
    ],
)
def test_a_clash_is_a_conflict_and_changes_nothing(repo, agent, user, path):
    patch = repo.patch(agent)
    repo.put(user)
    before = repo.files()
    assert [conflict.path for conflict in repo.plan(patch).conflicts] == [path]
    assert repo.files() == before


def test_writing_a_conflicted_plan_keeps_markers(repo):
    patch = repo.patch({"a.txt": lines(l9="agent")})
    repo.put({"a.txt": lines(l9="user")})
    assert write(repo.store, repo.plan(patch).intent) == []
    assert repo.files()["a.txt"] == lines(l9="<<<<<<< current\nuser\n=======\nagent\n>>>>>>> weft-patch")


@pytest.mark.parametrize(
    ("edit", "path"),
    [
        ({"a.txt": b"user"}, "a.txt"),
        ({"new/file": b"user"}, "new/file"),
        ({"new": Link("../outside")}, "new/file"),
    ],
)
def test_an_edit_after_the_plan_stops_the_whole_write(repo, tmp_path, edit, path):
    put(tmp_path / "outside", {"precious": b"!"})
    intent = repo.plan(repo.patch(CHANGE)).intent
    repo.put(edit)
    before = repo.files()
    assert write(repo.store, intent) == [path]
    assert repo.files() == before
    assert files(tmp_path / "outside") == {"precious": b"!"}


def test_a_new_patch_replaces_an_earlier_landing(repo):
    old = repo.patch({"a.txt": lines(l9="old"), "old.txt": b"old"})
    new = repo.patch({"a.txt": lines(l9="new")})
    before = repo.files()
    repo.land(old)
    repo.put({"a.txt": lines(l1="user", l9="old")})
    repo.land(new, revert=[old])
    assert repo.files() == before | {"a.txt": lines(l1="user", l9="new")}


@pytest.mark.parametrize("number", range(3))
def test_a_write_that_fails_is_taken_back(repo, monkeypatch, number):
    before, intent = repo.files(), repo.plan(repo.patch(CHANGE)).intent
    fail_at(monkeypatch, number, refuse)
    with pytest.raises(StepError, match="not landed"):
        write(repo.store, intent)
    assert repo.files() == before
    assert sorted(os.listdir(repo.root)) == [".git", ".gitignore", "a.txt", "src"]  # noqa: PTH208


@pytest.mark.parametrize("number", range(3))
def test_recovery_finishes_a_write_wherever_it_stopped(repo, number):
    intent = crashed(repo, number)
    repo.git("gc", "--prune=now")
    for _ in range(2):
        assert recover(repo.store, intent) == Recovery("whole", ())
        assert repo.tree() == intent.tree
    assert repo.files().keys() == {".gitignore", "a.txt", "new/file", "src"}


def test_recovery_merges_with_what_the_user_did_since(repo):
    intent = crashed(repo, 0)
    repo.put({"a.txt": lines(l1="user")})
    assert recover(repo.store, intent).state == "whole"
    assert repo.files()["a.txt"] == lines(l1="user", l9="agent")


def test_recovery_never_overwrites_a_clashing_edit(repo):
    intent = crashed(repo, 0)
    repo.put({"a.txt": lines(l9="user")})
    assert recover(repo.store, intent) == Recovery("partial", ("a.txt",))
    assert (repo.files()["a.txt"], repo.files()["new/file"]) == (lines(l9="user"), b"new")


def test_recovery_does_not_begin_what_it_cannot_finish(repo):
    intent = repo.plan(repo.patch(CHANGE)).intent
    repo.put({"a.txt": lines(l9="user")})
    before = repo.files()
    assert recover(repo.store, intent) == Recovery("absent", ("a.txt",))
    assert repo.files() == before


def test_landings_take_turns_under_the_lock(repo):
    edits = {f"l{number}": "agent" for number in (1, 7, 13, 19)}
    patches = [repo.patch({"a.txt": lines(**{line: text})}) for line, text in edits.items()]

    def land(patch):
        with tree_lock(repo.store):
            assert not tree_lock(repo.store).try_acquire()
            repo.land(patch)

    with ThreadPoolExecutor(4) as threads:
        list(threads.map(land, patches, timeout=60))
    assert repo.files()["a.txt"] == lines(**edits)
