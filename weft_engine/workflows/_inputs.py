"""Limits on the input of the built-in workflows. The types stand in each signature, where `weft.list` reads them."""

from pydantic import AfterValidator, Field


def _not_blank(command: str | list[str] | None) -> str | list[str] | None:
    if command is not None and not "".join(command).strip():
        raise ValueError("give a shell line or an argv")
    return command


ONE_TO_TEN = Field(ge=1, le=10)
# The command line counts these from the directory that it is run in. It finds the mark by its name.
PATH_PATTERNS = Field()
SHELL_LINE_OR_ARGV = AfterValidator(_not_blank)
