"""A warm write step beside a fresh `git worktree`, and the cost of one tree hash.

    uv run python -m benchmarks.workspace

The repository has files of about 1 kB, twenty to a directory. Before each measurement the user edits a
tracked file and an untracked one, so no snapshot is the same as the last.

- A warm step snapshots that dirty tree, leases a pooled worktree for an owner (which resets it, and syncs
  the lease to disk), edits one file, captures the patch and releases the worktree.
- A fresh step runs `git worktree add`, edits the same file, takes the patch with `git add` and `git diff`,
  and runs `git worktree remove`. It starts from HEAD, so it is spared the user's uncommitted work.
- A tree hash is one `scan`, of a tree that has just changed and of one that has not.

The contenders take turns, and each patch is checked. All runs in a scratch HOME with an empty environment.
"""

import argparse
import os
import subprocess
import time
from collections import defaultdict
from pathlib import Path
from statistics import median

from benchmarks.scratch import call, conditions, reply, scratch_project
from weft_engine.git.store.object_store import ObjectStore
from weft_engine.git.store.snapshots import scan
from weft_engine.worktrees.pool import Pool


def git(directory, *arguments):
    return subprocess.run(["git", "-C", directory, *arguments], capture_output=True, check=True, text=True).stdout


def name(number):
    return f"package{number // 400}/module{number // 20 % 20}/file{number % 20}.py"


def make_repository(root, size):
    for number in range(size):
        (root / name(number)).parent.mkdir(parents=True, exist_ok=True)
        (root / name(number)).write_text(f"value = {number}\n" * 80)
    (root / ".gitignore").write_text("*.log\n")
    git(root, "add", ".")
    git(
        root,
        "-c",
        "user.name=Ada",
        "-c",
        "user.email=ada@example.com",
        "-c",
        "gc.auto=0",
        "commit",
        "-qm",
        "Start",
    )
    git(root, "gc")


def edit(path):
    with path.open("a") as file:
        file.write("edited = True\n")


def warm_step(pool, path):
    pool.store.pin("run", tree := scan(pool.store).tree)
    worktree = pool.lease(tree, "run/step")
    edit(worktree.path / path)
    patch = worktree.capture().patch
    assert (worktree.path / "notes").read_text() == (pool.store.root / "notes").read_text()
    worktree.release()
    assert (patch.files, patch.insertions) == ([path], 1)


def fresh_step(root, path):
    worktree = root.with_name("fresh")
    git(root, "worktree", "add", "--detach", worktree)
    edit(worktree / path)
    git(worktree, "add", "--all")
    diff = git(worktree, "diff", "--cached", "--binary")
    git(root, "worktree", "remove", "--force", worktree)
    assert diff.count("\n+edited") == 1


def measure(root, size, rounds):
    times = defaultdict(list)

    def timed(label, function, *arguments):
        start = time.perf_counter()
        result = function(*arguments)
        times[label].append(time.perf_counter() - start)
        return result

    def work_as_user():
        edit(root / name(0))
        edit(root / "notes")

    make_repository(root, size)
    work_as_user()
    time.sleep(1)  # git distrusts files as young as its index, which in a real checkout few are
    store = timed("first Store.open", ObjectStore.open, root, root / ".git" / "weft")
    timed("first tree hash", scan, store)
    pool = Pool(store, root.with_name("pool"))
    timed("first write step", warm_step, pool, name(1))
    time.sleep(3)  # a pool is warm once its files and directories are too old to be distrusted
    warm_step(pool, name(1))
    for number in range(rounds):
        path = name(1 + number * 397 % (size - 1))
        os.sync()  # so that neither contender waits for the other's writes
        timed("fresh worktree", fresh_step, root, path)
        os.sync()
        work_as_user()
        timed("warm write step", warm_step, pool, path)
        work_as_user()
        changed = timed("tree hash, changed", scan, store)
        assert timed("tree hash, unchanged", scan, store) == changed
        timed("Store.open", ObjectStore.open, root, store.home)
    return times


def in_scratch_home(size, rounds):
    """Each label's times in seconds, from a process that sees nothing of the user's."""
    with scratch_project() as project:
        return call(project, "benchmarks.workspace", "--measure", "--files", size, "--rounds", rounds)


def write_step_times(rounds=7):
    """The median seconds of a warm write step and of a fresh worktree, with 20,000 files."""
    times = in_scratch_home(20_000, rounds)
    return median(times["warm write step"]), median(times["fresh worktree"])


def main(files, rounds):
    for size in files:
        times = in_scratch_home(size, rounds)
        print(f"{size:,} files")
        for label, own in times.items():
            spread = f"({min(own) * 1e3:.0f}-{max(own) * 1e3:.0f})" if len(own) > 1 else "(once)"
            print(f"  {label:22}{median(own) * 1e3:8.1f} ms  {spread}")
        ratio = median(times["fresh worktree"]) / median(times["warm write step"])
        print(f"  warm is {ratio:.1f}x as fast as fresh")
    print(conditions(rounds))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--files", type=int, nargs="+", default=[200, 20_000])
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--measure", action="store_true", help=argparse.SUPPRESS)
    asked = parser.parse_args()
    if asked.measure:
        reply(**measure(Path.cwd(), asked.files[0], asked.rounds))
    main(asked.files, asked.rounds)
