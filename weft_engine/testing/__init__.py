"""Tools for testing workflows, providers and stores. None of it needs pytest."""

from weft_engine.testing.fixtures import FixtureError, Invocation
from weft_engine.testing.harness import run_workflow
from weft_engine.testing.results import RunJournal, StepView, WorkflowFailed, WorkflowResult
from weft_engine.testing.vendors import mock

__all__ = [
    "FixtureError",
    "Invocation",
    "RunJournal",
    "StepView",
    "WorkflowFailed",
    "WorkflowResult",
    "mock",
    "run_workflow",
]
