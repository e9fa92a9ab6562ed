"""`fix-tests`, `best-of` and `audit-and-fix`, on fixtures."""

from pathlib import Path

from tests.support.reviews import Reviewers, finding
from weft_engine import Config, StepError
from weft_engine.config.settings import ApprovalRules
from weft_engine.testing import mock, run_workflow


def crash(request):
    raise StepError("scripted failure")


async def test_fix_tests_builds_on_its_last_try_and_shows_the_diff_before_landing():
    def second(request):
        assert ("second is missing" in request.prompt, Path(request.cwd, "first").exists()) == (True, True)
        return "Added the second."

    def tests(command):
        absent = [name for name in ("first", "second") if not (command.cwd / name).exists()]
        return {"exit_code": 1, "stdout": f"{absent[0]} is missing"} if absent else 0

    def approve(request):
        return request.about["patches"][0]["files"] == ["first", "second"]

    provider = mock().on("fix:1", "Added one.", files={"first": "1"}).on("fix:2", second, files={"second": "2"})
    done = await run_workflow("fix-tests", {"test": "make test"}, provider=provider, exec=tests, answers=approve)
    assert (done.output.status, done.output.rounds, done.output.files) == ("landed", 2, ["first", "second"])
    assert done.files == {"first": "1", "second": "2"}


async def test_fix_tests_has_the_fix_revised_after_a_denial_with_a_note():
    provider = mock().on("fix:1", "Done.", files={"a": "1"}).on("fix:1:revise:1", "Revised.", files={"a": "2"})
    answers = {"h1": {"approved": False, "note": "Make it 2"}, "h2": True}

    def tests(command):
        return int(not (command.cwd / "a").exists())

    done = await run_workflow("fix-tests", {"test": "make test"}, provider=provider, exec=tests, answers=answers)
    assert (done.output.status, done.output.summary, done.files) == ("landed", "Revised.", {"a": "2"})


async def test_fix_tests_pays_nothing_when_the_tests_pass():
    done = await run_workflow("fix-tests", {"test": ["pytest"]}, exec={"pytest": 0})
    assert done.output.status == "already_passing"


async def test_fix_tests_stops_paying_when_nothing_new_comes_and_lands_nothing():
    provider = mock().on("*", "Tried.", files={"a.txt": "no use"}, usd=1)
    done = await run_workflow("fix-tests", {"test": ["false"], "rounds": 5}, provider=provider, exec={"false": 1})
    assert (done.output.status, done.spent.usd, done.files) == ("still_failing", 2, {})
    assert (done.ok, done.failures) == (False, ["The tests still fail after 2 rounds, so nothing was landed."])


async def test_best_of_lands_the_judges_choice_among_those_that_pass():
    verdicts = iter([{"winner": 2}, {"winner": 3, "reason": "Plainer."}])
    provider = mock().on("judge", lambda request: next(verdicts))
    for number, text in enumerate(["good one", "bad", "good three"], 1):
        provider.on(f"attempt:{number}", "Done.", files={"a.txt": text})
    done = await run_workflow(
        "best-of",
        {"task": "Improve it.", "test": "make test"},
        provider=provider,
        exec={"tests": lambda command: int("good" not in (command.cwd / "a.txt").read_text())},
    )
    assert (done.output.winner, done.output.passed, done.files) == (3, [1, 3], {"a.txt": "good three"})
    shown = done.journal.step("judge").prompt
    assert ("+good one" in shown, "+good three" in shown, "+bad" in shown) == (True, True, False)


async def test_best_of_lands_nothing_that_the_judge_turns_down():
    provider = mock().on("judge", {"winner": 0}).on("attempt:*", "Done.", files={"a.txt": "bent"})
    done = await run_workflow("best-of", {"task": "Do.", "test": "t", "attempts": 1}, provider=provider, exec={"*": 0})
    assert (done.output.winner, done.output.passed, done.files, done.ok) == (None, [1], {}, False)


async def test_best_of_says_why_each_attempt_fell_out_and_revises_the_winner_after_a_note():
    provider = mock().on("judge", {"winner": 1}).on("attempt:1:revise:1", "Revised.", files={"a.txt": "good, revised"})
    for number, files in enumerate([{"a.txt": "good"}, {"a.txt": "good too"}, {"a.txt": "bad"}, {"b": ""}, {}], 1):
        provider.on(f"attempt:{number}", "Done.", files=files)
    done = await run_workflow(
        "best-of",
        {"task": "Do.", "test": "t", "attempts": 6, "write": ["*.txt"]},
        provider=provider.on("attempt:6", crash),
        exec=lambda c: 0 if "good" in (c.cwd / "a.txt").read_text() else {"exit_code": 1, "stdout": "FAILED test_a"},
        answers={"h1": {"approved": False, "note": "Say more."}, "h2": True},
        config=Config(approval=ApprovalRules(tiers={"low": "ask"})),
    )
    assert list(done.output.fell_out.values())[:4] == [
        "the judge preferred attempt 1",
        "the tests fail with it: FAILED test_a",
        "it changed files outside its scope: b",
        "it changed nothing: Done.",
    ]
    assert ("scripted failure" in done.output.fell_out[6], "- Attempt 3: the tests" in done.summary) == (True, True)
    assert done.files == {"a.txt": "good, revised"}


