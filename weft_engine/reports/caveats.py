"""The warnings that go with a run's result, such as a failed check or a patch that did not land.

The report, the reply and the terminal all take them from here. Each is plain text, which the host must escape.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator

from weft_engine.hints import Hint
from weft_engine.journal import outcomes
from weft_engine.journal.memos import AgentMemo, Memo, ReconcileMemo, as_json
from weft_engine.journal.outcomes import still_relied_on
from weft_engine.journal.records import Record
from weft_engine.journal.remote import RemoteMemo
from weft_engine.reports.activity import steering_caveats
from weft_engine.reports.verdicts import failed_on
from weft_engine.reports.view import RunView
from weft_engine.reports.writes import taken_out, undos
from weft_engine.util.json_data import shorten
from weft_engine.util.text import counted, listed
from weft_engine.values.budgets import Budget, Usage

_LONGEST_NOTE = 500
# The kinds of step whose memo can lead to a caveat.
_IN_THE_TREE = ("agent", "check", "exec", "bash", "fs.read", "integrate", "reconcile", "conflict")
_COMMITS = ("git.commit", "git.merge", "git.revert", "git.pull")
# The names of the memo fields that can lead to a caveat.
_REMARKS = frozenset(
    as_json(
        Memo(caveat="", left_out=(), switched_to=""),
        AgentMemo(same_vendor=True, unpriced=True, fell_back="", patch=None),
        AgentMemo(not_captured=(), salvaged=(), set_aside=()),
        ReconcileMemo(lost=()),
        RemoteMemo(unreported=True),
    )
)


def caveats(view: RunView) -> list[str]:
    """All caveats of a run. The kinds that a run has few of come first, since a reply shows only the first ones."""
    # One pass, since a run may have 100,000 steps and nearly none of them has any of these.
    steps = view.state.of_kind(*_IN_THE_TREE, *_COMMITS)
    marked = [record for record in steps if not _REMARKS.isdisjoint(vars(record.memo)) and view.covers(record)]
    found = [*_unattended(view), *undos(view), *_signals(view), *_rejected_signals(view)]
    found += [*_overruns(view), *_vendors(view, marked)]
    found += [*steering_caveats(view), *_stale(view), *_checks(view), *_approvals(view), *_risk_notes(view)]
    if any(record.agent.patch for record in marked) or view.state.has_any("integrate"):
        found += [*_all_discarded(view), *_patches(view)]
    return list(dict.fromkeys([*found, *_steps(view, marked)]))


def _unattended(view: RunView) -> Iterator[str]:
    state, saved = view.state, view.state.branch_saved
    if saved and "problem" in saved and not view.child:
        yield f"Not all of the run's work is on {state.on_branch}: {saved['problem']}. See {saved['checkout']}."
    if state.notifying_failed and not view.child:
        yield "A notification about this run could not be sent. Check `notify` in your config."


def _signals(view: RunView) -> Iterator[str]:
    if view.child or not (kept := dict.fromkeys(signal.name for signal in view.state.signals.values())):
        return
    waits = (request for request in view.state.pending() if request.kind == "signal")
    awaited = dict.fromkeys(view.reader.shown(request)["signal"] for request in waits)
    yield (
        f"Signals that were sent and kept, but that no wait has taken: {_quoted(list(kept))}."
        + (f" The run waits for {_quoted(list(awaited))}." if awaited else "")
    )


def _rejected_signals(view: RunView) -> Iterator[str]:
    for (name, why), times in Counter(() if view.child else view.state.rejected_signals).items():
        sent = "was sent early" + f" {times:,} times" * (times > 1)
        yield f"The signal {_quoted([name])} {sent}, and rejected as it did not fit its wait's schema: {why}"


def _quoted(names: list[str]) -> str:
    return listed([f'"{shorten(name, 60)}"' for name in names], 5)


def _overruns(view: RunView) -> Iterator[str]:
    state = view.state
    if not view.child and state.budget.passed_by(state.spent):
        yield f"The run went over its budget: it spent {_against(state.spent, state.budget)}."
    over = []
    for mark in view.marks("overrun") if state.spent_by_child else ():
        child, ceiling = mark.content["child"], Budget(**mark.content["ceiling"])
        over.append(f"{state.name_of(state.child(child))} spent {_against(state.spent_by_child[child], ceiling)}")
    if over:
        yield f"{counted(len(over), 'child run')} went over budget: {listed(over, 3)}."


def _against(spent: Usage, ceiling: Budget) -> str:
    """What was spent against the ceiling, in tokens, dollars or both, whichever was exceeded."""
    axes = (
        (Budget(tokens=spent.tokens), Budget(tokens=ceiling.tokens)),
        (Budget(usd=spent.usd), Budget(usd=ceiling.usd)),
    )
    return " and ".join(f"{used.shown} of {most.shown}" for used, most in axes if most.passed_by(spent))


def _vendors(view: RunView, records: list[Record]) -> Iterator[str]:
    if same := sum(record.current and record.agent.same_vendor for record in records):
        why = _why_no_other(view, records)
        yield f"{counted(same, 'step')} asked for another vendor. None was available, so the same one ran them.{why}"
    if unpriced := sum(bool(record.agent.unpriced) for record in records):
        yield f"{counted(unpriced, 'step')} ran on a model with no known price, so the dollars may be too low."


def _why_no_other(view: RunView, records: list[Record]) -> str:
    if refusals := [record.agent.fell_back for record in records if record.current and record.agent.fell_back]:
        return f" {shorten(refusals[0], 300)}"
    routing = view.state.routing
    if unused := [name for name in routing["logged_in"] if name not in routing.get("others", routing["logged_in"])]:
        return (
            f" The key in the environment was not used for {' and '.join(unused)}: to allow that, log in, or add "
            f'{{"providers": {{"{unused[0]}": {{}}}}}} to your own config.'
        )
    return ""


def _checks(view: RunView) -> Iterator[str]:
    state, latest = view.state, {}
    if state.has_any("check"):
        failing = {run.subject: run for run in outcomes.failing(state)}
        latest = {run.subject: run for run in outcomes.counting(state) if view.covers(run.record)}
        for run in (failing.get(subject, run) for subject, run in latest.items()):
            name = f"The {'required ' * run.required}check {run.name}"
            if run.disposition != "executed":
                yield f"{name} was {run.disposition}. {run.summary}"
            elif not run.passed:
                # One that only informs is no cause for a warning while its cure waits to land.
                if not (cure := _passes_with(view, run)) or run.required:
                    yield f"{name} failed{cure}."
            elif run.tested and outcomes.changed_since(state, run):
                yield f"{name} passed, but the run changed the tree afterwards."
    if not latest and any(map(view.covers, outcomes.landings(state))):
        yield "No check has run on what was landed."


def _passes_with(view: RunView, failed: outcomes.CheckRun) -> str:
    """Return words to add to a failed check's caveat if it passes with a patch that has not landed, or else "".

    Without them, someone who is asked to land the fix might think that the fix caused the failure.
    """
    last = [run for run in outcomes.check_runs(view.state) if run.subject == failed.subject][-1]
    fates = outcomes.fates(view.state)
    waiting = last.on and all(fates.get(patch) == "unresolved" for patch in last.on)
    if not (waiting and last.passed and last.disposition == "executed"):
        return ""
    names = listed(list(map(outcomes.patch_namer(view.state), last.on)))
    where = f"{view.state.on_branch} as it is" if view.state.on_branch else "your files as they are"
    return f" on {where}. It passes with {names}, which has not landed"


def _stale(view: RunView) -> Iterator[str]:
    steps = view.state.steps.values()
    if not any(record.memo.stale for record in steps):
        return
    # Nothing rests on a check whose patches an approval has left out.
    declined = outcomes.declined(view.state)
    moot = {run.record.id for run in outcomes.check_runs(view.state) if run.on and declined.issuperset(run.on)}
    if stale := still_relied_on(record for record in steps if view.covers(record) and record.id not in moot):
        names = [f"the check {r.label}" if r.kind == "check" else shorten(r.label or r.kind, 80) for r in stale]
        yield f"What these reads and checks saw has changed since, so the result may be stale: {listed(names, 5)}."


def _approvals(view: RunView) -> Iterator[str]:
    """What an answer said besides yes or no: the files that it left out, and a note that nothing has acted on."""
    for request in view.state.requests.values():
        record = view.state.steps[request.step]
        if request.kind not in ("gate", "approve") or not (record.current and view.covers(record)):
            continue
        answer = view.reader.load(request.answer) or {}
        # The engine's own gates pass a denial's note on in their error, and have no use for an approval's.
        if record.request_memo.unread_note or (record.internal and answer.get("approved") and answer.get("note")):
            note = shorten(answer["note"], _LONGEST_NOTE)
            yield f"The workflow has not read the note on {request.id}, so nothing was done about it: {note}"
        if withheld := record.request_memo.withheld:
            files = listed(sorted({path for paths in withheld.values() for path in paths}))
            yield f"The approval {request.id} left out {files}. {view.say(Hint.PATCH_SECTION)} has those changes."


def _risk_notes(view: RunView) -> Iterator[str]:
    """The workflow's notes of the kind "risk". Patterns use them to say what they had to leave out."""
    return (shorten(text, _LONGEST_NOTE) for text in view.notes("risk"))


