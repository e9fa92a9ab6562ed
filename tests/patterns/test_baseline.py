"""The baseline, with real worktrees and the real sandbox. The agents are scripted, and each server is the test's."""

import os
import socket
import sys
from pathlib import Path

import pytest

from tests.support.project import source
from tests.support.reviews import Reviewers
from weft_engine import CheckResult, sandbox
from weft_engine.git.discovery import locate
from weft_engine.patterns import cause_of, compare
from weft_engine.service.setup.diagnosis import diagnose
from weft_engine.values.failures import difference, missing_program

YES, NO = {"approved": True}, {"approved": False}
needs_sandbox = pytest.mark.skipif(bool(sandbox.obstacle()), reason="It needs a sandbox")
# Worktrees do not get `.claude`.
TOOL = ".claude/bin/esbuild"
FIXED = "grep -q good a.py"
SUITE = "echo PASS one; echo FAIL old; grep -q worse *.py && echo FAIL new; exit 1"


@pytest.fixture
def agents(project):
    project.commit({"a.py": "bug\n", "b.py": "bug\n", ".gitignore": ".claude\n"})

    def fix(request):
        name, text = ("a.py", "good\n") if "Place: a.py" in request.prompt else ("b.py", "worse\n")
        Path(request.cwd, name).write_text(text)
        return "Done."

    agents = Reviewers(project).on("judge", {"winner": 1}).on("fix:????????*", fix, usd=1)
    agents.on("fix:?", "Done.", files={"a.py": "good\n"}, usd=1).on("attempt:1", "Done.", files={"a.py": "good\n"})
    return agents.on("attempt:2", "Done.", files={"b.py": "worse\n"})


def install(path):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("#!/bin/sh\n")
    path.chmod(0o755)


@pytest.mark.parametrize(
    ("name", "given"), [("fix-tests", {}), ("best-of", {"task": "Do."}), ("audit-and-fix", {"paths": ["a.py"]})]
)
async def test_no_agent_is_paid_while_the_tests_cannot_run(engine, name, given):
    run = await engine.run(name, given | {"test": "no-such-runner"})
    assert (run.status, run.spent.usd, "Install it" in run.error.hint) == ("failed", 0, True)
    assert "no-such-runner: command not found" in run.error.message.splitlines()[0]


async def test_what_only_the_worktree_lacks_is_named_and_after_the_cure_a_resume_goes_on(project, engine):
    install(project.root / TOOL)
    run = await engine.run(
        "fix-tests", {"test": f"PATH=$PATH:.claude/bin; esbuild || {{ seq 9000; exit 1; }} 2>&1; {FIXED}"}
    )
    assert (run.spent.usd, "worktree.setup" in run.error.hint) == (0, True)
    assert run.error.message.splitlines()[0].endswith("esbuild: command not found")
    project.write({".worktreeinclude": f"{TOOL}\n"})
    run = await engine.resume(run.run_id)
    assert (await engine.answer(run.run_id, run.pending[0].id, YES)).output.status == "landed"


async def test_a_cure_in_the_checkout_is_seen_although_no_file_has_changed(engine, home):
    os.environ["PATH"] += f":{home}"
    code = source(
        "return (await repair_until_green(ctx, ['runner'])).status", before="from weft_engine.patterns import *"
    )
    run = await engine.run(source=code)
    assert "could not start" in run.error.message
    install(home / "runner")
    assert (await engine.resume(run.run_id)).output == "already_passing"


async def test_a_failure_that_no_worktree_has_is_not_called_mended(project, engine):
    install(project.root / TOOL)
    run = await engine.run("fix-tests", {"test": f"test ! -e {TOOL}"})
    assert (run.spent.usd, "passes in a fresh worktree" in run.error.message) == (0, True)


@pytest.mark.parametrize("overlays", [True, False])
async def test_failing_tests_change_nothing_in_the_checkout(project, engine, monkeypatch, overlays):
    if not overlays:
        monkeypatch.setattr(sandbox, "sparing", lambda *_: None)
    run = await engine.run(
        source=source("return (await ctx.baseline(['sh', '-c', 'echo | tee a.py new; false'])).status")
    )
    assert (run.output, project.read("a.py"), project.read("new")) == ("fail", "bug\n", None)


