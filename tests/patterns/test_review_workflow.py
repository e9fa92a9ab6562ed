from dataclasses import replace

import pytest

from weft_engine import StepError
from weft_engine.service.replies import reply_for
from weft_engine.testing import WorkflowFailed, mock, run_workflow


def finding(file, claim):
    return {"file": file, "line": 1, "claim": claim, "evidence": "quoted"}


def fail(request):
    raise StepError("scripted failure")


def changed(**statuses):
    files = [{"path": path, "status": status} for status, paths in statuses.items() for path in paths.split()]
    diff = {"patch": "a.py\n@@ -1 +1 @@\n-old\n+new\n", "stats": {"files": 1, "insertions": 1, "deletions": 1}}
    return {"changed_since": {"files": sorted(files, key=lambda file: file["path"]), "base": "abc"}, "diff": diff}


async def test_review_keeps_the_survivors_and_says_what_it_could_not_do():
    def refute(request):
        return fail(request) if "unchecked" in request.prompt else {"real": "imagined" not in request.prompt}

    found = [finding("a.py", claim) for claim in ("real", "imagined", "unchecked", "real")]
    result = await run_workflow(
        "review",
        provider=mock().on("review:a.py", found).on("review:*", fail).on("refute:*", refute),
        git=changed(M="a.py", D="gone.py", A="b.py uv.lock logo.png huge.py"),
        files={"logo.png": b"\x89\0", "huge.py": "#" * 500_000},
    )
    review = result.output
    assert ([f.claim for f in review.findings], [f.claim for f in review.unverified]) == (["real"], ["unchecked"])
    assert (review.refuted, review.reviewed, result.progress.dropped) == (1, ["a.py"], 2)
    assert [skipped.file for skipped in review.not_reviewed] == ["b.py", "gone.py", "huge.py", "logo.png", "uv.lock"]
    assert "-old\n+new" in result.journal.step("review:a.py").prompt
    assert ["Try to refute" in step.prompt for step in result.journal.steps(key="refute:a.py:1:*")] == [True] * 3


async def test_a_review_whose_reviewers_all_fail_is_not_a_clean_one():
    with pytest.raises(WorkflowFailed, match="scripted failure"):
        await run_workflow("review", provider=mock().on("*", fail), git=changed(A="a.py"))


async def test_with_nothing_changed_it_says_so():
    assert "No file has changed" in (await run_workflow("review", git=changed())).report


async def test_when_15_of_18_verifiers_die_the_reply_and_the_report_say_so():
    def refute(request):
        return {"real": True} if "lucky" in request.prompt else fail(request)

    found = [finding("a.py", claim) for claim in ("lucky", *"abcde")]
    provider = mock().on("review:*", found).on("refute:*", refute)
    result = await run_workflow("review", {"refuters": 3}, provider=provider, git=changed(A="a.py"))
    assert (len(result.output.findings), len(result.output.unverified), result.output.refuted) == (1, 5, 0)
    assert "15 of 18 verifiers failed" in result.report
    reply = reply_for(replace(result, output=None), 8192)
    assert "partial: 15 of 22 steps failed" in reply["next"]
    assert "15 of 18 verifiers failed" in " ".join(reply["caveats"])
