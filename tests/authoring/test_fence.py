import pytest

from tests.support.project import line_of, source
from weft_engine import UsageError


@pytest.mark.parametrize(
    ("imports", "use", "advice"),
    [
        (
            "from datetime import datetime",
            "datetime.now()",
            "datetime.now() differs on every replay. Use `await ctx.now()`.",
        ),
        ("import datetime as dt", "dt.date.today()", "ctx.now()"),
        ("import time", "time.time()", "ctx.now()"),
        ("import time", "time.sleep(1)", "ctx.sleep("),
        ("from random import choice", "choice([1])", "ctx.random()"),
        ("import uuid", "uuid.uuid4()", "ctx.uuid()"),
        ("import urllib.request", "urllib.request.urlopen(url)", "ctx.fetch("),
        ("import os", "os.environ['HOME']", "ctx.env.get("),
        ("", "open('README.md')", "ctx.fs.read("),
        ("from pathlib import Path", "Path('README.md').read_text()", "ctx.fs.read("),
        ("import subprocess", "subprocess.run(['true'])", "ctx.exec("),
        ("", "await asyncio.to_thread(print)", "ctx.parallel("),
        ("", "import numpy", "not among the modules"),
        ("", "ctx.gate('Push')", "never awaited"),
        ("async def push(ctx): pass", "push(ctx)  # here", "never awaited"),
    ],
)
async def test_what_cannot_replay_is_refused_before_the_run_starts(engine, imports, use, advice):
    code = source(f"await ask(ctx, 'paid')\n{use}", before=imports)
    with pytest.raises(UsageError) as refusal:
        await engine.run(source=code)
    assert any(
        line.startswith(f"inline.py:{line_of(code, use)}: ") and advice in line
        for line in str(refusal.value).splitlines()
    )
    assert engine.store.run_ids() == []


async def test_helpers_are_fenced_too(project, engine):
    project.workflow("_clock", "import time\n")
    project.workflow("timed", source("pass", before="from ._clock import time"))
    with pytest.raises(UsageError, match=r"_clock\.py:1: time "):
        await engine.run("timed")


@pytest.mark.parametrize(
    ("use", "advice"),
    [
        ("getattr(datetime.datetime, 'n' + 'ow')()", "ctx.now()"),
        ("(await ctx.now()).now()", "ctx.now()"),
        ("[datetime.date][0].today()", "ctx.now()"),
        ("operator.methodcaller('today')(datetime.date)", "ctx.now()"),
        ("getattr(uuid, 'uuid' + '4')()", "ctx.uuid()"),
        ("__import__('ran' + 'dom')", "ctx.random()"),
        ("getattr(uuid, 'o' + 's')", "ctx.env.get"),
        ("(pathlib.Path('a') / 'b').write_text('x')", "ctx.fs.read("),
        ("globals()['__builtins__']['op' + 'en']('README.md')", "ctx.fs.read("),
        ("asyncio.get_running_loop().run_in_executor(None, print)", "ctx.exec("),
    ],
)
async def test_the_same_things_fail_at_run_time_under_computed_names(engine, use, advice):
    code = source(use, before="import datetime, operator, pathlib, uuid")
    error = (await engine.run(source=code)).error
    assert advice in f"{error.message} {error.hint}"
    assert error.where == f"inline.py:{line_of(code, use)}"


async def test_ordinary_pure_python_just_works(project):
    before = """
        import collections.abc, enum, itertools, json, re, textwrap, typing, urllib.parse
        from collections import Counter, namedtuple
        from dataclasses import dataclass, field, replace
        from datetime import datetime, timedelta
        from functools import cache
        from pathlib import Path, PurePosixPath
        from typing import *
        from uuid import UUID

        class Kind(enum.Enum):
            open = "open"

        @dataclass(frozen=True)
        class Job:
            kind: Kind
            due: "datetime | None" = None
            tags: list[str] = field(default_factory=list)

            def now(self):
                return "a method of my own"

        class Mine(Job):
            def now(self):
                return super().now().upper()

        class Row(TypedDict):
            path: Path

        Pair = namedtuple("Pair", "a b")
    """
    body = """
        print("to the log")
        time, random = 1, 2
        job = await ctx.agent("a", schema=Job, **say({"kind": "open"}))
        match job.kind:
            case Kind.open:
                pass
        day = datetime.strptime("2020-02-28", "%Y-%m-%d") + timedelta(days=1)
        return [
            f"{day:%d}", day.replace(year=2024).strftime("%Y"), Mine(Kind.open).now(), "a".replace("a", "b"),
            str(PurePosixPath("a/b.py").with_suffix(".md")), (Path("a") / "b").name, Pair(time, random).b,
            re.sub("a", "b", json.dumps(Counter("aa"))), urllib.parse.quote("a b"), len(UUID(await ctx.uuid()).hex),
            isinstance(await ctx.now(), datetime), await asyncio.wait_for(asyncio.sleep(0.001, "slept"), 60),
        ]
    """
    result = await project.engine().run(source="from __future__ import annotations\n" + source(body, before=before))
    assert result.output == [
        "29",
        "2024",
        "A METHOD OF MY OWN",
        "b",
        "a/b.md",
        "b",
        2,
        '{"b": 2}',
        "a%20b",
        32,
        True,
        "slept",
    ]


@pytest.mark.parametrize(
    "use",
    [
        "if ctx.gate('Push'): pass",
        "x = ctx.fs.read('README.md').content",
        "await ask(ctx, f'About {ctx.uuid()}')",
        "for lane in ctx.parallel([1], str): pass",
        "phase = ctx.phase('A'); phase.gate('Push'); await ctx.exec(['touch', 'ran'])",
        "unused = ctx.now()",
        "return [ctx.now()]",
    ],
)
async def test_a_forgotten_await_is_an_error_that_says_so(project, engine, agents, use):
    code = source(use)
    error = (await engine.run(source=code)).error
    assert f"inline.py:{line_of(code, use)}: " in error.message
    assert "never awaited" in error.message
    assert (agents.prompts, project.read("ran")) == ([], None)


async def test_a_traceback_has_the_authors_lines_and_no_others(engine):
    before = "async def lane(n):\n    return 1 / n"
    code = source("return ctx.all(await ctx.parallel([1, 0], lane))", before=before)
    error = (await engine.run(source=code)).error
    assert (error.message, error.where) == (
        "ZeroDivisionError: division by zero",
        f"inline.py:{line_of(code, '1 / n')}",
    )
    assert error.traceback.splitlines() == [
        f"inline.py:{line_of(code, 'ctx.all')} in main: return ctx.all(await ctx.parallel([1, 0], lane))",
        f"inline.py:{line_of(code, '1 / n')} in lane: return 1 / n",
    ]