def _all_discarded(view: RunView) -> Iterator[str]:
    """A check on a discarded patch does not count. But if no patch is left, and no summary says why, it is told."""
    made = outcomes.writers(view.state)
    fates = {identity: fate for identity, fate in outcomes.fates(view.state).items() if view.covers(made[identity])}
    if set(fates.values()) <= {"discarded", "superseded"} and not view.summary:
        last = [identity for identity, fate in fates.items() if fate == "discarded"]
        if failed := list(dict.fromkeys(run.name for run in failed_on(view.state, last))):
            yield f"Every patch was discarded, and these checks failed on them: {listed(failed, 5)}."


def _patches(view: RunView) -> Iterator[str]:
    section = view.say(Hint.PATCH_SECTION)
    made, name_of = outcomes.writers(view.state), outcomes.patch_namer(view.state)
    for identity, fate in outcomes.fates(view.state).items():
        name, patch = name_of(identity), outcomes.patch_of(made[identity])
        if view.covers(made[identity]) and patch["out_of_scope"] and fate in ("landed", "quarantined"):
            yield f"The patch {name} ({fate}) went out of its scope: {listed(patch['out_of_scope'])}."
        if view.covers(made[identity]) and fate == "abandoned":
            yield f"The patch {name} was not landed, since its child failed. {section} has it."
    yield from (told for told, lost in taken_out(view) if lost)
    for record in filter(view.covers, outcomes.landings(view.state)):
        name = name_of(record.landing.patches[0])
        if record.landing.edited:
            yield f"Lines of the patch {name} have been changed from outside the run since it landed."
        if record.landing.markers:
            yield f"The patch {name} left conflict markers in {listed(record.landing.markers)}."
        if not record.current:
            yield f"The patch {name} was landed by an earlier version of the workflow, and has not been taken out."


