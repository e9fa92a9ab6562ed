"""A form changes no value: untouched it gives the default, and filled it gives what was typed."""

import re
from random import Random

from playwright.sync_api import expect

from tests.support.project import source

IMPORTS = """
from datetime import date, datetime, timedelta
from decimal import Decimal
from typing import Any, Literal
from pydantic import Field
"""

# For each type, its values in Python, and what a person enters for them. Those with None are only ever defaults.
SCALARS = {
    "str": {"''": "", "' main '": " main ", "'007'": "007", r"'a\nb\n'": "a\nb\n", "'null'": "null", r"'a\r\nb'": None},
    "int": {"0": "0", "7": "007", "-3": " -3", "2**70": str(2**70)},
    "float": {"0.1": ".1", "1e-09": "1E-9", "2.0": "2", "float('inf')": None},
    "bool": {"True": {"pick": "Yes"}, "False": {"pick": "No"}},
    "Literal['build', 'test', 3]": {"'build'": {"pick": "build"}, "'test'": {"pick": "test"}, "3": {"pick": "3"}},
    "Decimal": {"Decimal('1.10')": "1.10", "Decimal('0.12345678901234567890123')": "0.12345678901234567890123"},
    "datetime": {"datetime(2030, 1, 31)": "20300131", "datetime(2030, 1, 31, 9, 5)": "2030-01-31 09:05"},
    "date": {"date(2030, 1, 31)": "20300131", "date(1999, 12, 1)": "1999-12-01"},
    "timedelta": {"timedelta(hours=2)": "2h", "timedelta(seconds=90.25)": "1m 30s 250ms", "timedelta(400)": "400 days"},
    "Any": {"1.0": "1.0", "{'a': [None]}": '{"a": [null]}'},
    "tuple[int, str]": {"(1, 'x')": '[1, "x"]'},
    "str | list[str]": {
        "'a b'": {"member": 0, "of": "a b"},
        "['a', '']": {"member": 1, "of": {"rows": ["a", ""]}},
    },
}

# Enters each plan as a person would, in one go: a round trip for each of hundreds of fields would take too long.
FILL = """(form, plan) => {
    const first = (within, selector) => (within.matches(selector) ? within : within.querySelector(selector));
    const enter = (field, value) => { Object.assign(field, value); field.dispatchEvent(new Event("input", { bubbles: true })); };
    function fill(within, plan) {
        if (typeof plan === "string") return enter(first(within, "input, textarea"), { value: plan });
        if (plan.pick) {
            const box = [...within.querySelectorAll("label")].find((label) => label.textContent === plan.pick);
            const field = first(within, "select, input");
            if (box) return box.click();
            return enter(field, field.type === "checkbox" ? { checked: plan.pick === "Yes" } : { value: plan.pick });
        }
        if ("member" in plan) {
            enter(within.querySelector("select"), { selectedIndex: plan.member + 1 });
            return fill(within.querySelector("select + .field"), plan.of);
        }
        if (plan.fields) {
            const box = within.querySelector(":scope > .list-of > label > input");
            if (box && !box.checked) box.click();
            return plan.fields.forEach((each, index) => fill(first(within, ".fields").children[index], each));
        }
        const items = within.querySelector(".items");
        while (items.firstChild) items.firstChild.lastChild.click();
        for (const row of plan.rows) {
            items.nextSibling.click();
            fill(items.lastChild.firstChild, row);
        }
    }
    fill(form, plan);
}"""


class Types:
    """Makes up types. Each is its annotation, and a function that gives a value and the plan for entering it."""

    def __init__(self, seed):
        self.random, self.classes = Random(seed), []

    def scalar(self, annotation):
        def sample(typed):
            return self.random.choice(
                [each for each in SCALARS[annotation].items() if not typed or each[1] is not None]
            )

        return annotation, sample

    def list_of(self, annotation, item):
        def sample(typed):
            items = [item(typed) for _ in range(self.random.choice([0, 1, 3]))]
            return f"[{', '.join(value for value, _ in items)}]", {"rows": [plan for _, plan in items]}

        return f"list[{annotation}]", sample

    def dict_of(self, annotation, item):
        if annotation == "Any":  # a dict of anything is one field of JSON
            annotation, item = self.list_of(annotation, item)

        def sample(typed):
            items = {name: item(typed) for name in self.random.sample(["z", "", "__proto__"], 2)}
            values = ", ".join(f"{name!r}: {value}" for name, (value, _) in items.items())
            return f"{{{values}}}", {"rows": [{"fields": [name, plan]} for name, (_, plan) in items.items()]}

        return f"dict[str, {annotation}]", sample

    def model(self, members):
        """Each field has a default, which may be a factory's."""
        name, lines = f"Model{len(self.classes)}", []
        for index, (annotation, member) in enumerate(members):
            value = member(False)[0]
            default = self.random.choice([value, f"Field(default_factory=lambda: {value})"])
            lines.append(f"    f{index}: {annotation} = {default}\n")
        self.classes.append(f"class {name}(BaseModel):\n{''.join(lines)}")

        def sample(typed):
            items = [member(typed) for _, member in members]
            values = ", ".join(f"f{index}={value}" for index, (value, _) in enumerate(items))
            return f"{name}({values})", {"fields": [plan for _, plan in items]}

        return name, sample

    def any(self, depth):
        if not depth:
            return self.scalar(self.random.choice(list(SCALARS)))
        wrap = self.random.choice([self.list_of, self.dict_of, None])
        return wrap(*self.any(depth - 1)) if wrap else self.model([self.any(depth - 1) for _ in range(2)])


