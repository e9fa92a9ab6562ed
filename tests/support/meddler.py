"""A person who goes on using git and an editor, and a way to see their repository that owes nothing to Weft.

Every line that anyone writes is unique and says who wrote it, such as "user-12". So the state of a tree is a set of
(path, line) pairs, and it is plain whose work has appeared or gone.
"""

import codecs
import subprocess
from dataclasses import dataclass
from itertools import count

FILES = ("a.txt", "b.txt", "near/c.txt", "new.txt", "near/new.txt", "far/d.txt")
FLAVOURS = ("plain", "sparse", "hooked", "filtered")
DETACHED = "HEAD"

_ROT13 = "tr a-z n-za-m"
_FORMAT = "for f in $(git diff --cached --name-only --diff-filter=d); do sed -i.bak 's/ $//' $f; rm $f.bak; done\n"
_HOOKS = (
    f"{_FORMAT}git add -u\n",
    f"git diff --cached | grep -q '^+.* $' || exit 0\n{_FORMAT}exit 1\n",
)
_OPERATIONS = ("MERGE_HEAD", "CHERRY_PICK_HEAD", "REVERT_HEAD", "rebase-merge")
_GIT_LINES = (
    "git add {file}",
    "git add {file}",
    "git add -A",
    "git rm -qf {file}",
    "git commit -qm {name}",
    "git commit -qam {name}",
    "git commit -qa --amend -m {name}",
    "git switch -q main",
    "git switch -q feature",
    "git switch -q side",
    "git switch -qc {name}",
    "git switch -q --detach",
    "git branch {name}",
    "git stash -q",
    "git stash -qu",
    "git stash pop -q",
    "git restore {file}",
    "git reset -q",
    "git reset -q --hard",
    "git reset -q HEAD~1",
    "git reset -q --soft HEAD~1",
    "git reset -q --hard HEAD~1",
    "git merge -q --no-ff --no-commit side",
    "git cherry-pick side",
    "GIT_SEQUENCE_EDITOR='sed -i.bak s/^pick/edit/' git rebase -qi side",
    "git pull -q --no-rebase --no-edit origin side",
    "git reflog expire --expire-unreachable=now --all; git gc -q --prune=now",
    "git clean -qfd",
    "rm {file}",
    "mv {file} {other}",
)


@dataclass
class View:
    """`files` and `index` are sets of (path, line). `refs` and `remote` give the commit of each ref."""

    files: set
    index: set
    branch: str
    head: str
    operation: bool
    refs: dict
    remote: dict
    stashes: list

    @property
    def lines(self):
        return self.files | self.index


