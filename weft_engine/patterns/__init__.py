"""Ready-made ways of combining agents, such as judge panels and repair loops. They use only the public `ctx`.

The docstrings of the exported names are published by `weft.types` and in docs/reference.md.
"""

from weft_engine.patterns.critic import Gap, completeness_critic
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
from weft_engine.patterns.verification import Verdict, Verification, Verified, adversarial_verify
from weft_engine.values.failures import cause_of, compare

__all__ = [
    "HOW_TO_WORK",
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
    "adversarial_verify",
    "cause_of",
    "compare",
    "completeness_critic",
    "fenced",
    "final_report",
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
]
