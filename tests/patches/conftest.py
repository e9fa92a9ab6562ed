import pytest

LINES = "".join(f"{number}\n" for number in range(1, 10))


@pytest.fixture(autouse=True)
def files(project):
    project.commit({"a.txt": LINES, "b.txt": LINES, ".gitignore": ".env\nbuild/\n"})


@pytest.fixture
def engine(project):
    """Its agents are scripted step by step."""
    return project.engine()


def changed(number, text):
    return LINES.replace(f"{number}\n", f"{text}\n")
