"""Arguments as clients and models really send them."""

import pytest

from tests.support.chat import Refused
from tests.support.project import source
from weft_engine.errors import UsageError
from weft_mcp.server.tools import TOOLS


def test_strings_stand_for_what_they_spell_and_a_slip_in_one_is_not_taken_for_text(project):
    project.workflow("job", source("await ctx.gate('Go')\nreturn [ctx.input, base]", "base: str = 'main'"))
    (started_in := project.root / "gone").mkdir()
    chat = project.connect(cwd=started_in)
    assert chat.call("list", workflow="job", status="Open", limit="1")["runs"] == []
    started_in.rmdir()
    for text, said in (('{"bsae": "dev"}', 'Did you mean "base"'), ("{'base': 'dev'}", "not valid JSON")):
        with pytest.raises(Refused, match=said):
            chat.run(workflow="job", input=text)
    reply = chat.run(workflow=".weft/workflows/job.py", input='{"base": "dev"}', budget="5 USD", wait="1 minute")
    reply["run_id"] = reply["run_id"].upper()
    with pytest.raises(Refused, match="not valid JSON"):
        chat.answer(reply, '{"approved": True}')
    assert chat.answer(reply, '{"approved": true}', request_id="H1", confirm=123456)["output"] == [
        {"base": "dev"},
        "dev",
    ]
    assert chat.on(reply, "resume", dry_run="true", rerun="[]")["rerun"] == []


@pytest.mark.parametrize(
    ("tool", "given", "said"),
    [
        ("weft.wait", {"run_id": ""}, "`run_id` is missing.*from weft.run or weft.list"),
        ("weft.wait", {"run": "r"}, "weft.wait takes: run_id, wait"),
        ("weft.list", {"limit": "many"}, "^limit: Input should be a valid integer"),
        ("weft.resume", {"run_id": "r", "rerun": [1]}, r"^rerun\[0\]: Input should be a valid string"),
    ],
)
def test_a_wrong_argument_is_named_in_the_error(tool, given, said):
    with pytest.raises(UsageError, match=f"(?s){said}"):
        TOOLS[tool].takes.read(tool, given)
