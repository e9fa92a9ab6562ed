import pytest

from weft_engine.errors import UsageError
from weft_engine.loading.registry import Listing
from weft_engine.service.inputs import read_flags


@pytest.mark.parametrize(
    ("declared", "words", "value"),
    [
        ("str", "--the-field 7", "7"),
        ("str | None = None", "--the_field=null", "null"),
        ("Annotated[Optional['str'], Field(gt=1)] = 'a = b'", "--the-field true", "true"),
        ("Literal['1', '2']", "--the-field 1", "1"),
        ("Literal[1, 2]", "--the-field 1", 1),
        ("float", "--the-field -1.5", -1.5),
        ("float", "--the-field NaN", "NaN"),
        ("Decimal", "--the-field 1.10", "1.10"),
        ("bool = False", "--the-field", True),
        ("bool = True", "--no-the-field", False),
        ("bool", "--the-field false", False),
        ("bool", "--the-field False", False),
        ("list[str]", "--the-field a.py [1] --the-field c.py", ["a.py", "[1]", "c.py"]),
        ("list[str] | None", "--the-field 1 --the-field a,b", ["1", "a,b"]),
        ("tuple[int, ...]", "--the-field [1,2] --the-field 3", [1, 2, 3]),
        ("Options", '--the-field {"a":1}', {"a": 1}),
        ("Colour", "--the-field red", "red"),
    ],
)
def test_a_flag_follows_its_parameters_type(declared, words, value):
    assert read_flags(Listing("job", "", {"the_field": declared}), words.split()) == {"the_field": value}


@pytest.mark.parametrize(
    ("words", "said"), [("--base", "needs a value"), ("main", "no flag"), ("--no-base", "Unknown")]
)
def test_words_that_fit_no_field_are_refused(words, said):
    with pytest.raises(UsageError, match=said):
        read_flags(Listing("job", "", {"base": "str"}), words.split())
