"""The three ways to begin an execution: start a run, resume it with today's code, or wake it with the code it kept."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, field, replace
from fnmatch import fnmatchcase
from typing import Any

from pydantic_core import to_json

from weft_engine.authoring.definitions import Workflow
from weft_engine.config import repositories
from weft_engine.config.files import load_config
from weft_engine.config.places import Places
from weft_engine.config.settings import Config
from weft_engine.config.workers import LOCAL, find_workers
from weft_engine.errors import UsageError, reject_unknown, suggest
from weft_engine.git.assumptions import NOTHING_STAGED, STASH, Outset, look, outset
from weft_engine.git.discovery import RecordedCheckout, checkout_name, find_checkout
from weft_engine.git.head import Head, revision
from weft_engine.git.wrapper import Git, require_ref
from weft_engine.hints import Hint
from weft_engine.jobs.local import LocalExecutor, MakeExecutor
from weft_engine.journal import outcomes
from weft_engine.journal.events import Ceiling, Event, RunCreated, StartFields
from weft_engine.journal.files import FileStore
from weft_engine.journal.state import FORMAT, RunState
from weft_engine.journal.store import RunStore
from weft_engine.journal.writer import Journal
from weft_engine.launch.assembler import Assembler
from weft_engine.launch.options import ResumeOptions, StartOptions
from weft_engine.launch.programs import Program, Programs
from weft_engine.launch.run import Run
from weft_engine.launch.undoing import record_undo
from weft_engine.loading import bundle
from weft_engine.loading.registry import Registry
from weft_engine.loading.source_checks import named_providers, names_a_worker
from weft_engine.providers import routing
from weft_engine.providers.credentials import current_environment
from weft_engine.providers.protocol import Provider
from weft_engine.providers.registry import Providers
from weft_engine.replay.inbox import Sender, undo_unfinished
from weft_engine.replay.step import World, real_world
from weft_engine.util import limits
from weft_engine.util.json_data import Json, digest, plain, printable
from weft_engine.util.threads import both
from weft_engine.values.budgets import Budget
from weft_engine.worktrees.run_checkout import RunCheckout, create_branch, require_branch_name, starting_commit


@dataclass(frozen=True)
class Launcher:
    """Validates a start, resume or wake, journals it and returns the `Run`, which does nothing until `Run.go`.

    Each method checks all that it can before it writes, so a refused call leaves the journal unchanged.
    """

    places: Places
    providers: Mapping[str, Provider] | Providers = field(default_factory=dict)
    config: Config | None = None
    alarm: Callable[[float | None], None] = lambda wakes_at: None
    store: RunStore | None = None
    world: World = real_world
    executor: MakeExecutor = LocalExecutor
    # Set if no step will run, so that no branch or checkout is made or changed.
    dry: bool = False

    def start(
        self,
        journal: Journal,
        options: StartOptions,
        function: Workflow[..., Any] | None = None,
        message: str | None = None,
    ) -> Run:
        """Start a run in an empty journal. `message` is the id of the command, by which a repeat is recognized."""
        with self._parts(self.places) as parts:
            given = plain(options.input, "input")
            limits.require_within(
                "input", len(to_json(given)), limits.INPUT, "Put the data in a file, and pass its path."
            )
            budget = _budget(options.budget, parts.config.budget, parts.config.usd_given)
            base_ref = None if options.base_ref is None else require_ref("base_ref", options.base_ref)
            found, loaded = both(lambda: self._outset(options), lambda: _loaded(parts, options, function, given))
            program, arguments = loaded
            opening = _opening(parts, journal, program, budget, options.client)
            root = self.places.root
            on_branch = None if options.on_branch is None else require_branch_name(root, options.on_branch)
            if on_branch:
                start = revision(options.branch) if options.branch else "HEAD"
                opening["branch"], opening["head"] = on_branch, starting_commit(root, on_branch, start)
            event: RunCreated = {
                "type": "run.created",
                "format": FORMAT,
                **opening,
                "content": given,
                "base_ref": base_ref,
                "checkout": checkout_name(self.places.root),
                "scheduled": bool(options.branch),
                "staged": found.staged,
                "deleted": found.deleted,
                "dirty": found.dirty,
                "stash": found.stash,
                "on_branch": on_branch,
                "folder": options.folder,
                "worker": options.worker,
            }
            if options.worker not in (None, LOCAL) and self.world is real_world:
                find_workers(parts.config.workers, options.worker)
            if options.branch and not on_branch:
                event["branch"] = options.branch
            if on_branch and not self.dry:
                create_branch(root, on_branch, opening["head"])
            _append(journal, event, message)
            if isinstance(parts.store, FileStore) and parts.store.directory == self.places.runs:
                repositories.remember(self.places)
            return self._in_own_checkout(parts, journal).assemble(journal, program, arguments)

    def _outset(self, options: StartOptions) -> Outset:
        """Read what is uncommitted in the checkout in which a new run will work."""
        git = Git(self.places.root)
        if self.world is not real_world or not Head(git.root).branch():
            return Outset("", [], {})
        return outset(git) if options.on_branch is None else Outset(NOTHING_STAGED, [], {}, look(git, [STASH])[STASH])

    def resume(
        self,
        journal: Journal,
        options: ResumeOptions,
        function: Workflow[..., Any] | None = None,
        message: str | None = None,
    ) -> Run:
        """Resume a run with today's code, or with `function` or the source in `options`.

        If an undo is unfinished, that is what goes on, and the workflow does not.
        """
        state = journal.state
        if state.undo:
            if options != ResumeOptions(by_person=options.by_person):
                raise undo_unfinished(state)
            return self._continue_undo(journal, message)
        with self._parts(self.places_of(state)) as parts:
            reject_unknown("reuse", [options.reuse], ("content", "key"))
            budget, retire = _budget(options.budget, state.budget, state.usd_given), _to_run_again(state, options)
            raised = not Budget(**budget["budget"]).within(state.budget)
            if raised and not options.by_person and parts.config.needs_person("budget"):
                raise UsageError(
                    "Only a person may raise this run's budget.",
                    "Resume without `budget`, and ask your user to answer the run's request with `weft answer`.",
                )
            program = _resumed(parts, journal, options, function)
            if options.previewed and options.previewed != _fingerprint(parts, state, program):
                raise UsageError(
                    "The workflow or the run has changed since the preview, so nothing was resumed.",
                    "Read the new preview first.",
                ).about([{"path": ["previewed"], "message": None}])
            arguments = program.definition.parameters.parse(journal.load(state.created["content"]))
            opening = _opening(parts, journal, program, budget)
            opening["workflow"] = state.workflow
            parts = self._in_own_checkout(parts, journal)
            _append(journal, {"type": "run.started", **opening, "retire": retire, "reuse": options.reuse}, message)
            return parts.assemble(journal, program, arguments, resuming=True)

    def wake(self, journal: Journal, function: Workflow[..., Any] | None = None) -> Run:
        """Continue a parked run with the copy of its code that it stored, ignoring any edits since.

        If the workflow was given to the library as a function, pass it as `function`, and that runs instead.
        """
        state = journal.state
        if state.undo:
            return self._continue_undo(journal, None)
        with self._parts(self.places_of(state)) as parts:
            programs = parts.programs
            program = (
                programs.of_function(function) if function else programs.retained(journal, state.source, state.workflow)
            )
            arguments = program.definition.parameters.parse(journal.load(state.created["content"]))
            parts = self._in_own_checkout(parts, journal)
            journal.append({"type": "run.woken"})
            # A resume that stopped at the gate on its code has replayed nothing yet.
            return parts.assemble(journal, program, arguments, resuming=program.held)

    def undo(self, journal: Journal, patch: str | None, sender: Sender) -> Run:
        """Take back the landings of a run that is not running, or those of one `patch`. No workflow code is loaded."""
        with self._parts(self.places_of(journal.state)) as parts:
            if journal.state.on_branch:
                RunCheckout(parts.places, journal.state).require_free_branch()
            record_undo(journal, patch, sender)
            return self._in_own_checkout(parts, journal).assemble_undo(journal)

    def _continue_undo(self, journal: Journal, message: str | None) -> Run:
        with self._parts(self.places_of(journal.state)) as parts:
            parts = self._in_own_checkout(parts, journal)
            _append(journal, {"type": "run.woken"}, message)
            return parts.assemble_undo(journal)

    def fingerprint(self, journal: Journal, options: ResumeOptions, function: Workflow[..., Any] | None = None) -> str:
        """Return a digest of the run and today's code.

        As `ResumeOptions.previewed`, it ties a resume to its preview.
        """
        if journal.state.undo:
            raise undo_unfinished(journal.state)
        with self._parts(self.places_of(journal.state)) as parts:
            found = _fingerprint(parts, journal.state, _resumed(parts, journal, options, function))
            parts.programs.close()
            return found

    def unchanged(self, journal: Journal) -> bool:
        """Return True if a resume would run the same code that the run has now."""
        with self._parts(self.places_of(journal.state)) as parts:
            same = parts.programs.todays(journal).digest == journal.state.source
            parts.programs.close()
            return same

    @contextmanager
    def _parts(self, places: Places) -> Iterator[Assembler]:
        config = self.config or load_config(places)
        providers = (
            self.providers if isinstance(self.providers, Providers) else Providers(self.providers, config.providers)
        )
        store = self.store or FileStore(places.runs)
        parts = Assembler(
            places, config, providers, Programs(places, providers), store, self.alarm, self.world, self.executor
        )
        try:
            yield parts
        except BaseException:
            parts.programs.close()
            raise

    def _in_own_checkout(self, parts: Assembler, journal: Journal) -> Assembler:
        """Make the steps of an `on_branch` run act in its own checkout. Its code and config stay the user's."""
        if not journal.state.on_branch:
            return parts
        checkout = RunCheckout(parts.places, journal.state)
        if self.dry:
            return replace(parts, places=replace(parts.places, root=checkout.path)) if checkout.exists else parts
        journal.sync()  # so that no crash leaves a checkout that no run knows of
        checkout.open()
        return replace(parts, places=replace(parts.places, root=checkout.path), checkout=checkout)

    def places_of(self, state: RunState) -> Places:
        """Find the working tree in which the run began, even if it has moved. A new run gets this launcher's."""
        if not state.position:
            return self.places
        recorded = RecordedCheckout(state.cwd, state.home, state.created.get("checkout"))
        return find_checkout(self.places, recorded, f"Run {state.run_id}")


