"""The conformance checks for run stores.

Call each of `CHECKS` with a new, empty store. A check that fails raises `AssertionError`.
"""

from __future__ import annotations

import time
from collections.abc import Callable
from functools import partial
from hashlib import sha256

from weft_engine.errors import JournalError, UsageError
from weft_engine.journal.store import RUN_ID, RunStorage, RunStore, new_run_id
from weft_engine.testing.conformance import require

_LINES = [b'{"n":1}\n', '{"text":"é\u2028\r"}\n'.encode()]


def _written(store: RunStore, *lines: bytes) -> RunStorage:
    run = store.create()
    require(run.acquire(), "A new run's lock must be free.")
    for line in lines:
        run.append(line)
    run.sync()
    run.release()
    return run


def _raises(kind: type[Exception], call: Callable[[], object], rule: str) -> None:
    try:
        seen = call()
    except kind:
        return
    require(False, rule, seen)


def lines_come_back_as_written(store: RunStore) -> None:
    run = store.open(_written(store, *_LINES).id)
    require(list(run.lines(0)) == _LINES, "Lines must come back whole, split at newlines alone.", list(run.lines(0)))
    require(list(run.lines(len(_LINES[0]))) == _LINES[1:], "An offset must count bytes.")
    require(run.stamp()[0] == sum(map(len, _LINES)), "The stamp must begin with the size in bytes.", run.stamp())
    require(not list(run.lines(run.stamp()[0])), "Nothing may follow the end.")


def a_torn_line_shows_and_can_be_cut_off(store: RunStore) -> None:
    run = store.open(_written(store, _LINES[0], b'{"torn').id)
    require(list(run.lines(0))[-1:] == [b'{"torn'], "A last line without its newline must be given as it is.")
    run.acquire()
    run.truncate(len(_LINES[0]))
    run.append(_LINES[1])
    seen = list(store.open(run.id).lines(0))
    run.release()
    require(seen == _LINES, "A reader must see at once what is appended after a cut.", seen)


def one_holder_has_the_lock(store: RunStore) -> None:
    run_id = _written(store, *_LINES).id
    first, second = store.open(run_id), store.open(run_id)
    require(not second.held() and first.acquire(), "A released lock must be free, and looking must not take it.")
    held, taken = second.held(), second.acquire()
    _written(store, *_LINES)  # another run's lock is its own
    first.release()
    require(held and not taken, "A lock that is held must show as held, and be refused.")
    require(second.acquire(), "A lock must pass on once it is released.")
    second.release()


def blobs_are_named_by_their_content(store: RunStore) -> None:
    run, contents = _written(store, *_LINES), [b"", bytes(range(256)) * 1000]
    refs = [run.put_blob(content) for content in contents * 2][:2]
    require(refs == [sha256(content).hexdigest() for content in contents], "A blob's name must be its SHA-256.", refs)
    again = store.open(run.id)
    require([again.get_blob(ref) for ref in refs] == contents, "A blob must come back byte for byte.")
    require(sorted(again.blob_refs()) == sorted(refs), "Each blob must be listed once.", again.blob_refs())
    for ref in ("0" * 64, "../journal.jsonl"):
        _raises(JournalError, partial(again.get_blob, ref), "A blob that is not there must raise JournalError.")


def projections_are_replaced_whole(store: RunStore) -> None:
    run = _written(store, *_LINES)
    require(run.read_projection("state.json") is None, "A projection that was never written must be None.")
    for name in ("state.json", "children/c1/report.md"):
        run.write_projection(name, b"a longer one")
        run.write_projection(name, b"short")
        require(store.open(run.id).read_projection(name) == b"short", "The last projection written must be read.")


def runs_are_listed_newest_first_and_kept_apart(store: RunStore) -> None:
    require(store.run_ids() == [], "A new store must be empty.")
    older = _written(store, _LINES[0])
    time.sleep(0.002)  # run ids sort by time only to the millisecond
    newer = _written(store, _LINES[1])
    require(RUN_ID.fullmatch(older.id), "Ids must come from new_run_id().", older.id)
    require(store.run_ids() == [newer.id, older.id], "The newest run must come first.", store.run_ids())
    require(list(store.open(older.id).lines(0)) == _LINES[:1], "Each run must have its own lines.")


def an_unknown_or_discarded_run_is_not_there(store: RunStore) -> None:
    (run := store.create()).discard()
    require(store.run_ids() == [], "A discarded run must not be listed.")
    for run_id in (run.id, new_run_id(), "..", ""):
        _raises(UsageError, partial(store.open, run_id), "Opening an unknown run must raise UsageError.")


CHECKS: tuple[Callable[[RunStore], None], ...] = (
    lines_come_back_as_written,
    a_torn_line_shows_and_can_be_cut_off,
    one_holder_has_the_lock,
    blobs_are_named_by_their_content,
    projections_are_replaced_whole,
    runs_are_listed_newest_first_and_kept_apart,
    an_unknown_or_discarded_run_is_not_there,
)
