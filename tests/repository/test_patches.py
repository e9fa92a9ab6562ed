import sys
from itertools import count

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tests.repository.repos import Link, Repo, Script, files, git, lines, put
from weft_engine.errors import JournalError, UsageError
from weft_engine.git.patches import landing
from weft_engine.git.patches.applied import still_applied
from weft_engine.git.patches.merging import apply, leftover_markers
from weft_engine.git.patches.tree_diff import FileStats, TreeDiff, between
from weft_engine.util.globs import out_of_scope, require_scope
from weft_engine.util.json_data import require_portable

NAMES = ["d", "e", "-rf", "sp ace", "日本", 'q"uote', "back\\x41", "new\nline", "t\tab", "[x]*", ":(top)"]
if sys.platform == "linux":
    NAMES.append("not\udcffutf8")
CONTENTS = st.sampled_from([lines(), lines(l3="x"), b"a\r\nb\r\n", b"a\r\nb\n \t", b"$Id$", b"\xe9\n"]) | st.binary()
FILES = CONTENTS | st.builds(Script, CONTENTS) | st.sampled_from([Link("d"), Link("../gone"), Link("./e/")])
PATHS = st.lists(st.sampled_from(NAMES[:2]) | st.sampled_from(NAMES), min_size=1, max_size=3).map("/".join)


def with_file(tree, path, content):
    clear = {p: c for p, c in tree.items() if not (p.startswith(f"{path}/") or path.startswith(f"{p}/"))}
    return clear | {path: content}


@st.composite
def before_and_after(draw):
    before = {}
    for path, content in draw(st.lists(st.tuples(PATHS, FILES), min_size=2, max_size=6)):
        before = with_file(before, path, content)
    after = dict(before)
    for path, content in before.items():
        if after.pop(path, None) is not None:
            target = draw(st.sampled_from([None, path, f"{path}/d", path.split("/")[0]]) | PATHS)
            if target:
                after = with_file(after, target, draw(st.just(content) | FILES))
    return before, with_file(after, draw(PATHS), draw(FILES))


def become(directory, wanted):
    now = files(directory)
    put(
        directory,
        dict.fromkeys(now.keys() - wanted.keys()) | {p: c for p, c in wanted.items() if now.get(p) != c},
    )


def meddle(repo):
    settings = {
        "core.autocrlf": "true",
        "diff.noprefix": "true",
        "diff.upper.textconv": "tr a-z A-Z <",
        "filter.upper.clean": "tr a-z A-Z",
        "apply.whitespace": "fix",
    }
    for name, value in settings.items():
        repo.git("config", "--global", name, value)
    return {".gitattributes": b"* text=auto eol=crlf ident diff=upper filter=upper\n"}


def test_random_changes_land_as_if_made_directly_and_can_be_taken_back(tmp_path):
    repo = Repo.create(tmp_path / "repo", {})
    attributes, serial = meddle(repo), count()

    @settings(
        derandomize=True,
        max_examples=15,
        deadline=None,
        database=None,
        suppress_health_check=list(HealthCheck),
    )
    @given(before_and_after())
    def check(trees):
        before, after = (tree | attributes for tree in trees)
        become(repo.root, before)
        worktree = repo.lease(f"run/{next(serial)}")
        assert files(worktree.path) == before
        become(worktree.path, after)
        patch = TreeDiff.parse(worktree.capture().patch.data)
        worktree.release()
        plan = repo.plan(patch)
        require_portable([plan.intent.to_json(), patch.files, patch.diff], "what is journaled")
        assert (plan.conflicts, landing.write(repo.store, plan.intent)) == ((), [])
        assert repo.files() == after
        assert repo.tree() == plan.intent.tree == patch.tree
        assert apply(repo.store, patch.tree, [], revert=[patch]).tree == patch.base

    check()


def test_a_patch_describes_itself(repo):
    repo.git("config", "diff.noprefix", "true")
    patch = repo.patch({"a.txt": None, "moved.txt": lines(l2="two"), "src/b.txt": None, "z.bin": b"\0"})
    assert patch.stats == (
        FileStats("moved.txt", "R", "a.txt", 1, 1, binary=False),
        FileStats("src/b.txt", "D", None, 0, 1, binary=False),
        FileStats("z.bin", "A", None, 0, 0, binary=True),
    )
    assert (patch.insertions, patch.deletions) == (1, 2)
    assert "--- a/a.txt\n+++ b/moved.txt\n" in patch.diff
    assert "-line 2\n+two\n" in patch.diff
    assert out_of_scope(["moved.txt", "*.bin"], patch.files) == ["a.txt", "src/b.txt"]


