"""The parts of a report about the user's tree: changes, checks, the ledger, and the diffs."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import replace

from weft_engine.hints import Hint
from weft_engine.journal import outcomes
from weft_engine.journal.outcomes import CheckRun
from weft_engine.journal.records import Record
from weft_engine.journal.state import UNDO
from weft_engine.reports.artifacts import patches_of
from weft_engine.reports.view import RunView
from weft_engine.reports.writes import direct_writers, taken_out, undos, written_by
from weft_engine.util.markdown import block, cell, inline
from weft_engine.util.text import MOST_ROWS, capped, counted, listed

_LANDINGS_SHOWN = 10
_IN_A_CELL = 5


def changes(view: RunView) -> Iterator[str]:
    """The lines of the report's "Changes": landings, conflicts, file writes, git writes and commands that changed
    files.
    """
    yield from _landed(view)
    yield from capped([f"- {inline(told)}" for told, _ in taken_out(view)], f"{view.say(Hint.PATCH_SECTION)} has each.")
    yield from (f"- {inline(told, 2000)}" for told in undos(view))
    yield from capped(list(_conflicts(view)), f"{view.say(Hint.TREE_SECTION)} lists the landings.")
    yield from _written(view)
    during: dict[str | None, list[Record]] = {}
    for record in view.records:
        if record.git_write.facts is not None:
            commit = f", at {record.git_write.sha[:12]}" if record.git_write.sha else ""
            began_at = record.git_write.parent if record.git_write.branch else record.memo.before
            idle = record.kind in ("git.commit", "git.merge") and began_at.endswith(record.git_write.sha or "")
            names = [f["name"] for f in record.git_write.facts if f["kind"] == "branch" and f["name"] != "HEAD"]
            commit = (
                f" on {inline(names[0])}{commit}"
                if names and "branch" not in record.kind and not record.git_write.branch
                else commit
            )
            yield f"- Ran {inline(record.label)}{commit}{'. That had it all already, so no commit was made' * idle}"
        elif record.command.changed or (
            record.memo.before != record.memo.after and record.kind not in ("integrate", "fs.write", UNDO)
        ):
            during.setdefault(record.label, []).append(record)
    yield from capped(
        [_side_effect(records) for records in during.values()], f"{view.say(Hint.TREE_SECTION)} lists the steps."
    )


def _landed(view: RunView) -> Iterator[str]:
    memos = [r.landing for r in outcomes.landings(view.state) if view.covers(r) and not r.landing.gone]
    if len(memos) > _LANDINGS_SHOWN:
        files = list(dict.fromkeys(path for memo in memos for path in memo.files))
        yield f"- Landed {len(memos):,} patches, in {counted(len(files), 'file')}: {inline(listed(files))}"
    else:
        name_of = outcomes.patch_namer(view.state)
        for memo in memos:
            yield f"- Landed {inline(name_of(memo.patches[0]))}: {inline(listed(memo.files))}"


def _conflicts(view: RunView) -> Iterator[str]:
    """A line for each landing that met a conflict, with how it was settled. A failed landing shows as an error."""
    done = [r for r in view.state.of_kind("integrate") if r.current and r.status == "done" and view.covers(r)]
    landed = {identity for r in done if r.landing.fate == "landed" for identity in r.landing.patches}
    name_of = outcomes.patch_namer(view.state)
    for record in done:
        result = view.reader.load(record.value)
        # A woken run retries the landing by itself. If that works, only its request shows that there was a conflict.
        asked = record.request and record.request.kind == "conflict" and result["outcome"] == "landed"
        if not (result["conflicts"] or asked):
            continue
        identity = view.reader.load(record.content)["patches"][0]
        key = outcomes.patch_key(identity)
        if result["outcome"] == "resolve":
            agent = f"The agent {inline(view.state.qualified(record.scope, f'resolve:{key}'))}"
            how = "resolved that, and it landed" if identity in landed else "was to resolve that. It has not landed"
            settled = f"{agent} {how}"
        elif result["outcome"] == "skipped":
            settled = "It was left out"
        else:
            settled = "It landed with conflict markers" if record.landing.markers else "It landed on a retry"
        files = inline(listed(result["conflicts"]))
        yield f"- The patch {inline(name_of(identity))} conflicted with the tree{files and ' in '}{files}. {settled}."


def _written(view: RunView) -> Iterator[str]:
    """A line for each file write. Overwritten files are all listed, since only this says where the old content is."""
    new: dict[str, None] = {}
    for record in view.state.of_kind("fs.write"):
        if view.covers(record) and (path := record.file_write.path):
            verb = "Wrote" if record.status == "done" else "Began to write"
            if blobs := [f".weft/runs/{view.state.run_id}/blobs/{ref}" for ref in record.file_write.overwrote]:
                yield f"- {verb} {inline(path)}. What it held before is in {' and '.join(blobs)}"
            elif record.status == "done":
                new[path] = None
            else:
                yield f"- {verb} {inline(path)}"
    if new:
        yield f"- Created {inline(listed(list(new), MOST_ROWS))}"


def _side_effect(records: list[Record]) -> str:
    """One line for steps that share a label, and during which the repository changed."""
    times = f" ({len(records):,} times)" * (len(records) > 1)
    files = list(dict.fromkeys(path for record in records for path in record.command.changed))
    uncounted = any(record.command.more_changed for record in records)
    named = f"{', '.join(files[:10])} and many more" if uncounted else listed(files)
    return f"- The repository changed during {inline(records[0].label)}{times}{named and ': '}{inline(named)}"


def checks(view: RunView) -> Iterator[str]:
    """The table of checks that ran. If it is too long to show whole, those that did not pass come first."""
    if runs := [run for run in outcomes.check_runs(view.state) if view.covers(run.record)]:
        counts = {run.record.id for run in outcomes.counting(view.state)}
        name_of = outcomes.patch_namer(view.state)
        if len(runs) > MOST_ROWS:
            runs.sort(key=lambda run: run.passed and run.disposition == "executed")
        yield "| Check | Result | Required | On |\n|---|---|---|---|"
        rows = []
        for run in runs:
            on = listed([*map(name_of, run.on)], _IN_A_CELL) or "the working tree"
            notes = " (not landed)" * (run.record.id not in counts)
            if run.record.check.unpatched:
                on, notes = "a worktree with no patch", ""
            rows.append(
                f"| {cell(run.name)} | {_results(run)} | {'yes' if run.required else 'no'} | {cell(on)}{notes} |"
            )
        failed = sum(not run.passed for run in runs)
        yield from capped(
            rows, f"Of all {len(runs):,}, {failed:,} failed. {view.say(Hint.TREE_SECTION)} lists the steps."
        )


def _results(run: CheckRun) -> str:
    if not run.again:
        return _result(run)
    own, again = run.record.check.check, run.record.check.again
    assert own and again
    first = replace(run, status=own["status"], disposition=own["disposition"], summary=own["summary"])
    reasons = {
        "integrate": "by integrate, on the merged tree",
        "recheck": "after later landings",
        "git.commit": "on the files that were approved",
    }
    why = reasons.get(again["again"], "as the files had changed")
    return f"{_result(first)}; run again {why}: {_result(run)}"


def _result(run: CheckRun) -> str:
    word = {"waived": "**WAIVED**", "trusted": "trusted"}.get(run.disposition, "pass" if run.passed else "**FAIL**")
    return word if word == "pass" or not run.summary else f"{word}. {cell(run.summary)}"


def ledger(view: RunView) -> Iterator[str]:
    """The table of patches, with what became of each."""
    made = outcomes.writers(view.state)
    if patches := [(made[i], fate) for i, fate in outcomes.fates(view.state).items() if view.covers(made[i])]:
        yield "| Patch | Fate | Size | Files |\n|---|---|---|---|"
        gone = {i: r.landing.gone for r in outcomes.landings(view.state) for i in r.landing.patches}
        rows = []
        for record, fate in patches:
            patch = outcomes.patch_of(record)
            word = f"{fate}, then removed" if gone.get(outcomes.patch_id(patch)) else fate
            size = f"+{patch['stats']['insertions']} -{patch['stats']['deletions']}"
            files = cell(listed(patch["files"], _IN_A_CELL))
            rows.append((word, f"| {cell(view.state.name_of(record))} | {word} | {size} | {files} |"))
        counts = Counter(word for word, _ in rows)
        if len(rows) > MOST_ROWS:
            rows.sort(key=lambda row: counts[row[0]])  # the exceptions first
        in_all = ", ".join(f"{number:,} {word}" for word, number in counts.most_common())
        yield from capped([row for _, row in rows], f"In all: {in_all}. {view.say(Hint.PATCH_SECTION)} has each.")


def render_patches(view: RunView, step: str | None, diff_of: Callable[[str], str]) -> str:
    """The "patch" section: the diff of each patch and direct write. `diff_of` reads a patch by its ref."""
    parts = []
    for made in patches_of(view, step):
        patch = view.state.steps[made.step_id].agent.patch
        files = f", {counted(len(patch['files']), 'file')}" if patch else ""
        parts += [f"## {inline(made.step)}: {made.fate}{files}", block(diff_of(made.ref), "diff")]
    chosen = set(view.named(step)) if step else None
    for written in (written_by(view, r) for r in direct_writers(view) if chosen is None or r in chosen):
        parts.append(f"## {inline(written.step)}: {written.how}")
        if written.diff:
            parts.append(block(written.diff, "diff"))
        if rest := [*written.not_compared, *["many more files"] * written.more]:
            parts.append(f"The run has no diff of: {inline(', '.join(rest), 2000)}")
        elif not written.files:
            parts.append("Which files changed is not recorded.")
    return "\n\n".join(parts) + "\n" if parts else f"{'That step' if step else 'This run'} has made no patch."
