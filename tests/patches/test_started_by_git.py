"""Weft started from a hook, an alias or `rebase --exec`, where git has set variables that name its repository."""

import json
import os
import subprocess

import pytest

from tests.support.fork_server import forked
from tests.support.project import source
from weft_engine.util.variables import GIT_LOCAL

BODY = """
fix = await edit(ctx, "fix", {"discarded.txt": "no"})
await ctx.bash("git add -A", on=[fix])
await ctx.discard([fix])
seen = (await ctx.bash("env")).stdout.splitlines()
return [(await ctx.git.status()).staged, [line.split("=")[0] for line in seen]]
"""


def test_every_variable_that_git_calls_local_is_known(project):
    unknown = set(project.git("rev-parse", "--local-env-vars").split()) - GIT_LOCAL
    assert unknown == {"GIT_CONFIG_PARAMETERS", "GIT_CONFIG_COUNT"}


@pytest.mark.parametrize("how", [["-a"], ["README.md"]], ids=["all", "one path"])
def test_a_run_in_a_pre_commit_hook_sees_what_is_committed_and_adds_nothing_to_it(project, tmp_path, how):
    (tmp_path / "job.py").write_text(source(BODY))
    hook = f"#!/bin/sh\n{forked('weft')} run {tmp_path}/job.py --json > {tmp_path}/reply\n"
    project.write({".git/hooks/pre-commit": hook, "README.md": "Edited\n"})
    (project.root / ".git/hooks/pre-commit").chmod(0o755)
    project.git("commit", "-qm", "Edit", *how)
    staged, variables = json.loads((tmp_path / "reply").read_text())["output"]
    assert (staged, {*GIT_LOCAL, "GIT_AUTHOR_DATE"} & set(variables)) == (["README.md"], set())
    assert (project.git("show", "--format=", "--name-only"), project.git("status", "-s")) == ("README.md", "")


async def test_the_library_works_where_it_is_told_whatever_git_has_set(project, tmp_path):
    subprocess.run(["git", "init", "-q", outer := tmp_path / "outer"], check=True)
    before = sorted(outer.rglob("*"))
    given = {"GIT_DIR": f"{outer}/.git", "GIT_WORK_TREE": str(outer), "GIT_INDEX_FILE": f"{outer}/.git/index"}
    os.environ.update(given)
    run = await project.engine().run(source=source(BODY))
    assert (run.output[0], GIT_LOCAL & set(run.output[1]), project.directory(run).exists()) == ([], set(), True)
    assert (sorted(outer.rglob("*")), given.items() <= os.environ.items()) == (before, True)