@needs_sandbox
async def test_tests_that_need_a_database_ask_once(project, engine):
    with socket.create_server(("127.0.0.1", 0)) as database:
        test = f": </dev/tcp/127.0.0.1/{database.getsockname()[1]} && {FIXED}"
        run = await engine.run("fix-tests", {"test": test})
        (gate,) = run.pending
        assert (gate.question, gate.risk) == ("Let code that agents wrote use the network", "high")
        assert (run.spent.usd, "Connection refused" in gate.detail) == (0, True)
        assert '{"sandbox": {"network": true}}' in (await engine.answer(run.run_id, gate.id, NO)).error.hint
        (gate,) = (await engine.resume(run.run_id)).pending
        run = await engine.answer(run.run_id, gate.id, YES)
        assert (run.pending[0].question.startswith("Land the fix"), "sandbox" in str(run.caveats)) == (True, False)
        later = await engine.run("best-of", {"task": "Do.", "test": test, "attempts": 1})
        assert later.output.files == ["a.py"]


@needs_sandbox
async def test_it_asks_only_for_what_is_needed_and_the_config_is_a_cure_too(project, engine, home):
    (home / "db").mkdir()
    os.environ.update(DB_PASSWORD="a-dummy-password", OTHER_TOKEN="a-dummy-token")
    with socket.create_server(str(database := home.resolve() / "db/s"), family=socket.AF_UNIX):
        connect = f"import socket; e = socket.socket(1).connect_ex('{database}'); exit(e and '{database}: Connection refused')"
        argv = ["bash", "-c", f'{sys.executable} -c "{connect}" && test "$DB_PASSWORD"']
        code = source(f"return (await ctx.baseline({argv!r})).status")
        run = await engine.run(source=code)
        assert run.pending[0].question == f"Let code that agents wrote write {database} and see DB_PASSWORD"
        project.configure_user(sandbox={"write": ["~/db"], "env": ["DB_PASSWORD"]})
        done = await engine.resume(run.run_id)
    assert (done.output, done.pending) == ("pass", [])


async def test_audit_and_fix_blames_a_fix_only_for_a_new_failure(project, engine):
    run = await engine.run("audit-and-fix", {"test": SUITE, "paths": ["*.py"], "refuters": 1})
    done = await engine.answer(run.run_id, "h1", YES)
    assert (done.output.fixed, done.output.not_fixed) == (["a.py"], {"b.py": "the tests fail with it: FAIL new"})
    assert "fail without it too" in run.pending[0].detail
    assert (project.read("a.py"), project.read("b.py")) == ("good\n", "bug\n")


async def test_a_fix_that_the_tests_cannot_judge_is_asked_about(engine):
    run = await engine.run("audit-and-fix", {"test": "false", "paths": ["a.py"], "refuters": 1})
    (gate,) = run.pending
    assert "they cannot judge it" in gate.detail
    assert (await engine.answer(run.run_id, gate.id, NO)).output.not_fixed == {"a.py": "the fix was not approved"}


async def test_best_of_asks_before_it_lands_an_attempt_that_fails_as_the_baseline_does(engine):
    run = await engine.run("best-of", {"task": "Do.", "test": SUITE, "attempts": 2})
    assert "no new failure" in run.pending[0].detail
    done = await engine.answer(run.run_id, run.pending[0].id, YES)
    assert (done.output.winner, done.output.passed, done.output.files) == (1, [], ["a.py"])


@pytest.mark.parametrize(("edit", "landed"), [("harmless", "good\n"), ("clashes", "bug\n")])
async def test_a_tolerated_failure_is_tested_again_if_the_files_change_before_it_lands(project, engine, edit, landed):
    test = f"{FIXED} && grep -q clashes b.py && printf '\\033[31mFAIL together\\n'; {SUITE}"
    run = await engine.run("best-of", {"task": "Do.", "test": test, "attempts": 1})
    project.write({"b.py": edit})
    done = await engine.answer(run.run_id, run.pending[0].id, YES)
    assert project.read("a.py") == landed
    assert "\nFAIL together" in done.error.message if edit == "clashes" else done.error is None


