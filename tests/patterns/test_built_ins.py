"""`fix-tests`, `best-of` and `audit-and-fix`, on fixtures."""

from pathlib import Path

from weft_engine.testing import mock, run_workflow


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
    assert (done.output.winner, done.output.passed, done.files) == (None, [1], {})


async def test_audit_and_fix_lands_the_fixes_that_are_upheld_in_scope_and_green():
    files = {f"{name}.py": "bug\n" for name in ("good", "breaks", "strays", "imagined")}
    votes = {"imagined": iter([True, False, False]), "good": iter([False, True, True])}

    def find(request):
        return [{"file": request.key.removeprefix("review:"), "line": 1, "claim": "A bug.", "evidence": "bug"}]

    def refute(request):
        return {"real": next(votes.get(request.key.split(":")[1].removesuffix(".py"), iter([True])))}

    provider = mock().on("review:*", find).on("refute:*", refute)
    provider.on("fix:good.py", "Fixed.", files={"good.py": "fine\n"})
    provider.on("fix:breaks.py", "Fixed.", files={"breaks.py": "worse\n"})
    provider.on("fix:strays.py", "Fixed.", files={"strays.py": "fine\n", "a.txt": ""})
    done = await run_workflow(
        "audit-and-fix",
        {"test": "make test", "paths": ["*.py"]},
        provider=provider,
        files=files,
        exec=lambda command: int("worse" in (command.cwd / "breaks.py").read_text()),
        answers={"Fix the bugs found in 3 file(s)": True},
    )
    assert (done.output.fixed, done.output.audit.refuted) == (["good.py"], 1)
    assert done.output.not_fixed == {"breaks.py": "the tests fail with it", "strays.py": "the fix changed other files"}
    assert done.files == files | {"good.py": "fine\n"}
    assert "2 of 3 fixes did not land" in done.report
