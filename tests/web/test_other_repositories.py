"""The manager of one repository, and the runs of another."""

from tests.support.project import Project, source
from tests.web.manager import Manager


async def test_the_queue_leads_to_another_repositorys_request_which_can_be_answered_there(project, tmp_path):
    with Project(tmp_path / "other") as other, Manager(project) as ui:
        other.copy_of(project)
        run = await other.engine().run(source=source("await ctx.gate('Ship <b>it</b>', risk='high')"))
        queue = ui.html("/")
        assert all(said in queue for said in (f'href="/runs/{run.run_id}"', str(other.root), "Ship &lt;b&gt;it"))
        assert "Ship &lt;b&gt;it" in ui.html(f"/runs/{run.run_id}")
        answered = ui.act(run.run_id, "answer", request_id="h1", answer={"approved": True}, wait="30s")
        assert (answered["status"], run.run_id in ui.html("/")) == ("complete", False)
