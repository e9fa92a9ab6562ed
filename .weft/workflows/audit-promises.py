from pydantic import BaseModel, Field

from weft_engine import Ctx, workflow

PROMISES = {
    "pay": "Never pay twice: after a crash at any line, a cancel or an unrelated edit, no finished agent runs again.",
    "lose": "Never lose work: no result, answer or file is lost, and nothing leaves before its record is synced.",
    "claim": "Never claim what did not happen: replies and reports say no more than the journal proves.",
}


class Breach(BaseModel):
    file: str
    line: int
    sequence: str = Field(description="The exact order of events that breaks the promise.")
    test: str = Field(description="A test, through a public interface, that would show it.")


@workflow(effort="high")
async def audit_promises(ctx: Ctx, base: str | None = None) -> dict[str, list[Breach]]:
    """Run Weft's own checks, then hold the changed engine code against each of its three promises."""
    changes = await ctx.git.changed_since(base)
    paths = [file.path for file in changes.files if file.status != "D" and file.path.startswith("weft_")]
    if not paths:
        await ctx.note("No source file has changed.")
        return {}

    checks = await ctx.phase("Checks").exec([".ci/run"], idempotent=True, timeout="20m", key="checks")
    if checks.exit_code and not await ctx.gate("Audit although the checks fail", detail=checks.stdout[-3000:]):
        return {}

    def audit(name: str):
        prompt = (
            f"Weft promises: {PROMISES[name]}\n\nRead docs/design.md, then these changed files: {', '.join(paths)}. "
            "At each await and each journal append, ask what a kill -9, a cancel or a second caller would do there. "
            "Report only sequences that you have traced through the code. An empty list is a good answer."
        )
        return ctx.agent(prompt, schema=list[Breach], key=f"promise:{name}", reads=paths)

    return dict(zip(PROMISES, ctx.all(await ctx.phase("Audit").parallel(PROMISES, audit)), strict=True))
