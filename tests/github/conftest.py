import os

import pytest

from tests.support.github_api import TOKEN, GitHubStandIn
from tests.support.project import Project
from tests.support.reviews import YES, Reviewers

CODE = "".join(f"line_{number} = {number}\n" for number in range(1, 41))


class Origin(GitHubStandIn):
    """GitHub as the project's `origin`, and a `contributor` who has a clone of their own."""

    def __init__(self, project, folder):
        super().__init__(str(folder / "origin.git"))
        project.commit(
            {"app.py": CODE, "AGENTS.md": "The project's rules. See @docs/style.md\n", "docs/style.md": "Ours\n"}
        )
        project.git("clone", "-q", "--bare", ".", self.bare)
        project.git("clone", "-q", self.bare, str(folder / "contributor"))
        project.git("remote", "add", "origin", "git@github.com:octo/app.git")
        project.git("config", f"url.{self.bare}.insteadOf", "git@github.com:octo/app.git")
        self.contributor = Project(folder / "contributor")

    def push(self, files):
        """Push a commit to pull request 1, which is opened if it is new. As a fork's, it is on no branch."""
        head = self.contributor.commit(files, "Tidy up")
        self.contributor.git("push", "-qf", "origin", "HEAD:refs/pull/1/head")
        if not self.pulls:
            self.open("refs/pull/1/head", "Make it faster", "It skips a check.", fork=True)
        return head


def approve(engine, run, answer=YES):
    return engine.answer(run.run_id, run.pending[0].id, answer)


def once(hooks, method, error):
    """Have the stand-in raise `error` at the next request with this method."""

    def hook(request):
        if request.method == method:
            hooks.remove(hook)
            raise error

    hooks.append(hook)


@pytest.fixture
def github(project, tmp_path):
    with Origin(project, tmp_path) as stand_in:
        os.environ.update(GITHUB_API_URL=stand_in.url, GH_TOKEN=TOKEN)
        yield stand_in
    assert stand_in.faults == []


@pytest.fixture
def agents(github):
    return Reviewers(github.contributor)