def test_doctor_tries_the_same(project, agents):
    def finding(test):
        return next(each for each in diagnose(lambda: locate(project.root), test) if each.check == "test")

    assert [finding(test).status for test in ("true", FIXED, " ")] == ["ok", "note", "problem"]
    missing = finding("no-such-runner")
    assert (missing.status, "not found" in missing.message, "resume" in missing.fix) == ("problem", True, False)
    assert not any(project.root.glob(".git/weft/runs/*"))


async def test_the_cause_at_the_start_of_a_long_output_is_kept(engine):
    code = source("return await ctx.check('tests', exec=['bash', '-c', 'no-such-tool 2>&1; seq 9000; exit 1'])")
    result = (await engine.run(source=code)).output
    assert cause_of(result).endswith("no-such-tool: command not found")
    assert result.evidence.endswith("9000") and len(result.evidence) < 12_100


def failed(output, code=1):
    return CheckResult("fail", f"Exit code {code}", output, "executed")


# Each runner's report of one failing test, and of the totals. `{at}` and `{time}` differ from run to run.
RUNNERS = {
    "pytest": (
        "{at}/t.py:{line}: AssertionError\nFAILED t.py::{name} - assert 1 == 2",
        "{bad} failed, {good} passed in {time}s",
    ),
    "unittest": (
        'FAIL: {name} (t.T.{name})\n  File "{at}/t.py", line {line}',
        "Ran {all} tests in {time}s\nFAILED (failures={bad})",
    ),
    "vitest": ("\x1b[31m FAIL \x1b[0m t.ts > {name} {line}ms", " Tests  {bad} failed | {good} passed ({all})"),
    "node": (
        "not ok {line} - {name}\n  location: '{at}/t.js:{line}:1'",
        "# pass {good}\n# fail {bad}\n# duration_ms {time}",
    ),
    "cargo": (
        "test {name} ... FAILED\nthread '{name}' ({line}) panicked at src/lib.rs:{line}:5:",
        "test result: FAILED. {good} passed; {bad} failed; finished in {time}s",
    ),
    "go": ("--- FAIL: {name} ({time}s)", "FAIL\texample/a\t{time}s\nok  \texample/b\t(cached)"),
}


@pytest.mark.parametrize("runner", RUNNERS)
def test_failures_are_compared_by_test_and_not_by_place_or_time(runner):
    def report(names, number):
        values = {"at": f"/srv/slot-{number}", "time": f"0.{number}", "line": number, "all": 9}
        values |= {"bad": len(names), "good": 9 - len(names)}
        each, totals = RUNNERS[runner]
        return failed("\n".join([*(each.format(name=name, **values) for name in names), totals.format(**values)]))

    baseline = report(["test_1", "test_2"], 11)
    patched = (["test_1", "test_2"], ["test_2"], ["test_1", "test_3"], ["test_1", "test_2", "test_3"])
    assert [compare(report(names, 27), baseline) for names in patched] == ["same", "better", "worse", "worse"]
    assert [bool(difference(report(names, 27), baseline)) for names in patched[::3]] == [False, runner != "go"]


@pytest.mark.parametrize(
    ("result", "missing"),
    [
        (failed("> vitest\nsh: 1: vitest: not found", 127), True),
        (failed("bash: line 1: .venv/bin/pytest: No such file or directory", 127), True),
        (failed("sh: 1: vitest: not found\n ELIFECYCLE  Test failed."), True),
        (failed("/usr/bin/python3: No module named pytest"), True),
        (failed("make: cargo: No such file or directory\nmake: *** [Makefile:2: test] Error 127", 2), True),
        (failed("bash: line 1: ./new-script.sh: No such file or directory", 127), False),
        (failed("grep: new.txt: No such file or directory", 2), False),
        (failed("ModuleNotFoundError: No module named 'new_feature'"), False),
    ],
)
def test_a_missing_program_is_told_from_something_that_the_task_is_to_write(result, missing):
    assert bool(missing_program(result)) == missing
