"""The wheel has one package, with the probes, notebooks and sample inside, and the pytest plugin. See also ./check."""

import shutil
import subprocess
import sys
import zipfile

import pytest
from hatchling.builders.wheel import WheelBuilder

from tests.conftest import ROOT
from tests.install.wheel_files import PLUGIN, faults


def build(checkout, folder):
    (wheel,) = WheelBuilder(str(checkout)).build(directory=str(folder), versions=["standard"])
    return wheel


@pytest.mark.slow
def test_the_wheel_carries_its_probes_and_notebooks_and_works_away_from_the_checkout(tmp_path, catalog):
    wheel = build(ROOT, tmp_path)
    assert faults(wheel, ROOT) == []
    with zipfile.ZipFile(wheel) as archive:
        names = set(archive.namelist())
        archive.extractall(tmp_path / "site")
    assert {name.partition("/")[0] for name in names if "dist-info" not in name} == {"microbench", PLUGIN}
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
    assert {f"microbench/probes/{probe.replace('.', '/')}.py" for probe in catalog.probe_files} <= names


def test_only_shipped_runs_of_gpus_go_into_the_wheel(tmp_path):
    checkout = tmp_path / "checkout"
    kept = ["reports/a1/runs/r/shipped", "reports/a1/runs/r/demo.x/record.json"]
    left_out = [
        "reports/a1/runs/own/demo.x/record.json",
        "reports/a1/runs/r/.partial-1/record.json",
        "reports/a1/index.html",
        *(f"reports/{name}/runs/r/shipped" for name in ("fleet", "repeats", "fleet/a1", "repeats/a1")),
        "notebooks/myruns/a1/runs/r/demo.x/record.json",
        "probes/demo/__pycache__/x.pyc",
    ]
    for name in (*kept, *left_out, "microbench/core/version.py"):
        (checkout / name).parent.mkdir(parents=True, exist_ok=True)
        (checkout / name).touch()
    for name in ("pyproject.toml", "hatch_build.py", "README.md", ".gitignore", PLUGIN, "microbench/core/version.py"):
        shutil.copy(ROOT / name, checkout / name)
    wheel = build(checkout, tmp_path)
    with zipfile.ZipFile(wheel) as archive:
        names = {name.removeprefix("microbench/") for name in archive.namelist() if "dist-info" not in name}
    assert names == {*kept, PLUGIN, "core/version.py"}

    (checkout / "probes/demo/new.cu").touch()
    (checkout / kept[1]).unlink()
    assert faults(wheel, checkout) == ["missing: microbench/probes/demo/new.cu", f"stray: microbench/{kept[1]}"]
