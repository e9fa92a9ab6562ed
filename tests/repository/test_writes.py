import json

import pytest

from tests.repository.repos import Repo, Script, git, lines
from weft_engine.errors import StepError, UsageError
from weft_engine.git.facts import reconcile, restore
from weft_engine.git.writes import operations
from weft_engine.git.writes.commits import snapshot_commit


def do(repo, *asked):
    return [json.loads(json.dumps(write.run(repo.store, "run", repo.root))) for write in asked]


def committed(repo):
    return repo.git("show", "--format=", "--name-only", "--no-renames").splitlines()


def test_every_write_has_its_risk_tier():
    tiers = {
        "low": [
            *(operations.add("a"), operations.commit("m"), operations.branch_create("b"), operations.checkout("b")),
            *(operations.fetch(), operations.stash_push(), operations.stash_pop(), operations.tag("t")),
        ],
        "medium": [
            *(operations.pull(), operations.reset("x"), operations.reset("x", mode="soft"), operations.apply("p")),
            *(operations.stash_drop(), operations.checkout("a", discard=True)),
        ],
        "high": [operations.push()],
        "irreversible": [
            *(
                operations.push(force=True),
                operations.reset("x", mode="hard"),
                operations.branch_delete("b"),
                operations.clean(),
            ),
        ],
    }
    for tier, asked in tiers.items():
        assert [write.action for write in asked if write.risk != tier] == []


@pytest.mark.parametrize(
    "ask",
    [
        lambda: operations.checkout("--force"),
        lambda: operations.fetch(remote="--all"),
        lambda: operations.pull(branch="-f"),
        lambda: operations.push(branch="+main"),
        lambda: operations.push(branch=":main"),
        lambda: operations.reset("--hard"),
        lambda: operations.reset("HEAD", mode="keep"),
        lambda: operations.tag("-d"),
        lambda: operations.branch_create("x", from_="-f"),
        lambda: operations.branch_delete("-r"),
        lambda: operations.commit("m", paths=[]),
        lambda: operations.commit("m", patches=[]),
    ],
)
def test_an_argument_cannot_turn_into_an_option(ask):
    with pytest.raises(UsageError):
        ask()


def test_paths_are_taken_literally_and_other_staged_files_stay_staged(repo):
    repo.put({"--all": b"", "[a].txt": b"", "a.txt": b"unstaged", "staged": b"", "src/b.txt": None})
    *_, result = do(repo, operations.add(["staged"]), operations.commit("-m", paths=["--all", "[a].txt", "src"]))
    assert result["sha"] == repo.git("rev-parse", "HEAD")
    assert committed(repo) == ["--all", "[a].txt", "src/b.txt"]
    assert repo.git("status", "--porcelain") == " M a.txt\nA  staged"


def test_a_commit_with_nothing_in_it_says_so(repo):
    with pytest.raises(StepError, match="nothing to commit"):
        do(repo, operations.commit("Empty"))


def test_a_commit_of_patches_has_none_of_the_users_edits(repo):
    repo.put({"a.txt": lines(l1="staged"), "staged": b""})
    repo.git("add", ".")
    repo.put({"a.txt": lines(l1="staged", l20="unstaged")})
    patch = repo.land(repo.patch({"a.txt": lines(l1="staged", l9="agent", l20="unstaged"), "new": b"new"}))
    before = repo.files()
    do(repo, operations.commit("Fix", patches=[patch]))
    assert committed(repo) == ["a.txt", "new"]
    assert repo.git("show", "HEAD:a.txt").encode() + b"\n" == lines(l9="agent")
    assert repo.git("show", ":a.txt").encode() + b"\n" == lines(l1="staged", l9="agent")
    assert repo.git("status", "--porcelain") == "MM a.txt\nA  staged"
    assert repo.files() == before


def test_a_commit_of_patches_converts_line_endings_as_git_would(repo):
    repo.commit({".gitattributes": b"*.txt text eol=crlf\n"})
    repo.put({"a.txt": lines().replace(b"\n", b"\r\n")})
    patch = repo.land(repo.patch({"a.txt": lines(l9="agent").replace(b"\n", b"\r\n")}))
    do(repo, operations.commit("Fix", patches=[patch]))
    assert repo.git("show", "HEAD:a.txt").encode() + b"\n" == lines(l9="agent")
    assert repo.git("diff", "HEAD") == ""


def test_a_patch_can_be_the_first_commit(tmp_path):
    repo = Repo.create(tmp_path / "new", {})
    do(repo, operations.commit("First", patches=[repo.land(repo.patch({"first": b"1"}))]))
    assert (committed(repo), repo.git("status", "--porcelain")) == (["first"], "")


def test_a_patch_that_needs_uncommitted_edits_is_not_committed(repo):
    repo.put({"a.txt": lines(l9="user")})
    with pytest.raises(StepError, match=r"uncommitted edits in a\.txt"):
        do(repo, operations.commit("Fix", patches=[repo.patch({"a.txt": lines(l9="user, improved")})]))


def test_a_patch_inside_a_submodule_does_not_replace_it_with_files(repo):
    Repo.create(repo.root / "lib")
    repo.git("add", "lib")
    do(repo, operations.commit("Add it"))
    with pytest.raises(StepError, match="submodule lib"):
        do(repo, operations.commit("Fix", patches=[repo.patch({"lib/new": b""})]))


