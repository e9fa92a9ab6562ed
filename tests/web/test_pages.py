"""What the server draws, which needs no browser to check."""

import html
import re

import pytest


def text_of(markup):
    return html.unescape(re.sub(r"<[^>]*>", "", markup))


@pytest.mark.parametrize(
    ("path", "said"),
    [
        ("/", "Nothing is waiting"),
        ("/runs", "No runs yet"),
        ("/workflows/review", "No runs in the last 30 days"),
        ("/tasks", "No tasks yet"),
        ("/schedules", "No schedules"),
    ],
)
def test_an_empty_page_says_so_and_names_no_other_server(ui, path, said):
    page = ui.html(path)
    assert said in page
    assert not re.search(r'(?:href|src)="(?:\w+:)?//', page)


def test_the_queue_is_paged_and_shows_what_a_deadline_would_answer(ui):
    terms = "timeout='1h', on_timeout=Default(7)"
    ui.record(f"await ctx.parallel(range(12), lambda n: ctx.human.ask(f'Question {{n}}', schema=int, {terms}))")
    second = text_of(ui.html("/?page=2"))
    assert re.findall(r"Question (\d+)", second) == ["10", "11"]
    assert "If nobody answers in time: value=7" in second


def test_a_request_comes_with_the_size_of_its_patches_and_its_runs_caveats(ui):
    body = """
        fixes = [await edit(ctx, name, {name: "x\\n"}) for name in "ab"]
        await ctx.note("The tests were not run.", kind="risk")
        await ctx.gate("Land", patch=fixes)
    """
    run = ui.record(body)
    for path in ("/", f"/runs/{run}"):
        shown = text_of(ui.html(path))
        assert (shown.count("2 patches in 2 files, +2 -0"), shown.count("The tests were not run.")) == (1, 1)
        assert shown.count("scripted agents") == 1
    assert re.search(r"Steps\s*3\s", shown)  # as in replies and reports, a note is not counted


def test_steps_are_paged_and_an_address_opens_the_page_of_its_step(ui):
    run = ui.record("await ctx.parallel(range(250), lambda n: ask(ctx, f'Say {n}', key=f's{n}', **say('ok')))")

    def shown(query):
        return re.findall(r"<span[^>]*>(s\d+)\b", ui.html(f"/runs/{run}?{query}"))

    for tab in ("steps", "timeline"):
        pages = [shown(f"tab={tab}&page={page}") for page in (1, 2, 3)]
        assert (list(map(len, pages)), len({name for page in pages for name in page})) == ([100, 100, 50], 250)
    assert "s249" in shown("step=s249")
    assert shown("page=99") == shown("page=3")
    assert shown("q=S24")[:2] == ["s24", "s240"]


def test_a_childs_steps_stand_under_it(ui):
    child = "@workflow\nasync def child(ctx: Ctx):\n    await ctx.now(key='a')\n    await ctx.now(key='b')"
    run = ui.record("await ctx.parallel(['x', 'y'], lambda key: ctx.workflow(child(), key=key))", before=child)
    rows = re.findall(r'depth-(\d).*?class="name">([\w/]+)', ui.html(f"/runs/{run}"), re.S)
    assert rows == [("0", "x"), ("1", "x/a"), ("1", "x/b"), ("0", "y"), ("1", "y/a"), ("1", "y/b")]


def test_the_timeline_shows_parallel_work_waits_and_what_was_replayed(ui):
    body = """
        await ctx.parallel(list("abc"), lambda key: ask(ctx, key, key=key, **say("ok", delay="100ms")))
        await ctx.gate("Push", key="gate")
    """
    run = ui.record(body)
    assert "replayed ·" not in ui.html(f"/runs/{run}?tab=timeline")
    ui.engine(lambda engine: engine.resume(run, rerun=["b"]))
    page = ui.html(f"/runs/{run}?tab=timeline")
    lanes = re.findall(r"<span>(\w+)</span><small>(replayed)?.*?<title>(\w+)", page, re.S)
    assert lanes == [
        ("a", "replayed", "worked"),
        ("c", "replayed", "worked"),
        ("gate", "", "waited"),
        ("b", "", "worked"),
    ]
    assert "kept 2, ran 1" in text_of(page)
    assert ("up to 2," in page, 'class="resume"' in page) == (True, True)


