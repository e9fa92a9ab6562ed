import os

import pytest
from hypothesis import HealthCheck, settings

from tests.support.agents import Agents
from tests.support.anthropic_api import AnthropicStandIn
from tests.support.isolation import isolate
from tests.support.project import Project

isolate("/nonexistent")  # before any test module is imported, and for fixtures of wider scope

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, suppress_health_check=HealthCheck)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def home(tmp_path_factory):
    path = tmp_path_factory.mktemp("home")
    isolate(path)
    return path


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture
def project(tmp_path, home):
    """A git repository with one commit."""
    with Project(tmp_path / "project") as made:
        made.init()
        yield made


@pytest.fixture
def chat(project):
    """A connection to the real server, started in `project`."""
    return project.connect()


@pytest.fixture
def anthropic(home):
    with AnthropicStandIn() as stand_in:
        os.environ["ANTHROPIC_BASE_URL"] = stand_in.url
        yield stand_in


@pytest.fixture
def agents():
    return Agents()


@pytest.fixture
def engine(project, agents):
    """An engine on the project's own store, whose agents are scripted."""
    project.configure_user(defaults={"provider": "mock"})
    return project.engine(providers={"mock": agents})