def _append(journal: Journal, event: Event, message: str | None) -> None:
    if message:
        event["message"] = message
    journal.append(event)


def _loaded(
    parts: Assembler, options: StartOptions, function: Workflow[..., Any] | None, given: Json
) -> tuple[Program, dict[str, Any]]:
    """Load the workflow of a new run, and parse its input. Raise if it names a provider that has no login."""
    program = parts.programs.of_function(function) if function else _program_for(parts, options)
    arguments = program.definition.parameters.parse(given)
    if program.bundle and not (options.worker or names_a_worker(program.bundle)):  # workers have their own logins
        for name, place in named_providers(program.bundle):
            routing.require_login(name, parts.providers, place)
    return program, arguments


def _program_for(parts: Assembler, options: StartOptions) -> Program:
    if options.source is not None:
        if options.workflow:
            raise UsageError("Give `workflow` or `source`, not both.")
        return parts.programs.of_text(options.source)
    if reference := options.workflow or parts.config.default_workflow:
        return parts.programs.of_reference(reference, options.branch)
    raise UsageError("Give `workflow`, a name from weft.list, or `source`, the code of one.")


def _resumed(
    parts: Assembler, journal: Journal, options: ResumeOptions, function: Workflow[..., Any] | None
) -> Program:
    if options.source is not None:
        return parts.programs.of_text(options.source)
    return parts.programs.of_function(function) if function else parts.programs.todays(journal)


