import os
import subprocess
import sys

import pytest

from tests.support.fork_server import forked
from tests.support.project import source
from tests.support.terminal import WEFT, in_process
from weft_engine.errors import UsageError
from weft_engine.git.discovery import locate
from weft_engine.service.run_ids import full_id

HOSTILE = "[red]x[/red] :smile: \x1b[2J"


@pytest.fixture
def weft(project, monkeypatch, capsys):
    return in_process(project, monkeypatch, capsys)


def test_a_run_from_flags_through_a_gate_and_a_signal(project, weft, monkeypatch):
    body = """
        gate = await ctx.gate("Ship", risk="irreversible")
        return [code, n, budget, gate.answered_by, await ctx.signal("go", int)]
    """
    project.write({"deep/er/ship.py": source(body, "code: str, n: int, budget: int")})
    monkeypatch.chdir(project.root / "deep")
    started = weft("run", "er/ship.py", "--code", "007", "--input", '{"n": 2}', "--json", "--", "--budget", "3")
    run, request = started.json["run_id"], started.json["pending"][0]
    assert (started.code, started.json["next"]) == (3, f"Answer: weft answer {run} h1")
    assert "Ship" in weft("ls", "--status", "open").out
    assert "no terminal" in weft("answer", "last").err

    refused = weft("answer", run[:8], '{"approved": true}')
    assert (refused.code, f"--confirm {request['confirm']}" in refused.err) == (2, True)
    assert weft("answer", run[2:8], "h1", '{"approved": true}', "--confirm", request["confirm"]).code == 3
    ended = weft("signal", "last", "go", "-7")
    assert (ended.code, ended.json) == (0, ["007", 2, 3, "person", -7])


def test_a_failure_is_explained_previewed_forked_and_compared(project, weft):
    first = f"await ask(ctx, 'Look', key='look', **say({HOSTILE!r}, usd=2))\n"
    project.workflow("job", source(first + f"raise ValueError({HOSTILE!r})"))
    failed = weft("run", "job")
    run = weft("ls", "--json").json["runs"][0]["run_id"]
    assert (failed.code, failed.out, f"weft resume {run}" in failed.err) == (1, "", True)
    explained, status = weft("explain", "last", "look").out, weft("status")
    assert all(said in explained for said in ("Look", "mock", "$2.00"))
    assert (status.code, "✓ look" in status.out) == (1, True)
    for text in (failed.err, explained, status.out, weft("report").out):
        assert "[red]x[/red] :smile: \\u001b[2J" in text
        assert "\x1b" not in text

    project.workflow("job", source(first + "return await ask(ctx, 'More', key='more', **say('fine'))"))
    preview = weft("replay", "last", "--dry", "--json").json
    assert (preview["reused"], [item["step"] for item in preview["rerun"]]) == (["look"], ["more"])
    forked = weft("resume", "last", "--fork")
    assert (forked.code, forked.out, "$2.00" in forked.err) == (0, "fine\n", True)
    compared = weft("diff", run, "last", "--json").json
    assert (compared["same"], compared["added"], compared["before"]["status"]) == (["look"], ["more"], "failed")
    assert '@@ the run: output\n-null\n+"fine"' in weft("diff", run).out


def test_a_detached_run_goes_on_until_it_is_cancelled(project, weft):
    project.workflow("slow", source("await ask(ctx, 'Think', **say('', delay='1h'))"))
    started = weft("run", "slow", "--detach")
    assert (started.code, weft("status", started.out.strip(), "--json").json["status"]) == (0, "running")
    cancelled = weft("cancel", "last", "--json")
    assert (cancelled.code, cancelled.json["status"]) == (0, "cancelled")


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["lss"], "ls"),
        (["ls", "--limit", "many"], "weft ls --help"),
        (["status"], "`weft ls` shows"),
        (["report", "../../x"], "There is no run"),
        (["run", "../outside.py"], "There is no workflow file"),
        (["run", "review", "--bsae", "x"], 'Did you mean "--base"?'),
        (["run", "review", "--input", "{base"], "--input is not JSON"),
        (["run", "review", "--watch", "--detach"], "not both"),
        (["run", "review", "--base", "-what does it do", "stray"], '"stray" has no flag'),
        (["replay", "last"], "--dry"),
    ],
)
def test_a_bad_call_says_what_to_change(project, weft, arguments, said):
    (project.root.parent / "outside.py").write_text(source("return 1"))
    done = weft(*arguments)
    assert (done.code, done.out, said in done.err) == (2, "", True)


def test_a_prefix_must_fit_one_run_and_last_has_begun(project):
    places = locate(project.root)
    for name, journal in (("r-1000000000001", "{}"), ("r-1000000000012", "{}"), ("r-2000000000000", "")):
        (places.runs / name).mkdir(parents=True)
        (places.runs / name / "journal.jsonl").write_text(journal)
    assert (full_id(places, "last.c3"), full_id(places, "100000000000")) == ("r-1000000000012.c3", "r-1000000000001")
    with pytest.raises(UsageError, match="several runs"):
        full_id(places, "r-1")


