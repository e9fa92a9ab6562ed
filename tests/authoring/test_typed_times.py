"""Durations and dates in an input or an answer are read alike, whichever host they come from."""

from datetime import UTC, date, datetime, timedelta
from typing import Annotated, Any

import pytest
from pydantic import BaseModel, BeforeValidator, model_validator

from weft_engine import Ctx, workflow
from weft_engine.errors import InvalidValueError
from weft_engine.testing import run_workflow
from weft_engine.util.schemas import schema_of

DAY, TWO_HOURS = datetime(2030, 1, 31), timedelta(hours=2)


class Plan(BaseModel):
    pauses: dict[str, list[timedelta]] = {}
    then: "Plan | None" = None

    @model_validator(mode="before")
    @classmethod
    def look(cls, given):
        return given


@pytest.mark.parametrize(
    ("form", "typed", "value"),
    [
        (timedelta, "1m 30s 250ms", timedelta(seconds=90.25)),
        (timedelta, "PT2H", TWO_HOURS),
        (timedelta, 20300131, timedelta(seconds=20300131)),
        (timedelta | None, "2 Hours", TWO_HOURS),
        (datetime, "20300131", DAY),
        (datetime, 20300131, DAY),
        (datetime, "1893456000", datetime(2030, 1, 1, tzinfo=UTC)),
        (tuple[str, date, int], ["20300131", "20300131", 20300131], ("20300131", DAY.date(), 20300131)),
        (Plan, {"then": {"pauses": {"a": ["2h"]}}}, Plan(then=Plan(pauses={"a": [TWO_HOURS]}))),
        (str | timedelta, "2h", "2h"),
        (int | datetime, 20300131, 20300131),
        (dict[str, Any], {"a": ["2h"]}, {"a": ["2h"]}),
        (Annotated[timedelta, BeforeValidator(lambda text: timedelta(days=int(text[:-1])))], "2m", timedelta(days=2)),
    ],
)
def test_only_what_must_be_a_time_is_read_as_one(form, typed, value):
    assert schema_of(form).parse_typed(typed, "input") == value


@pytest.mark.parametrize(
    ("form", "typed", "said"),
    [(datetime, "2030", "not a date"), (date, "20301331", "month"), (timedelta, "2 weeks", "like 30s")],
)
def test_what_is_no_time_is_refused_at_its_field(form, typed, said):
    with pytest.raises(InvalidValueError, match=said) as refused:
        schema_of(dict[str, form]).parse_typed({"when": typed}, "input")
    assert refused.value.problems[0]["path"] == ["input", "when"]


async def test_inputs_and_answers_take_them():
    @workflow
    async def job(ctx: Ctx, when: datetime) -> datetime:
        return when + await ctx.human.ask("How long?", schema=timedelta)

    result = await run_workflow(job, {"when": "20300131"}, answers={"How long?": "2h"})
    assert result.output == DAY + TWO_HOURS
