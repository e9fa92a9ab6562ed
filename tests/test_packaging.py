"""What is installed from a wheel is all that the checkout has."""

import subprocess
import zipfile
from pathlib import Path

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
