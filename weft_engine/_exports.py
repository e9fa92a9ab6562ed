"""The public names of `weft_engine`."""

from weft_engine.authoring.ctx import Ctx, SequenceItem
from weft_engine.authoring.decorators import agent, check, check_suite, recipe, workflow
from weft_engine.authoring.views import View
from weft_engine.config.settings import Config
from weft_engine.errors import (
    HaltError,
    JournalError,
    StepError,
    TransientError,
    UsageError,
    UsageLimitError,
    WeftError,
)
from weft_engine.journal.files import FileStore
from weft_engine.journal.memory import MemoryStore
from weft_engine.launch.engine import Engine
from weft_engine.providers.mock import MockProvider
from weft_engine.reports.status import RunResult
from weft_engine.tasks.contract import Tasks
from weft_engine.tasks.records import Task, TaskChange, TaskPage
from weft_engine.util.secrets import Secret
from weft_engine.values.budgets import Budget, Usage
from weft_engine.values.github import Comment, Posted, PullRequest
from weft_engine.values.patches import CheckOutcome, CheckResult, Ledger, Patch, Trust, Waiver, Write
from weft_engine.values.results import AgentResult, CommandResult, Decision, Failed, Ok, Settled, Wave
from weft_engine.values.reviews import Artifact, Default, File, Review

__all__ = [
    "AgentResult",
    "Artifact",
    "Budget",
    "CheckOutcome",
    "CheckResult",
    "CommandResult",
    "Comment",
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
    "Ledger",
    "MemoryStore",
    "MockProvider",
    "Ok",
    "Patch",
    "Posted",
    "PullRequest",
    "Review",
    "RunResult",
    "Secret",
    "SequenceItem",
    "Settled",
    "StepError",
    "Task",
    "TaskChange",
    "TaskPage",
    "Tasks",
    "TransientError",
    "Trust",
    "Usage",
    "UsageError",
    "UsageLimitError",
    "View",
    "Waiver",
    "Wave",
    "WeftError",
    "Write",
    "agent",
    "check",
    "check_suite",
    "recipe",
    "workflow",
]
