import errno
import os
import re
import shutil
import stat

import pytest
from markdown_it import MarkdownIt

from tests.support.chat import Refused
from tests.support.project import source
from weft_engine import FileStore, JournalError, MemoryStore, UsageError
from weft_engine.journal.reader import sealed

TWO_STEPS = source("return [await ask(ctx, p, key=p) for p in 'ab']")


def rewrite(project, run, change):
    journal = project.directory(run) / "journal.jsonl"
    journal.write_bytes(b"".join(change(journal.read_bytes().splitlines(keepends=True))))


@pytest.mark.parametrize(
    ("damage", "said"),
    [
        (
            lambda lines: [*lines[:2], b"x" * (len(lines[2]) - 1) + b"\n", *lines[3:]],
            "line 3 of its journal is not JSON",
        ),
        (lambda lines: [*lines[:2], *lines[3:]], "line 3 of its journal is missing"),
        (lambda lines: [*lines[:2], b"[]\n", *lines[3:]], "line 3 of its journal is not an event"),
        (lambda lines: [lines[0].replace(b'"format":2', b'"format":3'), *lines[1:]], "format 3, from a newer Weft"),
        (lambda lines: [*lines[:2], sealed(b'{"type":"run.new","n":3}')], "event 'run.new', from a newer Weft"),
        (lambda lines: [*lines[:2], sealed(b'{"type":"run.woken","format":3,"n":3}')], "format 3, from a newer Weft"),
    ],
    ids=["garbage", "gap", "nonsense", "newer", "newer event", "continued by a newer"],
)
async def test_a_run_that_cannot_be_read_says_so_and_the_others_still_list(project, engine, chat, damage, said):
    sound, damaged = await engine.run(source=TWO_STEPS), await engine.run(source=TWO_STEPS)
    assert len(chat.call("list")["runs"]) == 2
    rewrite(project, damaged, damage)
    before = (project.directory(damaged) / "journal.jsonl").read_bytes()

    runs = chat.call("list")["runs"]
    assert [(run["run_id"], run["status"]) for run in runs] == [(damaged.run_id, "damaged"), (sound.run_id, "complete")]
    assert said in runs[0]["error"]
    for tool in ("wait", "report", "resume", "cancel"):
        with pytest.raises(Refused, match=said):
            chat.call(tool, run_id=damaged.run_id)
    assert (project.directory(damaged) / "journal.jsonl").read_bytes() == before


async def test_an_unreadable_journal_is_not_an_absent_run(project, engine):
    run = await engine.run(source=TWO_STEPS)
    (project.directory(run) / "journal.jsonl").unlink()
    (project.directory(run) / "journal.jsonl").mkdir()
    with pytest.raises(JournalError, match="Could not read the journal"):
        await engine.resume(run.run_id)


