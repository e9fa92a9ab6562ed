from weft_engine import Config, MockProvider, StepError


def finding(file, claim):
    return {"file": file, "line": 1, "claim": claim, "evidence": "quoted"}


def fail(request):
    raise StepError("scripted failure")


def reviewing(project, provider):
    return project.engine(providers={"mock": provider}, config=Config(provider="mock"))


async def test_review_keeps_the_survivors_and_says_what_it_could_not_do(project):
    project.commit({"a.py": "old\n", "gone.py": "x\n"})
    (project.root / "gone.py").unlink()
    project.write({"a.py": "new\n", "b.py": "x\n", "uv.lock": "x", "logo.png": b"\x89\0", "huge.py": "#" * 500_000})
    prompts = {}

    def find(request):
        prompts[request.key] = request.prompt
        return [finding("a.py", claim) for claim in ("real", "imagined", "unchecked", "real")]

    def refute(request):
        return fail(request) if "unchecked" in request.prompt else {"real": "imagined" not in request.prompt}

    provider = MockProvider().on("review:a.py", find).on("review:*", fail).on("refute:*", refute)
    result = await reviewing(project, provider).run("review")

    review = result.output
    assert ([f.claim for f in review.findings], [f.claim for f in review.unverified]) == (["real"], ["unchecked"])
    assert (review.refuted, review.reviewed, result.progress.dropped) == (1, ["a.py"], 2)
    assert [skipped.file for skipped in review.not_reviewed] == ["b.py", "gone.py", "huge.py", "logo.png", "uv.lock"]
    assert "-old\n+new" in prompts["review:a.py"]


async def test_a_review_whose_reviewers_all_fail_is_not_a_clean_one(project):
    project.write({"a.py": "x\n"})
    assert (await reviewing(project, MockProvider().on("*", fail)).run("review")).status == "failed"


async def test_with_nothing_changed_it_says_so(project):
    engine = reviewing(project, MockProvider())
    assert "No file has changed" in engine.report((await engine.run("review")).run_id)
