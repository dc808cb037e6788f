"""Renders a real report and a real comparison once. Import the fixture `site` into a test module to use them."""

import fcntl
import os
import re
import shutil

import pytest

from tests import command
from tests.comparison.stores import small_store
from tests.conftest import RECORDED, copy_shipped
from tests.tiers import first_then_slow

FAMILIES = ("latency", "bandwidth", "tensor", "unified", "launch", "core", "energy")
RENDERED = first_then_slow(RECORDED)  # the GPUs that `site` has a report of
# Without --all, the comparison has only these probes.
COMPARED = ("latency.chase", "bandwidth.dram", "bandwidth.l2", "tensor.wgmma", "launch.layers", "core.stalls")


@pytest.fixture(scope="session")
def site(tmp_path_factory, request):
    """Return the folder of the rendered pages, which all modules and all of xdist's workers share."""
    base = tmp_path_factory.getbasetemp()
    shared = base.parent if "PYTEST_XDIST_WORKER" in os.environ else base
    all_tiers = any(item.get_closest_marker("slow") for item in request.session.items)
    with (shared / "site.lock").open("a+") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (shared / "site").exists():
            store = copy_shipped(tmp_path_factory.mktemp("rendering"))
            for gpu in RECORDED if all_tiers else RECORDED[:1]:
                _report(store, gpu)
            _compare(store, store if all_tiers else small_store(tmp_path_factory.mktemp("few"), COMPARED))
            store.root.rename(shared / "site")
    return shared / "site"


def _report(store, gpu):
    process = command.in_subprocess("report", gpu.upper(), "--store", store.root)
    assert process.returncode == 0, process.stderr
    assert re.search(rf"{gpu}: not measured.*{store.results(gpu)[0].started[:10]}", process.stdout)


def _compare(store, compared):
    if compared is not store:
        (compared.root / RECORDED[0] / "index.html").touch()  # so that the page links to the report
    process = command.microbench("compare", *RECORDED, "a100", "--store", compared.root)
    assert process.returncode == 0, process.stderr
    if compared is not store:
        shutil.move(compared.root / "compare", store.root)
