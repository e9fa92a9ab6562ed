"""The manager, and runs that work elsewhere: in another repository, or on a branch of their own."""

from tests.support.project import Project, source
from tests.web.manager import Manager


def test_the_launch_form_starts_a_run_on_its_own_branch(ui, page):
    ui.project.workflow("job", source("return ctx.run.on_branch"))
    page.goto("/workflows/job")
    page.get_by_label("Own checkout").fill("from-the-form")
    page.get_by_label("Own checkout").press("Enter")
    page.wait_for_url("/runs/*")
    assert ui.get(f"/api{page.url.removeprefix(ui.origin)}?wait=30s")["output"] == "from-the-form"


def test_the_queue_leads_to_another_repositorys_request_which_can_be_answered_there(project, tmp_path):
    with Project(tmp_path / "other") as other, Manager(project) as ui:
        other.copy_of(project)
        code = source("await ctx.gate('Ship <b>it</b>', risk='high')")
        run = ui.engine(lambda _: other.engine().run(source=code, on_branch="night"))
        queue = ui.html("/")
        assert all(said in queue for said in (f'href="/runs/{run.run_id}"', str(other.root), "Ship &lt;b&gt;it"))
        page = ui.html(f"/runs/{run.run_id}")
        assert "Ship &lt;b&gt;it" in page and "<code>night</code>" in page
        answered = ui.act(run.run_id, "answer", request_id="h1", answer={"approved": True}, wait="30s")
        assert (answered["status"], run.run_id in ui.html("/")) == ("complete", False)
