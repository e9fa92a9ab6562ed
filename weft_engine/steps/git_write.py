"""A change to the user's repository through git."""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from typing import TYPE_CHECKING

from weft_engine.journal.records import Record
from weft_engine.processes.threads import to_completion
from weft_engine.runtime.effects import Effect
from weft_engine.runtime.lifecycle import LiveStep
from weft_engine.runtime.step import Step
from weft_engine.values import limits
from weft_engine.values.wire import Json, JsonObject, shorten
from weft_engine.workspace.git import Git

if TYPE_CHECKING:
    from weft_engine.steps.trees import Trees
    from weft_engine.workspace.writes import GitWrite


class GitWriteStep(Step[JsonObject]):
    """`approved` is a ref and the commit that it named at the gate. If it has moved, nothing is done."""

    mutates = True
    observes = True

    def __init__(
        self,
        trees: Trees,
        write: GitWrite,
        approved: tuple[str, str | None] | None,
        final: Callable[[], GitWrite],
        timeout: float,
    ) -> None:
        self.kind = f"git.{write.name}"
        self.label = f"`{shorten(write.action, 200)}`"
        self.content = write.content | ({"commit": approved[1]} if approved else {})
        self.repeatable = write.name in ("add", "fetch")
        self._trees = trees
        self._approved = approved
        self._final = final
        self._timeout = timeout

    async def run(self, live: LiveStep) -> Json:
        return await live.reach(Effect(self.kind, (self.content,), lambda: self._write(live)))

    async def _write(self, live: LiveStep) -> Json:
        trees = self._trees
        async with trees.locked():
            if self._approved:
                ref, approved = self._approved
                if (now := await asyncio.to_thread(trees.store.user.resolve, ref)) != approved:
                    live.remark(lapsed=True)
                    return {"moved_to": now}
            done: JsonObject = {}
            try:
                await to_completion(self._perform, self._final(), done)
            except asyncio.CancelledError:
                if done:  # git was left to finish, so there is nothing to be uncertain about
                    live.remark(**done)
                    live.finish({"sha": done["sha"]})
                raise
        live.remark(**done)
        return {"sha": done["sha"]}

    def _perform(self, write: GitWrite, done: JsonObject) -> None:
        """It blocks, and fills in `done`, which a cancel does not take away as it would a result."""
        result = write.run(self._trees.store, self._trees.state.run_id, self._trees.places.root, self._timeout)
        done.update(facts=result["facts"], sha=result["sha"])
        if self.kind == "git.commit" and (pack := self._keep_commit(result["sha"])):
            done.update(pack=pack)

    def decode(self, raw: Json, record: Record) -> JsonObject:
        return dict(raw)

    def assume_done(self, output: str) -> Json:
        return {"sha": Git(self._trees.places.root).resolve("HEAD")}

    def _keep_commit(self, sha: str) -> str | None:
        """So that the run's directory alone can bring it back, in a clone that never had it."""
        git, secrets = self._trees.store.user, self._trees.journal.secrets
        whole_files = ("show", "--text", "--unified=999999", "--no-ext-diff", "--no-textconv", sha)
        if secrets.names and secrets.found_in(git.run(*whole_files)):  # a pack is compressed, and would hide it
            return None
        pack = git.run("pack-objects", "--revs", "--stdout", "-q", stdin=f"{sha}^!\n".encode())
        return self._trees.journal.storage.put_blob(pack) if len(pack) <= limits.FILE else None
