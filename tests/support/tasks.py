"""Workflows that keep tasks, and a look at what they kept."""

from tests.support.project import source
from weft_engine.tasks.tracker import Tracker


def tracking(body, contract="", *, before="", name="board", parameters=""):
    """A workflow around `body`, with `Tasks(contract)`."""
    declared = f'@workflow(id="{name}", tasks=Tasks({contract}))\nasync def main'
    return source(body, parameters, before).replace("@workflow\nasync def main", declared)


def stored(engine, name="board"):
    return {task.dedupe_key: task for task in Tracker(engine.store).select(name).tasks}


def notes(engine, dedupe_key):
    return [note.text for note in Tracker(engine.store).notes("board", stored(engine)[dedupe_key].id)]


async def output(engine, *arguments, **options):
    result = await engine.run(source=tracking(*arguments, **options))
    assert result.error is None
    return result.output


def crash_before_the_end_of(project, run, kind):
    """Cut the journal to what it held just before the first step of that kind was recorded as done."""
    events, journal = project.events(run), project.directory(run) / "journal.jsonl"
    step = next(event["n"] for event in events if event.get("kind") == kind)
    end = next(event["n"] for event in events if event["type"] == "step.ended" and event["step"] == step)
    journal.write_bytes(b"".join(journal.read_bytes().splitlines(keepends=True)[: end - 1]))
