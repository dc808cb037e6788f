"""The distribution: one import name, with the probes and notebooks inside it."""

import subprocess
import sys
import zipfile

from hatchling.builders.wheel import WheelBuilder

from tests.conftest import ROOT


def test_the_wheel_carries_its_probes_and_notebooks_and_works_away_from_the_checkout(tmp_path, catalog):
    (wheel,) = WheelBuilder(str(ROOT)).build(directory=str(tmp_path), versions=["standard"])
    with zipfile.ZipFile(wheel) as archive:
        names = set(archive.namelist())
        archive.extractall(tmp_path / "site")
    assert {name.partition("/")[0] for name in names if "dist-info" not in name} == {"microbench"}
    assert {"microbench/notebooks/overview.ipynb", "microbench/report/templates/page.html"} <= names
    program = "import microbench.cli; print(microbench.__file__); microbench.cli.main()"
    printed = subprocess.check_output(
        [sys.executable, "-c", program, "check", "launch.empty", "launch.event_timer"], cwd=tmp_path / "site", text=True
    )
    assert printed.startswith(str(tmp_path / "site"))
    assert printed.count(": passed") == 3
    program = "from microbench import api; api.trace(); print(api.EXAMPLE_TRACE)"
    example = subprocess.check_output([sys.executable, "-c", program], cwd=tmp_path / "site", text=True)
    assert example.startswith(str(tmp_path / "site" / "microbench" / "notebooks"))
    assert {f"microbench/probes/{probe.replace('.', '/')}.py" for probe in catalog.entries} <= names
