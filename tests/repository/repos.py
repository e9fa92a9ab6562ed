"""A user's repository, driven with plain git and plain files rather than with the code under test."""

import os
import pickle
import stat
import subprocess
import sys
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from tests.support.fork_server import python
from weft_engine.git.patches import landing
from weft_engine.git.store.garbage import compact
from weft_engine.git.store.object_store import ObjectStore
from weft_engine.git.store.snapshots import scan
from weft_engine.worktrees.pool import Pool


@dataclass(frozen=True)
class Link:
    target: str


@dataclass(frozen=True)
class Script:
    content: bytes


def lines(**changed):
    """Twenty numbered lines; `lines(l3="x")` has "x" for the third."""
    return "".join(f"{changed.get(f'l{n}', f'line {n}')}\n" for n in range(1, 21)).encode()


def git(directory, *arguments, check=True):
    done = subprocess.run(["git", "-C", directory, *arguments], capture_output=True, timeout=30)
    assert not check or done.returncode == 0, done.stderr
    return os.fsdecode(done.stdout).removesuffix("\n")


def dies(function, *arguments):
    """Call `function` in another process, and say whether it ended there with `os._exit(9)`."""
    env = {name: os.environ[name] for name in ("HOME", "PATH", "GIT_CONFIG_NOSYSTEM", "LANG")}
    program = f"import pickle, sys; sys.path = {sys.path}; f, arguments = pickle.load(sys.stdin.buffer); f(*arguments)"
    call = pickle.dumps((function, arguments))
    return subprocess.run(python("-c", program), input=call, env=env, timeout=60).returncode == 9


def put(directory, files):
    """Write `files`; `None` deletes."""
    for name, content in sorted(files.items(), key=lambda item: item[1] is not None):
        path = directory / name
        if path.is_symlink() or path.is_file():
            path.unlink()
        if content is None:
            for parent in path.parents:
                if parent == directory or any(parent.iterdir()):
                    break
                parent.rmdir()
            continue
        path.parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, Link):
            path.symlink_to(content.target)
        elif isinstance(content, Script):
            path.write_bytes(content.content)
            path.chmod(0o755)
        else:
            path.write_bytes(content)


def files(directory):
    found = {}
    for parent, directories, names in os.walk(directory):
        directories[:] = [name for name in directories if name != ".git"]
        for path in (Path(parent, name) for name in [*directories, *names] if name != ".git"):
            name, mode = str(path.relative_to(directory)), path.lstat().st_mode
            if stat.S_ISLNK(mode):
                found[name] = Link(os.readlink(path))  # noqa: PTH115
            elif stat.S_ISREG(mode):
                found[name] = Script(path.read_bytes()) if mode & 0o100 else path.read_bytes()
    return found


@dataclass
class Repo:
    root: Path

    @classmethod
    def create(cls, root, content=None):
        root.mkdir()
        repo = cls(root)
        repo.git("init", "--template=")
        content = {"a.txt": lines(), "src/b.txt": b"b\n", ".gitignore": b"*.log\n"} if content is None else content
        if content:
            repo.commit(content)
        return repo

    @cached_property
    def store(self):
        common = self.git("rev-parse", "--path-format=absolute", "--git-common-dir")
        return ObjectStore.open(self.root, Path(common) / "weft")

    def git(self, *arguments, check=True):
        return git(self.root, *arguments, check=check)

    def put(self, content):
        put(self.root, content)

    def files(self):
        return files(self.root)

    def commit(self, content):
        self.put(content)
        self.git("add", "--force", "--", *content)
        self.git("-c", "maintenance.auto=false", "commit", "-m", "Work")
        return self.git("rev-parse", "HEAD")

    def collect(self):
        """Both the user and Weft remove all that they do not need."""
        self.git("reflog", "expire", "--expire=now", "--all")
        self.git("gc", "--prune=now")
        return compact(self.store, (), dry_run=False)

    def pool(self, **options):
        return Pool(self.store, self.root.with_name(f"{self.root.name} pool"), **options)

    def tree(self, run="run"):
        self.store.pin(run, tree := scan(self.store).tree)
        return tree

    def lease(self, owner=None, **options):
        return self.pool(**options).lease(self.tree(), owner)

    def patch(self, content):
        """What an agent that wrote `content` would hand back."""
        worktree = self.lease()
        put(worktree.path, content)
        patch = worktree.capture().patch
        worktree.release()
        return patch

    def plan(self, patch, **options):
        return landing.plan(self.store, "run", patch, **options)

    def land(self, patch, **options):
        plan = self.plan(patch, **options)
        assert plan.conflicts == ()
        assert landing.write(self.store, plan.intent) == []
        return patch
