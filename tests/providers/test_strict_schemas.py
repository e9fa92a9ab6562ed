"""Awkward schemas through the providers that use OpenAI's strict mode. The answers are scripted."""

from datetime import date
from enum import Enum
from typing import Annotated, Any, Literal

import jsonschema
import pytest
from pydantic import BaseModel, Field

from tests.support.openai_api import output, strict_violations
from weft_engine import Ctx, workflow
from weft_engine.util.schemas import schema_of


class Colour(Enum):
    RED = "red"
    BLUE = "blue"


class Cat(BaseModel):
    kind: Literal["cat"]
    lives: int = 9


class Dog(BaseModel):
    kind: Literal["dog"]
    lives: int | None = 1


class Node(BaseModel):
    title: Annotated[str, Field(pattern=r"^(?P<word>\w+)$", max_length=9)]
    pet: Annotated[Cat | Dog, Field(discriminator="kind")]
    colour: Colour = Field(Colour.RED, description="Beside a reference.")
    day: date | None = None
    children: list["Node"] = []


def entries(**items):
    return {"entries": [{"key": key, "value": value} for key, value in items.items()]}


LEAF = {"title": "b", "pet": {"kind": "dog", "lives": None}, "colour": "blue", "day": None, "children": None}
ROOT = {"title": "a", "pet": {"kind": "cat", "lives": None}, "colour": None, "day": "2020-02-29", "children": [LEAF]}
CHILD = Node(title="b", pet=Dog(kind="dog", lives=None), colour=Colour.BLUE)
TREE = Node(title="a", pet=Cat(kind="cat"), day=date(2020, 2, 29), children=[CHILD])
CASES = [
    (Node, ROOT, TREE),
    (list[Node], {"value": [ROOT]}, [TREE]),
    (dict[str, tuple[int, str]], {"value": entries(a={"0": 1, "1": "x"})}, {"a": (1, "x")}),
    (dict[int, set[int]], {"value": entries(**{"7": [1]})}, {7: {1}}),
    (dict[Annotated[str, Field(pattern="^a")], int], {"value": entries(ab=1)}, {"ab": 1}),
    (list[list[int] | tuple[int, int] | dict[str, int]], {"value": [[], entries(), entries(a=1)]}, [[], {}, {"a": 1}]),
    (dict[str, Any], {"value": entries(a={"json": '[1, {"b": null}]'})}, {"a": [1, {"b": None}]}),
    (tuple[Literal[1, "one", None], ...], {"value": [1, "one", None]}, (1, "one", None)),
]


def allowed(fields):
    """The real API would let its model give only what the schema that it was sent allows."""
    return lambda request: jsonschema.validate(fields, request.schema) or output(**fields)


@pytest.mark.parametrize("provider", ["codex", "openai"])
async def test_awkward_schemas_round_trip(project, request, provider):
    request.getfixturevalue(provider).script(*(allowed(fields) for _, fields, _ in CASES))

    @workflow
    async def shapes(ctx: Ctx):
        for schema, _, expected in CASES:
            assert await ctx.agent("Go.", schema=schema, provider=provider, repair=0) == expected

    result = await project.engine().run(shapes)
    assert (result.error, result.progress.done) == (None, len(CASES))


async def test_rules_that_were_not_sent_still_judge_the_output(project, openai):
    openai.script(allowed(LEAF | {"title": "two words"}), allowed(LEAF))

    @workflow
    async def repaired(ctx: Ctx) -> Node:
        return await ctx.agent("Go.", schema=Node, provider="openai")

    assert (await project.engine().run(repaired)).output == CHILD
    assert "output.title: String should match" in openai.requests[1].text


def test_the_stand_in_would_refuse_each_schema_as_the_author_wrote_it():
    assert all(list(strict_violations(schema_of(schema).object_schema)) for schema, _, _ in CASES)