def test_for_any_schema_an_untouched_form_gives_the_default_and_a_filled_one_what_was_typed(ui, page):
    types = Types(seed=16)
    scalars = [types.scalar(annotation) for annotation in SCALARS]
    members = [*scalars, *scalars, *(types.list_of(*scalar) for scalar in scalars)]
    members += [(f"{annotation} | None", sample) for annotation, sample in scalars * 2]
    members += [types.any(depth) for depth in (1, 2, 3) for _ in range(8)]
    name, sample = types.model(members)
    typed, plan = sample(True)
    body = f"""
        answers = await asyncio.gather(*(ctx.human.ask(text, schema={name}) for text in ("Untouched", "Filled")))
        return [[repr(field) for field in model] for model in (*answers, {name}(), {typed})]
    """
    run = ui.record(body, before="\n".join([IMPORTS, *types.classes]))
    page.goto("/")
    page.locator("form .input").last.evaluate(FILL, plan)
    page.reload()  # which loses nothing
    for send in page.locator(".request .primary").all():
        send.click()
    expect(page.locator(".outcome, [role=alert]:visible")).to_contain_text(["Answered", "Answered"])
    untouched, filled, *wanted = ui.get(f"/api/runs/{run}?wait=30s")["output"]
    assert untouched == wanted[0]
    assert filled == wanted[1]


def test_a_launch_form_shows_its_defaults_marks_its_mistakes_and_keeps_its_draft(ui, page):
    parameters = """
        test: str | list[str], branch: str, label: str, when: datetime | None = None, note: str | None = "x",
        limit: float = float("inf"), weights: dict[str, Annotated[int, Field(gt=0)]] = {},
        stages: list[Literal["test", "build"]] = Field(default_factory=lambda: ["build", "test", "build"]),
    """
    body = "return [test, branch, label, note, str(limit), weights, stages]"
    ui.project.workflow("ship", source(body, parameters, f"{IMPORTS}from typing import Annotated"))
    page.goto("/workflows/ship")
    assert page.get_by_role("group", name="Stages").locator("label:has(:checked)").first.inner_text() == "build"
    page.get_by_role("textbox", name="Text", exact=True).fill("pytest -q")
    page.get_by_label("None").check()
    page.get_by_label("When").fill("1700000000")
    weights = page.get_by_role("group", name="Weights")
    for value in ("1", "0"):
        weights.get_by_role("button", name="Add").click()
        weights.get_by_label("Name").last.fill("a")
        weights.get_by_label("Value").last.fill(value)
    page.get_by_label("Branch").fill("main")
    page.get_by_label("Budget").fill("lots")
    page.reload()

    for field, message, mended in (
        (page.get_by_label("When"), "Write it like 2030", ""),
        (weights.get_by_label("Name").last, "Another row has this name", "b"),
        (page.get_by_label("Budget"), "lots", ""),
        (weights.get_by_label("Value").last, "greater than 0", "2"),
    ):
        page.get_by_label("Branch").press("Enter")
        expect(field).to_be_focused()
        expect(field).to_have_accessible_error_message(re.compile(message))
        field.fill(mended)
    page.get_by_label("Branch").press("Enter")
    page.wait_for_url("/runs/*")
    output = ui.get(f"/api{page.url.removeprefix(ui.origin)}?wait=30s")["output"]
    assert output == ["pytest -q", "main", "", None, "inf", {"a": 1, "b": 2}, ["build", "test", "build"]]
    page.go_back()
    expect(page.get_by_label("Branch")).to_have_value("")


def test_a_budget_request_marks_its_field(ui, page):
    ui.project.write({".weft/config.json": '{"defaults": {"budget": "$1"}}'})
    ui.record("for key in 'ab': await ask(ctx, key, **say('ok', usd=2))")
    page.goto("/")
    field = page.get_by_role("textbox", name="Budget")
    for typed, message in (("", "^Either give"), ("5", "^The budget '5'"), ("$2", "^A budget of .2.00 is spent")):
        field.fill(typed)
        field.press("Enter")
        expect(field).to_have_accessible_error_message(re.compile(message))
