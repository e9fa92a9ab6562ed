"""The built-in `migrate`, with scripted agents."""

from pathlib import Path

import pytest

from weft_engine import StepError
from weft_engine.testing import WorkflowFailed, mock, run_workflow

DONE = {"summary": "Migrated."}
INPUT = {"task": "Use the new API.", "paths": ["src/*"], "test": "make test"}


def sources(names, text="old\n"):
    return {f"src/{name}": text for name in names}


def migrator(**instead):
    """Writes "new" in the files at the end of its prompt, or what `instead` has for a file's name."""

    def write(request):
        named = request.prompt.rpartition("Your file")[2].split()[1:] if "Your file" in request.prompt else []
        for path in named:
            if (text := instead.get(path.removeprefix("src/"), "new\n")) is StepError:
                raise StepError("scripted failure")
            Path(request.cwd, path).write_text(text)
        return DONE

    return write


def suite(command):
    bad = [path.name for path in sorted(command.cwd.glob("src/*")) if "bad" in path.read_text()]
    return {"exit_code": 1, "stdout": f"FAILED {bad[0]}"} if bad else 0


async def test_a_bad_file_costs_only_itself_and_the_revised_pilot_is_the_example():
    provider = mock().on("pilot:approve:revise:1", DONE, files={"helper": "shared\n"})
    provider.on("retry:src/d", DONE, files={"src/d": "new\n"})
    provider.on("file:src/h", DONE, files={"src/h": "new\n", "elsewhere": "x"})
    provider.on("*", migrator(b="bad\n", c="old\n", d="bad\n", f=StepError))
    shown = []
    done = await run_workflow(
        "migrate",
        INPUT,
        files=sources("abcdefgh"),
        provider=provider,
        exec=suite,
        answers={
            "pilot:approve:1": {"approved": False, "note": "Use a helper."},
            "pilot:approve:2": {"approved": True, "note": "Keep comments."},
            "*": lambda request: shown.append(request) or True,
        },
    )
    assert done.files == sources("bcfh") | sources("adeg", "new\n") | {"helper": "shared\n"}
    assert (done.output.status, done.output.migrated, done.output.unchanged) == (
        "partial",
        [*sources("adeg")],
        ["src/c"],
    )
    assert done.output.not_migrated == {
        "src/b": "the tests fail with it: FAILED b",
        "src/f": "its agent failed: scripted failure",
        "src/h": "its agent also changed elsewhere",
    }
    assert done.failures == ["3 of 8 files could not be migrated: src/b, src/f, src/h."]
    assert (done.summary.splitlines()[0], "FAILED b" in done.output.body) == ("## Migrated 4 of 8 files", True)
    (shared,) = {step.prompt.rpartition("Your file")[0] for step in done.journal.steps(key="file:*")}
    assert ("+shared" in shared, "+new" in shared, "Use a helper." in shared) == (True, True, True)
    assert "Keep comments." in shared
    assert ("src/b is left out" in shown[0].detail, shown[0].about.get("failed_checks")) == (True, None)


async def test_an_odd_file_in_the_pilot_does_not_stop_the_others():
    provider = mock().on("*", migrator(a="bad\n"))
    done = await run_workflow(
        "migrate", INPUT, files=sources("abc"), provider=provider, exec=suite, answers={"*": True}
    )
    assert (done.files, list(done.output.not_migrated)) == (sources("a") | sources("bc", "new\n"), ["src/a"])


async def test_tests_that_pass_only_once_every_file_is_migrated():
    def alike(command):
        mixed = len({path.read_text() for path in command.cwd.glob("src/*")}) > 1
        return {"exit_code": 1, "stdout": "FAILED mixed"} if mixed else 0

    provider = mock().on("mend", DONE, files={"src/c": "new\n"}).on("*", migrator(c="bad\n"))
    done = await run_workflow(
        "migrate", INPUT, files=sources("abc"), provider=provider, exec=alike, answers={"*": True}
    )
    assert (done.files, done.output.status, done.ok, done.caveats) == (sources("abc", "new\n"), "complete", True, [])


@pytest.mark.parametrize(("text", "told"), [("new\n", "was not approved"), ("old\n", "changed nothing")])
async def test_without_a_pilot_no_other_agent_is_paid(text, told):
    provider = mock().on("pilot*", migrator(a=text, b=text))
    done = await run_workflow(
        "migrate", INPUT, files=sources("ab"), provider=provider, exec=suite, answers={"*": False}
    )
    assert (done.files, done.output.status, done.ok) == (sources("ab"), "nothing_done", False)
    assert told in done.failures[0]


async def test_a_pattern_that_matches_nothing_is_refused_before_anything_runs():
    with pytest.raises(WorkflowFailed, match=r"No file matches 'scr/\*'"):
        await run_workflow("migrate", INPUT | {"paths": ["src/*", "scr/*"]}, files=sources("a"))


async def test_on_branch_commits_the_files_that_were_approved(project):
    project.commit(sources("abc"))
    project.write({"src/a": "unsaved\n"})
    project.configure_user(defaults={"provider": "mock"})
    engine = project.engine(providers={"mock": mock().on("*", migrator())})
    run = await engine.run("migrate", INPUT | {"test": "true"}, on_branch="moved")
    run = await engine.answer(run.run_id, run.pending[0].id, {"approved": True})
    run = await engine.answer(run.run_id, run.pending[0].id, {"approved": True, "files": ["src/a", "src/b"]})
    assert project.git("log", "--format=%s", "--name-only", "main..moved").split("\n") == [
        "Use the new API",
        "",
        *sources("ab"),
    ]
    assert (run.ok, project.read("src/a"), project.read("src/b")) == (False, "unsaved\n", "old\n")


def test_a_chat_migrates_across_a_kill_and_keeps_the_users_edit(project):
    project.commit(sources("abc"))
    project.write({"src/c": "old\nunsaved\n"})
    project.configure_user(defaults={"provider": "host"})
    chat, asked = project.connect(), []
    reply = chat.run(workflow="migrate", input=INPUT | {"test": "true"})
    while reply["status"] != "complete":
        assert reply["status"] in ("running", "waiting"), reply
        if not reply["pending"]:
            reply = chat.on(reply, "wait")
        elif (request := reply["pending"][0])["kind"] == "agent":
            asked.append("src/a" if request["write"] == ["**"] else request["write"][0])
            file = Path(request["cwd"], asked[-1])
            file.write_text(file.read_text().replace("old", "new"))
            reply = chat.answer(reply, DONE)
            if len(asked) == 2:
                project.kill_runner(reply)
                reply = chat.on(reply, "resume")
        else:
            reply = chat.answer(reply, {"approved": True})
    assert (sorted(asked), reply["output"]["status"]) == ([*sources("abc")], "complete")
    assert [project.read(path) for path in sources("abc")] == ["new\n", "new\n", "new\nunsaved\n"]


async def test_the_gate_opens_again_if_the_tests_fail_on_the_chosen_files():
    def b_needs_c(command):
        return int((command.cwd / "src/b").read_text() < (command.cwd / "src/c").read_text())

    chosen, shown = {"approved": True, "files": ["src/a", "src/b"]}, []
    answers = {"pilot*": True, "approve:1": chosen, "approve:2": lambda request: bool(shown.append(request.detail))}
    provider = mock().on("*", migrator())
    done = await run_workflow(
        "migrate", INPUT, files=sources("abc"), provider=provider, exec=b_needs_c, answers=answers
    )
    assert (done.files, done.ok, "`make test` fails" in shown[0]) == (sources("abc"), False, True)
