"""A command on a patch gives the verdict that it would give in the checkout, with real package managers."""

import io
import json
import os
import pwd
import shutil
import subprocess
import tarfile
import time
from pathlib import Path

import pytest

from tests.repository.repos import files
from tests.support.project import source
from weft_engine import CheckResult
from weft_engine.config.places import state_directory
from weft_engine.patterns import cause_of
from weft_engine.providers.mock import MockProvider
from weft_engine.worktrees.copying import can_clone

CORE = "web/packages/core"
PRICE = f"{CORE}/src/index.js"
BUILD = "node --check src/index.js && mkdir -p dist && cp src/index.js dist/"
TEST = """\
const assert = require("assert");
assert.equal(require("core").price + require("tax"), 12);
assert.equal(require("fs").readFileSync(__dirname + "/../../.env", "utf8"), "MODE=test");
"""
RUN_TEST = "node web/packages/app/test.js"


def needs(program):
    return pytest.mark.skipif(not shutil.which(program), reason=f"{program} is not installed")


def shell(folder, line):
    done = subprocess.run(line, shell=True, cwd=folder, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stdout + done.stderr


def tarball(name, value):
    """A package with an install script, which leaves a mark."""
    package = {"name": name, "version": "1.0.0", "scripts": {"postinstall": "touch ran"}}
    with tarfile.open(fileobj=(data := io.BytesIO()), mode="w:gz") as archive:
        for path, text in {"package.json": json.dumps(package), "index.js": f"module.exports = {value}"}.items():
            member = tarfile.TarInfo(f"package/{path}")
            member.size = len(text)
            archive.addfile(member, io.BytesIO(text.encode()))
    return data.getvalue()


def app_manifest(manager, **more):
    needed = {"core": "workspace:*" if manager == "pnpm" else "*", "tax": "file:../../tax.tgz", **more}
    return json.dumps({"name": "app", "version": "1.0.0", "dependencies": needed})


def monorepo(project, manager=None, build=BUILD):
    """A workspace below the top of the repository, built, and installed by `manager` or else by hand."""
    core = {"name": "core", "version": "1.0.0", "main": "dist/index.js", "scripts": {"build": build} if build else {}}
    project.commit(
        {
            ".gitignore": "node_modules\ndist\n.env\n",
            "web/package.json": json.dumps({"private": True, "workspaces": ["packages/*"]}),
            **({"web/pnpm-workspace.yaml": "packages: [packages/*]"} if manager == "pnpm" else {}),
            "web/tax.tgz": tarball("tax", 2),
            "web/fee.tgz": tarball("fee", 3),
            f"{CORE}/package.json": json.dumps(core),
            PRICE: "exports.price = 10",
            "web/packages/app/package.json": app_manifest(manager),
            "web/packages/app/test.js": TEST,
        }
    )
    project.write({"web/.env": "MODE=test", f"{CORE}/dist/index.js": "exports.price = 10"})
    if manager:
        os.environ |= {"npm_config_offline": "true", "npm_config_update_notifier": "false"}
        os.environ["YARN_CACHE_FOLDER"] = str(Path.home() / ".cache/yarn")  # for root, it has one outside the home
        shell(project.root / "web", f"{manager} install --ignore-scripts --offline")
    else:
        project.write({"web/node_modules/tax/index.js": "module.exports = 2"})
        (project.root / "web/node_modules/core").symlink_to("../packages/core")
    time.sleep(0.03)  # files that are younger are never shared


async def checked(project, *cases):
    """The run, whose output has a verdict and its evidence for each pair of a patch and a command."""
    before = files(project.root)
    body = f"""
        results = []
        for number, (changes, line) in enumerate({cases!r}):
            fix = await edit(ctx, f"fix:{{number}}", changes)
            result = await ctx.check("tests", exec=["bash", "-c", line], on=fix)
            results.append([result.status, result.evidence])
            await ctx.discard(fix)
        return results
    """
    run = await project.engine().run(source=source(body))
    assert {path: content for path, content in files(project.root).items() if path != ".weft/runs"} == before
    return run


def verdicts(run):
    return [status for status, _ in run.output]


@pytest.mark.parametrize("manager", [pytest.param(name, marks=needs(name)) for name in ("npm", "pnpm", "yarn")])
async def test_a_workspace_is_installed_and_built_for_the_patch(project, manager):
    monorepo(project, manager)
    with_fee = {
        "web/packages/app/package.json": app_manifest(manager, fee="file:../../fee.tgz"),
        PRICE: "exports.price = 7",
        "web/packages/app/test.js": TEST.replace("12", '12 - require("fee")'),
    }
    # pnpm runs only the scripts that the project allows.
    only_new_scripts_ran = (
        f"[ \"$(find web -name ran)\" = '{'' if manager == 'pnpm' else 'web/node_modules/fee/ran'}' ]"
    )
    run = await checked(
        project,
        (with_fee, f"{RUN_TEST} && {only_new_scripts_ran}"),
        ({PRICE: "throw new Error('broken')"}, f"find web -name fee | grep . || {RUN_TEST}"),
    )
    assert verdicts(run) == ["pass", "fail"], run.output[0][1]
    assert "Error: broken" in run.output[1][1]
    assert any("install them in your checkout" in caveat for caveat in run.caveats)


@needs("npm")
async def test_a_failed_build_fails_only_the_commands_that_need_its_output(project):
    monorepo(project)
    run = await checked(project, ({PRICE: "a syntax error"}, f"test -f web/.env && echo began && {RUN_TEST}"))
    ((status, evidence),) = run.output
    assert (status, evidence.startswith("began"), "SyntaxError" in evidence) == ("fail", True, True)
    assert any(f"`npm run build` in {CORE} exited with 1" in caveat for caveat in run.caveats)


@needs("npm")
async def test_a_program_that_a_workspaces_build_lacks_is_the_cause_also_if_no_package_is_patched(project):
    monorepo(project, build="no-such-bundler")
    project.commit({"web/package.json": json.dumps({"workspaces": ["packages/*"], "scripts": {"build": "exit 1"}})})
    ((status, evidence),) = (await checked(project, ({"README.md": ""}, RUN_TEST))).output
    assert cause_of(CheckResult(status, "", evidence, "executed")).endswith("not found")


@needs("node")
async def test_output_that_nothing_rebuilds_is_called_stale_until_a_build_is_configured(project):
    monorepo(project, build=None)
    broken, rebuild = {PRICE: "throw new Error()"}, f"cp {PRICE} {CORE}/dist/"

    def stale(run):
        return [caveat for caveat in run.caveats if f"stale build output: nothing rebuilt {CORE}/dist" in caveat]

    assert stale(await checked(project, (broken, "true")))
    assert not stale(await checked(project, (broken, rebuild)))
    project.configure(worktree={"build": ["sh", "-c", f"grep -v unbuildable {PRICE} && {rebuild}"]})
    run = await checked(project, (broken, RUN_TEST), ({PRICE: "unbuildable"}, "true"), ({"README.md": ""}, RUN_TEST))
    assert (verdicts(run), stale(run)) == (["fail", "fail", "pass"], [])


async def test_a_patch_that_could_control_the_installer_gets_no_install(project):
    monorepo(project, build=None)
    changes = {"web/.npmrc": "git=./mine", "web/packages/app/package.json": app_manifest("npm", fee="1")}
    ((_, evidence),) = (await checked(project, (changes, "false"))).output
    assert "not installed, since it also changes web/.npmrc" in evidence


async def test_a_command_runs_again_if_another_lane_wrote_to_a_package_meanwhile_and_undid_that(project):
    monorepo(project, build=None)
    body = """
        fix = await edit(ctx, "fix", {"README.md": ""})
        file = "web/node_modules/tax/index.js"
        # Each waits for the other through the shared file. A private copy has one name, and needs no waiting.
        reader = f'''
            [ $(find {file} -links 1) ] || for i in $(seq 200); do grep -q edited {file} && break; sleep 0.05; done
            grep -c edited {file}; sleep 0.2
        '''
        writer = f'''
            for i in $(seq 200); do [ $(find {file} -links 2) ] || break; sleep 0.05; done
            cp -p {file} saved; echo edited > {file}; sleep 0.15; cp -p saved {file}
        '''
        read, _ = await asyncio.gather(ctx.bash(reader, on=fix), ctx.bash(writer, on=fix))
        await ctx.discard(fix)
        return read.stdout
    """
    if can_clone(project.root, project.root.parent):
        pytest.skip("every file is a clone here")
    run = await project.engine().run(source=source(body))
    assert (run.output, project.read("web/node_modules/tax/index.js")) == ("0\n", "module.exports = 2")


async def test_an_agent_has_the_built_patch_and_no_denied_file_and_neither_is_in_its_patch(project):
    monorepo(project, build=None)
    project.write({".claude/settings.json": json.dumps({"permissions": {"deny": ["Read(.env)"]}})})
    project.configure(worktree={"build": ["sh", "-c", f"cp {PRICE} {CORE}/dist/; echo x | tee README.md built.txt"]})
    seen = {}

    def look(request):
        seen.update(files(Path(request.cwd)))
        return "ok"

    body = f"""
        first = await edit(ctx, "first", {{{PRICE!r}: "exports.price = 11"}})
        second = await ctx.agent.detailed("Look.", schema=str, key="look", write=["**"], on=first, provider="mock")
        assert await ctx.check("has it", exec=["test", "-f", "web/.env"], on=second)
        await ctx.discard(second)
        return second.files
    """
    run = await project.engine(providers={"mock": MockProvider().on("look", look)}).run(source=source(body))
    assert run.output == [PRICE]
    assert (seen[f"{CORE}/dist/index.js"], "web/node_modules/tax/index.js" in seen) == (b"exports.price = 11", True)
    assert not list(state_directory().glob("worktrees/*/*/**/web/.env"))


@needs("cargo")
async def test_cargo_rebuilds_a_patched_crate_although_the_user_has_built_since(project):
    os.environ["RUSTUP_HOME"] = f"{pwd.getpwuid(os.getuid()).pw_dir}/.rustup"  # where the compiler is
    crate = '[package]\nname = "{}"\nversion = "0.1.0"\nedition = "2021"\n'.format
    project.commit(
        {
            ".gitignore": "target\n",
            "rust/Cargo.toml": crate("app") + '[workspace]\n[dependencies]\nprice = { path = "price" }\n',
            "rust/src/main.rs": "fn main() { assert_eq!(price::PRICE, 10) }",
            "rust/price/Cargo.toml": crate("price"),
            "rust/price/src/lib.rs": "pub const PRICE: u8 = 10;",
        }
    )
    line, wrong = "cd rust && cargo run --offline -q", {"rust/price/src/lib.rs": "pub const PRICE: u8 = 11;"}
    assert verdicts(await checked(project, (wrong, "true"))) == ["pass"]  # the worktree's sources are now older
    shell(project.root, line)
    run = await checked(project, (wrong, line))
    assert "left: 11" in run.output[0][1]
    assert not any("stale" in caveat for caveat in run.caveats)


@needs("go")
async def test_go_has_its_ignored_workspace_file_and_generated_code(project):
    project.commit(
        {
            ".gitignore": "go.work\n*.pb.go\n",
            "app/go.mod": "module app\ngo 1.19\n",
            "app/app.go": 'package app\nimport "price"\nvar total [22]int = [price.Net + price.Tax]int{}',
            "price/go.mod": "module price\ngo 1.19\n",
            "price/price.go": "package price\nconst Net = 10",
        }
    )
    uses = f"go 1.19\nuse {project.root}/app\nuse {project.root}/price\n"
    project.write({"go.work": uses, "price/tax.pb.go": "package price\nconst Tax = 2"})
    os.environ["GOWORK"] = str(project.root / "go.work")
    cases = (({"price/price.go": f"package price\nconst Net = {net}"}, "go build ./app") for net in (20, 30))
    assert verdicts(await checked(project, *cases)) == ["pass", "fail"]
