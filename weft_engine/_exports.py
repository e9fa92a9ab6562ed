"""The public names of `weft_engine`."""

from weft_engine.authoring.ctx import Ctx, SequenceItem
from weft_engine.authoring.definitions import agent, recipe, workflow
from weft_engine.config.settings import Config
from weft_engine.engine.library import Engine
from weft_engine.journal.files import FileStore
from weft_engine.journal.memory import MemoryStore
from weft_engine.providers.mock import MockProvider
from weft_engine.reports.status import RunResult
from weft_engine.values.budgets import Budget, Usage
from weft_engine.values.errors import HaltError, JournalError, StepError, UsageError, UsageLimitError, WeftError
from weft_engine.values.results import AgentResult, CommandResult, Decision, Failed, Ok, Settled, Wave
from weft_engine.values.reviews import Artifact, Default, File, Review

__all__ = [
    "AgentResult",
    "Artifact",
    "Budget",
    "CommandResult",
    "Config",
    "Ctx",
    "Decision",
    "Default",
    "Engine",
    "Failed",
    "File",
    "FileStore",
    "HaltError",
    "JournalError",
    "MemoryStore",
    "MockProvider",
    "Ok",
    "Review",
    "RunResult",
    "SequenceItem",
    "Settled",
    "StepError",
    "Usage",
    "UsageError",
    "UsageLimitError",
    "Wave",
    "WeftError",
    "agent",
    "recipe",
    "workflow",
]