@pytest.mark.parametrize("by", ["paths", "patches"])
def test_hooks_run_in_the_users_locale_and_can_refuse(repo, monkeypatch, by):
    monkeypatch.setenv("LC_ALL", "C.UTF-8")
    hook = b'#!/bin/sh\necho "$LC_ALL $(git config color.ui)$(git diff --cached --name-only)"\nexit 1\n'
    repo.put({".git/hooks/pre-commit": Script(hook)})
    patch = repo.land(repo.patch({"new": b"new"}))
    with pytest.raises(StepError, match=r"C\.UTF-8 new"):
        do(repo, operations.commit("Fix", **{by: [patch] if by == "patches" else ["new"]}))
    assert repo.git("status", "--porcelain") == "?? new"


def test_push_fetch_and_pull_reach_a_remote(repo, tmp_path):
    git(tmp_path, "init", "--bare", "remote")
    repo.git("remote", "add", "origin", str(tmp_path / "remote"))
    do(repo, operations.push(set_upstream=True))
    git(tmp_path, "clone", "remote", "other")
    other = Repo(tmp_path / "other")
    theirs = other.commit({"theirs": b""})
    do(other, operations.push(branch="main"))
    repo.commit({"ours": b""})
    do(repo, operations.fetch())
    assert repo.git("rev-parse", "origin/main") == theirs
    do(repo, operations.pull(rebase=True))
    assert repo.git("rev-parse", "HEAD~") == theirs


def test_stash_apply_discard_and_clean_do_what_they_say(repo):
    clean = repo.files()
    with pytest.raises(StepError, match="no local changes"):
        do(repo, operations.stash_push())
    repo.put({"a.txt": lines(l9="edit")})
    dirty, diff = repo.files(), repo.git("diff") + "\n"
    steps = [
        ([operations.stash_push(message="--all")], clean),
        ([operations.stash_pop()], dirty),
        ([operations.checkout("a.txt", discard=True)], clean),
        ([operations.apply(diff)], dirty),
        ([operations.stash_push(), operations.stash_drop()], clean),
    ]
    for asked, expected in steps:
        do(repo, *asked)
        assert repo.files() == expected
    assert repo.git("stash", "list") == ""
    repo.put({"stray": b"", "dir/stray": b"", "x.log": b""})
    do(repo, operations.clean())
    assert repo.files() == clean | {"dir/stray": b"", "x.log": b""}
    do(repo, operations.clean(force=True))
    assert repo.files() == clean | {"x.log": b""}


def test_a_snapshot_commit_moves_neither_head_nor_the_index(repo):
    head = repo.git("rev-parse", "HEAD")
    assert snapshot_commit(repo.store, "run") == head
    repo.put({"a.txt": b"dirty", "untracked": b""})
    commit = snapshot_commit(repo.store, "run")
    repo.collect()
    repo.store.objects.give_back([commit])
    assert repo.git("diff", "--name-only", head, commit) == "a.txt"
    assert repo.git("status", "--porcelain") == " M a.txt\n?? untracked"


def missed(repo, results):
    return reconcile(repo.store, [fact for result in results for fact in result["facts"]])


def test_what_the_run_itself_undid_is_not_missed(repo):
    repo.put({"new": b""})
    results = do(
        repo,
        *(operations.branch_create("side", checkout=True), operations.commit("Try", paths=["new"])),
        *(operations.checkout("main"), operations.branch_delete("side", force=True)),
    )
    repo.put({"other": b""})
    results += do(repo, operations.commit("Try", paths=["other"]), operations.reset("HEAD~", mode="hard"))
    repo.commit({"later": b"the user went on"})
    assert missed(repo, results) == []


def test_a_lost_commit_branch_tag_and_checkout_are_restored_even_after_gc(repo):
    repo.put({"new": b"work"})
    results = do(
        repo,
        operations.commit("Work", paths=["new"]),
        operations.tag("v1"),
        operations.branch_create("side", checkout=True),
    )
    for command in ("checkout main", "branch -D side", "tag -d v1", "branch v1 HEAD~", "reset --hard HEAD~"):
        repo.git(*command.split())
    repo.git("reflog", "expire", "--expire=now", "--all")
    repo.git("gc", "--prune=now")
    repo.store.objects.give_back([results[0]["sha"]])
    broken = missed(repo, results)
    expected = [("branch", "main"), ("tag", "v1"), ("branch", "side"), ("checkout", "side")]
    assert [(item.fact.kind, item.fact.name) for item in broken if item.restorable] == expected
    assert restore(repo.store, broken) == []
    assert repo.git("rev-parse", "main", "refs/tags/v1", "HEAD").split() == [results[0]["sha"]] * 3
    assert repo.git("branch", "--show-current") == "side"


def test_a_moved_tag_and_a_diverged_branch_are_noticed_and_left_alone(repo):
    repo.put({"new": b"work"})
    results = do(repo, operations.commit("Work", paths=["new"]), operations.tag("v1"))
    repo.git("reset", "--hard", "HEAD~")
    theirs = repo.commit({"theirs": b""})
    repo.git("tag", "--force", "v1")
    left = restore(repo.store, missed(repo, results))
    assert [(item.fact.name, item.restorable) for item in left] == [("main", False), ("v1", False)]
    assert repo.git("rev-parse", "main", "v1").split() == [theirs] * 2


def test_a_commit_on_a_detached_head_is_missed_and_restored(repo):
    start = repo.git("rev-parse", "HEAD")
    repo.put({"new": b"work"})
    results = do(repo, operations.checkout(start), operations.commit("Work", paths=["new"]))
    assert missed(repo, results) == []
    repo.git("checkout", "main")
    assert restore(repo.store, missed(repo, results)) == []
    assert repo.git("rev-parse", "HEAD", "main").split() == [results[1]["sha"], start]
