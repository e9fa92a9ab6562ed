"""A patch gets the Python packages that it asks for, from an index of the test's own, and its extensions are rebuilt."""

import io
import os
import shutil
import sys
import tarfile
import venv
import zipfile

import pytest

from tests.patches.test_built_projects import checked, needs, verdicts
from tests.patches.test_python_projects import SITE
from weft_engine.worktrees.python_requirements import requirements_in

BACKEND = """\
import shutil
def build_wheel(folder, config_settings=None, metadata_directory=None):
    return shutil.copy("fee-1-py3-none-any.whl", folder).rpartition("/")[2]
build_editable = build_wheel
"""
BUILT_BY_ITSELF = '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]\n'


def wheel(name, version, requires=""):
    info = f"{name}-{version}.dist-info"
    with zipfile.ZipFile(data := io.BytesIO(), "w") as archive:
        archive.writestr(f"{name}.py", f"version = {version}")
        archive.writestr(f"{info}/METADATA", f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n{requires}")
        archive.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        archive.writestr(f"{info}/RECORD", "")
    return data.getvalue()


FEE = {
    "pyproject.toml": BUILT_BY_ITSELF.encode(),
    "backend.py": BACKEND.encode(),
    "fee-1-py3-none-any.whl": wheel("fee", 1, "Requires-Dist: tax\n"),
}


def environment(prefix, home):
    """One with `tax` 1. The index has `tax` 1 and 2, and only the source of `fee`, which needs `tax`."""
    venv.create(prefix, symlinks=True)
    zipfile.ZipFile(io.BytesIO(wheel("tax", 1))).extractall(prefix / SITE)
    (index := home / "index").mkdir()
    for version in (1, 2):
        (index / f"tax-{version}-py3-none-any.whl").write_bytes(wheel("tax", version))
    with tarfile.open(index / "fee-1.tar.gz", "w:gz") as archive:
        for name, content in FEE.items():
            member = tarfile.TarInfo(f"fee-1/{name}")
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    (home / "uv.toml").write_text(f'[pip]\nno-index = true\nfind-links = ["{index}"]\n')
    os.environ |= {"UV_CONFIG_FILE": str(home / "uv.toml"), "PATH": f"{prefix}/bin:{os.environ['PATH']}"}


def uv_lock(version):
    return f'[[package]]\nname = "tax"\nversion = "{version}"\nsource = {{ registry = "https://example.org" }}\n'


def has(tax, *more):
    return f"python -c 'import {', '.join(['tax', *more])}; assert tax.version == {tax}'"


@needs("uv")
@pytest.mark.parametrize("where", ["in the checkout", "elsewhere"])
async def test_a_new_pin_and_a_package_with_no_wheel_are_installed_for_that_patch_alone(project, home, where):
    project.commit({"uv.lock": uv_lock(1), "requirements.txt": "tax\n", ".gitignore": ".venv\n"})
    environment(home / "env" if where == "elsewhere" else project.root / ".venv", home)
    run = await checked(
        project,
        ({"uv.lock": uv_lock(2)}, has(2)),
        ({"requirements.txt": "tax\r\nfee  # new\r\n"}, has(1, "fee")),
        ({"README.md": ""}, has(1, "fee")),
    )
    assert verdicts(run) == ["pass", "pass", "fail"], run.output


@needs("uv")
async def test_a_local_project_is_installed_and_a_pass_without_an_install_says_so(project, home):
    project.commit({".gitignore": ".venv\n", **{f"libs/fee/{name}": content for name, content in FEE.items()}})
    environment(project.root / ".venv", home)
    manifest = '[project]\ndependencies = ["fee"]\n[tool.uv]\n'
    run = await checked(
        project,
        ({"pyproject.toml": manifest + 'sources.fee.path = "libs/fee"'}, has(1, "fee")),
        # With settings of the patch's own, the source that would be built with the network could be the patch's.
        ({"pyproject.toml": manifest + 'find-links = ["."]'}, f"! {has(1, 'fee')}"),
    )
    assert verdicts(run) == ["pass", "pass"], run.output
    assert ["could not be installed" in evidence for _, evidence in run.output] == [False, True]


LOCKS = {
    "uv.lock": """
        [[package]]
        name = "app"
        source = { virtual = "." }
        dependencies = [{ name = "tax", marker = "os_name == 'nt'" }]
        [[package]]
        name = "tax"
        version = "2"
        [[package]]
        name = "fee"
        source = { git = "https://example.org/fee?tag=v1#abc" }
        [[package]]
        name = "lib"
        source = { editable = "../lib" }""",
    "poetry.lock": """package = [
        { name = "tax", version = "2", markers = { main = "os_name == 'nt'" }, source = { type = "legacy", url = "x" } },
        { name = "fee", source = { type = "git", url = "https://example.org/fee", resolved_reference = "abc" } },
        { name = "lib", source = { type = "directory", url = "../lib" } }]""",
    "pylock.toml": """packages = [
        { name = "tax", version = "2", marker = "os_name == 'nt'" },
        { name = "fee", vcs = { type = "git", url = "https://example.org/fee", commit-id = "abc" } },
        { name = "lib", directory = { path = "../lib" } }]""",
    "Pipfile.lock": """{"default": {"tax": {"version": "==2", "markers": "os_name == 'nt'"},
        "fee": {"git": "https://example.org/fee", "ref": "abc"}}, "develop": {"lib": {"path": "../lib"}}}""",
    "requirements.txt": "\ufefftax==2 ; os_name == 'nt' \\\n  --hash=sha256:0\n"
    "fee @ git+https://example.org/fee@abc\n-e ../lib\n--index-url https://example.org\n",
}


@pytest.mark.parametrize("name", LOCKS)
def test_each_kind_of_lock_file_gives_the_same_pins(tmp_path, name):
    (tmp_path / name).write_text(LOCKS[name])
    found = {each.path or each.line.replace("(", "").replace(")", "") for each in requirements_in(tmp_path / name)}
    assert found == {"tax==2 ; os_name == 'nt'", "fee @ git+https://example.org/fee@abc", "../lib"}
    (tmp_path / name).write_text("[package")
    assert not requirements_in(tmp_path / name)


async def test_an_extension_is_built_again_and_other_generated_code_is_called_stale(project):
    built = f"shop/fast.{sys.implementation.cache_tag}.so"
    script = f"text = open('shop/fast.c').read(); assert 'bad' not in text; open({built!r}, 'w').write(text)"
    project.commit({"setup.py": script, "shop/fast.c": "1", ".gitignore": "*.so\nclient/\n"})
    project.write({built: "1"})
    run = await checked(project, ({"shop/fast.c": "2"}, f"grep 2 {built}"), ({"shop/fast.c": "bad"}, f"grep 1 {built}"))
    assert (verdicts(run), "stale" in str(run.caveats)) == (["pass", "fail"], False)

    project.write({"client/api.py": ""})
    if shutil.which("npm"):  # a build that does not make it proves nothing about it
        project.commit({"package.json": '{"scripts": {"build": "true"}}'})
    run = await checked(project, ({"api.yaml": ""}, "touch client/new.log"))
    assert all("nothing rebuilt client." in text for text in (run.output[0][1], str(run.caveats)))
