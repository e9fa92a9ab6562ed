"""A run's findings as a SARIF 2.1.0 log, which code scanning services and editors read.

The findings are the list `findings` in the run's output, so a workflow of the user's own can give them too.
"""

from __future__ import annotations

import json
from typing import Literal
from urllib.parse import quote

from pydantic import BaseModel, Field

from weft_engine.errors import InvalidValueError, UsageError
from weft_engine.hints import Hint
from weft_engine.reports.status import all_caveats
from weft_engine.reports.view import RunView
from weft_engine.util.json_data import Json, JsonObject, digest
from weft_engine.util.schemas import schema_of

_SCHEMA = "https://docs.oasis-open.org/sarif/sarif/v2.1.0/errata01/os/schemas/sarif-schema-2.1.0.json"
_LEVELS = {"high": "error", "medium": "warning", "low": "note"}


class _Place(BaseModel):
    file: str
    line: int = Field(ge=1)


class _Finding(_Place):
    """The fields of a finding that SARIF has a place for. Only the file, the line and the claim are needed."""

    claim: str
    end_line: int | None = None
    severity: Literal["high", "medium", "low"] = "medium"
    category: str = "bug"
    id: str | None = None
    status: str | None = None
    fix: str | None = None
    replacement: str | None = None
    also: list[_Place] = []


class _Findings(BaseModel):
    findings: list[_Finding]
    unverified: list[_Finding] = []


class _Fix(BaseModel):
    id: str
    status: str


class _Audit(BaseModel):
    """The output of `audit-and-fix`."""

    audit: _Findings
    fixes: list[_Fix] = []


def _open_findings(output: Json) -> _Findings:
    """Read the findings in a run's output, less those whose fix has landed."""
    if not (isinstance(output, dict) and "audit" in output and "findings" not in output):
        return schema_of(_Findings).parse(output, "output")
    fixed = schema_of(_Audit).parse(output, "output")
    landed = {fix.id for fix in fixed.fixes if fix.status == "landed"}
    left = [finding for finding in fixed.audit.findings if finding.id not in landed]
    return _Findings(findings=left, unverified=fixed.audit.unverified)


def render_sarif(view: RunView) -> str:
    """Return the log as JSON. Raise `UsageError` for a run with no list of findings, since that is not a clean one."""
    if view.own_status != "complete":
        raise UsageError(f"Run {view.run_id} has no findings to report: it is {view.own_status}.", Hint.READ_REPORT)
    try:
        output = _open_findings(view.output)
    except InvalidValueError as error:
        hint = "SARIF is for an output like `review`'s: a list `findings`, each with a `file`, a `line` and a `claim`."
        raise UsageError(f"Run {view.run_id} has no findings to report. {error.message}", hint) from None
    results = [_result(finding) for finding in output.findings]
    results += [_result(finding) | {"kind": "review", "level": "none"} for finding in output.unverified]
    warnings = ["Its agents were scripted, and were not a model."] * view.scripted + all_caveats(view)
    rules = [
        {"id": rule, "shortDescription": {"text": f"A finding of the kind {rule}"}}
        for rule in sorted({result["ruleId"] for result in results})
    ]
    notifications = [{"level": "warning", "message": _message(warning)} for warning in warnings]
    run = {
        "tool": {"driver": {"name": "Weft", "rules": rules}},
        "invocations": [{"executionSuccessful": True, "toolExecutionNotifications": notifications}],
        "results": results,
        "properties": {"runId": view.run_id, "workflow": view.workflow},
    }
    return json.dumps({"$schema": _SCHEMA, "version": "2.1.0", "runs": [run]}, indent=2)


def _result(finding: _Finding) -> JsonObject:
    region = {"startLine": finding.line, "endLine": max(finding.line, finding.end_line or 0)}
    result: JsonObject = {
        "ruleId": finding.category,
        "level": _LEVELS[finding.severity],
        "message": _message(finding.claim + (f"\n\nFix: {finding.fix}" if finding.fix else "")),
        "locations": [_location(finding, region)],
        "relatedLocations": [
            {"id": number, **_location(place, {"startLine": place.line})} for number, place in enumerate(finding.also)
        ],
        "partialFingerprints": {"weft/v1": finding.id or digest([finding.file, finding.claim])[:16]},
        "properties": {"severity": finding.severity} | ({"status": finding.status} if finding.status else {}),
    }
    if finding.replacement is not None:
        # A region of whole lines leaves out the last one's line break, so a deletion reaches into the next line.
        deleted = region if finding.replacement else region | {"endLine": region["endLine"] + 1, "endColumn": 1}
        replacement = {"deletedRegion": deleted, "insertedContent": {"text": finding.replacement}}
        change = {"artifactLocation": _artifact(finding), "replacements": [replacement]}
        result["fixes"] = [{"description": _message(finding.fix or "Suggested fix"), "artifactChanges": [change]}]
    return result


def _location(place: _Place, region: dict[str, int]) -> JsonObject:
    return {"physicalLocation": {"artifactLocation": _artifact(place), "region": region}}


def _artifact(place: _Place) -> JsonObject:
    return {"uri": quote(place.file), "uriBaseId": "%SRCROOT%"}


def _message(text: str) -> JsonObject:
    """A message in which an agent's words stay text: SARIF has links like Markdown's, and `{0}` for an argument."""
    return {"text": text.replace("](", "\\](").replace("{", "{{").replace("}", "}}")}