def _fingerprint(parts: Assembler, state: RunState, program: Program) -> str:
    """Hash today's code, the code of the children that are called by name, and the number of ended steps."""
    registry, children = Registry(parts.places), {}
    for name in state.child_sources:
        with suppress(UsageError):  # the preview says so, if the workflow still calls it
            children[name] = bundle.from_file(registry.by_name(name)).digest
    return digest([program.digest, children, sum(record.status != "running" for record in state.steps.values())])


def _budget(text: str | None, base: Budget, usd_given: bool) -> Ceiling:
    given = Budget() if text is None else Budget.parse(text)
    return {"budget": asdict(given.over(base)), "usd_given": usd_given or given.usd is not None}


def _opening(
    parts: Assembler, journal: Journal, program: Program, budget: Ceiling, client: str | None = None
) -> StartFields:
    """Collect the fields that the events of a start and a resume share."""
    config = parts.config
    accounts = [provider.account for provider in parts.providers.loaded.values()]
    named = [name for name, _ in named_providers(program.bundle)] if program.bundle else []
    configured = routing.Defaults(config.provider, config.model, config.effort)
    return {
        "workflow": program.name,
        "origin": program.origin,
        **program.retention(journal),
        "cwd": printable(str(parts.places.root)),
        "home": printable(str(parts.places.home)),
        "branch": (branch := Head(parts.places.root).branch() if parts.world is real_world else ""),
        "head": (branch and Git(parts.places.root).resolve("HEAD")) or "",
        **budget,
        "routing": routing.run_routing(
            parts.providers, configured, journal.state.routing.get("provider"), client, named
        ),
        "environment": {**current_environment(accounts), "kept": True},
    }


def _to_run_again(state: RunState, options: ResumeOptions) -> list[tuple[int, str]]:
    """Return the id of each step that this resume must run again, with the reason."""
    retire = dict.fromkeys(state.ended_by, "it failed, and ended the run")
    if state.status == "failed":
        refused = [identity for step in state.ended_by for identity in state.steps[step].git_write.committed]
        failing = outcomes.failing(state) + outcomes.failing_on(state, refused)
        checks = [check for step in state.ended_by for check in state.steps[step].landing.failed_checks]
        checks += [run.record.id for run in failing]
        retire |= dict.fromkeys(checks, "it is required, and failed")
    standing = [record for record in state.steps.values() if not record.replaced and not record.internal]
    if options.retry_failed:
        retire |= {record.id: "it failed, and failures were to be retried" for record in standing if record.error}
    names = {record.id: (state.name_of(record), record.key or "") for record in standing if options.rerun}
    for glob in options.rerun:
        found = [step for step, both in names.items() if any(glob == n or fnmatchcase(n, glob) for n in both if n)]
        if not found:
            raise UsageError(
                f'rerun: no step matches "{glob:.80}".{suggest(glob, (both[0] for both in names.values()))}',
                Hint.LIST_STEPS,
            )
        retire |= dict.fromkeys(found, f'rerun names it ("{printable(glob)}")')
    return list(retire.items())
