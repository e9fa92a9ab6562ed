"""Chooses and loads the code that a run executes: today's version, or the version stored in its journal."""

from __future__ import annotations

import inspect
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from weft_engine.authoring.definitions import Workflow
from weft_engine.config.places import Places
from weft_engine.errors import UsageError
from weft_engine.git import head
from weft_engine.git.wrapper import Git
from weft_engine.journal.events import Origin, Source
from weft_engine.journal.writer import Journal
from weft_engine.launch.shadow_gate import Gated, gate_on_record
from weft_engine.loading import bundle, source_checks
from weft_engine.loading.bundle import Bundle
from weft_engine.loading.loader import Package
from weft_engine.loading.registry import BUILT_IN, Registry
from weft_engine.loading.shadowing import Consent, Shadow, shadow_of
from weft_engine.providers.registry import Providers
from weft_engine.providers.routing import require_known
from weft_engine.util.json_data import JsonObject, digest, printable


@dataclass(frozen=True)
class Program:
    """A loaded workflow, with the digest and the files of its code.

    `origin` says where a resume looks for today's code. A function that was passed to `Engine` has no `bundle`.
    `shadow` is set if the file hides another workflow of the same name. `held` means that this has yet to be approved,
    so none of the code has been loaded.
    """

    name: str
    definition: Workflow[..., Any]
    digest: str
    origin: Origin
    bundle: Bundle | None
    shadow: Shadow | None = None
    held: bool = False

    def retention(self, journal: Journal) -> Source:
        """Return the event fields that identify this code.

        They include its files unless the journal has them already.
        """
        kept: JsonObject | None = None
        if code := self.bundle:
            kept = {"entry": code.entry, "files": code.files, "pages": code.pages}
            kept |= {"shadow": asdict(self.shadow)} if self.shadow else {}
        # New comments leave the digest as it was, but move the lines that errors name.
        known = kept is None or journal.load(journal.state.sources.get(self.digest)) == kept
        return Source(source=self.digest) if known else Source(source=self.digest, value=kept)


