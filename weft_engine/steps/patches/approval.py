"""An approval that shows patches, and whose answer may take only some of their files."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Annotated

from pydantic import Field

from weft_engine.errors import InvalidValueError, UsageError, suggest
from weft_engine.git.patches.tree_diff import TreeDiff, paths_of
from weft_engine.git.paths import parents
from weft_engine.journal import outcomes
from weft_engine.journal.memos import RequestMemo
from weft_engine.replay.step import LiveStep
from weft_engine.steps.human import Approval, ApprovalStep, Terms, read_answer
from weft_engine.steps.repository import RunRepository
from weft_engine.util.json_data import Json, JsonObject
from weft_engine.util.schemas import schema_of
from weft_engine.util.text import listed
from weft_engine.values.patches import Patch
from weft_engine.values.requests import Shown
from weft_engine.values.results import Risk


@dataclass
class PatchApproval(Approval):
    files: Annotated[list[str] | None, Field(description="Land only these files. Leave it out for all.")] = None


class PatchApprovalStep(ApprovalStep):
    """Asks about `patches`, and saves which of their files the answer leaves out.

    What one approval has left out, a later one cannot put back: it may be another person's, or the policy's.
    """

    def __init__(
        self,
        action: str,
        risk: Risk | None,
        terms: Terms,
        shown: Shown,
        *,
        auto: bool,
        repo: RunRepository,
        patches: Sequence[Patch],
    ) -> None:
        super().__init__(action, risk, terms, shown, auto=auto)
        self._repo = repo
        self._patches = patches
        self._earlier = sorted({path for patch in patches for path in repo.withheld.get(patch.id, ())})
        self._question = replace(
            self._question,
            shown=self._question.shown | {"schema": schema_of(PatchApproval).form_schema},
            check=self._chosen,
            guard=self._require_unlanded,
        )

    async def run(self, live: LiveStep) -> Json:
        if self._earlier and not live.record.request:
            line = f"An earlier approval left out {listed(self._earlier)}, which will not land."
            live.save_now(RequestMemo(about=[line]))
        decision = await super().run(live)
        answer = live.journal.load(live.record.request.answer) if live.record.request else None
        if answer and (chosen := self._chosen(answer)) is not None:
            withheld = {patch.id: rest for patch in self._patches if (rest := sorted(set(patch.files) - chosen))}
            if withheld:
                live.save_at_end(RequestMemo(withheld=withheld))
                decision["files"] = sorted(chosen.difference(self._earlier))
        return decision

    @cached_property
    def _renames(self) -> list[set[str]]:
        stored = (TreeDiff.parse(self._repo.journal.storage.get_blob(patch.ref)) for patch in self._patches)
        return [paths_of([change]) for patch in stored for change in patch.changes if change.old_path]

    def _chosen(self, answer: JsonObject) -> set[str] | None:
        """Validate an answer, and return the files that it takes, or `None` if it names none.

        A folder stands for the files in it, and either end of a rename for both.
        """
        given = read_answer(schema_of(PatchApproval), answer)
        if given.files is None or not given.approved:
            return None
        if not given.files:
            raise _invalid("It is empty, so nothing would land. Name a file, or deny.")
        within: dict[str, set[str]] = {}
        for path in (path for patch in self._patches for path in patch.files):
            for name in (path, *parents(path)):
                within.setdefault(name, set()).add(path)
        chosen: set[str] = set()
        for name in given.files:
            if not (found := within.get(name.removeprefix("./").removesuffix("/"))):
                files = sorted({path for patch in self._patches for path in patch.files})
                raise _invalid(f"No patch here changes {name!r:.200}.{suggest(name, files)} They have {listed(files)}.")
            chosen |= found
        while half := [ends for ends in self._renames if ends & chosen and ends - chosen]:
            chosen = chosen.union(*half)
        return chosen

    def _require_unlanded(self, answer: JsonObject) -> None:
        """Refuse to leave out a file that is in the user's tree already."""
        if (chosen := self._chosen(answer)) is None:
            return
        landed = outcomes.in_the_tree(self._repo.state) & outcomes.landed_by_this_code(self._repo.state)
        for patch in self._patches:
            if patch.id in landed and not chosen.issuperset(self._repo.approved_files(patch)):
                raise UsageError(
                    f"The patch {patch.key} has landed already, so none of its files can be left out.",
                    "Approve it whole, or deny.",
                )


def _invalid(problem: str) -> InvalidValueError:
    return InvalidValueError(f"answer.files: {problem}").about([{"path": ["files"], "message": problem}])
