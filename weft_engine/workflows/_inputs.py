"""Limits on the input of the built-in workflows. The types stand in each signature, where `weft.list` reads them."""

from pydantic import AfterValidator, Field

from weft_engine import Ctx, StepError


def _not_blank(command: str | list[str] | None) -> str | list[str] | None:
    if command is not None and not "".join(command).strip():
        raise ValueError("give a shell line or an argv")
    return command


HAS_TEXT = Field(pattern=r"\S")
ONE_TO_TEN = Field(ge=1, le=10)
# The command line counts these from the directory that it is run in. It finds the mark by its name.
PATH_PATTERNS = Field()
SHELL_LINE_OR_ARGV = AfterValidator(_not_blank)


async def matching(ctx: Ctx, paths: list[str], done: str) -> list[str]:
    """The files that are to be `done`. Each pattern has to match, or a misspelt one would go unnoticed."""
    found = (await ctx.fs.glob(paths)).paths
    unmatched = paths
    if found:
        unsure = [path for path in paths if len(paths) > 1 and path not in found and not path.startswith("!")]
        unmatched = [path for path in unsure if not (await ctx.fs.glob(path)).paths]
    if unmatched:
        raise StepError(
            f"No file matches {', '.join(map(repr, unmatched))} in `paths`, so nothing was {done}.",
            f"Paths count from {ctx.run.cwd}. Wildcards leave out ignored files, and names that start with a dot.",
        )
    return found
