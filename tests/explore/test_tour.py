"""Tests the tour in a real JupyterLab, its widgets on the recordings, and the notebook about `explain`."""

import contextlib
import json
import os
import secrets
import shutil
import subprocess
import sys
import time

import nbformat
import pytest

import microbench
from microbench import MicrobenchError
from microbench.core.environment import child_environment
from microbench.core.paths import bundled
from microbench.explore import browse_slices as slices
from microbench.report.execute import execute
from tests.browser import browser, visiting  # noqa: F401
from tests.conftest import copy_shipped


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    return copy_shipped(tmp_path_factory.mktemp("lab") / "reports").root


@contextlib.contextmanager
def jupyterlab(root):
    """Start JupyterLab on a free loopback port, with its own settings, and yield its address and token."""
    token = secrets.token_hex()
    settings = root / "jupyter"
    folders = {f"JUPYTER{name}_DIR": str(settings / name) for name in ("_CONFIG", "_DATA", "_RUNTIME", "LAB_SETTINGS")}
    environment = {**child_environment(), **folders, "IPYTHONDIR": str(settings), "CUDA_VISIBLE_DEVICES": ""}
    options = ["--no-browser", "--allow-root", "--ip=127.0.0.1", "--port=0", f"--IdentityProvider.token={token}"]
    offline = ["--LabApp.news_url=None", "--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate"]
    command = [sys.executable, "-m", "jupyterlab", *options, *offline, "--LabApp.extension_manager=readonly"]
    with (root / "server.log").open("w") as log:
        server = subprocess.Popen(command, cwd=root, env=environment, stdout=log, stderr=log)
    try:
        deadline = time.monotonic() + 180
        while not (started := [path for path in settings.glob("_RUNTIME/jpserver-*.json") if path.stat().st_size]):
            assert server.poll() is None, (root / "server.log").read_text()
            assert time.monotonic() < deadline
            time.sleep(0.2)
        yield json.loads(started[0].read_text())["url"], token
    finally:
        server.terminate()
        server.wait(60)


@pytest.mark.slow
def test_jupyterlab_runs_the_tour_without_a_gpu_and_its_widgets_respond(browser, store):  # noqa: F811
    (store.parent / "notebooks").mkdir()
    shutil.copy(bundled("notebooks") / "explore.ipynb", store.parent / "notebooks")
    tall = {"width": 1280, "height": 9000}  # JupyterLab draws only the cells in view
    with jupyterlab(store.parent) as (server, token):
        address = f"{server}lab/tree/notebooks/explore.ipynb?token={token}"
        with visiting(browser, address, tall, server) as visit:
            page, outputs = visit.page, visit.page.locator(".jp-OutputArea")
            page.locator(".jp-StatusBar-TextItem", has_text="| Idle").wait_for()
            page.get_by_role("menuitem", name="Run", exact=True).click()
            page.locator(".lm-Menu [data-command='runmenu:run-all']").click()
            outputs.get_by_text("This cell needs a GPU").nth(2).wait_for()
            shown = "\n".join(outputs.all_inner_texts())
            for expected in ("// 5: y[i] = a * x[i] + y[i];", "MUFU.EX2", "compiler removed these lines", "passed"):
                assert expected in shown
            assert page.locator("[data-mime-type='application/vnd.jupyter.stderr']").count() == 0

            for caption, choice in (("GPU", "h200"), ("Probe", "latency.chase"), ("Along", "order")):
                page.locator(".widget-dropdown", has=page.get_by_text(caption, exact=True)).locator(
                    "select"
                ).select_option(label=choice)
            outputs.get_by_text("NVIDIA H200").wait_for()
            outputs.get_by_alt_text("latency_cycles along order").wait_for()
            assert (visit.errors, visit.requests) == ([], [])


