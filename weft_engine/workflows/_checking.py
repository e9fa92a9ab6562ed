"""What a review does with its finders' reports: it merges them by root cause, and has other agents refute them."""

from dataclasses import dataclass, field
from typing import Any

from pydantic import BaseModel, Field, create_model

from weft_engine import Ctx

from ._briefings import MATERIAL, refuter_prompt
from ._change import Change, FileChange
from ._findings import Candidate, Confirmed, Place, Severity, alike, anchor, described, fingerprint, worst_first

# How many findings one refuter checks. They mostly share their files, which it then reads only once.
BATCH = 6

_MERGE = f"""\
Several reviewers have reported on the same code, and some of their findings may be one bug: the same fault in other \
words, or a cause and its symptom in another file. Findings are one bug only if one fix cures them all. Two faults \
that are merely close together, or of the same kind, are not.

Answer with a list of numbers for each bug that was reported more than once. Put first the finding that is nearest to \
the root cause. Leave out those that stand alone. The descriptions should be enough: open a file only if in doubt.

{MATERIAL}"""


class Verdict(BaseModel):
    reason: str = Field(default="", description="The input that you followed and what came of it, with file:line.")
    real: bool = Field(description="True only if you confirmed the finding yourself.")
    severity: Severity | None = Field(default=None, description="Only if the one given is wrong.")
    line: int | None = Field(default=None, ge=1, description="Only if the fault is at another line of that file.")
    fix_is_sound: bool = Field(default=True, description="False if the suggested replacement is wrong or not enough.")


@dataclass
class Checked:
    """Findings by what their refuters made of them."""

    confirmed: list[Confirmed] = field(default_factory=list)
    refuted: list[Candidate] = field(default_factory=list)
    unverified: list[Candidate] = field(default_factory=list)


async def merge(ctx: Ctx, reports: list[list[Candidate]], known: list[Candidate]) -> tuple[list[Candidate], list[str]]:
    """Return one finding for each new root cause in the finders' `reports`, and the ids of `known` ones that recur.

    Plain repeats cost nothing. An agent is asked only if findings from different sources are left to compare.
    """
    new: list[Candidate] = []
    recurring: list[str] = []
    sources = 0
    for report in reports:
        count = len(new)
        for finding in report:
            earlier = [*known, *new]
            same = [other for other in earlier if alike(other, finding)]
            if not same and any(other.id == finding.id for other in earlier):  # one line can have two faults
                finding.id = fingerprint(finding.id, finding.claim)
                same = [other for other in earlier if other.id == finding.id]
            if same:
                recurring += [same[0].id] if same[0] in known else []
                continue
            new.append(finding)
        sources += len(new) > count
    near = [other for other in known if any(set(other.files) & set(finding.files) for finding in new)]
    if sources + bool(near) < 2:
        return new, recurring
    listed = [*new, *near]
    shown = "\n\n".join(f"Finding {number}:\n{described(finding)}" for number, finding in enumerate(listed, 1))
    prompt = f"{_MERGE}\n\n{shown}"
    for numbers in await ctx.agent(prompt, schema=list[list[int]], key="merge", on_error="none") or ():
        group = [listed[number - 1] for number in dict.fromkeys(numbers) if 1 <= number <= len(listed)]
        old, fresh = [each for each in group if each in near], [each for each in group if each in new]
        recurring += [each.id for each in old if fresh]
        for repeat in fresh if old else fresh[1:]:
            new.remove(repeat)
            if not old:
                _absorb(fresh[0], repeat)
    return new, recurring


def _absorb(root: Candidate, repeat: Candidate) -> None:
    own = Place(file=root.file, line=root.line)
    for place in (Place(file=repeat.file, line=repeat.line), *repeat.also):
        if place != own and place not in root.also:
            root.also = [*root.also, place]
    root.severity = min(root, repeat, key=worst_first).severity


async def refute(
    ctx: Ctx, change: Change, findings: list[Candidate], context: dict[str, list[FileChange]], refuters: int
) -> Checked:
    """Have `refuters` agents check each finding. It is confirmed if most who answer uphold it.

    `context` has the files whose diffs bear on each finding, by its id. Refuters 1, 3, 5... are another vendor's.
    """
    ordered = sorted(findings, key=lambda finding: (finding.file, finding.line))
    batches = [ordered[start : start + BATCH] for start in range(0, len(ordered), BATCH)]

    async def ask(index: int, seat: int) -> list[Verdict]:
        batch = batches[index]
        files = list({file.path: file for finding in batch for file in context[finding.id]}.values())
        files.sort(key=lambda file: not any(file.path in finding.files for finding in batch))
        # A field for each finding, so that the schema itself lets none go unanswered.
        fields: dict[str, Any] = {f"finding_{number}": (Verdict, ...) for number in range(1, len(batch) + 1)}
        answer = await ctx.agent(
            refuter_prompt(change, files, batch, seat),
            schema=create_model("Verdicts", **fields) if len(batch) > 1 else Verdict,
            provider=None if seat % 2 else "other",
            key=f"refute:{batch[0].where[-200:]}:{batch[0].id}" + (f":{seat + 1}" if seat else ""),
            reads=[file.path for file in files],
        )
        return [answer] if isinstance(answer, Verdict) else [verdict for _, verdict in answer]

    seats = [(index, seat) for index in range(len(batches)) for seat in range(refuters)]
    lanes = await ctx.parallel(seats, lambda each: ask(*each), errors="settle")
    heard: dict[str, list[Verdict]] = {finding.id: [] for finding in findings}
    for (index, _), lane in zip(seats, lanes, strict=True):
        for finding, verdict in zip(batches[index], lane.value, strict=True) if lane.ok else ():
            heard[finding.id].append(verdict)
    checked = Checked()
    for finding in findings:
        upheld = [verdict for verdict in heard[finding.id] if verdict.real]
        if 2 * len(upheld) > len(heard[finding.id]):
            checked.confirmed.append(await _confirmed(ctx, change, finding, upheld))
        else:
            (checked.refuted if heard[finding.id] else checked.unverified).append(finding)
    if failed := len(lanes) - len(ctx.successes(lanes)):
        unverified = f"{len(checked.unverified)} of {len(findings)} finding(s) went unverified"
        await ctx.note(f"{failed} of {len(lanes)} verifiers failed, and {unverified}.", kind="risk")
    return checked


async def _confirmed(ctx: Ctx, change: Change, finding: Candidate, upheld: list[Verdict]) -> Confirmed:
    """Apply the corrections of the refuters who upheld a finding."""
    # Without any earlier proof, since the code has changed and it may no longer hold.
    first, fields = upheld[0], finding.model_dump(include=set(Candidate.model_fields))
    confirmed = Confirmed(**fields, verification=first.reason)
    confirmed.severity = first.severity or finding.severity
    if not all(verdict.fix_is_sound for verdict in upheld):
        confirmed.replacement = None
    if first.line and not finding.line <= first.line <= (finding.end_line or finding.line):
        confirmed.line, confirmed.end_line, confirmed.code, confirmed.replacement = first.line, None, "", None
        anchor(confirmed, await change.read(ctx, finding.file))
    return confirmed