@pytest.mark.parametrize("command", ["--help", "ls"])
def test_starting_imports_no_sdk_and_runs_no_workflow(project, command):
    project.workflow("planted", "open('ran', 'w')\n" + source("return 1"))
    argv = [sys.executable, "-X", "importtime", WEFT, command]
    done = subprocess.run(argv, cwd=project.root, capture_output=True, text=True, check=True, timeout=60)
    imported = {line.rpartition("|")[2].strip().partition(".")[0] for line in done.stderr.splitlines()}
    assert "cyclopts" in imported
    assert not imported & {"mcp", "mcp_types", "claude_agent_sdk", "openai", "openai_codex", "anthropic"}
    assert ("\x1b" in done.stdout, project.read("ran")) == (False, None)


def test_a_closed_pipe_is_no_error_to_report(project):
    reading, writing = os.pipe()
    os.close(reading)
    done = subprocess.run([WEFT, "ls"], cwd=project.root, stdout=writing, stderr=subprocess.PIPE, timeout=60)
    os.close(writing)
    assert (done.returncode, done.stderr) == (141, b"")


def test_completion_knows_the_commands_and_their_flags(weft):
    script = weft("completion", "bash").out
    assert "--retry-failed" in script
    subprocess.run(["bash", "-n"], input=script, text=True, check=True, timeout=60)


def test_flags_and_their_help_see_through_aliases_and_named_marks(project, weft):
    text = """
from typing import Annotated
from pydantic import Field
from weft_engine import workflow

Ticket = str
FEW = Field(le=3)


@workflow
async def close(ctx, ticket: Ticket, tries: Annotated[int, FEW] = 1):
    return [ticket, tries]
"""
    project.write({".weft/workflows/close.py": text})
    assert "--ticket  str  (required)\n  --tries   int = 1" in weft("run", "close", "--help").out
    assert weft("run", "close", "--ticket", "7", "--tries", "2").json == ["7", 2]
    assert "close takes: ticket: str, tries: int = 1." in weft("run", "close", "--ticket", "7", "--tries", "4").err
    assert "Name two" in weft("diff", "last").err


def test_input_from_a_file_with_a_byte_order_mark(project):
    project.workflow("echo", source("return word", "word: str"))
    saved = '{"word": "é"}\r\n'.encode("utf-8-sig")
    done = subprocess.run(
        [forked("weft"), "run", "echo", "--input", "-"], input=saved, cwd=project.root, capture_output=True
    )
    assert done.stdout.decode() == "é\n"


def test_bash_completes_run_ids_and_workflow_names(project, weft):
    project.workflow("triage", source("pass"))
    project.workflow("tr$(odd)", source("pass"))
    run_id = weft("run", "triage", "--json").json["run_id"]
    script = weft("completion", "bash").out
    for words, offered in (("run tr", "triage"), ("status r-", run_id)):
        press_tab = (
            f'COMP_WORDS=(weft {words}); COMP_CWORD=2; COMP_LINE="weft {words}"; _weft; echo "${{COMPREPLY[@]}}"'
        )
        done = subprocess.run(["bash"], input=f"{script}\n{press_tab}", text=True, capture_output=True, timeout=60)
        assert done.stdout.split() == [offered]


def test_a_budget_whose_dollar_the_shell_took_says_so(weft):
    refused = weft("run", "review", "--budget", "500k,")
    assert (refused.code, "Without single quotes" in refused.err) == (2, True)


def test_a_deleted_directory_is_named(project, weft, monkeypatch):
    (gone := project.root / "gone").mkdir()
    monkeypatch.chdir(gone)
    gone.rmdir()
    assert "directory has been deleted" in weft("ls").err


def test_caveats_and_what_a_resume_kept_are_printed(project, weft):
    project.workflow("risky", source(f"await ctx.now()\nawait ctx.note({HOSTILE!r}, kind='risk')"))
    assert "[red]x[/red] :smile: \\u001b[2J" in weft("run", "risky").err
    assert "1 kept and 0 run since the resume" in weft("resume", "last").err


def test_some_files_are_approved_and_then_undone(project, weft):
    body = """
        fix = await edit(ctx, "fix", {"a.txt": "a", "b.txt": "b", "c.txt": "c"})
        await ctx.gate("Land the fix", patch=fix)
        await ctx.integrate(fix)
    """
    project.workflow("mend", source(body))
    weft("run", "mend")
    assert weft("answer", "last", "--files", "a.txt", "c.txt").code == 0
    assert [project.read(name) for name in ("a.txt", "b.txt", "c.txt")] == ["a", None, "c"]
    undone = weft("undo", "last", "fix")
    assert (undone.code, "undid fix, in a.txt, c.txt" in undone.out, project.read("a.txt")) == (0, True, None)
    assert weft("undo", "last").code == 2