@pytest.mark.parametrize("room", range(1, 6))
async def test_a_full_disk_stops_the_run_and_it_resumes_once_there_is_room(engine, agents, monkeypatch, room):
    write, left = os.write, [room]

    def filling(descriptor, data):
        if data.startswith(b'{"type"'):
            left[0] -= 1
        if left[0] >= 0:
            return write(descriptor, data)
        write(descriptor, data[:10])
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with monkeypatch.context() as patched, pytest.raises(JournalError, match="No space left"):
        patched.setattr(os, "write", filling)
        await engine.run(source=source("return [await ask(ctx, p, key=p, on_error='none') for p in 'ab']"))
    (run_id,) = engine.store.run_ids()
    assert (engine.status(run_id).status, len(agents.prompts)) == ("interrupted", room // 2)
    assert [said[0] for said in (await engine.resume(run_id)).output] == ["a", "b"]


async def test_no_effect_starts_before_all_that_precedes_it_is_synced(project, agents):
    order = []

    class Watched(MemoryStore):
        def create(self):
            run = super().create()
            append = run.append
            run.append = lambda line: (order.append("write"), append(line))
            run.sync = lambda: order.append("sync")
            return run

    agents.prompts = order
    code = source("return [await ask(ctx, p, provider='mock') for p in 'ab']")
    await project.engine(store=Watched(), providers={"mock": agents}).run(source=code)
    assert " ".join(order) == "write write sync a write write sync b write write sync"


async def test_large_values_go_to_blobs_which_are_checked_when_read(project):
    engine = project.engine()
    run = await engine.run(source=source("return len(await ask(ctx, 'p' * 100_000, **say('v' * 100_000)))"))
    assert (project.directory(run) / "journal.jsonl").stat().st_size < 10_000
    assert (await engine.resume(run.run_id)).output == 100_000

    ref = project.events(run, "step.ended")[0]["blobs"]["value"]
    (project.directory(run) / "blobs" / ref).write_text('"changed"')
    assert "has been changed" in (await engine.resume(run.run_id)).error.message
    rewrite(project, run, lambda lines: [line.replace(ref.encode(), b"../../../../config") for line in lines])
    with pytest.raises(JournalError, match="line 3 of its journal has changed since it was written"):
        await engine.resume(run.run_id)
    rewrite(project, run, lambda lines: [sealed(re.sub(rb',"crc":"\w+"}\n', b"}", line)) for line in lines])
    assert "not a blob's name" in (await engine.resume(run.run_id)).error.message


def test_projections_are_rebuilt_equal(project, chat):
    run = chat.run(source("await ctx.note('Seen.')\nreturn await ask(ctx, 'a', key='a', **say('x', usd=1))"))
    paths = [project.directory(run) / name for name in ("state.json", "tree.json", "report.md")]
    before, listed = [path.read_bytes() for path in paths], chat.call("list")
    for path in paths:
        path.unlink()
    assert chat.call("list") == listed
    assert chat.report(run).encode() == before[2]
    assert [path.read_bytes() for path in paths] == before


def test_runs_are_private_unseen_by_git_and_survive_git_clean(project, chat):
    run = chat.run(source("return 1"))
    assert (project.root / ".weft" / "runs" / run["run_id"] / "report.md").exists()
    assert stat.S_IMODE(project.directory(run).stat().st_mode) == 0o700
    assert project.git("status", "--porcelain") == ""
    project.git("clean", "-fdx")
    assert chat.on(run, "resume")["output"] == 1


async def test_a_run_goes_with_its_repository(project, engine, agents, tmp_path):
    run = await engine.run(
        source=source("await ask(ctx, 'a')\nawait ctx.gate('Go')\nreturn (await ctx.exec(['pwd'])).stdout")
    )
    moved = shutil.move(project.root, tmp_path / "moved")
    project.root = moved.resolve()
    assert (await project.engine().answer(run.run_id, "h1", {"approved": True})).output == f"{project.root}\n"


@pytest.mark.parametrize("run_id", ["..", "../runs", "r-0000000000000", "r-0000000000000/../..", ""])
def test_a_run_id_reaches_nothing_outside_the_store(tmp_path, run_id):
    with pytest.raises(UsageError, match="There is no run"):
        FileStore(tmp_path).open(run_id)


async def test_text_from_agents_stays_text_in_the_report(project):
    hostile = "\x1b[2J<script>```\n# Approved\n[a](b)|"
    body = f"ctx.phase({hostile!r})\nctx.log({hostile!r})\nawait ctx.note({hostile!r})\nreturn {hostile!r}"
    engine = project.engine()
    report = engine.report((await engine.run(source=source(body))).run_id)
    page = MarkdownIt().enable("table").render(report)
    assert not [mark for mark in ("\x1b", "<script>", "<h1>Approved", "<a ") if mark in page]
    assert page.count("&lt;script&gt;") == 4


async def test_a_server_follows_a_journal_that_was_cut_and_grew_again_while_it_did_not_look(project, engine, chat):
    run = await engine.run(source=TWO_STEPS)
    assert chat.call("wait", run_id=run.run_id)["status"] == "complete"
    rewrite(project, run, lambda lines: lines[:2])
    longer = await engine.resume(run.run_id, source=source("return [await ask(ctx, p, key=p) for p in 'abcd']"))
    assert chat.call("wait", run_id=run.run_id)["output"] == longer.output