@pytest.mark.slow
def test_the_explain_notebook_follows_the_advice_until_there_is_none(store, tmp_path):
    parameters = {"store": str(store)}
    notebook = execute(
        bundled("notebooks") / "explain.ipynb", tmp_path / "out.ipynb", parameters, CUDA_VISIBLE_DEVICES=""
    )
    cells = [cell for cell in notebook.cells if cell.source.startswith("%%explain")]
    transposes = ["Line 6 stores 32 sectors", "Line 10 has bank conflicts", "Nothing is worth changing", "a race"]
    products = ["Line 7 loads from global memory", "Line 12 reads shared memory", "Nothing is worth changing"]
    for cell, expected in zip(cells, transposes + products, strict=True):
        assert expected in cell.outputs[-1].data["text/plain"]
        assert expected in cell.outputs[-1].data["text/html"]
    (reopened,) = (cell for cell in notebook.cells if ".save(saved)" in cell.source)
    assert reopened.outputs[-1].text.strip() == cells[-1].outputs[-1].data["text/plain"]


@pytest.mark.slow
def test_every_recorded_probe_can_be_sliced_along_each_of_its_axes(store):
    for probe, analyzed in microbench.load("h100", store=store).recording.analyzed.items():
        axes, metric = slices.axes_of(analyzed), slices.metrics_of(analyzed)[0]
        row = analyzed.samples.dropna(subset=metric).iloc[0]
        fixed = {axis: row[axis] for axis in axes[1:]}
        _, medians = slices.slice_along(analyzed, metric, axes[0], fixed)
        point = microbench.select(analyzed.samples, {axis: row[axis] for axis in axes})
        assert medians[metric].iloc[0] == pytest.approx(point.groupby("sample")[metric].median().median()), probe
        assert all(len(slices.values_of(analyzed, axis, {})) == analyzed.samples[axis].nunique() for axis in axes), (
            probe
        )


def test_a_choice_narrows_the_later_ones_and_is_kept_across_gpus(store):
    widgets = microbench.browse(store=store)
    widgets.choices["Probe"].value = "latency.chase"
    widgets.choices["order"].value = widgets.choices["order"].options[-1]
    order, drawn = widgets.choices["order"].value, widgets.slice_view.value
    widgets.choices["GPU"].value = "h200"
    assert (widgets.analyzed.result.run.gpu, widgets.analyzed.probe_file.id) == ("h200", "latency.chase")
    assert (widgets.choices["order"].value, widgets.slice_view.value != drawn) == (order, True)


@pytest.mark.slow
def test_a_run_over_other_axes_and_a_failed_one_can_be_browsed(lab):
    with pytest.raises(MicrobenchError, match="store="):
        microbench.browse(store=lab.store.root)
    lab.add("rate", title="<b>&_%")
    lab.add("wrong", 'check(False, "a planted fault")\nyield {"rate_gbps": 1.0}')
    microbench.run("demo", **lab.locations)
    widgets = microbench.browse(**lab.locations)
    assert "&lt;b&gt;&amp;_%" in widgets.probe_view.value
    microbench.run("demo.rate", size_bytes=[7, 9], **lab.locations)
    widgets.choices["Probe"].value = "demo.wrong"
    assert ("a planted fault" in widgets.probe_view.value, widgets.slice_view.value) == (True, "")
    widgets.choices["Run"].value = next(run for run in widgets.choices["Run"].options if "other axes" in run)
    assert '<td class="amount">900.0</td>' in widgets.slice_view.value


@pytest.mark.slow
def test_a_run_from_a_cell_shows_a_progress_bar_and_leaves_only_its_result_lines(lab):
    lab.add("slow", 'time.sleep(0.1)\ncheck(True, "")\nyield {"rate_gbps": 1.0}')
    source = f"""
import microbench, microbench.runner.worker
microbench.runner.worker.GPU_CLASS = "tests.doubles:IdleGpu"
publisher, seen = get_ipython().display_pub, []
publisher.register_hook(lambda message: seen.append(message["content"]["data"]["text/html"]) or message)
microbench.run("demo.slow", probe_folders={os.fspath(lab.probes)!r})
assert any('<progress value="0.' in html and "demo.slow" in html for html in seen), seen
"""
    nbformat.write(nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(source)]), lab.folder / "in.ipynb")
    (output,) = execute(lab.folder / "in.ipynb", lab.folder / "out.ipynb", {}).cells[0].outputs
    assert "demo.slow" in output.data["text/plain"]
    assert "<progress" not in output.data["text/html"]
