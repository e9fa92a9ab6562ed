import gc
import os
import shutil
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest
from hypothesis import HealthCheck, settings

from tests.support import fork_server
from tests.support.agents import Agents
from tests.support.anthropic_api import AnthropicStandIn
from tests.support.isolation import isolate
from tests.support.project import Project
from weft_engine.util.gc_pause import collector_paused

isolate("/nonexistent")  # before any test module is imported, and for fixtures of wider scope
fork_server.set_up()

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, suppress_health_check=HealthCheck)
settings.load_profile("seeded")

MEMORY = Path("/dev/shm")
# These folders test syncs, and what depends on the file system, such as the reuse of inodes.
ON_DISK = {"storage", "repository", "providers"}
# Tests with these fixtures start a vendor's sandbox, which hides /dev/shm.
VENDORS = {"anthropic", "stand_in"}
# These wait a lot or share costly servers, so each group starts at once, in one of pytest's workers.
FIRST = ("tests/web/", "tests/workers/", "tests/providers/test_acp_programs.py", "tests/server/")


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """The modules and the collected tests stay to the end, so the cycle collector need not go over them."""
    with collector_paused():
        collected = yield
        gc.freeze()
    gc.set_threshold(20_000)
    return collected


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(config, items):
    """Each worker begins with an equal run of the tests, and one that has finished takes from the end of another's."""
    workers = getattr(config, "workerinput", {}).get("workercount", 0)
    groups = [[item for item in items if item.nodeid.startswith(prefix)] for prefix in FIRST[:workers]]
    total, start = len(items), 0
    items[:] = [item for item in items if not item.nodeid.startswith(FIRST[:workers])]
    for number, group in enumerate(groups):
        items[start:start] = group
        start += (total - start) // (workers - number)


@pytest.fixture(scope="session")
def _memory(pytestconfig):
    """A folder in memory, if the machine has room there and lets hooks run. `--basetemp` keeps all files on disk."""
    usable = MEMORY.is_dir() and shutil.disk_usage(MEMORY).free > 2**30 and not os.statvfs(MEMORY).f_flag & os.ST_NOEXEC
    if not usable or any(
        argument.startswith("--basetemp") for argument in map(str, pytestconfig.invocation_params.args)
    ):
        yield None
        return
    with TemporaryDirectory(prefix="weft-tests-", dir=MEMORY, ignore_cleanup_errors=True) as folder:
        yield folder


@pytest.fixture
def _scratch(request, tmp_path_factory, _memory):
    """Holds a test's files. Git is a fifth cheaper in memory, but some tests need a real disk."""
    if not _memory or request.path.parent.name in ON_DISK or VENDORS.intersection(request.fixturenames):
        tmp_path_factory.getbasetemp().chmod(0o1700)  # like /tmp, so that no worktree links to every other test
        yield tmp_path_factory.mktemp("test")
        return
    with TemporaryDirectory(prefix="test", dir=_memory, ignore_cleanup_errors=True) as folder:
        yield Path(folder)


@pytest.fixture
def tmp_path(_scratch):
    (path := _scratch / "files").mkdir(mode=0o700)
    return path


@pytest.fixture(autouse=True)
def home(_scratch):
    (path := _scratch / "home").mkdir(mode=0o700)
    isolate(path)
    return path


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture(scope="session")
def first_commit(tmp_path_factory):
    isolate("/nonexistent")
    made = Project(tmp_path_factory.mktemp("first-commit"))
    made.init()
    for sample in made.root.glob(".git/hooks/*.sample"):  # half of what each test would copy
        sample.unlink()
    return made


@pytest.fixture
def project(tmp_path, home, first_commit):
    """A git repository with one commit."""
    with Project(tmp_path / "project") as made:
        made.copy_of(first_commit)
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
