import os

import pytest

from tests.support.openai_api import OpenAIStandIn


@pytest.fixture
def stand_in(home):
    with OpenAIStandIn() as made:
        yield made


@pytest.fixture
def openai(stand_in):
    os.environ.update(OPENAI_BASE_URL=f"{stand_in.url}/v1", OPENAI_API_KEY="dummy-key")
    return stand_in


@pytest.fixture
def codex_home(home):
    (home / ".codex").mkdir()
    return home / ".codex"


@pytest.fixture
def codex(stand_in, codex_home):
    """The stand-in, as the model provider that the user's Codex config names."""
    (codex_home / "config.toml").write_text(stand_in.codex_config())
    os.environ["STANDIN_PASS"] = "dummy-key"
    return stand_in
