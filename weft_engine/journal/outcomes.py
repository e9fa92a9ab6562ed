"""Works out from the journal what became of a run's patches and checks.

The engine uses this to decide whether a run may complete, and reports use it too, so the two always agree. A *writer*
is an agent step that made a patch. A *landing* is an `integrate` step, which applies a patch to the user's files. A
patch's *fate* is what became of it in the end.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass
from typing import Literal

from weft_engine.journal.memos import PatchSummary
from weft_engine.journal.records import Record
from weft_engine.journal.remote import SentJob
from weft_engine.journal.state import RunState

Fate = Literal[
    "landed", "committed", "undone", "discarded", "superseded", "quarantined", "skipped", "abandoned", "unresolved"
]

# The git writes whose outcome can later be found to be gone.
KINDS_WITH_FACTS = tuple(
    f"git.{name}"
    for name in ("commit", "merge", "revert", "checkout", "pull", "reset", "tag", "branch.create", "branch.delete")
)


def has_stake(state: RunState) -> bool:
    """Return True if the run has landed, checked or committed anything that an outside change could undo."""
    return state.has_any("integrate", "check", *KINDS_WITH_FACTS)


def patch_id(patch: PatchSummary) -> str:
    """Return the id of a patch: `<its writer's key>@<the blob with its diff>`."""
    return f"{patch['key']}@{patch['ref']}"


def patch_ref(identity: str) -> str:
    """Return the part of a patch's id that names the blob with its diff."""
    return identity.rpartition("@")[2]


def patch_key(identity: str) -> str:
    """Return the part of a patch's id that is its writer's key."""
    return identity.rpartition("@")[0]


def writers(state: RunState) -> dict[str, Record]:
    """Return the agent step that made each patch, by the patch's id."""
    made = [record for record in state.of_kind("agent") if record.agent.patch]
    return {patch_id(patch_of(record)): record for record in sorted(made, key=lambda record: record.current)}


def patch_of(writer: Record) -> PatchSummary:
    """Return the patch of a step that `writers` returned."""
    patch = writer.agent.patch
    assert patch is not None
    return patch


def patch_namer(state: RunState) -> Callable[[str], str]:
    """Return a function from a patch's id to its name for users: its writer's key, with any child's name before it."""
    made = writers(state)
    return lambda identity: state.name_of(made[identity]) if identity in made else patch_key(identity)


def landings(state: RunState) -> list[Record]:
    """Return the landings that the run has not undone, oldest first, even those that today's code no longer
    asks for.
    """
    standing = (r for r in state.of_kind("integrate") if r.landing.landed and not r.landing.taken_out)
    return sorted((r for r in standing if not r.landing.undone), key=lambda record: record.landing.landed_at)


def undone(state: RunState) -> list[Record]:
    """Return the landings that someone has undone, unless they have since agreed to have those changes back."""
    return [record for record in state.of_kind("integrate") if record.landing.undone and not record.landing.redone]


def declined(state: RunState) -> set[str]:
    """Return the ids of the patches of which approvals have left out every file."""
    withheld: dict[str, set[str]] = {}
    for record in state.of_kind("gate", "approve"):
        for identity, paths in record.request_memo.withheld.items() if record.current else ():
            withheld.setdefault(identity, set()).update(paths)
    made = writers(state) if withheld else {}
    return {i for i, paths in withheld.items() if i in made and paths.issuperset(patch_of(made[i])["files"])}


def patches_of(records: Iterable[Record]) -> set[str]:
    """Return the ids of the patches that these landings applied."""
    return {identity for record in records for identity in record.landing.patches}


def in_the_tree(state: RunState) -> set[str]:
    """Return the ids of the patches that any version of the code has landed, except those found to be gone since."""
    return patches_of(record for record in landings(state) if not record.landing.gone)


def landed_by_this_code(state: RunState) -> set[str]:
    """Return the ids of the patches whose landings the latest version of the code asked for."""
    return patches_of(record for record in landings(state) if record.current)


def with_forerunners(state: RunState, records: Iterable[Record]) -> list[Record]:
    """Return these landings and all that they replaced or built upon, in the order in which they landed."""
    found, todo = set(), list(records)
    while todo:
        if (record := todo.pop()) not in found:
            found.add(record)
            todo += [state.steps[step] for step in record.landing.follows]
    return sorted(found, key=lambda record: record.landing.landed_at)


def fates(state: RunState) -> dict[str, Fate]:
    """Return what became of each patch that the latest version of the code made, by the patch's id."""
    failed = {mark.content["child"] for mark in state.current_marks("child") if mark.content["status"] == "failed"}

    def unsettled(scope: str) -> Fate:
        """Return the fate of an unhandled patch. In a failed child it is abandoned: no code can reach it any more."""
        return "unresolved" if not scope else "abandoned" if scope in failed else unsettled(state.child(scope).scope)

    found = {identity: unsettled(record.scope) for identity, record in writers(state).items() if record.current}
    if not found:
        return found
    settled: list[tuple[str, Fate]] = []
    for record in state.of_kind("agent", "discard", "git.commit", "integrate"):
        if record.current and record.status == "done":
            settled += [(identity, "superseded") for identity in record.agent.supersedes]
            settled += [(identity, "discarded") for identity in record.discard.discarded]
            settled += [(identity, "committed") for identity in record.git_write.committed]
            if record.landing.fate:
                settled += [
                    (identity, "undone" if record.landing.undone else record.landing.fate)
                    for identity in record.landing.patches
                ]
    left_out = declined(state)
    for identity, fate in settled:
        if found.get(identity, "landed") != "landed":
            found[identity] = "skipped" if fate == "committed" and identity in left_out else fate
    return found