class Programs:
    """Loads the code of one execution, children included."""

    def __init__(self, places: Places, providers: Providers) -> None:
        self._places = places
        self._providers = providers
        self._registry = Registry(places)
        self._packages: list[Package] = []
        self._children: dict[str, Program] = {}

    def of_function(self, definition: Workflow[..., Any]) -> Program:
        """Wrap a workflow function that the caller has already imported. Its code is not stored with the run."""
        function = definition.function
        try:
            text = inspect.getsource(inspect.getmodule(function) or function)
        except (OSError, TypeError):
            text = repr((function.__code__.co_code, function.__code__.co_names))
        version = digest([function.__qualname__, function.__code__.co_firstlineno, printable(text)])
        return Program(definition.id or definition.name, definition, version, {"kind": "function"}, None)

    def of_text(self, source: str) -> Program:
        """Load a workflow from source text."""
        return self._load(None, bundle.from_text(source, self._places.workflows), {"kind": "inline"})

    def of_reference(self, reference: str, branch: str | None = None) -> Program:
        """Load a workflow by name or path. For a scheduled run, `branch` is the one that the schedule was added on."""
        return self._of_file(self._registry.find(reference), branch=branch)

    def todays(self, journal: Journal) -> Program:
        """Load the run's workflow file as it is now. If there is no such file, load the code that the run kept.

        A built-in's run always keeps its code: a later Weft has other prompts, and every agent would be paid again.
        """
        origin = journal.state.origin
        if origin["kind"] == "file" and (path := self._places.root / origin["path"]).exists():
            return self._of_file(path, journal)
        return self.retained(journal, journal.state.source, journal.state.workflow)

    def retained(self, journal: Journal, source: str, name: str) -> Program:
        """Load the code that the journal stores under the digest `source`."""
        if source not in journal.state.sources:
            raise UsageError(
                f"Run {journal.state.run_id} was started from a Python function, which it could not keep.",
                "Pass it again: `engine.resume(run_id, workflow=...)`.",
            )
        kept = dict(journal.load(journal.state.sources[source]))
        shadow = Shadow(**kept.pop("shadow")) if "shadow" in kept else None
        program = self._load(name, Bundle(**kept), journal.state.origin, shadow, journal)
        # Under the recorded digest, which another version of Python might spell differently.
        return replace(program, digest=source)

    def child(self, journal: Journal, name: str) -> tuple[Workflow[..., Any], str]:
        """Load a child workflow by name, and return it with its digest. It keeps that code until the next resume.

        A built-in keeps it for good, as in `todays`.
        """
        if name not in self._children:
            if source := journal.state.child_sources.get(name):
                self._children[name] = self.retained(journal, source, name)
            else:
                path, last = self._registry.by_name(name), journal.state.last_child_sources.get(name)
                keeps = last and path.parent == BUILT_IN and "shadow" not in journal.load(journal.state.sources[last])
                program = self.retained(journal, last, name) if last and keeps else self._of_file(path, journal)
                self._children[name] = program
                journal.append({"type": "source.retained", "child": name, **program.retention(journal)})
            if code := self._children[name].bundle:
                journal.secrets.watch(source_checks.named_secrets(code))
        return self._children[name].definition, self._children[name].digest

    def close(self) -> None:
        """Unload every workflow that was loaded."""
        for package in self._packages:
            package.close()

    def _of_file(self, path: Path, journal: Journal | None = None, branch: str | None = None) -> Program:
        if path.parent == BUILT_IN:
            return self._load(
                path.stem.replace("_", "-"), bundle.from_file(path), {"kind": "built-in", "path": path.name}
            )
        stored = path.relative_to(self._places.root) if path.is_relative_to(self._places.root) else path
        origin = Origin(kind="file", path=str(stored))
        code = bundle.from_file(path)
        if journal and code.digest != journal.state.source and not journal.state.on_branch:
            meant = journal.state.expected
            hint = "and resume. To go on with other code, pass it as `source`."
            self._require_branch(code.paths(stored), meant.get("branch"), meant.get("head"), hint)
        elif branch:
            self._require_branch(code.paths(stored), branch, None, "before the next firing, or add the schedule again.")
        return self._load(path.stem, code, origin, shadow_of(self._places, path), journal)

    def _require_branch(self, files: list[str], branch: str | None, last_commit: str | None, hint: str) -> None:
        """Raise if another branch is checked out and has different code in `files`.

        If `branch` has been deleted, compare with `last_commit` instead.
        """
        git, found = Git(self._places.root), head.Head(self._places.root).branch()
        if not (branch and found) or Path(files[0]).is_absolute() or head.still_on(git, branch, found):
            return
        commit = git.resolve(head.revision(branch)) or last_commit or head.revision(branch)
        ours, theirs = (git.run("ls-tree", tree, "--", *files, ok_codes=(0, 128)) for tree in (commit, "HEAD"))
        if ours != theirs:
            wanted = head.branch_name(branch)
            raise UsageError(
                f"This run works on {wanted}, but {head.branch_name(found)} is checked out, "
                f"and has other code for {printable(files[0])}. None of that has run.",
                f"Check out {wanted} {hint}",
            )

    def _load(
        self,
        name: str | None,
        code: Bundle,
        origin: Origin,
        shadow: Shadow | None = None,
        journal: Journal | None = None,
    ) -> Program:
        for provider, place in source_checks.named_providers(code):
            try:
                require_known(provider, self._providers)
            except UsageError as error:
                raise UsageError(f"{place}: {error.message}", error.hint) from None
        if shadow and name:
            consent = Consent(self._places, code)
            gate = gate_on_record(journal.state, consent) if journal else None
            if gate or not consent.given:
                gated = Gated(shadow, code.paths(Path(shadow.path)), consent, partial(self._execute, code))
                return Program(name, gated, code.digest, origin, code, shadow, not gate or gate.status != "done")
        definition = self._execute(code)
        return Program(name or definition.id or definition.name, definition, code.digest, origin, code, shadow)

    def _execute(self, code: Bundle) -> Workflow[..., Any]:
        self._packages.append(package := Package(code))
        return package.workflow()
