"""Bringing a worktree's dependencies and build output up to date with its patch, and saying where that failed.

The worktree starts with copies of what the user has installed and built. Those describe the checkout, so a command
could pass on them although the patch has broken the code that they were made from.
"""

from __future__ import annotations

import os
import stat
from collections.abc import Awaitable, Callable, Iterable, Iterator
from dataclasses import dataclass

from weft_engine.git.paths import obstacle, remove
from weft_engine.git.store.object_store import ObjectStore
from weft_engine.git.store.snapshots import fingerprint
from weft_engine.git.wrapper import native, spell
from weft_engine.jobs.protocol import CommandOutcome
from weft_engine.jobs.specs import WorktreeSpec, quoted
from weft_engine.util.json_data import printable
from weft_engine.util.text import listed
from weft_engine.util.threads import to_completion
from weft_engine.values.results import CommandResult
from weft_engine.worktrees import projects, python_projects
from weft_engine.worktrees.copying import version_of
from weft_engine.worktrees.ignored_listing import Entries, walk
from weft_engine.worktrees.pool import Worktree
from weft_engine.worktrees.projects import Build, ProjectCommand

_OUTPUT_SHOWN = 3000
_MOST_NAMED = 5
_FETCH_BY_THEMSELVES = ("cargo", "go")
_INSTALL_AFTER_LANDING = (
    "A patch changes dependencies, which were installed only in its worktree. If it lands, install them in your "
    "checkout."
)

RunTool = Callable[[ProjectCommand], Awaitable[CommandResult]]
"""Runs an installer or a build in the worktree. One that cannot start or times out gives an exit code too."""


@dataclass(frozen=True)
class _Problem:
    sentence: str
    output: str = ""
    # Whether the command had build output or packages from before the patch.
    outdated: bool = False


