"""`weft doctor`."""

from __future__ import annotations

import sys
from dataclasses import asdict

from weft_engine.service.setup.diagnosis import diagnose
from weft_engine.util.text import counted
from weft_mcp.cli.calling import connect
from weft_mcp.cli.checklist import item, plain_line
from weft_mcp.cli.options import Switch
from weft_mcp.cli.terminal import print_json


def doctor(*, json: Switch = False) -> None:
    """Check git, config, sandbox and logins, and say who would be billed.

    Parameters
    ----------
    json
        Print the findings as JSON.
    """
    findings = diagnose(lambda: connect()[0].places)
    problems = sum(finding.status == "problem" for finding in findings)
    if json:
        print_json({"ok": not problems, "checks": [asdict(finding) for finding in findings]})
    else:
        width = max(len(finding.check) for finding in findings) + 2
        for finding in findings:
            fix = f"\nFix: {finding.fix}" if finding.fix else ""
            item(finding.status, finding.message + fix, label=finding.check.ljust(width))
        plain_line(f"\n{counted(problems, 'problem')} found." if problems else "\nNo problems found.")
    if problems:
        sys.exit(1)
