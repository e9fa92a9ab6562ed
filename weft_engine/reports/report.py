"""`report.md`: what happened in a run, for someone who was not there."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping

from weft_engine.hints import Hint
from weft_engine.journal.records import Record
from weft_engine.reports import artifacts, changes, costs, effects
from weft_engine.reports.caveats import caveats
from weft_engine.reports.requests import answerer
from weft_engine.reports.status import all_caveats, pending_of, resumed_of, why_held
from weft_engine.reports.view import RunView, total
from weft_engine.util.durations import format_seconds, format_time
from weft_engine.util.json_data import Json, shorten
from weft_engine.util.markdown import block, inline, visible
from weft_engine.util.text import MOST_ROWS, capped, counted, json_text, listed, value_block
from weft_engine.values.budgets import cost
from weft_engine.values.patches import diffstat

_OUTPUT_SHOWN = 20_000
_LOG_SHOWN = 200
_VIEWS_SHOWN = 20


def render_report(view: RunView) -> str:
    """The whole report as Markdown. Empty sections are left out."""
    risks = [f"- {inline(caveat)}" for caveat in caveats(view)]
    sections = {
        "Error": _error(view),
        "Failures": _failures(view),
        "Remaining risk": capped(risks, 'They are under "More risks", at the end.'),
        "Dropped": _dropped(view),
        "Waiting for": _pending(view),
        "Summary": _summary(view),
        "Output": _output(view),
        "Changes": changes.changes(view),
        "Outside effects": effects.outside(view),
        "Tasks": effects.tasks(view),
        "Checks": changes.checks(view),
        "Ledger": changes.ledger(view),
        "Notes": _notes(view),
        "Views": _views(view),
        "Decisions": _decisions(view),
        "Children": _children(view),
        "Steps": costs.phases(view),
        "Workers": _workers(view),
        "Cost": costs.costs(view),
        "Log": _log(view),
        "More risks": risks[MOST_ROWS:],
    }
    return "\n\n".join([*_heading(view), *_titled(sections)]) + "\n"


def render_result(view: RunView) -> str:
    """What came of the run, without its record, as Markdown to share, such as in a pull request."""
    sections = {
        "Error": _error(view),
        "Failures": _failures(view),
        "Remaining risk": [f"- {inline(caveat)}" for caveat in all_caveats(view)],
    }
    result = "\n".join(_summary(view) or _output(view))
    return "\n\n".join(filter(None, [*_heading(view), result, *_titled(sections)])) + "\n"


def _titled(sections: Mapping[str, Iterable[str]]) -> list[str]:
    return [f"## {title}\n\n{body}" for title, lines in sections.items() if (body := "\n".join(lines))]


def _failures(view: RunView) -> list[str]:
    return [f"- {inline(text)}" for text in view.notes("failure")]


def _heading(view: RunView) -> Iterator[str]:
    state = view.state
    yield f"# {inline(view.workflow)}: {view.own_status}"
    if view.child:
        yield f"Child run {view.run_id}. Spent {cost(view.spent)}."
    else:
        began = state.began_at
        yield (
            f"Run {view.run_id}, started {format_time(began)}, last active "
            f"{format_seconds(max(0, state.updated_at - began))} later. Spent {cost(view.spent)}."
        )
    if facts := [f"- {fact}" for fact in _circumstances(view)]:
        yield "\n".join(facts)


def _circumstances(view: RunView) -> Iterator[str]:
    state = view.state
    agents = [record for record in view.steps if record.kind == "agent"]
    if scripted := sum(bool(record.agent.scripted) for record in agents):
        yield f"**Scripted:** {scripted} of {counted(len(agents), 'agent step')} had scripted output, not a model's."
    if hosted := sum(bool(record.agent.unmetered) for record in agents):
        yield f"The calling assistant did {counted(hosted, 'step')} itself. That usage is unmetered."
    if unused := [record for record in view.records if not record.current and record.usage.tokens + record.usage.usd]:
        yield f"The spend includes {cost(total(unused))} on {counted(len(unused), 'step')} no longer used."
    if resumed := resumed_of(view):
        times = counted(len(state.resumes) - 1, "time")
        yield f"Resumed {times}. The last resume kept {counted(resumed.kept, 'step')} and ran {resumed.ran:,}."
    if state.on_branch:
        commit = state.branch_saved and state.branch_saved["commit"]
        at = f", which it left at {commit[:12]}" if commit else ""
        yield f"It works in a checkout of its own, without your uncommitted edits, on {inline(state.on_branch)}{at}."
    if state.forked_from:
        yield f"This is a fork of {state.forked_from}. The spend includes what it inherited."
    if held := why_held(state):
        yield inline(held)
    if state.wakes_at:
        yield f"It wakes at {format_time(state.wakes_at)}."


def _workers(view: RunView) -> list[str]:
    steps: dict[str, list[str]] = {}
    for record in view.steps:
        for worker in record.remote.ran_on:
            steps.setdefault(worker, []).append(view.state.name_of(record))
    rows = [f"- {inline(name)}: {counted(len(ran), 'step')}, {inline(listed(ran, 20))}" for name, ran in steps.items()]
    return capped(rows, "The tree says where each step ran.")


def _error(view: RunView) -> Iterator[str]:
    if error := view.failure:
        places = [f"{word} {place}" for word, place in (("In step", error["step"]), ("At", error["where"])) if place]
        yield block("\n".join(filter(None, [error["message"], *places, error["traceback"], error["hint"]])))


def _summary(view: RunView) -> list[str]:
    return [visible(view.summary)] if view.summary else []


def _output(view: RunView) -> Iterator[str]:
    if (output := view.output) is not None:
        text = output if isinstance(output, str) else json_text(output)
        yield block(shorten(text, _OUTPUT_SHOWN), "text" if isinstance(output, str) else "json")
        if len(text) > _OUTPUT_SHOWN:
            yield f"\nCut. {view.say(Hint.OUTPUT_SECTION)} has all of it."


def _pending(view: RunView) -> Iterator[str]:
    mine = {record.id for record in view.records}
    for request in view.state.pending():
        if request.step in mine:
            shown = pending_of(view.reader, request).as_json()
            yield f"### {request.id} ({request.kind}): {inline(request.question)}\n"
            subject = shown.pop("subject", None)
            for item in filter(None, [subject, *shown.pop("attachments", [])]):
                yield f"{inline(item.get('path') or item.get('label') or 'Text')}:\n\n{block(item['content'])}\n"
            if stat := shown.pop("diffstat", None):
                yield f"{diffstat(stat)}.\n"
            for patch in shown.pop("patches", []):
                yield f"Patch {inline(patch['key'])}:\n\n{block(patch['diff'], 'diff')}\n"
            if detail := shown.pop("detail", None):
                yield block(detail) + "\n"
            yield value_block({k: v for k, v in shown.items() if k not in ("id", "kind", "question")}) + "\n"


def _dropped(view: RunView) -> list[str]:
    rows = []
    for mark in view.marks("drop"):
        drop = view.reader.load(mark.content)
        rows.append(f"- Lane {inline(drop['step'] or mark.where)}: {inline(drop['message'], 500)}")
    return capped(rows, f"{view.say(Hint.TREE_SECTION)} has each failed step with its error.")


def _notes(view: RunView) -> Iterator[str]:
    for record in view.steps:
        if record.kind == "note":
            note = view.reader.load(record.content)
            evidence = f"\n  - Evidence: {inline(note['evidence'], 20_000)}" if note["evidence"] else ""
            yield f"- **{note['kind']}:** {inline(note['text'], 20_000)}{evidence}"


def _views(view: RunView) -> Iterator[str]:
    """The props of each custom view, for a reader who cannot see its page."""
    shown = artifacts.current_views(view)
    if len(shown) > _VIEWS_SHOWN:
        yield f"{view.say(Hint.TREE_SECTION)} has {counted(len(shown) - _VIEWS_SHOWN, 'earlier view')}.\n"
    for record in shown[-_VIEWS_SHOWN:]:
        props = json_text(view.reader.load(record.content)["props"])
        cut = " (cut: the step has all of it)" * (len(props) > _OUTPUT_SHOWN)
        yield f"{inline(view.state.name_of(record))}, the props of {inline(record.label)}{cut}:\n"
        yield block(shorten(props, _OUTPUT_SHOWN), "json") + "\n"


def _decisions(view: RunView) -> Iterator[str]:
    by_policy = []
    for record in view.records:
        if (record.replaced and not record.doubt) or record.unused:
            continue
        if record.request and record.request.answered_by:
            yield f"- {record.request.id}, {inline(record.request.question, 200)}: {_answer(view, record)}"
        elif record.kind == "gate" and record.status == "done":
            by_policy.append(record.label or "")
        for draft in record.request_memo.drafts:
            yield f"- An edit for {inline(record.label)} was refused. Its draft is in blobs/{draft}."
    if len(by_policy) > MOST_ROWS:
        yield f"- {len(by_policy):,} gates were approved by policy: {inline(listed(by_policy))}."
    else:
        yield from (f"- Gate, {inline(label)}: approved by policy." for label in by_policy)


def _answer(view: RunView, record: Record) -> str:
    request = record.request
    assert request is not None
    answer = view.reader.load(request.answer) or {}
    if request.answered_by == "timeout":
        return "nobody answered in time" + (f", so the default was used: {_brief(answer)}" if answer else ".")
    who = answerer(request)
    if request.kind == "agent":
        return f"done {who}."
    if request.kind not in ("gate", "approve"):
        assumed = " Weft did not see it finish." if record.memo.assumed else ""
        return f"answered {who}: {_brief(answer)}{assumed}"
    note = f" Note: {inline(answer['note'], 500)}" if answer.get("note") else ""
    only = f", but only {inline(listed(answer['files']))}" if record.request_memo.withheld else ""
    return f"{'approved' if answer['approved'] else 'denied'} {who}{only}.{note}"


def _brief(answer: Json) -> str:
    return inline(json_text(answer), 300)


def _children(view: RunView) -> list[str]:
    state = view.state
    children = [(r, view.child_status(f"c{r.id}")) for r in state.of_kind("workflow") if r.current and view.covers(r)]
    if len(children) > MOST_ROWS:
        children.sort(key=lambda child: child[1] == "complete")
    rows = []
    for record, status in children:
        where, seconds = view.failed_at(record), view.seconds_of(record)
        place = f" at {inline(where)}" if where else ""
        took = "" if seconds is None else f" in {format_seconds(seconds)}"
        name = f"{view.child_id(record)}, {inline(state.name_of(record))}"
        rows.append(f"- Run {name}: {status}{place}. Spent {cost(view.usage_of(record))}{took}.")
    return capped(rows, f"{view.say(Hint.TREE_SECTION)} lists them.")


def _log(view: RunView) -> Iterator[str]:
    if lines := view.marks("log"):
        earlier = [f"({len(lines) - _LOG_SHOWN:,} earlier lines are in the journal.)"] * (len(lines) > _LOG_SHOWN)
        yield block("\n".join([*earlier, *(view.reader.load(mark.content) for mark in lines[-_LOG_SHOWN:])]))