def test_a_long_patch_comes_in_parts_that_leave_out_no_line(ui):
    files = "{'big.py': ''.join(f'x = {n}\\n' for n in range(2600)), **{f'f{n}.txt': f'{n}\\n' for n in range(60)}}"
    run = ui.record(f"await ctx.discard([await edit(ctx, 'fix', {files})])")
    address, lines, parts = f"/runs/{run}?tab=changes", [], 0
    while address:
        part, parts = ui.html(address), parts + 1
        lines += map(text_of, re.findall(r'<tr class="ins"><td></td><td>\d+</td><td>(.*?)</td>', part))
        address = next(iter(re.findall(r'data-more="(.*?)"', part)), None)
    assert (lines, parts) == ([f"x = {n}" for n in range(2600)] + sorted(map(str, range(60)), key=lambda n: n + "."), 3)


def test_a_diff_hides_nothing_that_it_changes(ui):
    ui.project.commit({"a.py": "-- a\nsame\n", "old name.txt": "kept\n" * 9, "picture.bin": b"\0\1"})
    (ui.project.root / "link").symlink_to("a.py")
    ui.project.git("add", "link")
    files = {
        "a.py": "++ b\nsame\r\nok = '\u202e'",
        "old name.txt": None,
        "né w.txt": "kept\n" * 9,
        "picture.bin": "\0\2",
        "link": None,
    }
    run = ui.record(f"await ctx.discard([await edit(ctx, 'fix', {files!r})])")
    shown = text_of(ui.html(f"/runs/{run}?tab=changes"))
    for part in (
        "-- a",
        "++ b",
        "same␍",
        "\\u202e",
        "No newline",
        "old name.txt → né w.txt",
        "Binary files",
        "mode 120000",
    ):
        assert part in shown


def test_a_long_report_is_paged_and_its_code_stays_code(ui):
    run = ui.record("for n in range(150):\n    ctx.log(f'# {n} ' + 'x' * 500)")
    second = ui.html(f"/runs/{run}?tab=report&page=2")
    assert ("# 149 x" in second, "<h1>149" in second, "# 0 x" in second) == (True, False, False)


def test_a_childs_page_does_not_make_up_its_input_or_its_ceiling(ui):
    child = "@workflow\nasync def child(ctx: Ctx, word: str): ..."
    body = "await ctx.workflow(child(word='one'), key='x', budget='$2')\nawait ctx.workflow(child(word='two'))"
    run = ui.record(body, before=child)
    keyed, keyless = (f"/runs/{run}.c{event['n']}" for event in ui.events(run, "step.started"))
    assert not re.findall(r"None was given|of \$25", ui.html(keyed))
    assert not {"input", "budget"} & ui.get(f"/api{keyed}").keys()
    assert ui.get(f"/api{keyless}")["input"] == {"word": "two"}


def test_totals_count_once_what_a_fork_inherited(ui):
    body = "for key in 'ab':\n    await ask(ctx, key, key=key, **say('ok', usd=1, tokens=5))"
    run = ui.record(body, name="job")
    fork = ui.engine(lambda engine: engine.resume(run, rerun=["b"], fork=True))
    ui.engine(lambda engine: engine.resume(fork.run_id, rerun=["b"], fork=True))
    stats = ui.get("/api/workflows/job/stats")
    assert (stats["usd"], stats["tokens"], stats["days"][-1]["usd"]) == (4, 20, 4)
    assert "which spent $4.00 and 20 tokens" in ui.html("/runs")
    listed = {each["run_id"]: each for each in ui.get("/api/runs")["runs"]}
    assert listed[fork.run_id]["started_at"] >= listed[run]["ended_at"]
