import gc
import shutil
import sys
import textwrap
from pathlib import Path

import pytest
from hypothesis import settings

from microbench.catalog.discovery import Catalog
from microbench.runner import worker
from microbench.store.folder import Store
from tests.outdated import unpack_repeats

ROOT = Path(__file__).parents[1]
RECORDED = sorted({marker.parents[2].name for marker in ROOT.glob("reports/*/runs/*/shipped")})

sys.modules.setdefault("rfc3987_syntax", None)  # as the command does: jsonschema would take seconds to load it
gc.set_threshold(50_000)  # the recordings make a large heap, which each collection would walk
settings.register_profile("seeded", derandomize=True, max_examples=60, deadline=None, database=None)
settings.load_profile("seeded")

PROBE = '''"""What does {name} measure?

A probe for the tests."""
import os, signal, time
from pathlib import Path
from microbench import Ceiling, Cuda, Finding, GiB, Library, MiB, Probe, Sampling, SkipError
from microbench import arch_at_least, best, ceilings, check, plots, typical, whole

def measure(gpu, code, point):
    while True:
{body}

def analyze(samples, device):
    return [typical("demo.{name}_gbps", samples, "rate_gbps", where=dict(size_bytes=1), headline=True, title={title!r})]

PROBE = Probe(**dict(
    version=1,
    axes=lambda device: dict(size_bytes=[1, 2]),
    build=lambda point: Library("made on the host"),
    measure=measure,
    analyze=analyze,
    draw=lambda samples, ax: plots.curve(ax, samples, "size_bytes", "rate_gbps"),
) | dict({options}))
'''
STEADY = 'check(True, "")\nyield {"rate_gbps": 100.0 * point.size_bytes}'


class Lab:
    """A scratch probe folder and store. The `lab` fixture also replaces the card with a test double."""

    def __init__(self, folder):
        self.folder = folder
        self.probes = folder / "probes"
        self.store = Store(folder / "reports")
        (self.probes / "demo").mkdir(parents=True)

    def add(self, name, body=STEADY, options="", title=""):
        text = PROBE.format(name=name, body=textwrap.indent(body, " " * 8), options=options, title=title)
        (self.probes / "demo" / f"{name}.py").write_text(text)

    @property
    def locations(self):
        return {"store": self.store.root, "probe_folders": [self.probes]}

    @property
    def options(self):
        return ["--store", self.store.root, "--probe-folder", self.probes]

    def attempts(self, gpu="test-card"):
        return [(stored.probe, stored.status) for stored in self.store.results(gpu)]


@pytest.fixture
def lab(tmp_path, monkeypatch):
    monkeypatch.setattr(worker, "GPU_CLASS", "tests.doubles:IdleGpu")
    return Lab(tmp_path)


@pytest.fixture(scope="session")
def catalog():
    return Catalog()


def copy_shipped(root):
    """Copy the shipped recordings into a new store, without any runs that the developer has added."""
    for marker in ROOT.glob("reports/*/runs/*/shipped"):
        shutil.copytree(marker.parent, root / marker.parent.relative_to(ROOT / "reports"))
    return Store(root)


@pytest.fixture
def shipped(tmp_path):
    return copy_shipped(tmp_path / "reports")


@pytest.fixture(scope="session")
def repeats(tmp_path_factory):
    """Unpack the repeated runs of the quick profile. All tests share this store, so they must not write to it."""
    return unpack_repeats(tmp_path_factory.mktemp("repeats"))


def snapshot(folder):
    """Return the content of every file under a folder by its relative path, with `False` for a folder."""
    return {path.relative_to(folder): path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def write_manual_example(folder):
    """Write the probe of docs/writing-a-probe.md exactly as it is printed there, and return its kernel's path."""
    manual = (ROOT / "docs" / "writing-a-probe.md").read_text()
    (folder / "core").mkdir(parents=True)
    for language, name in (("python", "fadd.py"), ("cuda", "fadd.cu")):
        (folder / "core" / name).write_text(manual.partition(f"```{language}\n")[2].partition("```")[0])
    return folder / "core" / "fadd.cu"
