import pytest

from tests.support.project import Project


@pytest.fixture
def project(tmp_path, home):
    """With no commit, which these tests would only wait for."""
    with Project(tmp_path / "project") as made:
        made.git("init", "-q")
        yield made
