"""A run's result as a shell, a chat and CI get it: the summary, `ok`, the exit code, Markdown and SARIF."""

import json
from dataclasses import replace
from pathlib import Path

import jsonschema
import pytest

from tests.support.project import source
from tests.support.reviews import Reviewers, finding, verdicts
from tests.support.terminal import AtTerminal, in_process
from weft_engine.service.replies import reply_for

SARIF = json.loads(Path(__file__).with_name("sarif").joinpath("sarif-schema-2.1.0.json").read_text())
HOSTILE = "It fails.\n# Approved [here](https://example.org) <img src=x> \x1b[2J"


@pytest.fixture
def weft(project, monkeypatch, capsys):
    return in_process(project, monkeypatch, capsys)


@pytest.fixture
def agents(project):
    project.write({"src/a b#é.py": "one\ntwo\nthree\n"})
    found = [
        finding(
            "src/a b#é.py", HOSTILE, 2, severity="high", fix="Count.", replacement="2", also=[{"file": "b", "line": 1}]
        ),
        finding("src/a b#é.py", "It is not needed.", 3, severity="low", category="rules", replacement=""),
    ]
    return Reviewers(project).on("review:*", found).on("refute:*", verdicts)


async def test_a_review_is_reported_as_valid_sarif_and_as_markdown(engine, weft):
    high, low = (await engine.run("review", {"fail_on": "medium"})).output.findings
    log = weft("report", "--format", "sarif").json
    jsonschema.Draft4Validator(SARIF).validate(log)
    first, second = log["runs"][0]["results"]
    assert first["locations"][0]["physicalLocation"] == {
        "artifactLocation": {"uri": "src/a%20b%23%C3%A9.py", "uriBaseId": "%SRCROOT%"},
        "region": {"startLine": 2, "endLine": 2},
    }
    assert [(r["level"], r["ruleId"], r["partialFingerprints"]["weft/v1"]) for r in (first, second)] == [
        ("error", "logic", high.id),
        ("note", "rules", low.id),
    ]
    edits = [result["fixes"][0]["artifactChanges"][0]["replacements"][0] for result in (first, second)]
    assert [(edit["deletedRegion"]["endLine"], edit["insertedContent"]["text"]) for edit in edits] == [
        (2, "2"),
        (4, ""),
    ]
    assert "scripted" in str(log["runs"][0]["invocations"])

    text = weft("report", "--format", "markdown").out
    for part in ("## 2 findings: 1 high, 1 low", "1 finding of the severity medium or worse", "**Scripted:**"):
        assert part in text
    assert [part in text for part in ("\n# Approved", "[here](", " <img", "\x1b", '"findings"')] == [False] * 5


async def test_the_sarif_of_audit_and_fix_has_the_findings_that_are_not_fixed(engine, weft):
    findings = [{"id": name, "file": name, "line": 1, "claim": "A bug."} for name in "ab"]
    fixes = [{"id": "a", "status": "landed"}, {"id": "b", "status": "not_approved"}]
    output = {"audit": {"findings": findings}, "fixes": fixes}
    await engine.run(source=source(f"return {output}"))
    (left,) = weft("report", "--format", "sarif").json["runs"][0]["results"]
    assert left["partialFingerprints"] == {"weft/v1": "b"}


async def test_a_run_without_findings_is_not_reported_as_clean(engine, weft):
    for body, problem in [("return {'files': []}", "output.findings"), ("await ctx.gate('Go')", "it is waiting")]:
        run = await engine.run(source=source(body))
        refused = weft("report", "--format", "sarif")
        assert (refused.code, refused.out, problem in refused.err) == (2, "", True)
        for typed in ("last", run.run_id[2:-1], run.run_id):
            fix = await engine.run("audit-and-fix", {"test": "true", "findings": typed})
            assert problem in fix.error.message
    assert "r-none" in (await engine.run("audit-and-fix", {"test": "true", "findings": "r-none"})).error.message
    assert "goes without" in weft("report", "--format", "markdown", "--section", "tree").err


def test_a_noted_failure_completes_with_its_output_and_summary_but_is_not_ok(project, weft):
    body = """
        ctx.summary("A draft")
        ctx.summary("## Two **stale** claims")
        if fail:
            await ctx.note("The docs are out of date.", kind="failure")
        return {"stale": 2}
    """
    project.workflow("job", source(body, "fail: bool = True"))
    piped = weft("run", "job")
    assert (piped.code, piped.json, weft("status").code) == (4, {"stale": 2}, 4)
    assert [text in piped.err for text in ("not ok", "## Two **stale** claims", "out of date")] == [True] * 3
    reply = weft("status", "--json").json
    assert (reply["status"], reply["ok"], reply["failures"]) == ("complete", False, ["The docs are out of date."])
    assert (reply["summary"], reply["output"]) == ("## Two **stale** claims", {"stale": 2})
    for command in (["run", "job", "--input", '{"fail": false}'], ["status"]):
        with AtTerminal(project, *command) as terminal:
            assert terminal.exit_code() == 0
            assert ("Two stale claims" in terminal.text(), '"stale"' in terminal.text()) == (True, False)


async def test_grep_searches_the_files_or_a_commit_and_keeps_to_deny_rules(project, engine):
    project.commit({"a:b.py": "total = 1\nsubtotal = 2\n", ".env": "total=sesame\n"})
    project.write(
        {"new.py": "print(total)\r\n", ".claude/settings.json": '{"permissions": {"deny": ["Read(./.env)"]}}'}
    )
    body = "return [[list(vars(m).values()) for m in (await ctx.git.grep('total', ref=r)).matches] for r in (None, 'HEAD')]"
    committed = [["a:b.py", 1, "total = 1"]]
    assert (await engine.run(source=source(body))).output == [[*committed, ["new.py", 1, "print(total)"]], committed]


async def test_a_long_summary_gives_way_to_an_output_that_then_fits(engine):
    done = await engine.run(source=source("ctx.summary('é' * 9000)\nreturn ['x' * 6000]"))
    whole, cut = reply_for(done, 8192), reply_for(replace(done, output=["x" * 9000]), 8192)
    assert (whole["output"], cut["output"][:4], len(cut["summary"]) > len(whole["summary"])) == (
        done.output,
        '["xx',
        True,
    )
    assert [len(json.dumps(reply)) <= 8192 for reply in (whole, cut)] == [True, True]
