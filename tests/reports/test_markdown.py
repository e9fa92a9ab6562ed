import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from tests.support.project import source
from weft_engine.testing import run_workflow
from weft_engine.util.markdown import cell, inline

MARKDOWN = MarkdownIt().enable(["table", "strikethrough"])
PIECES = [*"*_\\<>[]()#-+|~&;:!.=1a ", "**", "__", "amp", "<b>", "](x)"]


def shown(markdown):
    return [token.children for token in MARKDOWN.parse(markdown) if token.type == "inline"][-1]


@settings(max_examples=400)
@given(st.lists(st.sampled_from(PIECES), min_size=1, max_size=10).map("".join).filter(str.strip))
def test_any_text_is_rendered_as_itself(text):
    for markdown in (inline(text), f"- {inline(text)}", f"| a |\n|---|\n| {cell(text)} |"):
        assert [(token.type, token.content) for token in shown(markdown)] == [("text", " ".join(text.split()))]


@given(st.lists(st.sampled_from([*PIECES, "`", "``"]), min_size=1, max_size=10).map("".join).filter(str.strip))
def test_backticks_make_code_and_nothing_else(text):
    kinds = [token.type for token in shown(inline(text))]
    assert set(kinds) <= {"text", "code_inline"}
    beside = [token.type for token in shown(f"{inline(text)} and {inline(text)}")]
    assert beside.count("code_inline") == 2 * kinds.count("code_inline")


@pytest.mark.parametrize(
    "text", ["tests/test_a.py::test_b[x-1]: failed", "src/**", "_a.py", "`__init__.py`", "a | b > c"]
)
def test_what_markdown_reads_rightly_is_left_alone(text):
    assert inline(text) == text


async def test_a_test_id_can_be_copied_from_a_final_report():
    body = "return final_report(ctx, 'Flaky', {'Tests': ['test_a.py::test_b[1]', '__init__.py']})"
    result = await run_workflow(source=source(body, before="from weft_engine.patterns import final_report"))
    assert "- test_a.py::test_b[1]\n- __init\\_\\_.py" in result.output
