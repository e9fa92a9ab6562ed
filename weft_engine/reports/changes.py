"""The parts of a report about the user's tree: changes, checks, the ledger, remaining risk, and the diffs."""

from __future__ import annotations

from collections.abc import Callable, Iterator

from weft_engine.journal import outcomes
from weft_engine.journal.outcomes import CheckRun
from weft_engine.reports.text import block, counted, inline
from weft_engine.reports.view import RunView

_FILES_SHOWN = 30


def _listed(paths: list[str]) -> str:
    more = f" and {len(paths) - _FILES_SHOWN:,} more" if len(paths) > _FILES_SHOWN else ""
    return ", ".join(inline(path) for path in paths[:_FILES_SHOWN]) + more


def changes(view: RunView) -> Iterator[str]:
    for record in outcomes.landings(view.state):
        if view.covers(record) and not record.memo.get("gone"):
            yield f"- Landed {inline(outcomes.patch_key(record.memo['patches'][0]))}: {_listed(record.memo['files'])}"
    for record in view.records:
        if "facts" in record.memo:
            commit = f", at {record.memo['sha'][:12]}" if record.memo["sha"] else ""
            idle = record.kind == "git.commit" and record.memo.get("before", "").endswith(record.memo["sha"])
            yield f"- Ran {inline(record.label)}{commit}{'. That had it all already, so no commit was made' * idle}"
        elif record.kind != "integrate" and record.memo.get("before") != record.memo.get("after"):
            yield f"- The repository changed during {inline(record.label)}"


def checks(view: RunView) -> Iterator[str]:
    if runs := [run for run in outcomes.check_runs(view.state) if view.covers(run.record)]:
        counts = {run.record.id for run in outcomes.counting(view.state)}
        yield "| Check | Result | Required | On |\n|---|---|---|---|"
        for run in runs:
            on = ", ".join(map(outcomes.patch_key, run.on)) or "the working tree"
            notes = " (not landed)" * (run.record.id not in counts) + " (run again since)" * run.again
            yield f"| {inline(run.name)} | {_result(run)} | {'yes' if run.required else 'no'} | {inline(on)}{notes} |"


def _result(run: CheckRun) -> str:
    word = {"waived": "**WAIVED**", "trusted": "trusted"}.get(run.disposition, "pass" if run.passed else "**FAIL**")
    return word if word == "pass" or not run.summary else f"{word}. {inline(run.summary)}"


def ledger(view: RunView) -> Iterator[str]:
    made = outcomes.writers(view.state)
    if rows := [(made[i], fate) for i, fate in outcomes.fates(view.state).items() if view.covers(made[i])]:
        yield "| Patch | Fate | Size | Files |\n|---|---|---|---|"
        gone = {i: r.memo.get("gone") for r in outcomes.landings(view.state) for i in r.memo["patches"]}
        for record, fate in rows:
            patch = record.memo["patch"]
            word = f"{fate}, then removed" if gone.get(outcomes.patch_id(patch)) else fate
            size = f"+{patch['stats']['insertions']} -{patch['stats']['deletions']}"
            yield f"| {inline(view.state.name_of(record))} | {word} | {size} | {_listed(patch['files'])} |"


def risks(view: RunView) -> Iterator[str]:
    found = [*_check_risks(view), *_patch_risks(view), *_step_risks(view)]
    return (f"- {risk}" for risk in dict.fromkeys(found))


def _check_risks(view: RunView) -> Iterator[str]:
    state = view.state
    failing = {run.subject: run for run in outcomes.failing(state)}
    latest = {run.subject: run for run in outcomes.counting(state) if view.covers(run.record)}
    for run in (failing.get(subject, run) for subject, run in latest.items()):
        name = f"The {'required ' * run.required}check {inline(run.name)}"
        if run.disposition != "executed":
            yield f"{name} was {run.disposition}. {inline(run.summary)}"
        elif not run.passed:
            yield f"{name} failed."
        elif run.tested and outcomes.changed_since(state, run):
            yield f"{name} passed, but the run changed the tree afterwards."
    if not latest and any(map(view.covers, outcomes.landings(state))):
        yield "No check has run on what was landed."


def _patch_risks(view: RunView) -> Iterator[str]:
    made = outcomes.writers(view.state)
    for identity, fate in outcomes.fates(view.state).items():
        name, patch = inline(outcomes.patch_key(identity)), made[identity].memo["patch"]
        if view.covers(made[identity]) and patch["out_of_scope"] and fate in ("landed", "quarantined"):
            yield f"The patch {name} ({fate}) went out of its scope: {_listed(patch['out_of_scope'])}."
        if view.covers(made[identity]) and fate == "abandoned":
            name = inline(view.state.name_of(made[identity]))
            yield f'The patch {name} was not landed, since its child failed. The section "patch" has it.'
    for record in filter(view.covers, outcomes.landings(view.state)):
        name = inline(outcomes.patch_key(record.memo["patches"][0]))
        if record.memo.get("edited"):
            yield f"Lines of the patch {name} have been changed from outside the run since it landed."
        if record.memo.get("markers"):
            yield f"The patch {name} left conflict markers in {_listed(record.memo['markers'])}."
        if not record.current:
            yield f"The patch {name} was landed by an earlier version of the workflow, and has not been taken out."


def _step_risks(view: RunView) -> Iterator[str]:
    for record in view.records:
        memo = record.memo
        yield from map(inline, memo.get("lost", ()))
        if memo.get("caveat") and record.current:
            yield inline(memo["caveat"])
        if memo.get("left_out"):
            yield f"Worktrees did not get these, which are too large or not plain files: {_listed(memo['left_out'])}."
        if lacking := _listed(memo.get("not_captured", [])):
            yield f"The patch of {inline(view.state.name_of(record))} lacks ignored or large files: {lacking}."
        if memo.get("salvaged") and record.status != "done":
            yield f'{inline(view.state.name_of(record))} did not finish. The section "patch" has what it had written.'


def render_patches(view: RunView, step: str | None, diff_of: Callable[[str], str]) -> str:
    """Every patch that the run has made, whatever became of it; or those of one step."""
    fates, parts = outcomes.fates(view.state), []
    for record in view.named(step) if step else view.records:
        name = inline(view.state.name_of(record))
        if patch := record.memo.get("patch"):
            fate = fates.get(outcomes.patch_id(patch), "") if record.current else "no longer used"
            parts += [
                f"## {name}: {fate}, {counted(len(patch['files']), 'file')}",
                block(diff_of(patch["ref"]), "diff"),
            ]
        elif salvaged := record.memo.get("salvaged"):
            for ref in salvaged:
                parts += [f"## {name}: unfinished work", block(diff_of(ref), "diff")]
    return "\n\n".join(parts) + "\n" if parts else f"{'That step' if step else 'This run'} has made no patch."
