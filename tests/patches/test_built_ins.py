"""`fix-tests`, `best-of` and `audit-and-fix`, with scripted agents and real test commands."""

from pathlib import Path

from weft_engine import Config, MockProvider

YES = {"approved": True}


def scripted(project, provider):
    return project.engine(providers={"mock": provider}, config=Config(provider="mock"))


async def test_fix_tests_builds_on_its_last_try_and_shows_the_diff_before_landing(project):
    def second(request):
        assert ("second is missing" in request.prompt, Path(request.cwd, "first").exists()) == (True, True)
        return "Added the second."

    provider = (
        MockProvider()
        .on("fix:1", "Added the first.", files={"first": "1\n"})
        .on("fix:2", second, files={"second": "2\n"})
    )
    engine, test = (
        scripted(project, provider),
        "for f in first second; do test -e $f || { echo $f is missing; exit 1; }; done",
    )
    waiting = await engine.run("fix-tests", {"test": test})
    assert (waiting.pending[0].about["patches"][0]["files"], project.read("first")) == (["first", "second"], None)
    done = await engine.answer(waiting.run_id, "h1", YES)
    assert (done.output.status, done.output.rounds, done.output.files) == ("landed", 2, ["first", "second"])
    assert (await engine.run("fix-tests", {"test": test})).output.status == "already_passing"


async def test_fix_tests_stops_paying_when_nothing_new_comes_and_lands_nothing(project):
    engine = scripted(project, MockProvider().on("*", "Tried.", files={"a.txt": "no use"}, usd=1))
    done = await engine.run("fix-tests", {"test": ["false"], "rounds": 5})
    assert (done.output.status, done.spent.usd, project.git("status", "--porcelain")) == ("still_failing", 2, "")


async def test_best_of_lands_the_judges_choice_among_those_that_pass(project):
    verdicts = iter([{"winner": 2}, {"winner": 3, "reason": "Plainer."}])

    def judge(request):
        assert ("+good one" in request.prompt, "+good three" in request.prompt, "+bad" in request.prompt) == (
            True,
            True,
            False,
        )
        return next(verdicts)

    provider = MockProvider().on("judge", judge)
    for number, text in enumerate(["good one", "bad", "good three"], 1):
        provider.on(f"attempt:{number}", "Done.", files={"a.txt": text})
    done = await scripted(project, provider).run("best-of", {"task": "Improve it.", "test": "grep good a.txt"})
    assert (done.output.winner, done.output.passed, project.read("a.txt")) == (3, [1, 3], "good three")


async def test_audit_and_fix_lands_the_fixes_that_are_upheld_in_scope_and_green(project):
    project.write({f"{name}.py": "bug\n" for name in ("good", "breaks", "strays", "imagined")})
    votes = {"imagined": iter([True, False, False]), "good": iter([False, True, True])}

    def find(request):
        return [{"file": request.key.removeprefix("review:"), "line": 1, "claim": "A bug.", "evidence": "bug"}]

    def refute(request):
        return {"real": next(votes.get(request.key.split(":")[1].removesuffix(".py"), iter([True])))}

    provider = MockProvider().on("review:*", find).on("refute:*", refute)
    provider.on("fix:good.py", "Fixed.", files={"good.py": "fine\n"}).on(
        "fix:breaks.py", "Fixed.", files={"breaks.py": "worse\n"}
    )
    provider.on("fix:strays.py", "Fixed.", files={"strays.py": "fine\n", "a.txt": ""})
    engine = scripted(project, provider)
    waiting = await engine.run("audit-and-fix", {"test": "! grep worse *.py", "paths": ["*.py"]})
    assert waiting.pending[0].question == "Fix the bugs found in 3 file(s)"
    done = await engine.answer(waiting.run_id, "h1", YES)
    assert (done.output.fixed, done.output.audit.refuted) == (["good.py"], 1)
    assert done.output.not_fixed == {"breaks.py": "the tests fail with it", "strays.py": "the fix changed other files"}
    assert [project.read(f"{name}.py") for name in ("good", "breaks", "strays")] == ["fine\n", "bug\n", "bug\n"]
