"""The step behind `ctx.baseline`: proof that a test command can judge patches, before any agent is paid to make one.

It runs the command in a worktree with no patch, just as a check on a patch would. If that fails, the user's checkout
shows whether the tests simply fail, and what they write there is thrown away. If they do better there, the worktree
lacks something: the step then looks for the least widening of the sandbox that helps and asks for it, or else stops
the run.
"""

from __future__ import annotations

import json
from collections.abc import Callable
from dataclasses import asdict
from functools import partial
from pathlib import Path

from weft_engine.config.sandbox import Sandbox, from_stored, remember
from weft_engine.errors import HaltError
from weft_engine.jobs.specs import BASH, quoted
from weft_engine.journal.memos import CheckMemo, FirstVerdict, Memo, WantedSandbox
from weft_engine.journal.records import Record
from weft_engine.journal.state import RunState
from weft_engine.journal.writer import Journal
from weft_engine.replay.staleness import CanGoStale, Mark
from weft_engine.replay.step import Effect, LiveStep
from weft_engine.steps.check import CheckSpec, CheckStep, Seen, verdict_of
from weft_engine.steps.conflicts.branch_guard import ConflictGuard
from weft_engine.steps.dispatch import Command, Dispatcher, OnPatches
from weft_engine.steps.repository import RunRepository
from weft_engine.steps.sandbox_needs import least_widening
from weft_engine.steps.setup_gate import ask_high_gate
from weft_engine.util.json_data import Json, digest
from weft_engine.values.failures import Failures, difference, missing_program
from weft_engine.values.patches import CheckResult

NOT_RUN = CheckResult("pass", "Not run", "", "waived")

_OUTPUT_SHOWN = 2000
_INSTALL = (
    "Install it, or put it on PATH, as by activating your virtual environment, then resume. "
    "If the command is misspelt, start again with the right one."
)
_REFRESH = "Rebuild or clean what git ignores in your checkout, so that they pass there too. Then resume."
_PROVIDE = (
    "A worktree has your installed packages and is built anew, so first install and build in your checkout. "
    "If the tests need another install or build, name it as worktree.setup or worktree.build in .weft/config.json. "
    "If they need an ignored file that was left out, list it in .worktreeinclude. If they need a folder, a socket "
    "or a variable, add it to `sandbox` in your own config. Then resume."
)
_PROVIDE_ON_WORKER = (
    "A worker installs from your lock files, but builds nothing, and has neither your ignored files nor git history. "
    "Name the build as worktree.build, or the install as worktree.setup, in .weft/config.json. If the tests need a "
    "program, install it on the workers. Then resume."
)


