"""A journal that is cut or damaged reads as a state that the run really had, or is reported."""

import asyncio
from contextlib import suppress
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.project import source
from weft_engine import Engine, FileStore, JournalError
from weft_engine.journal.reader import Reader
from weft_engine.reports.status import result_of

BODY = """
await ctx.parallel(list("abc"), lambda item: ask(ctx, item, key=item, **say(item, usd=1)))
await ctx.workflow(child())
ctx.log("Halfway")
return (await ctx.gate("Go on")).approved
"""
CHILD = "@workflow\nasync def child(ctx): return await ask(ctx, 'x' * 40_000, **say('é'))"


class Sample:
    def __init__(self, directory):
        self.store = FileStore(directory / "runs")
        self.run_id = asyncio.run(self._run(Engine(directory, store=self.store)))
        self.path = self.store.open(self.run_id).journal
        self.whole = self.path.read_bytes()
        self.lines = self.whole.splitlines(keepends=True)
        self.history = [self.read(b"".join(self.lines[:count])) for count in range(len(self.lines) + 1)]

    async def _run(self, engine):
        waiting = await engine.run(source=source(BODY, before=CHILD))
        assert (await engine.answer(waiting.run_id, "h1", {"approved": True})).output is True
        return waiting.run_id

    def read(self, content):
        self.path.write_bytes(content)
        (reader := Reader(self.store.open(self.run_id))).refresh()
        steps = [(record.key, record.status, record.value) for record in reader.state.steps.values()]
        # What is said of running agents depends on when it is read.
        return reader.state.position, steps, replace(result_of(reader, reader.state.status), agents=[])

    def require_true_or_reported(self, content, intact):
        with suppress(JournalError):
            seen = self.read(content)
            assert seen == self.history[seen[0]]
            assert seen[0] >= intact


@pytest.fixture(scope="module")
def sample(tmp_path_factory):
    return Sample(tmp_path_factory.mktemp("journal"))


@given(data=st.data())
def test_a_cut_leaves_every_whole_line(sample, data):
    start = sample.whole[: data.draw(st.integers(0, len(sample.whole)))]
    assert sample.read(start) == sample.history[start.count(b"\n")]


@given(data=st.data(), byte=st.sampled_from([b"\0", b"\xff"]), size=st.sampled_from([1, 16, 512, 4096]))
def test_a_block_that_was_never_written_is_not_read_as_events(sample, data, byte, size):
    at = data.draw(st.integers(0, len(sample.whole) - 1))
    damaged = sample.whole[:at] + byte * size + sample.whole[at + size :]
    sample.require_true_or_reported(damaged, sample.whole[:at].count(b"\n"))


@given(data=st.data(), odd=st.sampled_from([b"[]\n", b"7\n", b"null\n", b'{"n": 1}\n', b"<<<<<<< HEAD\n"]))
def test_a_line_that_is_lost_repeated_moved_or_foreign_is_noticed(sample, data, odd):
    lines = list(sample.lines)
    one, other = (data.draw(st.integers(0, len(lines) - 1)) for _ in range(2))
    lines[one : one + data.draw(st.integers(0, 1))] = data.draw(st.sampled_from([[], [lines[other]], [odd]]))
    sample.require_true_or_reported(b"".join(lines), one)


@given(data=st.data(), bit=st.integers(0, 7))
def test_a_flipped_bit_is_noticed(sample, data, bit):
    at = data.draw(st.integers(0, len(sample.whole) - 1))
    damaged = sample.whole[:at] + bytes([sample.whole[at] ^ 1 << bit]) + sample.whole[at + 1 :]
    sample.require_true_or_reported(damaged, sample.whole[:at].count(b"\n"))


def test_line_ends_and_blank_lines_from_an_editor_change_nothing(sample):
    assert sample.read(sample.whole.replace(b"\n", b"\r\n\r\n")) == sample.history[-1]


SAVED_AS = {
    "CRLF": lambda whole: whole.replace(b"\n", b"\r\n"),
    "BOM": lambda whole: b"\xef\xbb\xbf" + whole,
    "trailing spaces": lambda whole: whole.replace(b"\n", b" \n"),
}


@pytest.mark.parametrize("saved", SAVED_AS.values(), ids=SAVED_AS)
def test_however_a_journal_is_saved_it_opens_intact_and_is_refused_changed(sample, saved):
    assert sample.read(saved(sample.whole)) == sample.history[-1]
    with pytest.raises(JournalError, match="has changed since it was written"):
        sample.read(saved(sample.whole.replace(b'"approved":true', b'"approved":false')))


def test_a_line_without_its_checksum_is_refused(sample):
    with pytest.raises(JournalError, match=f"line {len(sample.lines)} of its journal has changed"):
        sample.read(sample.whole[: sample.whole.rindex(b',"crc"')] + b"}\n")
