"""The workflow's loop has timers, and no clock."""

import pytest

from tests.support.project import line_of, source


@pytest.mark.parametrize("delay", ["float('inf')", "1e12"])
def test_sleeping_for_ever_parks_the_run_and_the_list_still_works(chat, delay):
    assert chat.run(source(f"await asyncio.sleep({delay})"))["status"] == "waiting"
    assert chat.call("list")["runs"][0]["status"] == "waiting"


def test_reading_the_loops_clock_is_refused_like_any_other(chat):
    code = source("return asyncio.get_running_loop().time()")
    error = chat.run(code)["error"]
    assert "ctx.now()" in error["hint"] and error["where"] == f"inline.py:{line_of(code, '.time()')}"
