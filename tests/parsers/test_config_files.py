import json
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from weft_engine import UsageError
from weft_engine.config.files import load_config
from weft_engine.config.places import Places


@pytest.fixture
def load(tmp_path):
    places = Places(tmp_path, tmp_path)
    places.config.parent.mkdir()

    def loaded(**config):
        places.config.write_text(json.dumps(config))
        return load_config(places)

    return loaded


@pytest.mark.parametrize(("rule", "meant"), [("irreversable", "irreversible"), ("High", "high"), ("budgets", "budget")])
def test_a_misspelt_tier_does_not_pass_for_an_action(load, rule, meant):
    with pytest.raises(UsageError, match=f'Write "{meant}"'):
        load(approval={"person_only": [rule]})
    assert load(approval={"person_only": [f"{rule}*", "Deploy"]}).needs_person(rule)


@pytest.mark.parametrize("entry", ["https://example.com", "example.com/v1", "example.com:443", "example.com ", ""])
def test_an_entry_of_fetch_allow_that_no_host_can_match_is_refused(load, entry):
    with pytest.raises(UsageError, match="is not a host"):
        load(fetch_allow=["::1", entry])
    assert load(fetch_allow=["::1", "*.Example.com"]).allows_host("api.example.com")


LEAVES = st.sampled_from([None, True, 0, -1, 1.5, 10**30, "", "ask", "auto", "$5", "$99", "1s", "[", "\ud800", "low"])
VALUES = st.recursive(
    LEAVES, lambda inner: st.lists(inner, max_size=2) | st.dictionaries(LEAVES.map(str), inner, max_size=2)
)
PATHS = st.sampled_from(
    [
        *(("defaults", name) for name in ("provider", "model", "effort", "budget")),
        *(("approval", name) for name in ("tiers", "actions", "person_only")),
        *(("limits", name) for name in ("concurrency", "fanout", "depth", "linger")),
        *(("worktree", name) for name in ("setup", "build", "keep")),
        *((name, None) for name in ("defaults", "fetch_allow", "default_workflow", "providers")),
    ]
)


@given(path=PATHS, value=VALUES)
def test_no_value_in_a_repositorys_file_loosens_anything_or_crashes(load, path, value):
    section, key = path
    with suppress(UsageError):
        config = load(**{section: {key: value} if key else value})
        assert (config.budget.usd <= 25, config.approves("ask", "medium"), config.providers) == (True, False, {})
