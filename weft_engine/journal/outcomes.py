"""What became of a run's patches and checks. The engine's verdict and the report both read it here."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Literal

from weft_engine.journal.memos import PatchSummary
from weft_engine.journal.records import Record
from weft_engine.journal.state import RunState

Fate = Literal["landed", "discarded", "superseded", "quarantined", "skipped", "abandoned", "unresolved"]

# The git writes whose outcome can later be found to be gone.
KINDS_WITH_FACTS = tuple(
    f"git.{name}" for name in ("commit", "checkout", "pull", "reset", "tag", "branch.create", "branch.delete")
)


def has_stake(state: RunState) -> bool:
    """Whether the run has anything in the repository that time could undo."""
    return state.has_any("integrate", "check", *KINDS_WITH_FACTS)


def patch_id(patch: PatchSummary) -> str:
    return f"{patch['key']}@{patch['ref']}"


def patch_ref(identity: str) -> str:
    return identity.rpartition("@")[2]


def patch_key(identity: str) -> str:
    return identity.rpartition("@")[0]


def writers(state: RunState) -> dict[str, Record]:
    """The step that made each patch, by the patch's id."""
    made = [record for record in state.of_kind("agent") if record.agent.patch]
    return {patch_id(patch_of(record)): record for record in sorted(made, key=lambda record: record.current)}


def patch_of(writer: Record) -> PatchSummary:
    """The patch of one of the `writers`."""
    patch = writer.agent.patch
    assert patch is not None
    return patch


def patch_namer(state: RunState) -> Callable[[str], str]:
    """What users call the patch that has an id: its writer's name, since each child has keys of its own."""
    made = writers(state)
    return lambda identity: state.name_of(made[identity]) if identity in made else patch_key(identity)


def landings(state: RunState) -> list[Record]:
    """Those whose patch the run has put in the tree and not taken out, in order, whether in use or not."""
    standing = (r for r in state.of_kind("integrate") if r.landing.landed and not r.landing.taken_out)
    return sorted(standing, key=lambda record: record.landing.landed_at)


def patches_of(records: Iterable[Record]) -> set[str]:
    """The ids of the patches of these landings."""
    return {identity for record in records for identity in record.landing.patches}


def in_the_tree(state: RunState) -> set[str]:
    """The patches that any version of the code has landed, and that have not been found to be gone."""
    return patches_of(record for record in landings(state) if not record.landing.gone)


def landed_by_this_code(state: RunState) -> set[str]:
    return patches_of(record for record in landings(state) if record.current)


def with_forerunners(state: RunState, records: Iterable[Record]) -> list[Record]:
    """These landings, and all that they replaced or built upon, in the order in which they landed."""
    found, todo = set(), list(records)
    while todo:
        if (record := todo.pop()) not in found:
            found.add(record)
            todo += [state.steps[step] for step in record.landing.follows]
    return sorted(found, key=lambda record: record.landing.landed_at)


def fates(state: RunState) -> dict[str, Fate]:
    """For each patch of the code that ran last."""
    failed = {mark.content["child"] for mark in state.current_marks("child") if mark.content["status"] == "failed"}

    def unsettled(scope: str) -> Fate:
        """A child that fails takes its results along, so no code is left that could land or discard them."""
        return "unresolved" if not scope else "abandoned" if scope in failed else unsettled(state.child(scope).scope)

    found = {identity: unsettled(record.scope) for identity, record in writers(state).items() if record.current}
    if not found:
        return found
    settled: list[tuple[str, Fate]] = []
    for record in state.of_kind("agent", "discard", "integrate"):
        if record.current and record.status == "done":
            settled += [(identity, "superseded") for identity in record.agent.supersedes]
            settled += [(identity, "discarded") for identity in record.discard.discarded]
            if record.landing.fate:
                settled += [(identity, record.landing.fate) for identity in record.landing.patches]
    for identity, fate in settled:
        if found.get(identity, "landed") != "landed":
            found[identity] = fate
    return found


def unlanded(state: RunState) -> list[str]:
    """The steps whose work only this run holds: it is not in the tree, and no code has chosen to drop it."""
    found = fates(state)
    settled = {identity for identity, fate in found.items() if fate in ("discarded", "superseded")}
    settled |= in_the_tree(state)
    made = [record for identity, record in writers(state).items() if identity not in settled]
    unfinished = [r for r in state.of_kind("agent") if r.agent.salvaged and r.status != "done"]
    dropped = {record for identity, record in writers(state).items() if found.get(identity) == "discarded"}
    set_aside = [r for r in state.of_kind("agent") if r.agent.set_aside and r not in dropped]
    return [state.name_of(record) for record in dict.fromkeys((*made, *unfinished, *set_aside))]


@dataclass(frozen=True)
class CheckRun:
    """A check's latest word: its own, or that of the last time the engine ran it again.

    `tested` is the tree that it ran on and `left` the tree afterwards, which has whatever it generated.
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


def check_runs(state: RunState) -> list[CheckRun]:
    """Every check of the code that ran last, in the order in which they last ran."""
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


def counting(state: RunState) -> list[CheckRun]:
    """A check on a patch says nothing of the user's tree unless that very patch has landed."""
    landed = {identity for identity, fate in fates(state).items() if fate == "landed"}
    return [run for run in check_runs(state) if landed.issuperset(run.on)]


def failing(state: RunState) -> list[CheckRun]:
    """The required checks that stand failed. A pass on the same tree is luck, and clears nothing."""
    failures: dict[str, list[CheckRun]] = {}
    for run in counting(state):
        earlier = failures.setdefault(run.subject, [])
        if run.passed:
            ran = run.disposition == "executed" and run.tested is not None
            earlier[:] = [failure for failure in earlier if ran and run.tested in (failure.tested, failure.left)]
        elif run.required:
            earlier.append(run)
    return [runs[-1] for runs in failures.values() if runs]


def latest_required(state: RunState) -> list[CheckRun]:
    """Of each required check that ran on a tree, its last run."""
    latest = {run.subject: run for run in counting(state) if run.required}
    return [run for run in latest.values() if run.tested]


def changed_since(state: RunState, run: CheckRun) -> bool:
    """Whether later steps of the run itself have left another tree than the check saw.

    Only the last change counts: patches that were tested together land one by one.
    """
    for record in reversed(state.tree_changes):
        if record.position <= run.position:
            break
        if record.current and (left := tree_of(record.memo.after)) != tree_of(record.memo.before):
            return left not in (run.tested, run.left)
    return False


def tree_of(mark: str) -> str:
    """A mark of the repository's state is the hash of its files, then the commit that is checked out."""
    return mark.partition(" ")[0]


def is_stale(record: Record) -> bool:
    """A check that has run again since it was found stale is current."""
    return record.memo.stale > 0 and record.memo.stale >= _last_taken(record)


def still_relied_on(records: Iterable[Record]) -> list[Record]:
    """The stale ones that the workflow has not read or checked again since."""
    current = [record for record in records if record.current]
    names = {(record.kind, record.label) for record in current if is_stale(record)}
    alike = sorted((record for record in current if (record.kind, record.label) in names), key=_last_taken)
    return [record for record in {(r.kind, r.label): r for r in alike}.values() if is_stale(record)]


def _last_taken(record: Record) -> int:
    again = record.check.again
    return again["position"] if again else record.position or record.id
