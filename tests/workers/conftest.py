import os
import secrets
from contextlib import ExitStack

import pytest

from tests.support import farm as support
from tests.support.anthropic_api import AnthropicStandIn
from tests.support.farm import S3_KEYS, Worker, entry

WORKERS_SECRET = "only-the-worker-has-this"


@pytest.fixture(scope="package")
def ports(tmp_path_factory):
    """Those of the Temporal server and the S3 server, which all of pytest's processes share."""
    if missing := support.missing_programs():
        pytest.skip(f"Not on PATH: {', '.join(missing)}. `.ci/run` installs them.")
    base = tmp_path_factory.getbasetemp()
    with support.shared_servers((base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / "servers") as found:
        yield found


@pytest.fixture(scope="session")
def _hidden(tmp_path_factory, _memory):
    """The folders that hold the tests' repositories and homes."""
    return [tmp_path_factory.getbasetemp(), *filter(None, [_memory])]


@pytest.fixture(scope="package")
def _shared_worker(ports, _hidden):
    settings = entry(*ports, f"shared-{secrets.token_hex(4)}")
    with (
        AnthropicStandIn() as model,
        Worker(settings, _hidden, model.url, {"DEPLOY_TOKEN": WORKERS_SECRET}) as worker,
    ):
        worker.model, worker.settings = model, settings
        yield worker.ready()


@pytest.fixture
def worker(_shared_worker, project):
    """A running worker of "farm", which tests share and must not stop. Its `model` is a stand-in for Claude's."""
    configure(project, _shared_worker.settings)
    return _shared_worker


@pytest.fixture
def own_workers(ports, project, _hidden):
    """Gives "farm" a queue of the test's own. Calling it starts a worker, and `settings` is the entry."""
    with ExitStack() as stack:

        def start(**options):
            return stack.enter_context(Worker(start.settings, _hidden, **options))

        start.settings = entry(*ports, f"own-{secrets.token_hex(4)}", lost_after="6s")
        configure(project, start.settings)
        yield start


def configure(project, settings, **config):
    """The runner has no key of a model's: the worker's is the one that counts."""
    os.environ.update(S3_KEYS)
    os.environ.pop("ANTHROPIC_API_KEY", None)
    project.configure_user(workers={"farm": settings}, defaults={"provider": "mock"}, **config)
