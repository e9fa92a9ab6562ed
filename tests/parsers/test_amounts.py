"""Budgets, durations and cron lines: what is well meant is read right, and the rest is refused with advice."""

from contextlib import suppress
from datetime import UTC, datetime, timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

from weft_engine import Budget, UsageError
from weft_engine.schedules.cron import next_due
from weft_engine.util.durations import LONGEST, format_seconds, seconds

MONDAY = datetime(2030, 1, 7, tzinfo=UTC).timestamp()


def jumble(*pieces):
    return st.lists(st.sampled_from(pieces) | st.text(max_size=2), max_size=9).map("".join)


@pytest.mark.parametrize(
    ("typed", "tokens", "usd"),
    [
        *((typed, None, 5) for typed in ("5 USD", "USD 5", "US$5", "$5 usd", "5$", "5 dollars", " $\u00a05.00\n")),
        *((typed, 500_000, None) for typed in ("500K", "0.5 million tokens", "500,000 tokens", "500_000 tokens")),
        *((typed, 500_000, 5) for typed in ("500k $5", "$5,500k", "500k; $5", "500k tokens and $5")),
        ("1B", 10**9, None),
    ],
)
def test_a_budget_as_people_type_it(typed, tokens, usd):
    assert Budget.parse(typed) == Budget(tokens, usd)


@pytest.mark.parametrize("typed", [5, "5", "", "$5,50", "$1,000", "1,5m", "1.000 tokens", "$5k", "€5", "$1,$2", "-$5"])
def test_a_budget_that_could_mean_two_things_is_refused(typed):
    with pytest.raises(UsageError, match="Write tokens, dollars or both"):
        Budget.parse(typed)


@given(st.none() | st.integers(0, 10**12), st.none() | st.integers(0, 10**10).map(lambda cents: cents / 100))
def test_a_budget_is_read_back_as_it_is_shown(tokens, usd):
    if (budget := Budget(tokens, usd)) != Budget():
        assert Budget.parse(str(budget)) == budget


@given(jumble("$", "5", "000", ".", ",", "_", " ", "k", "M", "usd", "tokens", "-", "e9", "inf"))
def test_any_text_is_a_finite_budget_or_is_refused(typed):
    with suppress(UsageError):
        amounts = [amount for amount in (Budget.parse(typed).tokens, Budget.parse(typed).usd) if amount is not None]
        assert amounts
        assert all(0 <= amount < 1e100 for amount in amounts)


UNITS = {
    "milliseconds": ["ms", "msec", "milliseconds"],
    "seconds": ["s", "sec", "secs", "second", "seconds"],
    "minutes": ["m", "min", "mins", "minutes"],
    "hours": ["h", "hr", "hours"],
    "days": ["d", "day", "days"],
}
SPELLINGS = st.sampled_from([(unit, word) for unit, words in UNITS.items() for word in words])


@given(st.lists(st.tuples(st.integers(0, 999), SPELLINGS), min_size=1, max_size=3), st.sampled_from(["", " "]))
def test_a_duration_is_the_sum_of_its_parts_however_they_are_spelt(parts, gap):
    typed = gap.join(f"{count}{gap}{word}" for count, (_, word) in parts)
    total = sum(timedelta(**{unit: count}).total_seconds() for count, (unit, _) in parts)
    assert seconds(typed) == seconds(f" {typed.upper()}\n") == pytest.approx(total)


@given(st.floats(0, LONGEST))
def test_a_duration_is_read_back_about_as_it_is_shown(total):
    assert seconds(format_seconds(total)) == pytest.approx(total, rel=0.05, abs=0.001)


@pytest.mark.parametrize("typed", [30, "30", "", "1h30", "-5s", "1,5h", "1 month", "1.2.3s", "1e3s", "9999d", None])
def test_what_is_no_duration_is_refused(typed):
    with pytest.raises(UsageError, match=r"with its unit|ten years"):
        seconds(typed)


@given(jumble("1", "30", ".", " ", "s", "m", "ms", "h", "day", "-", "9" * 20))
def test_any_text_is_a_duration_in_range_or_is_refused(typed):
    with suppress(UsageError):
        assert 0 <= seconds(typed) <= LONGEST


@pytest.mark.parametrize(
    ("cron", "hours"), [("@DAILY", 24), ("@midnight", 24), (" 0  9\t* * TUE-fri\r\n", 33), ("0 0 * * 7", 144)]
)
def test_a_cron_line_as_people_type_it(cron, hours):
    assert next_due(cron, "UTC", MONDAY) == MONDAY + hours * 3600


FIELD = st.sampled_from(["*", "*", "*", "1", "*/2"]) | jumble(
    "*", "1", "31", "0", "/", "-", ",", "L", "W", "#", "mon", "²"
)


@given(st.lists(FIELD, min_size=5, max_size=5).map(" ".join), st.sampled_from(["UTC", "Australia/Lord_Howe"]))
def test_any_cron_line_comes_due_later_on_a_whole_minute_or_is_refused(cron, tz):
    with suppress(UsageError):
        due = next_due(cron, tz, MONDAY)
        assert (due > MONDAY, due % 60) == (True, 0)


@given(jumble("Europe", "/", "Paris", "..", "UTC", "\0", "zone.tab", "x" * 300))
def test_any_text_is_a_time_zone_or_is_refused(tz):
    with suppress(UsageError):
        assert next_due("@hourly", tz, MONDAY) > MONDAY