class Meddler:
    def __init__(self, project, random, flavour, history):
        self.project, self.root, self.random, self.flavour, self.history = (
            project,
            project.root,
            random,
            flavour,
            history,
        )
        self.origin = self.root.with_name("origin")
        self.actions = 0
        self._numbers = count()

    def set_up(self, pause):
        """The user is on `feature`. `side` has a commit that clashes with one of its own.

        A hook runs the command `pause`, unless it is the user who commits.
        """
        project = self.project
        project.git("init", "-q", "--template=", "--initial-branch=main")
        if self.flavour == "filtered":
            project.write({".git/info/attributes": "*.txt filter=secret\n"})
            self.shell(f"git config filter.secret.clean '{_ROT13}'; git config filter.secret.smudge '{_ROT13}'")
        tracked = (name for name in FILES if "new" not in name)
        project.commit({name: "".join(self.line("base") for _ in range(12)) for name in tracked})
        for branch, name in (("side", "a.txt"), ("feature", self.random.choice(("a.txt", "b.txt")))):
            project.git("switch", "-qc", branch, "main")
            project.commit({name: self.line("user") + project.read(name)})
        project.git("clone", "-q", "--bare", "--template=", ".", str(self.origin))
        project.git("remote", "add", "origin", str(self.origin))
        if self.flavour == "sparse":
            project.git("sparse-checkout", "set", self.random.choice(("--sparse-index", "--no-sparse-index")), "near")
        if self.flavour == "hooked":
            script = f'#!/bin/bash\n[ -n "$BY_HAND" ] || ({pause})\n{self.random.choice(_HOOKS)}'
            project.write({".git/hooks/pre-commit": script})
            (self.root / ".git/hooks/pre-commit").chmod(0o755)

    def line(self, author):
        return f"{author}-{next(self._numbers)}\n"

    def some_file(self):
        return self.random.choices(FILES, (6, 3, 1, 2, 1, 1))[0]

    def insert(self, place, line):
        lines = place.read_text().splitlines(keepends=True) if place.exists() else []
        lines.insert(self.random.randint(0, len(lines)), line)
        place.parent.mkdir(exist_ok=True)
        place.write_text("".join(lines))

    def meddle(self, times):
        """Git refuses many of these, as it would a person."""
        for _ in range(times):
            if self.random.random() < 0.4:
                self.insert(self.root / (name := self.some_file()), line := self.line("user"))
                self._did(f"write {line.strip()} in {name}")
            else:
                names = {"file": self.some_file(), "other": self.some_file(), "name": self.line("mine").strip()}
                self.act(self.random.choice(_GIT_LINES).format(**names))

    def put_right(self, branch):
        """What someone does before answering `retry`."""
        self.act(f"git rebase --abort || git merge --abort || git cherry-pick --abort; git switch -q {branch}")

    def act(self, line):
        self._did(f"{line} (exit code {self.shell(line).returncode})")

    def _did(self, what):
        self.actions += 1
        self.history.append(f"user: {what}")

    def shell(self, line):
        line = f"export BY_HAND=1; {line}"
        return subprocess.run(line, shell=True, cwd=self.root, capture_output=True, text=True, stdin=subprocess.DEVNULL)

    def view(self):
        git = self.root / ".git"
        head = (git / "HEAD").read_text().strip()
        refs = self._refs("git show-ref --head")
        stashes = git / "logs/refs/stash"
        return View(
            {(name, line.strip()) for name in FILES for line in (self.project.read(name) or "").splitlines()},
            self.lines_in("--cached"),
            head.removeprefix("ref: refs/heads/") if head.startswith("ref: ") else DETACHED,
            refs.pop("HEAD"),
            any((git / name).exists() for name in _OPERATIONS),
            refs,
            self._refs(f"git -C '{self.origin}' show-ref"),
            [row.split()[1] for row in stashes.read_text().splitlines()] if stashes.exists() else [],
        )

    def _refs(self, line):
        return {name: sha for sha, name in map(str.split, self.shell(line).stdout.splitlines())}

    def lines_in(self, tree):
        """Of a commit, or of the index. What was stored without passing the filter comes out garbled."""
        listing = "ls-files -s" if tree == "--cached" else f"ls-tree -r {tree}"
        rows = [row.replace(" blob ", " ").split() for row in self.project.git(*listing.split()).splitlines()]
        asked = "".join(f"{row[1]} {row[-1]}\n" for row in rows)
        batch = ["git", "cat-file", "--batch=path %(rest)"]
        found, path = set(), None
        for line in subprocess.check_output(batch, input=asked, cwd=self.root, text=True).splitlines():
            if line.startswith("path "):
                path = line.removeprefix("path ")
            elif line:
                found.add((path, self._clear(line.strip())))
        return found

    def committed_lines(self, view):
        """All that a branch, a tag, HEAD or a stash leads to."""
        tips = {view.head, *view.refs.values(), *view.stashes}
        rows = self.project.git("log", "-p", "-m", "--format=", *tips).splitlines()
        return {self._clear(row[1:].strip()) for row in rows if row.startswith("+")}

    def _clear(self, line):
        return codecs.decode(line, "rot13") if self.flavour == "filtered" else line
