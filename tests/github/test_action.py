"""The GitHub Action: its shell steps against the stand-in, as the runner would start them, and actionlint."""

import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest
import yaml

from tests.support.commands import weft_fixture  # noqa: F401
from tests.support.github_api import APP_TOKEN, Refusal
from tests.support.openai_api import OpenAIStandIn, output
from tests.support.reviews import finding
from tests.support.waits import until
from weft_mcp.cli.app import app

ROOT = Path(__file__).parents[2]
ACTION = yaml.safe_load((ROOT / "action.yml").read_text())
STEPS = {step["id"]: step for step in ACTION["runs"]["steps"] if "run" in step}
EXAMPLE, FOR_FORKS = re.findall(r"^```yaml\n(.*?)^```", (ROOT / "docs" / "pull-requests.md").read_text(), re.S | re.M)
# It hands each call to the test's own process, which is much quicker than starting Python.
WEFT = """#!/bin/bash
cd "$RUNNER_TEMP"; env -0 > variables; printf '%s\\0' "$@" > arguments; mv arguments called
read -r code < code; cat output; exit "$code"
"""


class Runner:
    """Runs the action's steps but the installation, for a fork's pull request."""

    def __init__(self, folder, github, capsys):
        self.temp, self._github, self._capsys = folder, github, capsys
        (folder / "weft" / "bin").mkdir(parents=True)
        (folder / "weft" / "bin" / "weft").write_text(WEFT)
        (folder / "weft" / "bin" / "weft").chmod(0o755)
        os.mkfifo(folder / "code")

    def job(self, **inputs):
        """Return the exit code of the first step that fails, or 0. `log` and `outputs` have the rest."""
        given = {name: spec["default"] for name, spec in ACTION["inputs"].items()} | {"pr": "1", "token": APP_TOKEN}
        self._context = {f"inputs.{name}": value for name, value in (given | {"provider": "openai"} | inputs).items()}
        head = self._github.git("rev-parse", "refs/pull/1/head").strip()
        self._context |= {"github.event.pull_request.number": "1", "github.event.pull_request.head.sha": head}
        self.log, self.outputs = "", {}
        code = self._step("check") or self._step("review")
        if "run_id" in self.outputs and "sarif" not in self.outputs:
            self._step("stop")
        return code

    def _step(self, name):
        env = {key: self._value(text) for key, text in STEPS[name]["env"].items()}
        files = {key: self.temp / key for key in ("GITHUB_OUTPUT", "GITHUB_STEP_SUMMARY")}
        files["GITHUB_OUTPUT"].write_text("")
        env |= {"RUNNER_TEMP": self.temp, "GITHUB_SERVER_URL": "https://github.com", **files}
        argv = ["bash", "--noprofile", "--norc", "-eo", "pipefail", "-c", STEPS[name]["run"]]
        with subprocess.Popen(argv, env={**os.environ, **env}, stdout=subprocess.PIPE, text=True) as shell:
            while until(lambda: (self.temp / "called").exists() or shell.poll() is not None) and shell.poll() is None:
                self._serve()
            self.log += shell.stdout.read()
        outputs = dict(line.split("=", 1) for line in files["GITHUB_OUTPUT"].read_text().splitlines())
        self._context |= {f"steps.{name}.outputs.{key}": value for key, value in outputs.items()}
        self.outputs |= outputs
        return shell.returncode

    def _value(self, expression):
        return "false" if "head.repo.full_name" in expression else self._context[expression.strip("${} ")]

    def _serve(self):
        arguments, variables = ((self.temp / name).read_text().split("\0")[:-1] for name in ("called", "variables"))
        (self.temp / "called").unlink()
        code = 2
        try:
            with pytest.MonkeyPatch.context() as patch:
                for variable in variables:
                    patch.setenv(*variable.split("=", 1))
                code = app(arguments)
        except SystemExit as ending:
            code = ending.code
        finally:
            (self.temp / "output").write_text(self._capsys.readouterr().out)
            (self.temp / "code").write_text(f"{code or 0}\n")


@pytest.fixture
def model():
    """An endpoint that reports one finding, and upholds it."""
    with OpenAIStandIn() as stand_in:
        os.environ.update(OPENAI_BASE_URL=f"{stand_in.url}/v1", OPENAI_API_KEY="dummy-key")
        stand_in.script(output(value=[finding("new.py")]), output(real=True))
        yield stand_in


def test_a_forks_pull_request_is_reviewed_once_over_several_jobs(project, github, model, weft, tmp_path, capsys):
    head = github.push({"new.py": "x = 1\n"})
    runner, ran = Runner(tmp_path / "temp", github, capsys), tmp_path / "ran"
    inputs = {"test": f"touch {ran}", "focus": f'"; touch {ran}; echo "$(touch {ran})', "fail_on": "low"}

    def refuse(request):
        raise Refusal(401, "Bad credentials")

    github.before.append(refuse)
    assert (runner.job(**inputs), "sarif" in runner.outputs) == (1, False)
    github.before.clear()
    unfinished = runner.outputs["run_id"]
    assert (runner.job(**inputs), runner.outputs["run_id"], len(github.reviews)) == (4, unfinished, 1), runner.log
    assert len(json.loads(Path(runner.outputs["sarif"]).read_text())["runs"][0]["results"]) == 1
    assert "1 finding" in (runner.temp / "GITHUB_STEP_SUMMARY").read_text()
    assert ("Findings are not proved" in runner.log, ran.exists()) == (True, False)

    for entry in (project.root / ".git" / "weft").iterdir():  # the next job has only what the cache has kept
        if entry != Path(runner.outputs["runs"]):
            subprocess.run(["rm", "-rf", entry], check=True)
    assert (runner.job(**inputs | {"fail_on": ""}), len(github.reviews)) == (0, 1), runner.log
    assert len(model.requests) == 2

    project.git("checkout", "-q", head)
    assert (runner.job(), "Check out its base" in runner.log, runner.outputs) == (1, True, {})


def test_no_expression_is_written_into_a_script():
    assert [name for name, step in STEPS.items() if "${{" in step["run"]] == []


@pytest.mark.skipif(not shutil.which("actionlint"), reason="actionlint is not installed")
def test_actionlint_accepts_the_action_and_the_examples(project):
    # It reads only an action's inputs and outputs, so the steps are also given to it as a workflow's.
    inputs = {name: {"type": "string"} for name in ACTION["inputs"]}
    job = {"runs-on": "ubuntu-latest", "steps": ACTION["runs"]["steps"]}
    example = EXAMPLE.replace("OWNER/weft@REF", "./")
    workflows = {
        "steps": yaml.safe_dump({"on": {"workflow_call": {"inputs": inputs}}, "jobs": {"action": job}}, width=1000),
        "example": example,
        "forks": example.replace("on: pull_request\n", FOR_FORKS),
    }
    project.write({f".github/workflows/{name}.yml": text for name, text in workflows.items()})
    shutil.copy(ROOT / "action.yml", project.root)
    newer_than_actionlint = 'unexpected key "cache-mode"'
    done = subprocess.run(
        ["actionlint", "-ignore", newer_than_actionlint], cwd=project.root, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
