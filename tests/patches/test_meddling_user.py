"""Random workflows, run while a user goes on working in the repository and answers requests at random.

A workflow pauses after each step, at a gate or in an agent, and the user acts only then, at a request, or while a
check or a hook waits for them. So whatever changes in between is the doing of one known step. `Judge` rules on that
from the repository and from what the user was shown, and knows nothing of Weft's own checks or its journal.

`WEFT_TEST_MEDDLER_SEEDS=0:500 pytest -n0 -s tests/patches/test_meddling_user.py` is a long run.
"""

import asyncio
import os
import re
from collections import Counter
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from random import Random

import pytest

from tests.support.meddler import DETACHED, FILES, FLAVOURS, Meddler
from tests.support.project import Project, source
from weft_engine import MockProvider, UsageError

SEEDS = range(*map(int, os.environ.get("WEFT_TEST_MEDDLER_SEEDS", "0:8").split(":")))
MOST_TURNS = 40
# Weft relies on a look at the files for 50 ms. No real agent or person is that quick, so neither are these.
A_MOMENT = 0.06
DELETED = "(deleted)"

CALLS = {
    "writer": "(fix := await ctx.agent.detailed('{line}', schema=str, key='{line}', write=['**'], provider='mock'))",
    "land": "landed.extend((await ctx.integrate(fix)).merged)",
    "commit patch": "await ctx.git.commit('{line}', patches=fix)",
    "read": "(text := (await ctx.fs.read('{file}')).content)",
    "write": "await ctx.fs.write('{file}', text + '{line}\\n')",
    "overwrite": "await ctx.fs.write('{file}', '{line}\\n')",
    "command": "await ctx.bash('echo {line} >> {file}')",
    "check": "await ctx.check('{line}', exec=PAUSE, required=True)",
    "check patch": "await ctx.check('{line}', exec=PAUSE, required=True, on=fix)",
    "add": "await ctx.git.add(['{scope}'])",
    "commit": "await ctx.git.commit('{line}')",
    "commit paths": "await ctx.git.commit('{line}', paths=['{scope}'])",
    "branch": "await ctx.git.branch.create('{line}', checkout=True)",
    "tag": "await ctx.git.tag('{line}')",
    "push": "await ctx.git.push()",
    "pull": "await ctx.git.pull(branch='side')",
    "stash": "await ctx.git.stash.push()",
    "pop": "await ctx.git.stash.pop()",
    "reset": "await ctx.git.reset('HEAD', mode='hard')",
    "clean": "await ctx.git.clean(force=True)",
    "discard": "await ctx.git.checkout('{file}', discard=True)",
    "snapshot": "await ctx.git.snapshot()",
}
EPISODES = (
    *[("writer", "land", "commit patch")] * 2,
    *[("writer", "check patch", "land", "commit patch")] * 2,
    ("writer", "land", "check", "add", "commit"),
    ("writer", "land", "commit paths"),
    ("read", "write", "commit paths"),
    ("command", "add", "commit"),
    ("stash", "command", "pop", "add"),
    ("stash", "pop", "commit paths"),
    ("read", "write"),
    *((kind,) for kind in ("overwrite", "add", "commit", "branch", "tag", "push", "pull")),
    *((kind,) for kind in ("reset", "clean", "discard", "snapshot")),
)
# The steps that are there to change the files to what git has.
CHECKING_OUT = ("pull", "stash", "pop", "reset", "clean", "discard")


@dataclass
class Step:
    """`line` is the line that it writes, or its commit message, or the name of its branch or tag."""

    kind: str
    line: str
    file: str
    scope: str


def workflow(user, pause):
    """Its steps and its source. The first step is none, so that the user can act before the run does."""
    random, steps = user.random, [Step("start", "", "", "")]
    for episode in random.choices(EPISODES, k=random.randint(2, 3)):
        file = user.some_file()
        steps += [Step(kind, user.line("run").strip(), file, random.choice((".", file))) for kind in episode]
    body = ["fix, text, landed = None, '', []"]
    for number, step in enumerate(steps):
        if number:
            call = CALLS[step.kind].format(**vars(step))
            # A denial, or a stop that the user asks for, may end the run. It is then resumed.
            fatal = step.kind in ("writer", "land") or random.random() < 0.3
            body += [call] if fatal else ["try:", f"    {call}", "except StepError:", "    pass"]
        name = f"'pause {number}'"
        body.append(random.choice((f"await ctx.gate({name})", f"await ask(ctx, {name}, key={name}, provider='mock')")))
    return steps, source("\n".join([*body, "return landed"]), before=f"PAUSE = ['bash', '-c', {pause!r}]")


