"""A worktree with 500 MB of `node_modules`, beside `git worktree add` and an offline `npm ci`.

    uv run python -m benchmarks.dependencies

It needs `npm` on PATH, and no network. The packages are generated: 60 files of 13 kB each, in six folders. The user
has installed them with npm, so npm's cache is warm.

- A warm worktree snapshots the user's dirty tree and leases a pooled worktree. That compares every ignored file with
  the checkout's, and with the worktree's own.
- A fresh one runs `git worktree add` and `npm ci --offline`.
- Disk is what `du` gives for all of Weft's worktrees and the copies that they share. It does not know of clones, so
  on a file system that has them the figure is too high.

The contenders take turns, and Node loads a package in each worktree. All runs in a scratch HOME.
"""

import argparse
import io
import json
import random
import shutil
import subprocess
import tarfile
import time
from collections import defaultdict
from pathlib import Path
from statistics import median

from benchmarks.scratch import call, conditions, reply, scratch_project
from benchmarks.workspace import edit, git, make_repository, name
from weft_engine.git.store.object_store import ObjectStore
from weft_engine.git.store.snapshots import scan
from weft_engine.worktrees.pool import Pool

FILES, FILE_SIZE = 60, 13_000
NPM_OPTIONS = ("--offline", "--no-audit", "--no-fund", "--no-update-notifier")


def run(directory, *argv):
    return subprocess.run(argv, cwd=directory, capture_output=True, check=True, text=True).stdout


def pack(folder, number):
    """Write a package's tarball, whose files compress about as well as code does."""
    package, noise = f"package-{number}", random.Random(number)
    files = {"package.json": json.dumps({"name": package, "version": "1.0.0"}), "index.js": f"exports.n = {number}"}
    for file in range(FILES):
        files[f"lib/part{file % 4}/file{file}.js"] = f"// {noise.randbytes(FILE_SIZE // 8).hex()}\n" * 4
    with tarfile.open(folder / f"{package}.tgz", "w:gz", compresslevel=1) as archive:
        for path, text in files.items():
            member = tarfile.TarInfo(f"package/{path}")
            member.size = len(text)
            archive.addfile(member, io.BytesIO(text.encode()))
    return package, f"file:../{folder.name}/{package}.tgz"


def make_project(root, megabytes):
    (tarballs := root.with_name("tarballs")).mkdir()
    packages = dict(pack(tarballs, number) for number in range(round(megabytes * 1e6 / FILES / FILE_SIZE)))
    (root / "package.json").write_text(json.dumps({"name": "project", "dependencies": packages}))
    (root / ".git/info").mkdir(exist_ok=True)
    (root / ".git/info/exclude").write_text("node_modules\n")
    run(root, "npm", "install", *NPM_OPTIONS)
    make_repository(root, 1000)


def require_package(worktree):
    assert run(worktree, "node", "-p", "require('package-7').n") == "7\n"


def lease(pool):
    pool.store.pin("run", tree := scan(pool.store).tree)
    return pool.lease(tree)


def fresh_worktree(root, path):
    git(root, "worktree", "add", "--detach", path)
    run(path, "npm", "ci", *NPM_OPTIONS)


def disk_use(pool):
    folders = [folder for folder in (pool.directory, pool.shared, pool.records) if folder.exists()]
    return int(run(pool.directory, "du", "-skc", *folders).split()[-2]) * 1024


def measure(root, megabytes, rounds):
    figures = defaultdict(list)

    def timed(label, function, *arguments):
        start = time.perf_counter()
        result = function(*arguments)
        figures[label].append(time.perf_counter() - start)
        return result

    make_project(root, megabytes)
    store = ObjectStore.open(root, root / ".git" / "weft")
    pool, fresh = Pool(store, root.with_name("pool"), ("node_modules",)), root.with_name("fresh")
    timed("the first worktree", lease, pool).release()
    one = disk_use(pool)
    for _ in range(rounds):
        timed("git worktree and npm ci", fresh_worktree, root, fresh)
        require_package(fresh)
        shutil.rmtree(fresh)
        git(root, "worktree", "prune")
        edit(root / name(0))
        worktree = timed("a warm worktree", lease, pool)
        require_package(worktree.path)
        worktree.release()
    held = [lease(pool), *(timed("each further worktree", lease, pool) for _ in range(15))]
    require_package(held[-1].path)
    return {"times": figures, "one": one, "sixteen": disk_use(pool)}


def main(megabytes, rounds):
    with scratch_project() as project:
        found = call(project, "benchmarks.dependencies", "--measure", "--megabytes", megabytes, "--rounds", rounds)
    times = {label: median(own) for label, own in found["times"].items()}
    for label, seconds in times.items():
        print(f"{label:26}{seconds:7.2f} s")
    print(f"warm is {times['git worktree and npm ci'] / times['a warm worktree']:.1f}x as fast as fresh (target: 10)")
    one, sixteen = found["one"], found["sixteen"]
    print(f"one takes {one / 1e6:.0f} MB, sixteen {sixteen / 1e6:.0f} MB: {sixteen / one:.2f}x (target: under 2)")
    print(conditions(rounds))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--megabytes", type=int, default=500)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--measure", action="store_true", help=argparse.SUPPRESS)
    asked = parser.parse_args()
    if asked.measure:
        reply(**measure(Path.cwd(), asked.megabytes, asked.rounds))
    main(asked.megabytes, asked.rounds)