class Preparation:
    """The install and the build for one lease of `worktree`.

    Call `run`, then the command unless `blocked` is set, and then `outcome` with the command's result.
    """

    def __init__(self, store: ObjectStore, worktree: Worktree, spec: WorktreeSpec, run_tool: RunTool) -> None:
        self.blocked: CommandResult | None = None
        self._store, self._worktree, self._spec, self._run_tool = store, worktree, spec, run_tool
        self._changed: list[str] = []
        self._problems: list[_Problem] = []
        self._installed = False
        # The build output, each with its files as they were at the start, and that which a build has seen to.
        self._outputs: dict[str, Entries] = {}
        self._renewed: set[str] = set()
        # The output that a `build` script may not make. It counts as rebuilt only if its files have changed.
        self._generated: set[str] = set()

    async def run(self) -> None:
        """Install the dependencies that the patch changes and run the builds, before a command.

        It builds without a patch too, so that tests with and without one run under the same conditions.
        """
        await to_completion(self._find_changes)
        await self._install()
        await self._build()

    async def run_for_agent(self) -> None:
        """Install and build before an agent starts, and keep the results out of the agent's patch.

        If the worktree has no patch, nothing is done, since it has copies of what the user has built.
        """
        await to_completion(self._find_changes)
        if self._changed:
            before = await to_completion(self._worktree.unknown_files)
            await self._install()
            await self._build()
            await to_completion(self._worktree.mark_built, before)

    def outcome(self, result: CommandResult) -> CommandOutcome:
        """Return the command's `result` with caveats, such as a failed build or stale build output. It blocks.

        They are also added to its stderr if it failed, or passed on something outdated.
        """
        problems = [*self._problems, *self._stale_or_missing_files()]
        told = (problem for problem in problems if result.exit_code or problem.outdated)
        stderr = result.stderr + "".join(f"\nweft: {each.sentence}\n{each.output}".rstrip() + "\n" for each in told)
        caveats = [problem.sentence for problem in problems]
        if self._installed and not result.exit_code:
            caveats.append(_INSTALL_AFTER_LANDING)
        return CommandOutcome(result.exit_code, result.stdout, stderr, tuple(caveats))

    def _find_changes(self) -> None:
        checkout, tree = self._spec.installed_for or fingerprint(self._store), self._worktree.base
        self._changed = (
            [native(change.path) for change in self._store.changes(checkout, tree)] if checkout != tree else []
        )

    async def _install(self) -> None:
        if self._spec.setup:  # it has run already, if a manifest or a lock file has changed
            return
        patch = self._store.root, self._worktree.path, self._changed
        commands = await to_completion(lambda: projects.installs(*patch) + python_projects.installs(*patch))
        if not commands:
            return
        if settings := projects.installer_settings(self._changed):
            reason = f"it also changes {_named(settings)}, which could take control of the installer"
            sentence = f"The dependencies of a patch were not installed, since {reason}."
            self._problems.append(_Problem(sentence, outdated=True))
            return
        await to_completion(self._worktree.begin_install)
        for command in commands:
            if (result := await self._run_or_fall_back(command)).exit_code:
                self._note_failure("The dependencies of a patch could not be installed", command, result, outdated=True)
                continue
            self._installed |= command.argv[0] not in _FETCH_BY_THEMSELVES
            scripts = await to_completion(projects.install_scripts, self._store.root, self._worktree.path, command)
            if scripts and (result := await self._run_tool(scripts)).exit_code:
                self._note_failure("The install script of a new dependency failed", scripts, result)

    async def _run_or_fall_back(self, command: ProjectCommand) -> CommandResult:
        """Run `command` and, if it fails, its alternative. If both fail, the result has the output of both."""
        first = await self._run_tool(command)
        if not (first.exit_code and command.otherwise):
            return first
        second = await self._run_tool(command.otherwise)
        return CommandResult(second.exit_code, first.stdout + second.stdout, first.stderr + second.stderr)

    async def _build(self) -> None:
        path, configured = self._worktree.path, self._spec.build
        if configured:
            result = await self._run_tool(command := ProjectCommand(configured))
            if result.exit_code:
                self._note_failure("The command was not run, since worktree.build failed", command, result)
                self.blocked = CommandResult(result.exit_code, "", "")
        elif configured is None:
            self._outputs = await to_completion(lambda: projects.build_outputs(path, self._worktree.unknown_places()))
            self._generated = await to_completion(lambda: {o for o in self._outputs if projects.is_generated(path, o)})
            for build in await to_completion(projects.builds, path, self._outputs, self._changed):
                await self._run_build_script(build)
            await self._build_extensions()

    async def _build_extensions(self) -> None:
        """Compile the Python extensions whose sources the patch changes. One that cannot be built is deleted."""
        path, stale = self._worktree.path, await to_completion(self._stale)
        for command, outputs in await to_completion(python_projects.extension_builds, path, stale, self._changed):
            if (result := await self._run_or_fall_back(command)).exit_code:
                self._note_failure("A build failed", command, result)
                await to_completion(self._remove_old_files, outputs)

    async def _run_build_script(self, build: Build) -> None:
        """Run one build, unless it is a fallback whose outputs have been rebuilt already.

        If it fails, its old output is deleted and the command still runs: only tests that need the output then fail.
        Generated sources stay, since they often come from another command.
        """
        # After a workspace's failure every package is tried, so that a baseline meets the failure that a patch would.
        if build.fallback and not build.patched and (self._renewed | self._generated).issuperset(build.outputs):
            return
        if build.fallback and await to_completion(lambda: any(map(self._was_rebuilt, build.outputs))):
            return
        built = [output for output in build.outputs if output not in self._generated]
        if not (result := await self._run_tool(build.command)).exit_code:
            self._renewed.update(built)
            return
        self._note_failure("A build failed", build.command, result)
        outdated = [output for output in build.own if output in built]
        await to_completion(self._remove_old_files, outdated)
        self._renewed.update(outdated)

    def _remove_old_files(self, outputs: Iterable[str]) -> None:
        path = self._worktree.path
        for output in outputs:
            for name in set(self._outputs[output]).difference(self._written_in(output)):
                if not obstacle(path, spell(os.fsencode(name))):
                    remove(path / name)

    def _written_in(self, output: str) -> Iterator[str]:
        """The files of an output that are new, or have been written since the start."""
        before = self._outputs[output]
        for name, status in walk(self._worktree.path, [output]):
            if not stat.S_ISDIR(status.st_mode) and (
                name not in before or version_of(before[name]) != version_of(status)
            ):
                yield name

    def _was_rebuilt(self, output: str) -> bool:
        """Whether one of its files has been written or removed. A new file, such as a log, proves nothing."""
        now = {name: version_of(status) for name, status in walk(self._worktree.path, [output])}
        return any(now.get(name) != version_of(status) for name, status in self._outputs[output].items())

    def _stale(self) -> list[str]:
        """The outputs that the patch may have outdated, and that nothing has rebuilt."""
        left = (output for output in self._outputs if output not in self._renewed and not self._was_rebuilt(output))
        return [output for output in left if projects.may_be_outdated(self._worktree.path, output, self._changed)]

    def _stale_or_missing_files(self) -> Iterator[_Problem]:
        """Yield reasons to doubt a command's result: stale build output, and files not copied.

        Call it after the command, since one such as `cargo test` or `make test` rebuilds by itself.
        """
        if stale := self._stale():
            yield _Problem(
                f"A command ran on a patch with stale build output: nothing rebuilt {_named(stale)}. "
                "If the command uses that, set worktree.build.",
                outdated=True,
            )
        if too_large := self._worktree.mirror.too_large:
            yield _Problem(f"Worktrees did not get these ignored files, which are too large: {_named(too_large)}.")

    def _note_failure(
        self, what: str, command: ProjectCommand, result: CommandResult, *, outdated: bool = False
    ) -> None:
        where = f" in {printable(command.folder)}" if command.folder else ""
        sentence = f"{what}: {quoted(command.argv)}{where} exited with {result.exit_code}."
        self._problems.append(_Problem(sentence, (result.stdout + result.stderr).strip()[-_OUTPUT_SHOWN:], outdated))


def _named(paths: list[str]) -> str:
    return printable(listed(paths, _MOST_NAMED))
