"""A review's result as Markdown for a person."""

from weft_engine.patterns import fenced, plain

from ._findings import SEVERITIES, Candidate, Confirmed, Review, lines_of
from ._text import counted, named, paragraphs

_LONGEST_SUGGESTION = 20


def review_summary(review: Review, run_id: str, *, checked_out: bool) -> str:
    """The findings, worst first, then what else the reader should know, and what they can do next."""
    parts = [f"## {verdict(review)}", _facts(review)]
    parts += [_finding(number, finding) for number, finding in enumerate(review.findings, 1)]
    if review.unverified:
        rows = [f"- {plain(each.where)}: {plain(each.claim)} (`{each.id}`)" for each in review.unverified]
        parts += ["### Not verified, since their refuters failed", "\n".join(rows)]
    if review.findings:
        first = "" if checked_out else "check out the pull request, and "
        parts += [
            "### Next",
            f"- To fix them, {first}run `audit-and-fix` with `findings` set to `{run_id}`, and your `test` command.\n"
            f"- To dismiss one for good, run `dismiss` with its id: `weft run dismiss --ids {review.findings[-1].id}`.",
        ]
    return paragraphs(*parts)


def verdict(review: Review) -> str:
    """A review's result in a few words."""
    if not review.reviewed:
        return "Nothing was reviewed"
    if not review.findings:
        return "No confirmed findings" if review.unverified else "No findings"
    counts = {severity: sum(finding.severity == severity for finding in review.findings) for severity in SEVERITIES}
    severities = ", ".join(f"{count} {severity}" for severity, count in counts.items() if count)
    return f"{counted(len(review.findings), 'finding')}: {severities}"


def _facts(review: Review) -> str:
    proved = sum(finding.status == "proved" for finding in review.findings)
    unchanged = f", {len(review.unchanged):,} of them unchanged since the last review" * bool(review.unchanged)
    names = [skipped.file for skipped in review.not_reviewed]
    facts = {
        f"Reviewed {counted(len(review.reviewed), 'file')}{unchanged}.": review.reviewed,
        f"Not reviewed: {plain(named(names))}.": names,
        f"Proved by a failing test: {proved}. Only argued: {len(review.findings) - proved}.": review.findings,
        f"Refuted and left out: {review.refuted}.": review.refuted,
        f"Dismissed by you and left out: {len(review.dismissed)}.": review.dismissed,
        f"Resolved since the last review: {len(review.resolved)}.": review.resolved,
        f"On the pull request: {review.posted}": review.posted,
    }
    return " ".join(fact for fact, applies in facts.items() if applies)


def _finding(number: int, finding: Confirmed) -> str:
    facts = [plain(_span(finding)), finding.severity, finding.status, f"id `{finding.id}`"]
    parts = [f"### {number}. {plain(finding.headline)}", " · ".join(facts), plain(finding.claim)]
    if finding.also:
        parts.append(f"Also at {plain(', '.join(f'{place.file}:{place.line}' for place in finding.also))}.")
    if proof := finding.proof:
        parts.append(f"Proof: a new test in {plain(', '.join(proof.files))} fails with: {plain(proof.failure)}")
    elif finding.not_proved:
        parts.append(f"Not proved: {plain(finding.not_proved.rstrip('.'))}.")
    if finding.fix:
        parts.append(f"Fix: {plain(finding.fix)}")
    if finding.replacement is not None:
        rows = [f"-{line}" for line in lines_of(finding.code)]
        rows += [f"+{line}" for line in lines_of(finding.replacement) if finding.replacement]
        parts += [fenced("\n".join(rows), "diff")] * (len(rows) <= _LONGEST_SUGGESTION)
    return "\n\n".join(parts)


def _span(finding: Candidate) -> str:
    return finding.where + (f"-{finding.end_line}" if (finding.end_line or 0) > finding.line else "")
