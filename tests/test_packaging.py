"""What is installed from a wheel is all that the checkout has, and the files for a release are valid."""

import json
import shutil
import subprocess
import zipfile
from pathlib import Path

import jsonschema
import pytest
from hatchling.builders.wheel import WheelBuilder

ROOT = Path(__file__).parent.parent
PACKAGES = ("weft_engine", "weft_mcp")


def test_the_wheel_holds_every_tracked_file_of_both_packages_and_no_other_code(tmp_path):
    listing = ["git", "-c", "safe.directory=*", "ls-files", "-z", *PACKAGES]
    tracked = {
        name for name in subprocess.check_output(listing, cwd=ROOT, text=True).split("\0") if (ROOT / name).is_file()
    }
    (wheel,) = WheelBuilder(str(ROOT)).build(directory=str(tmp_path), versions=["standard"])
    with zipfile.ZipFile(wheel) as archive:
        names = {name for name in archive.namelist() if ".dist-info/" not in name}
    assert {f"{package}/py.typed" for package in PACKAGES} <= tracked <= names
    assert {name.partition("/")[0] for name in names} == set(PACKAGES)


def test_server_json_fits_the_registrys_schema():
    entry = json.loads((ROOT / "server.json").read_text())
    schema = json.loads((ROOT / "tests/mcp_registry/server.schema.json").read_text())
    jsonschema.validate(entry, schema)
    assert entry["$schema"] == schema["$id"]
    for name, used in (("ServerDetail", entry), ("Package", entry["packages"][0])):  # the excerpt covers them
        assert used.keys() <= schema["definitions"][name]["properties"].keys()


@pytest.mark.skipif(not shutil.which("actionlint"), reason="actionlint is not installed")
def test_actionlint_accepts_the_release_workflow():
    done = subprocess.run(["actionlint", ".github/workflows/release.yml"], cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
