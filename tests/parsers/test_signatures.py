"""From a workflow's source to its listing, and from that and typed words to its input."""

import json
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.project import source
from weft_engine import UsageError
from weft_engine.config.places import Places
from weft_engine.loading.registry import Listing, Registry
from weft_engine.service.inputs import read_flags


@pytest.fixture
def listed(tmp_path):
    registry = Registry(places := Places(tmp_path, tmp_path))
    places.workflows.mkdir(parents=True)

    def listing(parameters, before="", **helpers):
        for name, text in {"job": source("pass", parameters, before), **helpers}.items():
            path = places.workflows / f"{name}.py"
            if not path.exists() or path.read_text() != text:
                path.write_text(text)
        return registry.listing(places.workflows / "job.py")

    return listing


@pytest.mark.parametrize(
    ("before", "helper", "shown"),
    [
        ("from ._types import Ticket", "Ticket = str", "str"),
        ("from ._types import Id as Ticket", "Text: TypeAlias = str\nId = Text | None", "str | None"),
        ("from ._types import *", "Ticket = NewType('Ticket', str)", "str"),
        ("from ._types import Id\nTicket = Annotated[Id, SHORT]", "Id = str", "str"),
        ("from ._types import Ticket", "class Ticket(str, Enum):\n  A = '7'\n  B = '8'", "Literal['7', '8']"),
    ],
)
def test_text_stays_text_under_any_name(listed, before, helper, shown):
    listing = listed("ticket: Ticket", before, _types=helper)
    assert (listing.input, read_flags(listing, ["--ticket", "7"])) == ({"ticket": shown}, {"ticket": "7"})


def test_a_listing_follows_its_helper(listed):
    def shown(helper):
        return listed("n: N", "from ._types import N", _types=helper)

    assert (shown("N = int").input, shown("N = float").input) == ({"n": "int"}, {"n": "float"})
    assert "_types.py:1" in shown("N = (").error


NAMES = st.sampled_from(
    ["str", "int", "bool", "None", "A", "B", "Model", "Literal['a=b', 1, None]", "'A'", "'('", "'\\0'"]
)
FORMS = st.sampled_from(
    [
        "{} | {}",
        "list[{}]",
        "Optional[{}]",
        "Union[{}, {}]",
        "tuple[{}, ...]",
        "Annotated[{}, M]",
        "dict[{}, {}]",
        "t.List[{}]",
    ]
)
TYPES = st.recursive(NAMES, lambda inner: st.builds(str.format, FORMS, inner, inner), max_leaves=5)
WORDS = st.sampled_from(["--x", "--no-x", "--x=", "--y", "true", "1", "[1]", "{", "-", "--", "9" * 5000]) | st.text(
    max_size=4
)


@given(declared=TYPES, a=TYPES, b=TYPES, words=st.lists(WORDS, max_size=3))
def test_any_annotation_is_listed_and_any_words_are_read_or_refused(listed, declared, a, b, words):
    listing = listed(f"x: {declared} = None", f"from ._types import *\nA = {a}", _types=f"from .job import A\nB = {b}")
    assert (listing.error, list(listing.input)) == (None, ["x"])
    with suppress(UsageError):
        assert set(read_flags(listing, ["--x", *words])) == {"x"}


@given(st.text(), st.integers(), st.booleans(), st.lists(st.text().filter(lambda item: "[" not in item), min_size=1))
def test_values_come_back_from_their_flags(text, number, switch, items):
    listing = Listing("job", "", {"a_text": "str", "number": "int = 1", "switch": "bool", "items": "list[str]"})
    words = [f"--a-text={text}", "--number", str(number), "--switch" if switch else "--no-switch"]
    expected = {"a_text": text, "number": number, "switch": switch, "items": items}
    assert read_flags(listing, [*words, *(f"--items={item}" for item in items)]) == expected
    assert read_flags(listing, [*words, "--items", json.dumps(items)]) == expected
