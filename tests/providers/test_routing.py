"""Which provider gets a step. The vendors here are scripted doubles, unless a test needs the real ones."""

import os
import sys

import pytest

from tests.providers.steps import ask
from tests.support import openai_api
from tests.support.project import source
from weft_engine import MockProvider, UsageError
from weft_engine.providers.protocol import Account

PLUG_IN = """
from weft_engine import MockProvider

def make(settings):
    return MockProvider().on("*", lambda request: f"acme {request.model}")
"""


class Vendor(MockProvider):
    scripted = False

    def __init__(self, name, vendor, credentials):
        super().__init__()
        self.account, self._credentials, self.closed = Account(vendor), credentials, 0
        self.on("*", lambda request: f"{name} {request.model}")

    def has_credentials(self):
        return self._credentials

    async def aclose(self):
        self.closed += 1


def vendors(claude=True, codex=True, openai=True):
    made = (("claude", "anthropic", claude), ("codex", "openai", codex), ("openai", "openai", openai))
    return {entry[0]: Vendor(*entry) for entry in made}


@pytest.mark.parametrize(
    ("credentials", "defaults", "options", "chosen"),
    [
        ({}, {}, "", "claude None"),
        ({"claude": False}, {}, "", "codex None"),
        ({"claude": None}, {}, "", "codex None"),
        ({"claude": None}, {}, "provider='claude'", "claude None"),
        ({}, {"provider": "claude", "model": "opus"}, "provider='other'", "codex None"),
        ({}, {"provider": "codex"}, "provider='other'", "claude None"),
        ({"claude": False}, {"provider": "codex", "model": "gpt-5.5"}, "provider='other'", "codex gpt-5.5"),
        ({}, {"model": "gpt-5.5"}, "", "codex gpt-5.5"),
        ({}, {"provider": "codex"}, "model='opus'", "claude opus"),
        ({}, {"provider": "mock"}, "provider='other', provider_options={'mock': {'value': 'mock'}}", "mock"),
    ],
)
async def test_a_step_goes_to_the_right_provider_and_model(project, credentials, defaults, options, chosen):
    project.configure(defaults=defaults)
    assert (await ask(project, options, providers=vendors(**credentials))).output == chosen


async def test_with_no_second_vendor_other_is_the_same_one_and_the_report_says_so(project):
    result = await ask(project, "provider='other'", providers=vendors(codex=False, openai=False))
    assert result.output == "claude None"
    assert "None was available, so the same one ran" in project.engine().report(result.run_id)


async def test_other_differs_from_the_workflows_own_provider_and_every_provider_is_closed(project):
    code = source("return await ctx.agent('Go.', schema=str, provider='other')")
    providers = vendors()
    result = await project.engine(providers=providers).run(
        source=code.replace("@workflow", "@workflow(provider='codex')")
    )
    assert (result.output, [provider.closed for provider in providers.values()]) == ("claude None", [1, 1, 1])


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ("provider='codex', model='claude-opus-4'", "another vendor's"),
        ("provider='other', model='opus'", "another vendor's"),
        ("provider_options={'claude': {'fallback_model': 'gpt-5.5'}}", "another vendor's"),
        ("provider='codex', provider_requirements={'permission_hook': True}", "cannot meet"),
        ("provider='claude', provider_requirements={'structured': 'native'}", "cannot meet"),
        ("provider_requirements={'session_resme': True}", 'Did you mean "session_resume"'),
    ],
)
async def test_what_cannot_be_honoured_is_refused_before_anything_is_paid(project, anthropic, codex, options, said):
    assert said in (await ask(project, options)).error.message
    assert anthropic.requests == codex.requests == []


async def test_requirements_that_are_met_change_nothing(project, openai):
    openai.script(openai_api.output(value="done"))
    options = "provider='openai', provider_requirements={'structured': 'tool', 'session_resume': True}"
    assert (await ask(project, options)).output == "done"


@pytest.mark.parametrize(("name", "said"), [("codex", "codex login"), ("openai", "OPENAI_API_KEY")])
async def test_a_named_provider_that_cannot_run_is_refused_at_the_start(project, name, said):
    with pytest.raises(UsageError, match=said):
        await ask(project, f"provider='{name}'")


def test_the_calling_clients_vendor_is_preferred_if_it_has_credentials(project, codex, codex_home):
    chat = project.connect(client="codex-mcp-client")

    def default():
        return project.events(chat.run(source("return 1")), "run.created")[0]

    created = default()
    assert (created["routing"]["provider"], "STANDIN_PASS" in created["environment"]["credentials"]) == ("codex", True)
    assert created["environment"]["locations"]["CODEX_HOME"] == os.environ["CODEX_HOME"]
    (codex_home / "config.toml").unlink()
    assert default()["routing"]["provider"] == "claude"


async def test_an_installed_package_can_add_a_provider(project, tmp_path, monkeypatch):
    (metadata := tmp_path / "acme-1.dist-info").mkdir()
    (metadata / "METADATA").write_text("Name: acme\nVersion: 1\n")
    (metadata / "entry_points.txt").write_text("[weft.providers]\nacme = acme_weft:make\nbroken = acme_weft:nothing\n")
    (tmp_path / "acme_weft.py").write_text(PLUG_IN)
    monkeypatch.syspath_prepend(tmp_path)
    assert (await ask(project, providers=vendors())).output == "claude None"
    assert "acme_weft" not in sys.modules

    project.configure_user(providers={"acme": {"model": "one"}})
    assert (await ask(project, "provider='acme'")).output == "acme one"
    with pytest.raises(UsageError, match="cannot be loaded"):
        await ask(project, "provider='broken'")
