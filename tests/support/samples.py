"""Values made up to fit a JSON Schema, for running workflows whose agents and answers do not matter."""

from weft_engine import MockProvider


def sample(schema, root=None):
    root = root or schema
    if "$ref" in schema:
        return sample(root["$defs"][schema["$ref"].rpartition("/")[2]], root)
    if "anyOf" in schema:
        return sample(schema["anyOf"][0], root)
    if "enum" in schema:
        return schema["enum"][0]
    if schema.get("type") == "object":
        made = {name: sample(schema["properties"][name], root) for name in schema.get("required", ())}
        return made | ({"task_operations": []} if "task_operations" in made else {})  # made-up ones would be refused
    if schema.get("type") == "array":
        return [sample(schema["items"], root)]
    return {"string": "text", "boolean": True}.get(schema.get("type"), 1)


def any_agent():
    return MockProvider().on(
        "*", lambda request: sample(request.schema)["value"] if request.boxed else sample(request.schema)
    )


async def answer_all(engine, result):
    while result.pending:
        request = result.pending[0]
        result = await engine.answer(result.run_id, request.id, sample(request.schema), confirm=request.confirm)
    return result
