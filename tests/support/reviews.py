"""Scripted finders and refuters for the built-in `review`."""

import re

from weft_engine import MockProvider

YES, NO = {"approved": True}, {"approved": False}


def finding(file, claim="A bug.", line=1, **fields):
    return {"file": file, "line": line, "claim": claim, "evidence": "Traced.", **fields}


def assigned(request):
    """The files that a finder's prompt ends with."""
    return re.findall(r"^\| (.*)", request.prompt.rpartition("Your part is")[2], re.M)


def verdicts(request, decide=lambda claim: {"real": "imagined" not in claim}):
    """A refuter's answer: `decide` gives the verdict for each claim."""
    given = [decide(claim) for claim in re.findall(r"^\| Claim: (.*)", request.prompt, re.M)]
    return given[0] if len(given) == 1 else {f"finding_{n}": verdict for n, verdict in enumerate(given, 1)}


class Reviewers(MockProvider):
    """Reports each line that says "bug" in a finder's own files, and upholds a claim while its file still has one.

    Fixtures that a test adds come first. `take` gives the keys that were asked for since its last call.
    """

    def __init__(self, project):
        super().__init__()
        self.asked, self._project = [], project
        self.on("review:*", self._find, usd=1).on("merge", [])
        self.on("refute:*", lambda request: verdicts(request, self._uphold))
        self.on("prove:*", {"summary": "No test can show it."})

    def on(self, key, value, **options):
        def answer(request):
            self.asked.append(request)
            return value(request) if callable(value) else value

        super().on(key, answer, **options)
        self._fixtures.insert(0, self._fixtures.pop())
        return self

    def take(self):
        asked, self.asked = self.asked, []
        return sorted(re.sub(r":(\d+:)?[0-9a-f]{8}", "", request.key) for request in asked)

    def prompt(self, key):
        return next(request.prompt for request in reversed(self.asked) if request.key.startswith(key))

    def _find(self, request):
        return [
            finding(path, f"{path} has {line.strip()}", number, code=line)
            for path in assigned(request)
            for number, line in enumerate((self._project.read(path) or "").splitlines(), 1)
            if "bug" in line
        ]

    def _uphold(self, claim):
        path, _, line = claim.partition(" has ")
        return {"real": "imagined" not in claim and line in (self._project.read(path) or "")}
