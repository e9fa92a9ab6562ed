"""`schema=` as a JSON Schema dict."""

import json

import pytest
from jsonschema import Draft202012Validator

from tests.support.openai_api import strict_violations
from tests.support.project import source
from weft_engine.errors import InvalidValueError, UsageError
from weft_engine.providers.projection import OPENAI, Projection, for_claude
from weft_engine.tasks.briefing import AnswerSchema
from weft_engine.util.schemas import schema_of

TEXT = {"type": "string"}
NAMED = {"type": "object", "properties": {"name": TEXT}, "required": ["name"]}
DRAFT_7 = {"$schema": "http://json-schema.org/draft-07/schema#"}
# A schema, a value that fits it, and one that does not.
CASES = [
    (NAMED | {"additionalProperties": False}, {"name": "a"}, {"name": "a", "more": 1}),
    ({"type": "array", "items": NAMED, "minItems": 1}, [{"name": "a"}], []),
    ({"enum": ["a", None]}, None, "b"),
    ({"type": "object"}, {"any": [1]}, 1),
    (NAMED | {"type": ["object", "null"]}, None, {}),
    ({"properties": {"title": {"type": ["string", "null"], "pattern": "^a"}, "any": True}}, {}, {"title": "b"}),
    (DRAFT_7 | {"definitions": {"n": NAMED}, "$ref": "#/definitions/n"}, {"name": "a"}, {"name": 1}),
    (DRAFT_7 | {"type": "array", "items": [TEXT, {"type": "integer"}]}, ["a", 1], [1, "a"]),
    ({"properties": {"kids": {"type": "array", "items": {"$ref": "#"}}}}, {"kids": [{}]}, {"kids": [{"kids": 1}]}),
    ({"allOf": [NAMED, {"properties": {"age": {"type": "integer"}}}]}, {"name": "a", "age": 1}, {"age": 1}),
    ({"properties": {"a": TEXT, "b": TEXT}, "oneOf": [{"required": ["a"]}, {"required": ["b"]}]}, {"a": ""}, {}),
    ({"properties": {"name": TEXT}}, {}, "{}"),
    ({"oneOf": [NAMED, TEXT]}, "a", 1),
]


@pytest.mark.parametrize(("written", "good", "bad"), CASES)
def test_it_validates_as_written_and_every_vendor_takes_it(written, good, bad):
    schema = schema_of(written)
    assert schema.parse(good, exact=True) == good
    with pytest.raises(InvalidValueError):
        schema.parse(bad)
    claude = for_claude(schema.object_schema)
    assert claude["type"] == "object" and not claude.keys() & {"anyOf", "allOf", "oneOf"}
    Draft202012Validator(claude).validate({"value": good} if schema.boxed else good)
    for each in (schema, AnswerSchema(written)):
        assert not list(strict_violations(Projection(each.object_schema, OPENAI).schema))


@pytest.mark.parametrize(
    ("written", "said"),
    [
        ({"type": "text"}, "invalid at /type"),
        ({"name": "string"}, 'it has no "type"'),
        ({"name": str}, "a value, not a type"),
        ({"$ref": "other.json"}, "not a path within it"),
        ({"$ref": "#/$defs/Nam", "$defs": {"Name": TEXT}}, 'Did you mean "Name"'),
        ({"$ref": "#"}, "defined as itself"),
    ],
)
def test_what_is_no_usable_schema_is_refused(written, said):
    with pytest.raises(UsageError, match=said):
        schema_of(written)


async def test_an_agents_output_is_repaired_by_it_and_an_edit_of_it_runs_the_step_again(project):
    body = "return await ctx.agent('Name it.', schema={}, **say({{'name': 'a'}}))"
    first = await project.engine().run(source=source(body.format(NAMED)))
    assert json.dumps(first.output) == '{"name": "a"}'
    longer = NAMED | {"properties": {"name": TEXT | {"minLength": 2}}}
    second = await project.engine().resume(first.run_id, source=source(body.format(longer)))
    assert "output.name: 'a' is too short." in second.error.message
    assert len(project.events(first, "step.attempted")) == 3
