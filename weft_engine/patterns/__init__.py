"""Ready-made ways of combining agents, such as judge panels and repair loops. They use only the public `ctx`.

The docstrings of the exported names are published by `weft.types` and in docs/reference.md.
"""

from weft_engine.patterns.critic import Gap, completeness_critic
from weft_engine.patterns.delivery import Approved, approve_stack, commit_stack, verdict_on
from weft_engine.patterns.integration import Integration, integration_ledger
from weft_engine.patterns.judging import Judgement, judge_panel
from weft_engine.patterns.repair import (
    HOW_TO_WORK,
    Repair,
    new_failure,
    repair_until_green,
    run_baseline,
    run_tests,
    spelled,
)
from weft_engine.patterns.reporting import fenced, final_report, plain
from weft_engine.patterns.revising import Revised, revise_until_approved
from weft_engine.patterns.searching import Harvest, Sweep, loop_until_dry, multi_lens_sweep
from weft_engine.patterns.stacks import (
    Bisection,
    Draft,
    Work,
    bisect_patches,
    failure_report,
    in_waves,
    try_patches,
    why_rejected,
    write_and_test,
)
from weft_engine.patterns.verification import Verdict, Verification, Verified, adversarial_verify
from weft_engine.values.failures import cause_of, compare

__all__ = [
    "HOW_TO_WORK",
    "Approved",
    "Bisection",
    "Draft",
    "Gap",
    "Harvest",
    "Integration",
    "Judgement",
    "Repair",
    "Revised",
    "Sweep",
    "Verdict",
    "Verification",
    "Verified",
    "Work",
    "adversarial_verify",
    "approve_stack",
    "bisect_patches",
    "cause_of",
    "commit_stack",
    "compare",
    "completeness_critic",
    "failure_report",
    "fenced",
    "final_report",
    "in_waves",
    "integration_ledger",
    "judge_panel",
    "loop_until_dry",
    "multi_lens_sweep",
    "new_failure",
    "plain",
    "repair_until_green",
    "revise_until_approved",
    "run_baseline",
    "run_tests",
    "spelled",
    "try_patches",
    "verdict_on",
    "why_rejected",
    "write_and_test",
]