def by_user(pairs):
    return {(path, line) for path, line in pairs if line.startswith(("user-", "base-")) or line == DELETED}


def changes(old, new):
    return (new - old) | {(path, DELETED) for path in {path for path, _ in old} - {path for path, _ in new}}


def with_absent(pairs):
    return pairs | {(path, DELETED) for path in set(FILES) - {path for path, _ in pairs}}


class Judge:
    """What the run may do, by what it began with and what its user has agreed to since."""

    def __init__(self, user, start):
        self.user, self.faults = user, []
        self.home = start.branch
        self.known = with_absent(start.files) | start.index  # it may overwrite or take these
        self.staged = with_absent(start.index)  # and commit these without naming them
        self.agreed = set()  # the user was told of these, and may lose them
        self.marked = set()  # a patch has brought these between conflict markers
        self.during_operation = self.any_stash = False
        self.push = None
        self.first_stashes, self.stashes = start.stashes, list(start.stashes)
        self.commits, self.written, self.removed = {}, set(), set()

    def require(self, holds, fault):
        if not holds:
            self.faults.append(fault)

    def answered(self, request, action, shown, now):
        """An answer speaks for the repository as it was `shown` when the request opened."""
        text = f"{request.question}\n{request.detail}"
        if action == "skip" and "no longer checked out" in text:
            self.home = now.branch
        if action not in ("approve", "proceed"):
            return
        named = set(re.findall(r"[\w/]+\.txt", text))
        self.agreed |= {pair for pair in with_absent(shown.files) | shown.index if pair[0] in named}
        self.staged |= {pair for pair in with_absent(shown.index) if pair[0] in named or "is staged" in text}
        self.during_operation |= "half finished" in text
        self.any_stash |= "newest stash" in text
        if action == "proceed" and "This run works on" in text:
            self.home = shown.branch
        if "git push" in request.question:
            self.push = shown.head

    def mending(self, step, failed, mended):
        """Whoever edits the files of a commit that was refused, and resumes, means to have that committed."""
        if step.kind == "commit paths":
            paths = {path for path, _ in failed.files ^ self.user.lines_in(failed.head) if step.scope in (".", path)}
            self.agreed |= {pair for pair in with_absent(mended.files) if pair[0] in paths}

    def could_be_a_formatter(self, old, new):
        """What changes while a check runs in the user's own tree counts as that check's doing."""
        paths = {path for path, _ in old.files ^ new.files}
        self.known |= {pair for pair in with_absent(new.files) if pair[0] in paths}

    def turn(self, step, action, old, new):
        """Weft alone has led from `old` to `new`, in `step`, after the answer `action`."""
        self.nothing_is_lost(step, action, old, new)
        self.nothing_is_taken(step, old, new)
        self.in_its_place(step, action, old, new)
        if step.kind == "land" and any(line.startswith("<<<<<<<") for _, line in new.files - old.files):
            self.marked |= new.files - old.files
        self.removed |= self.written - {line for _, line in old.files & new.files}
        self.written |= {line for _, line in new.files - old.files}
        self.during_operation |= step.kind == "pull" and new.operation and not old.operation  # which is the run's own
        if step.kind in ("read", "write", "overwrite"):
            seen = step.kind == "read" or (step.file, step.line) in new.files
            self.known |= {pair for pair in with_absent(new.files) if seen and pair[0] == step.file}

    def nothing_is_lost(self, step, action, old, new):
        may_go = self.agreed | (self.known if step.kind in ("write", "overwrite", "add", "commit paths") else set())
        gone = by_user(old.files - new.files) - may_go
        replaces = step.kind in (*CHECKING_OUT, "write", "overwrite") or action in ("switch", "restore")
        self.require(replaces or not gone, f"taken out of the files: {gone}")
        if gone := gone | by_user(old.index - new.lines) - may_go:
            safe = self.user.committed_lines(new) | {line for _, line in new.lines}
            gone = {pair for pair in gone if pair[1] not in safe}
        self.require(not gone, f"lost: {gone}")
        for ref, sha in old.refs.items():
            if new.refs.get(ref) != sha and ref.startswith(("refs/heads", "refs/tags")):
                self.require(
                    not self.user.shell(f"git merge-base --is-ancestor {sha} {ref}").returncode, f"lost: {ref}"
                )
        if step.kind == "stash":
            self.stashes += set(new.stashes) - set(old.stashes)
        dropped = set(old.stashes) - set(new.stashes)
        fair = step.kind == "pop" and (self.any_stash or dropped <= set(self.stashes))
        if fair and (self.any_stash or dropped <= set(self.first_stashes)):  # the workflow has asked for what is in it
            self.known |= with_absent(new.files) - with_absent(old.files)
            self.staged |= new.index - old.index
        self.require(not dropped or fair, "lost: a stash")

    def nothing_is_taken(self, step, old, new):
        if step.kind == "add":
            taken = changes(old.index, new.index) & with_absent(old.files)
            self.require(not (unasked := by_user(taken) - self.known - self.agreed), f"staged unasked: {unasked}")
            self.staged |= taken
        if step.kind.startswith("commit") and new.head != old.head:
            if self.user.project.git("log", "-1", "--format=%s") != step.line:
                return
            self.commits[step.line] = new.branch, new.head
            taken = changes(self.user.lines_in("HEAD^"), self.user.lines_in("HEAD"))
            may = {"commit": self.staged, "commit paths": self.known | self.agreed}.get(step.kind, self.marked)
            self.require(not (unasked := by_user(taken) - may), f"committed unasked: {unasked}")
            garbled = [line for _, line in taken if line.startswith(("eha-", "hfre-", "onfr-"))]
            self.require(not garbled, f"committed without its filter: {garbled}")

    def in_its_place(self, step, action, old, new):
        if step.kind == "branch" and new.branch == step.line != old.branch:
            self.require(old.branch == self.home or action in ("switch", "restore"), f"branched from {old.branch}")
            self.home = step.line
        moved = {ref for ref in {*old.refs, *new.refs} if old.refs.get(ref) != new.refs.get(ref)}
        moved = {ref for ref in moved if not ref.startswith(("refs/remotes/", "refs/stash"))}
        own = {f"refs/heads/{self.home}", f"refs/tags/{step.line}"}
        self.require(moved <= own or action == "restore", f"moved: {moved}")
        changed = (old.files, old.index, old.head, old.branch) != (new.files, new.index, new.head, new.branch)
        self.require(
            not (changed or moved & own) or new.branch == self.home or action == "restore", f"acted on {new.branch}"
        )
        allowed = self.during_operation or step.kind == "command"
        self.require(not (changed and old.operation) or allowed, "acted in a half-finished operation")
        pushed = dict(new.remote.items() - old.remote.items())
        self.require(pushed in ({}, {f"refs/heads/{self.home}": self.push}), f"pushed: {pushed}")

    def ending(self, steps, result, report, patches, calls):
        self.require(set(calls.values()) <= {1}, f"paid twice: {calls}")
        self.require(result.spent.usd == calls.total(), f"{calls.total()} agents are said to cost {result.spent.usd}")
        self.require(not re.search(r"\b(?!Step|Git)\w+Error\b", str(result.error)), f"crashed: {result.error}")
        ran = re.findall(r'Ran `git commit "(\S+)"`(?: on (\S+))?, at (\w+)$', report, re.MULTILINE)
        made = [(line, branch * (branch != DETACHED), sha[:12]) for line, (branch, sha) in self.commits.items()]
        self.require(ran == made, f"the report has the commits {ran}, and not {made}")
        for step in steps:
            if step.kind == "writer" and calls[step.line]:
                self.require(f"+{step.line} " in patches, f"paid work cannot be reached: {step.line}")
                said = f"Landed {step.line}:" in report or f"{step.line} | landed" in report
                landed = step.line in self.written
                undone = landed and (step.line in self.removed or self.user.flavour == "hooked")  # or reformatted
                self.require(said == landed or undone, f"the report is wrong about {step.line}")
                if result.status == "complete":
                    self.require(
                        (step.line in result.output) == landed or undone, f"the ledger is wrong about {step.line}"
                    )
            if step.kind in ("write", "overwrite") and step.line in self.written:
                self.require(re.search(f"(Wrote|Created) .*{step.file}", report), f"the report omits {step.line}")