def review_of(*names):
    findings = [finding(f"{name}.py", id=name, verification="Checked.") for name in names]
    return {"findings": findings, "unverified": [], "refuted": 0, "reviewed": ["changed.py"], "not_reviewed": []}


def suite(command):
    """Each file under tests/ names a source file that has to say "fine"."""
    wanted = [test.read_text().strip() for test in command.cwd.glob("tests/*")]
    failing = [name for name in wanted if "fine" not in (command.cwd / name).read_text()]
    failing += [path.name for path in command.cwd.glob("*.py") if "worse" in path.read_text()]
    return {"exit_code": 1, "stdout": f"FAILED {failing[0]}"} if failing else 0


async def test_audit_and_fix_fixes_the_chosen_findings_across_files_and_shows_each_tested_diff():
    names, shown = ("caller", "breaks", "denied", "ignored"), {}
    proof = {"tests/caller": "caller.py\n"}
    provider = mock().on("prove:caller", {"expect": "FAILED caller.py"}, files=proof).on("prove:*", {})
    provider.on("fix:caller", "Fixed.", files={"caller.py": "fine\n", **proof})
    provider.on("fix:caller:revise:1", "Revised.", files={"changed.py": "renamed\n"})
    provider.on("fix:breaks:2", crash).on("fix:breaks", "Fixed.", files={"breaks.py": "worse\n"})
    provider.on("fix:denied", "Fixed.", files={"denied.py": "fine\n"})

    def gate(request):
        assert request.detail.endswith("The tests pass with it.")
        files = shown[request.question] = request.about["patches"][0]["files"]
        return {
            "approved": "changed.py" in files,
            "note": "Rename it too." if "caller.py" in files[:1] and len(files) == 2 else None,
        }

    files = {f"{name}.py": "bug\n" for name in (*names, "changed")}
    done = await run_workflow(
        "audit-and-fix",
        {"test": "make test", "findings": "r-earlier"},
        outputs={"r-earlier": review_of(*names)},
        provider=provider,
        files=files,
        exec=suite,
        answers={"Which findings*": {"fix": names[:3], "note": "Keep the API."}, "Land *": gate},
    )
    assert [(fix.status, fix.regression_test) for fix in done.output.fixes] == [
        ("landed", True),
        ("not_fixed", False),
        ("not_approved", False),
        ("not_chosen", False),
    ]
    assert set(shown) == {"Land the fix for caller.py:1: A bug.", "Land the fix for denied.py:1: A bug."}
    assert (done.output.fixed, done.output.not_fixed["breaks.py"]) == (
        ["caller.py"],
        "the tests fail with it: FAILED breaks.py",
    )
    assert done.files == files | proof | {"caller.py": "fine\n", "changed.py": "renamed\n"}
    assert [text in done.journal.step("fix:caller").prompt for text in ("Keep the API.", "| +caller.py")] == [
        True,
        True,
    ]


async def test_audit_and_fix_makes_and_shows_a_fix_again_if_another_is_in_its_way():
    provider = mock().on("prove:*", {}).on("fix:two:again", "Fixed.", files={"one.py": "both\n"})
    provider.on("fix:one", "Fixed.", files={"one.py": "1\n"}).on("fix:two", "Fixed.", files={"one.py": "2\n"})
    done = await run_workflow(
        "audit-and-fix",
        {"test": "make test", "findings": "r-earlier", "only": ["one", "two"]},
        outputs={"r-earlier": review_of("one", "two", "three")},
        provider=provider,
        files={"one.py": "bug\n"},
        exec=suite,
        answers={"Land *": True},
    )
    assert (done.files, len(done.journal.steps(kind="gate")), done.caveats) == ({"one.py": "both\n"}, 3, [])


async def test_audit_and_fix_is_not_ok_if_it_can_fix_nothing(project):
    project.configure_user(defaults={"provider": "mock"})
    project.write({"a.py": "a bug\n"})
    engine = project.engine(providers={"mock": Reviewers(project).on("fix:*", "I could not.")})
    done = await engine.run("audit-and-fix", {"test": "true", "refuters": 1})
    assert (done.status, done.failures) == ("complete", ["None of the findings could be fixed."])


async def test_fix_tests_is_not_ok_if_its_fix_is_left_out(project):
    project.configure_user(defaults={"provider": "mock"})
    engine = project.engine(providers={"mock": mock().on("fix:1", "Done.", files={"a": "fixed"})})
    waiting = await engine.run("fix-tests", {"test": "grep fixed a"})
    project.write({"a": "mine"})
    clash = await engine.answer(waiting.run_id, "h1", {"approved": True})
    done = await engine.answer(waiting.run_id, clash.pending[0].id, {"action": "skip"})
    assert (done.output.status, done.ok, project.read("a")) == ("not_landed", False, "mine")


async def test_fix_tests_does_not_warn_of_the_failure_that_its_fix_mends(project):
    project.configure_user(defaults={"provider": "mock"})
    engine = project.engine(providers={"mock": mock().on("fix:1", "Done.", files={"a": ""})})
    waiting = await engine.run("fix-tests", {"test": "test -e a"})
    done = await engine.answer(waiting.run_id, "h1", {"approved": True})
    assert (waiting.caveats, done.caveats, done.ok, done.summary[:21]) == ([], [], True, "## The fix has landed")