class BaselineStep(CheckStep, CanGoStale):
    """A check of the unpatched files in a worktree. `checkout` is the result in the user's checkout, if it is known."""

    def __init__(
        self,
        argv: list[str],
        checkout: CheckResult | None,
        timeout: float,
        repo: RunRepository,
        guard: ConflictGuard,
        jobs: Dispatcher,
        other_run: Callable[[str], RunState],
    ) -> None:
        spec = CheckSpec("tests", None, argv, argv, False, (), None, None)
        super().__init__(spec, True, timeout, repo, guard, jobs, other_run)
        self.content |= {"unpatched": digest(None if checkout is None else asdict(checkout))}
        self._command = Command(argv, ".", {}, None)
        self._name = quoted([*BASH, argv[-1]] if argv[:-1] == BASH[:2] else argv)
        self._checkout = checkout

    def place_on(self, worker: str | None) -> None:
        """Have its worktrees on these workers, where the patches will be tested. The checkout is still this one."""
        self.worker = worker

    def differs(self, record: Record, journal: Journal, mark: Mark) -> bool | None:
        if self.at or not (last := record.check.latest):
            return False
        if self._checkout is not None:  # That result goes stale by itself, and this step's identity follows it.
            return None if last["status"] != self._checkout.status else False
        return None if (now := mark()) is None else not now.startswith((str(last["tested"]), str(last["left"])))

    async def run(self, live: LiveStep) -> Json:
        result = await live.reach(Effect("baseline", (self._checkout,), partial(self._establish, live)))
        return asdict(result)

    async def _establish(self, live: LiveStep) -> CheckResult:
        """Return the result of the tests with no patch, asking for a wider sandbox whenever they need one.

        A step that was parked at that question goes straight back to it, unless the config now allows what it wanted.
        """
        while True:
            sandbox = await self._jobs.authorize(live, self._command, OnPatches(worker=self.worker))
            if saved := live.record.check.wanted:
                wanted = from_stored(saved)
                if sandbox and not _allows(sandbox.resolved(self._repo.places.root), wanted):
                    await self._ask_for(live, wanted, saved["output"])
                live.save_now(CheckMemo(wanted=None))
            elif (result := await self._try(live, sandbox)) is not None:
                return result

    async def _try(self, live: LiveStep, sandbox: Sandbox | None) -> CheckResult | None:
        """Run the tests in a worktree with no patch, compare with the user's checkout, and return the result.

        If they need more than `sandbox` allows, such as the network, save that need in the memo and return `None`, so
        that the caller asks for it. Raise `HaltError` if the tests cannot be used to judge patches.
        """
        tree = await self._repo.tree_with(live, ())
        trial = partial(self._in_worktree, live, tree)
        there, here = await trial(Sandbox()), self._checkout
        if self.worker and not there:  # the given result may be a worker's too, and so have failed for the same reason
            here = None
        if here is None and there:
            here = there
        elif here is None or difference(there, here) or missing_program(here):  # the user may have cured it since
            here = await self._as_the_user(live, tree)
        if self.worker and missing_program(here) and not missing_program(there):  # only the workers have the tools
            here = there
        if not there and (missing := missing_program(here)):
            raise _stop(f"{self._name} cannot run, in a worktree or in your checkout: {missing}", here, _INSTALL)
        if there and not here:
            raise _stop(f"{self._name} fails in your checkout, but passes in a fresh worktree.", here, _REFRESH)
        if difference(there, here) or _extra(there, here):
            if (there_again := await self._look_closer(live, sandbox, tree, there, here)) is None:
                return None
            there = there_again
        spec, seen = self._spec, Seen(tree, tree)
        verdict = FirstVerdict(name=spec.name, subject=spec.subject, required=False, on=(), **verdict_of(there, seen))
        live.save_at_end(CheckMemo(check=verdict, unpatched=True))
        # Agents may have been given the checkout's output, and a different text would be paid for again.
        given = self._checkout
        return given if given is not None and not (difference(here, given) or missing_program(given)) else there

    async def _look_closer(
        self, live: LiveStep, sandbox: Sandbox | None, tree: str, first: CheckResult, here: CheckResult
    ) -> CheckResult | None:
        """Find out why the `first` result in a worktree differs from `here`, the result in the user's checkout.

        It runs the tests again, to rule out flakiness, and then in wider sandboxes. It returns and raises as `_try`
        does.
        """
        trial = partial(self._in_worktree, live, tree)
        there = await trial(Sandbox())  # so that a flaky test is not taken for a need of the network
        reason, extra = difference(there, here), _extra(there, here) & _extra(first, here)
        if reason or extra:

            async def helps(wider: Sandbox) -> bool:
                result = await trial(wider)
                return not difference(result, here) and bool(reason or extra - _extra(result, here))

            output = f"{there.summary}\n{there.evidence}"
            if sandbox and (wanted := await least_widening(sandbox, self._repo.places, output, helps)):
                saved = WantedSandbox(
                    network=wanted.network, write=wanted.write, env=wanted.env, output=output[-_OUTPUT_SHOWN:]
                )
                live.save_now(CheckMemo(wanted=saved))
                return None
        steady = not (difference(there, first) or difference(first, there))
        if reason and (steady or here or there.summary != here.summary):
            place, hint = ("on a worker", _PROVIDE_ON_WORKER) if self.worker else ("in a worktree", _PROVIDE)
            raise _stop(f"{self._name} cannot run {place}, even with no patch. {reason}", there, hint)
        if not steady:
            live.save_at_end(Memo(caveat=f"{self._name} is flaky: two runs with no patch gave different results."))
        elif extra:
            line = next(line for name, line in Failures.of(there.evidence).lines.items() if name in extra)
            live.save_at_end(Memo(caveat=f"With no patch, {self._name} says this only in a worktree: {line}"))
        return there

    async def _in_worktree(self, live: LiveStep, tree: str, wider: Sandbox) -> CheckResult:
        """Run the tests on `tree`, with `wider` added to the sandbox. The user's own code needs no approval."""
        return await self._judge(
            self._jobs.run(live, self._command, self._timeout, tree=tree, on=OnPatches((), wider, self.worker))
        )

    async def _as_the_user(self, live: LiveStep, tree: str) -> CheckResult:
        """Run the tests with no sandbox: in the checkout if their writes can be thrown away, or else in a worktree."""
        on = OnPatches(sandbox=False)
        running = self._jobs.run(live, self._command, self._timeout, tree=tree, on=on, prefers_checkout=not self.at)
        return await self._judge(running)

    async def _ask_for(self, live: LiveStep, wanted: Sandbox, output: str) -> None:
        """Widen this repository's sandbox if the user agrees. Otherwise stop the run."""
        config, action = self._repo.config, f"Let code that agents wrote {wanted}"
        setting = json.dumps({"sandbox": {name: value for name, value in asdict(wanted).items() if value}})
        if not config.approves(action, "high"):
            detail = (
                f"{self._name} works on your own code only if it may {wanted}. Patches are tested in "
                "the same sandbox. Once approved, it is not asked about again in this repository. "
                f"In a config, it is {setting}. Without it, the tests end like this:\n\n{output}"
            )
            asked, request = live.record.check.answered, live.record.request
            answer = await ask_high_gate(
                live, config, action, {"detail": detail}, again=bool(request and request.id == asked)
            )
            assert live.record.request is not None
            live.save_now(CheckMemo(answered=live.record.request.id))
            if not answer.approved:
                live.save_now(CheckMemo(wanted=None))
                raise HaltError(
                    f"{self._name} cannot run in the sandbox unless it may {wanted}, and that was not approved. "
                    f"Its output ends:\n{output}",
                    f"Make the tests do without that, or put {setting} in your config. Then resume.",
                )
        remember(self._repo.places, wanted)


def _allows(sandbox: Sandbox, wanted: Sandbox) -> bool:
    opened = all(any(map(Path(path).is_relative_to, sandbox.write)) for path in wanted.write)
    return opened and sandbox.network >= wanted.network and set(sandbox.env).issuperset(wanted.env)


def _extra(result: CheckResult, checkout: CheckResult) -> set[str]:
    """Return the lines about failures that are in `result` but not in `checkout`. A result that passed has none."""
    return set() if result else set(Failures.of(result.evidence).lines) - set(Failures.of(checkout.evidence).lines)


def _stop(reason: str, result: CheckResult, cure: str) -> HaltError:
    """Make the error that stops the run, from `reason`, the end of the tests' output, and the hint `cure`.

    Workflow code cannot catch it, and a resume tries the step again.
    """
    output = result.evidence[-_OUTPUT_SHOWN:]
    return HaltError(f"{reason}\n{result.summary}" + (f". Its output ends:\n{output}" if output else ""), cure)