class Example:
    def __init__(self, project, seed):
        self.history, self.calls, self.requests = [], Counter(), Counter()
        self.random = Random(seed)
        self.user = Meddler(project, self.random, FLAVOURS[seed % len(FLAVOURS)], self.history)

    @property
    def current(self):
        return self.steps[min(self.step, len(self.steps) - 1)]

    async def play(self):
        async with await asyncio.start_server(self.paused, "127.0.0.1") as server:
            self.set_up(f"read </dev/tcp/127.0.0.1/{server.sockets[0].getsockname()[1]}; true")
            await self.run()

    def set_up(self, pause):
        self.user.project.configure_user(sandbox={"network": True})  # a check on a patch pauses on the test's port
        self.user.set_up(pause)
        self.user.meddle(self.random.randint(0, 3))
        self.steps, self.source = workflow(self.user, pause)
        agents = MockProvider().on("*", self.agent, usd=1, delay=f"{A_MOMENT}s")
        self.engine = self.user.project.engine(providers={"mock": agents})
        self.view = self.user.view()
        self.judge = Judge(self.user, self.view)
        self.step, self.action = 0, None

    async def run(self):
        result, resumes = await self.engine.run(source=self.source, budget="$100"), 0
        for _ in range(MOST_TURNS):
            self.end_turn()
            if self.judge.faults:
                return
            if result.pending:
                result = await self.answer(result.run_id, result.pending[-1])
            elif result.status == "complete" or (resumes := resumes + 1) > 2:
                break
            else:
                self.history.append(f"run: {result.status}: {result.error}")
                failed = self.view
                self.meddle()
                if "git commit failed" in result.error.message:
                    self.judge.mending(self.current, failed, self.view)
                result = await self.engine.resume(result.run_id)
        self.end_turn()
        self.requests[f"ended {result.status}"] += 1
        self.user.act(
            "git reset -q --hard; git clean -qfd; git reflog expire --expire=now --all; git gc -q --prune=now"
        )
        report, patches = (self.engine.report(result.run_id, part).replace("\\", "") for part in ("report", "patch"))
        self.judge.ending(self.steps, result, report, patches, self.calls)
        self.history.append(report)

    def end_turn(self):
        old, self.view = self.view, self.user.view()
        self.judge.turn(self.current, self.action, old, self.view)
        self.action = None

    def meddle(self):
        if times := self.random.choice((0, 0, 1, 1, 2, 3)):
            self.user.meddle(times)
            self.view = self.user.view()

    async def paused(self, _, connection):
        """A check or a hook is running, and goes on when its connection is closed."""
        with closing(connection):
            await asyncio.sleep(A_MOMENT)
            self.end_turn()
            self.history.append("run: a check or a hook is running")
            before = self.view
            self.meddle()
            if self.current.kind == "check":
                self.judge.could_be_a_formatter(before, self.view)

    def agent(self, request):
        self.end_turn()
        self.history.append(f"agent: {request.key}")
        self.calls[request.key] += 1
        if request.key.startswith("pause"):
            self.step = int(request.key.split()[1]) + 1
        elif request.write:  # the space is for a hook to remove
            self.user.insert(Path(request.cwd, self.steps[self.step].file), f"{request.key} \n")
        self.meddle()
        return "done"

    async def answer(self, run_id, request):
        shown, random = self.view, self.random
        self.requests[request.kind] += 1
        self.history.append(f"run: {request.kind}: {request.question} {request.detail or ''}")
        if request.question.startswith("pause"):
            self.step = int(request.question.split()[1]) + 1
        if request.kind == "gate" or random.random() < 0.3:
            self.meddle()
        if request.kind == "gate":
            action = "approve" if request.question.startswith("pause") or random.random() < 0.9 else "deny"
            answer = {"approved": action == "approve"}
        else:
            offered = [name for name in request.schema["properties"]["action"]["enum"] if name != "agent"]
            action = random.choices(offered, [1 if name == "abort" else 3 for name in offered])[0]
            answer = {"action": action}
        if action == "retry":
            self.user.put_right(self.judge.home)
            self.view = self.user.view()
        self.history.append(f"user: answers {action}")
        self.judge.answered(request, action, shown, self.view)
        self.action = action
        try:
            return await self.engine.answer(run_id, request.id, answer, confirm=request.confirm)
        except UsageError as error:
            if "held up by another" not in error.message:  # the run has woken to find more to ask about first
                raise
            return self.engine.status(run_id)


@pytest.fixture(autouse=True)
def files():
    """Each example makes its own."""


@pytest.fixture(scope="module")
def totals():
    counts = Counter()
    yield counts
    print(f"\n{dict(counts)}")


@pytest.mark.parametrize("seed", SEEDS)
async def test_the_promises_hold_whatever_the_user_does(tmp_path, totals, seed):
    with Project(tmp_path / "project") as project:
        example = Example(project, seed)
        await example.play()
    totals.update(example.requests, examples=1, actions=example.user.actions, agents=example.calls.total())
    if example.judge.faults:
        code = example.source.partition("@workflow")[2]
        pytest.fail("\n".join([*example.judge.faults, example.user.flavour, code, *example.history]), pytrace=False)