def unlanded(state: RunState) -> list[str]:
    """Return the names of the steps whose work exists only in this run: it has neither landed nor been discarded."""
    found = fates(state)
    settled = {identity for identity, fate in found.items() if fate in ("discarded", "superseded", "committed")}
    settled |= in_the_tree(state)
    made = [record for identity, record in writers(state).items() if identity not in settled]
    unfinished = [r for r in state.of_kind("agent") if r.agent.salvaged and r.status != "done"]
    dropped = {record for identity, record in writers(state).items() if found.get(identity) == "discarded"}
    set_aside = [r for r in state.of_kind("agent") if r.agent.set_aside and r not in dropped]
    return [state.name_of(record) for record in dict.fromkeys((*made, *unfinished, *set_aside))]


@dataclass(frozen=True)
class CheckRun:
    """The latest result of a check step: its own, or that of the engine's last rerun of it (`again`).

    `tested` is the tree that it ran on, and `left` the tree afterwards, which includes any files that it generated.
    `on` lists the patches that it tested, if it did not run on the user's files.
    """

    record: Record
    name: str
    subject: str
    required: bool
    on: tuple[str, ...]
    status: str
    disposition: str
    summary: str
    tested: str | None
    left: str | None
    position: int
    again: bool

    @property
    def passed(self) -> bool:
        return self.status == "pass"

    def describes(self, taken: set[str], declined: set[str]) -> bool:
        """Return True if all that it ran on is among the patches `taken`, apart from some that were `declined`."""
        missing = set(self.on) - taken
        return not missing or (missing <= declined and len(missing) < len(self.on))


def check_runs(state: RunState) -> list[CheckRun]:
    """Return every check of the latest version of the code, in the order in which they last ran."""
    runs = []
    for record in state.of_kind("check"):
        if record.current and record.status == "done" and (first := record.check.check):
            again = record.check.again
            last = again or first
            runs.append(
                CheckRun(
                    record,
                    name=first["name"],
                    subject=first["subject"],
                    required=first["required"],
                    on=tuple(first["on"]),
                    status=last["status"],
                    disposition=last["disposition"],
                    summary=last["summary"],
                    tested=last["tested"],
                    left=last["left"],
                    position=again["position"] if again else record.position,
                    again=again is not None,
                )
            )
    return sorted(runs, key=lambda run: run.position)


def counting(state: RunState, among: tuple[Fate, ...] = ("landed",)) -> list[CheckRun]:
    """Return the checks that describe the user's files.

    A check on patches counts only if the fate of each is in `among`: by default, if all have landed. A baseline never
    does: it is there to be compared with.
    """
    landed = {identity for identity, fate in fates(state).items() if fate in among}
    left_out = declined(state)
    return [run for run in check_runs(state) if run.describes(landed, left_out) and not run.record.check.unpatched]


def failing(state: RunState) -> list[CheckRun]:
    """Return the required checks that failed and have not passed since."""
    return _not_passed_since(counting(state, ("landed", "committed")))


def failing_on(state: RunState, coming: Collection[str]) -> list[CheckRun]:
    """Return the required checks that failed on the patches `coming`, and have not passed on them since."""
    taken = {identity for identity, fate in fates(state).items() if fate in ("landed", "committed")}.union(coming)
    left_out = declined(state)
    wanted = set(coming) - left_out
    return _not_passed_since(r for r in check_runs(state) if wanted.intersection(r.on) and r.describes(taken, left_out))


def _not_passed_since(checks: Iterable[CheckRun]) -> list[CheckRun]:
    """A later pass on the very same tree shows only that the check is flaky, so it does not clear a failure."""
    failures: dict[str, list[CheckRun]] = {}
    for run in checks:
        earlier = failures.setdefault(run.subject, [])
        if run.passed:
            ran = run.disposition == "executed" and run.tested is not None
            earlier[:] = [failure for failure in earlier if ran and run.tested in (failure.tested, failure.left)]
        elif run.required:
            earlier.append(run)
    return [runs[-1] for runs in failures.values() if runs]


def latest_required(state: RunState) -> list[CheckRun]:
    """Return the last run of each required check, if it is known which tree it tested."""
    latest = {run.subject: run for run in counting(state) if run.required}
    return [run for run in latest.values() if run.tested]


def changed_since(state: RunState, run: CheckRun) -> bool:
    """Return True if later steps of the run have left a different tree from the one that the check tested.

    Only the last change is compared, because patches that were tested together land one by one.
    """
    for record in reversed(state.tree_changes):
        if record.position <= run.position:
            break
        if record.current and (left := tree_of(record.memo.after)) != tree_of(record.memo.before):
            return left not in (run.tested, run.left)
    return False


def tree_of(mark: str) -> str:
    """Return the tree hash of a *tree mark*.

    A tree mark identifies the state of the repository: the hash of its files, a space, and the checked-out commit.
    """
    return mark.partition(" ")[0]


def is_stale(record: Record) -> bool:
    """Return True if the files have changed since this read or check, and it has not been run again since."""
    return record.memo.stale > 0 and record.memo.stale >= _last_taken(record)


def still_relied_on(records: Iterable[Record]) -> list[Record]:
    """Return the stale reads and checks that the workflow has not repeated in a later step."""
    current = [record for record in records if record.current]
    names = {(record.kind, record.label) for record in current if is_stale(record)}
    alike = sorted((record for record in current if (record.kind, record.label) in names), key=_last_taken)
    return [record for record in {(r.kind, r.label): r for r in alike}.values() if is_stale(record)]


def _last_taken(record: Record) -> int:
    again = record.check.again
    return again["position"] if again else record.position or record.id


def unfinished_jobs(records: Iterable[Record]) -> list[SentJob]:
    """Return the jobs that workers may still be running for these steps."""
    return [job for record in records if record.status != "done" and (job := record.remote.job)]