def _steps(view: RunView, records: list[Record]) -> Iterator[str]:
    section = view.say(Hint.PATCH_SECTION)
    for record in records:
        memo = record.memo
        yield from record.reconcile.lost
        if memo.caveat and record.current:
            yield memo.caveat
        if record.remote.unreported:
            yield "A worker was lost while it ran an agent. A request that it had not reported is not in the cost."
        if memo.switched_to and record.current:
            yield f"Some results may be of the wrong branch: {memo.switched_to} was checked out while steps ran."
        if memo.left_out:
            yield f"Worktrees did not get these, which are too large or not plain files: {listed(memo.left_out)}."
        yield from _not_in_the_patch(view, view.state.name_of(record), record)
        goes_on = record.status == "running" and record.current and view.status in ("running", "waiting")
        if record.agent.salvaged and record.status != "done" and not goes_on:
            yield f"{view.state.name_of(record)} did not finish. {section} has what it had written."


def _not_in_the_patch(view: RunView, name: str, record: Record) -> Iterator[str]:
    section = view.say(Hint.PATCH_SECTION)
    lacks = f"The patch of {name} lacks files that are ignored or large"
    if unkept := record.agent.not_captured:
        yield f"{lacks}: {listed(unkept)}."
    for extra in record.agent.set_aside:
        files = listed(extra["files"])
        if place := extra["place"]:
            yield f"The patch of {name} lacks what its agent left in {place}: {files}. {section} has it."
        else:
            yield f"{lacks}: {files}. They are kept in {extra['folder']}."
