"""The types of input that the built-in workflows share."""

from typing import Annotated

from pydantic import Field

Count = Annotated[int, Field(ge=1, le=10)]

# A shell line, or an argv.
TestCommand = Annotated[str, Field(pattern=r"\S")] | Annotated[list[str], Field(min_length=1)]
