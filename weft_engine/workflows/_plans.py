"""The plan of the built-in `implement`: an agent drafts it, and the user approves, edits or sends it back."""

import re
from itertools import count
from typing import Annotated

from pydantic import AfterValidator, BaseModel, Field, create_model

from weft_engine import Artifact, Ctx, StepError
from weft_engine.patterns import in_waves, plain, spelled

from ._text import paragraphs


class Task(BaseModel):
    """One agent's part of the work, which becomes one commit."""

    id: str = Field(pattern=r"^[\w.-]{1,40}$", description='A short name, such as "parser".')
    title: str = Field(min_length=1, description="The subject of its commit: imperative, and under 70 characters.")
    description: str = Field(description="What to build, the names that other tasks rely on, and what to test.")
    files: list[str] = Field([], description="The files that it will probably change or add.")
    depends_on: list[str] = Field([], description="The ids of the tasks whose code it needs.")


def waves_of(tasks: list[Task]) -> list[list[Task]]:
    """The tasks in the order of work. Those of one wave run side by side."""
    by_id = {task.id: task for task in tasks}
    return [[by_id[name] for name in wave] for wave in in_waves({task.id: task.depends_on for task in tasks})]


def _workable(tasks: list[Task]) -> list[Task]:
    ids = [task.id for task in tasks]
    if repeated := sorted({name for name in ids if ids.count(name) > 1}):
        raise ValueError(f"more than one task has the id {', '.join(repeated)}. Give each its own")
    waves_of(tasks)
    return tasks


# What does not fit goes back to whoever wrote it, the planner or the user, with the validator's message.
Tasks = Annotated[list[Task], AfterValidator(_workable)]


class Plan(BaseModel):
    title: str = Field(min_length=1, description="The title of the pull request.")
    summary: str = Field(description="What the change does and why, for the pull request. If there are no tasks, why.")
    tasks: Tasks
    assumptions: list[str] = Field([], description="What the spec leaves open, and how you decided it.")


async def read_spec(ctx: Ctx, spec: str) -> str:
    """The text of the file that `spec` names, or else `spec` itself."""
    text = spec.strip()
    only_a_path = re.fullmatch(r"\S*[/.]\S*\w", text) is not None and "://" not in text
    if only_a_path or re.fullmatch(r"\w[\w ./-]{0,100}\.\w+|\w{1,100}", text):
        if (await ctx.fs.stat(text)).is_file:
            text = (await ctx.fs.read(text)).content.replace("\r\n", "\n").strip()
        elif only_a_path:
            unseen = " A run on a branch of its own sees only committed files." if ctx.run.on_branch else ""
            raise StepError(f"`spec` names no file: {text}.{unseen}", f"Give the text, or a path from {ctx.run.cwd}.")
    if not text:
        raise StepError("The spec is empty.", "Say what to build, as text or in a file.")
    return text


async def agreed_plan(ctx: Ctx, spec: str, test: str | list[str], remark: str) -> tuple[Plan, bool, str]:
    """Return the last plan, whether the user approved it, and the note on their approval. `remark` is shown with it."""
    drafted = await ctx.agent.detailed(_prompt(spec, test), schema=Plan, key="plan")
    for number in count(1):
        plan = drafted.value
        form = create_model(
            "PlanDecision",
            approved=(bool, ...),
            note=(str | None, Field(None, description="To deny with a note has the plan revised.")),
            tasks=(Tasks, Field(plan.tasks, description="The tasks, if you have edited them.")),
        )
        shown = Artifact(paragraphs(as_markdown(plan), plain(remark)), "text/markdown", "The plan")
        given = await ctx.human.review(shown, schema=form, question="Build this plan?", key=f"plan:approve:{number}")
        answer = given.model_dump()
        edited, note = Plan(**plan.model_dump() | {"tasks": answer["tasks"]}), (answer["note"] or "").strip()
        if answer["approved"] or not note:
            break
        edits = f"\n\nThey have edited the tasks to these:\n{edited.model_dump_json()}" if edited != plan else ""
        prompt = f"The user asks for another plan:\n\n<note>\n{note}\n</note>{edits}\n\nGive the whole plan again."
        drafted = await ctx.agent.detailed(prompt, schema=Plan, after=drafted, key=f"plan:revise:{number}")
    return edited, answer["approved"], note


def as_markdown(plan: Plan) -> str:
    """The plan for a person."""
    parts = [f"## {plain(plan.title)}", plain(plan.summary)]
    for task in plan.tasks:
        facts = [f"id `{task.id}`", *[f"after {plain(', '.join(task.depends_on))}"] * bool(task.depends_on)]
        parts += [f"### {plain(task.title)}", " · ".join([*facts, *map(plain, task.files)]), plain(task.description)]
    if plan.assumptions:
        parts += ["### Assumptions", "\n".join(f"- {plain(each)}" for each in plan.assumptions)]
    return paragraphs(*parts)


def _prompt(spec: str, test: str | list[str]) -> str:
    return f"""\
Plan how to build the spec below in this repository. First read the code that it touches, that code's tests, and the \
project's rules for contributors. Write no code.

Each task goes to an agent that sees the spec, this plan and the code of the tasks that it depends on. Tasks that do \
not depend on each other run at the same time. Each becomes one commit.

- Use as few tasks as a reviewer would want commits. One is right for a small spec, and more than eight seldom is.
- `{spelled(test)}` must pass after each task. So a task brings its own tests, and updates the callers that it breaks.
- Fix in the descriptions whatever two tasks must agree on: names, signatures, formats, errors.
- If two tasks would edit the same lines, as of a list of exports, make one depend on the other.
- Cover all that the spec asks for, and nothing else. If the repository already does all of it, give no tasks.

<spec>
{spec}
</spec>"""