def test_the_bytes_alone_merge_in_a_clone_that_never_saw_their_base(repo, tmp_path):
    repo.put({"a.txt": lines(l1="never committed")})
    data = repo.patch({"a.txt": lines(l1="never committed", l9="agent")}).data
    git(tmp_path, "clone", repo.root.as_uri(), "fresh")
    fresh = Repo(tmp_path / "fresh")
    fresh.land(TreeDiff.parse(data))
    assert fresh.files()["a.txt"] == lines(l9="agent")


def test_damaged_bytes_are_refused(repo):
    data = repo.patch({"new": b"content"}).data
    with pytest.raises(JournalError, match="damaged"):
        TreeDiff.parse(data[:-1])
    with pytest.raises(JournalError, match="damaged"):
        repo.plan(TreeDiff.parse(data[:-1] + b"!"))


def test_markers_that_a_resolver_leaves_are_found_and_underlines_are_not(repo):
    repo.commit({"a.txt": lines(l2="=======")})
    patch = repo.patch({"a.txt": lines(l2="=======", l9="agent")})
    repo.put({"a.txt": lines(l2="=======", l9="user")})
    intent = repo.plan(patch).intent
    resolver = repo.pool().lease(intent.tree, "resolver")

    def left(resolution):
        put(resolver.path, resolution)
        return leftover_markers(repo.store, intent.tree, resolver.capture().patch.tree, ["a.txt"])

    assert left({}) == ["a.txt"]
    assert left({"a.txt": lines(l2="=======", l9="user\n=======\nagent")}) == ["a.txt"]
    assert left({"a.txt": lines(l2="=======", l9="both")}) == []
    repo.land(between(repo.store, intent.base, resolver.capture().patch.tree))
    assert repo.files()["a.txt"] == lines(l2="=======", l9="both")


def test_presence_sees_through_later_patches_and_other_edits(repo):
    first = repo.land(repo.patch({"a.txt": lines(l5="one"), "new": b"1\n", "temp": b"scaffold\n"}))
    second = repo.land(repo.patch({"a.txt": lines(l5="two"), "new": b"2\n"}))
    third = repo.land(repo.patch({"temp": None}))

    def state():
        return still_applied(repo.store, repo.tree(), [first, second, third])

    assert state() == ["present"] * 3
    repo.put({"a.txt": lines(l5="two", l15="user")})
    assert state() == ["present"] * 3
    repo.put({"a.txt": lines(l5="one", l15="user"), "new": b"1\n", "temp": b"scaffold\n"})
    assert state() == ["present", "absent", "absent"]
    repo.git("reset", "--hard")
    assert state()[0] == "partial"
    repo.git("clean", "-f")
    assert state() == ["absent"] * 3


def test_presence_is_not_fooled_by_an_edit_of_the_next_line(repo):
    patches = [
        repo.land(repo.patch({"a.txt": lines(l5="one")})),
        repo.land(repo.patch({"a.txt": lines(l5="two")})),
    ]
    for fifth, expected in (("two", "present"), ("line 5", "absent"), ("other", "partial")):
        repo.put({"a.txt": lines(l5=fifth, l6="user")})
        assert still_applied(repo.store, repo.tree(), patches)[0] == expected


@pytest.mark.parametrize(
    ("pattern", "inside", "outside"),
    [
        ("src/**", "src/.hidden/a.py", "srcs/a.py"),
        ("./src/", "src/.deep/a.py", "src.py"),
        ("*.{py,md}", "a.md", "src/a.py"),
        ("app/[id].tsx", "app/[id].tsx", "app/i.tsx"),
        ("app/[id]", "app/[id]/page.tsx", "app/d/page.tsx"),
        ("app/[id]/*.tsx", "app/[id]/page.tsx", "app/[id]/page.css"),
        ("v[12]/*", "v1/a", "v3/a"),
    ],
)
def test_scopes_take_globs_and_plain_paths(pattern, inside, outside):
    assert out_of_scope(require_scope("write", pattern), [inside, outside]) == [outside]


@pytest.mark.parametrize("scope", [[], [""], ["/etc"], ["a/../b"], ["src\\a"], ["~/x"], ["!a"], [3]])
def test_a_bad_scope_is_refused_by_name(scope):
    with pytest.raises(UsageError, match="write"):
        require_scope("write", scope)


def test_presence_copes_with_ten_thousand_edits_in_one_file(repo):
    def rows(mark):
        return b"".join(b"row %d%b\n" % (number, mark * (number % 10 == 0)) for number in range(100_000))

    repo.put({"big": rows(b"")})
    patch = repo.land(repo.patch({"big": rows(b" patched")}))
    repo.put({"big": rows(b" patched").replace(b"row 1\n", b"the next line\n")})
    assert still_applied(repo.store, repo.tree(), [patch]) == ["present"]
