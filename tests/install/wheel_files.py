"""Compares a wheel's file list with a checkout's. As a script: wheel_files.py WHEEL CHECKOUT."""

import sys
import zipfile
from pathlib import Path

SOURCES = {"microbench": "microbench", "probes": "microbench/probes", "notebooks": "microbench/notebooks"}
PLUGIN = "pytest_microbench.py"
NEVER_SOURCE = {"__pycache__", "myprobes", "myruns"}
KNOWN_SUFFIXES = {
    *(".py", ".pyi", ".typed", ".in", ".ipynb"),
    *(".cu", ".cuh", ".h", ""),  # C++'s standard headers have no suffix
    *(".csv", ".toml", ".txt", ".json", ".gz"),
    *(".html", ".css", ".js", ".md"),
}
NOT_GPUS = {"fleet", "repeats"}


def _files(folder):
    names = (path.relative_to(folder) for path in folder.rglob("*") if path.is_file())
    return [name for name in names if not any(part in NEVER_SOURCE or part[0] == "." for part in name.parts)]


def faults(wheel, checkout):
    with zipfile.ZipFile(wheel) as archive:
        packed = {name for name in archive.namelist() if not name.partition("/")[0].endswith(".dist-info")}
    source = {f"{target}/{name}" for folder, target in SOURCES.items() for name in _files(checkout / folder)}
    source.add(PLUGIN)
    runs = [
        marker.parent for marker in checkout.glob("reports/*/runs/*/shipped") if marker.parents[2].name not in NOT_GPUS
    ]
    sample = {f"microbench/{run.relative_to(checkout)}/{name}" for run in runs for name in _files(run)}
    return [
        *([] if sample else ["no shipped run"]),
        *(f"missing: {name}" for name in sorted((source | sample) - packed)),
        *(f"stray: {name}" for name in sorted(packed - source - sample)),
        *(f"unknown suffix: {name}" for name in sorted(packed & source) if Path(name).suffix not in KNOWN_SUFFIXES),
    ]


if __name__ == "__main__":
    sys.exit("\n".join(faults(*map(Path, sys.argv[1:]))) or None)
