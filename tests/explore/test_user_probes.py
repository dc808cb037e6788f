"""Tests the cell magics in a real IPython shell, and probes that come from a cell or from the starter."""

import shutil

import numpy as np
import pytest
from IPython.core.interactiveshell import InteractiveShell
from traitlets.config import Config

import microbench
from microbench import MicrobenchError
from microbench.catalog import discovery, user_probes
from microbench.core.errors import NoCardError
from microbench.gpu import in_process
from microbench.report.pages import families_with_notebooks
from tests import command
from tests.conftest import snapshot, write_manual_example


@pytest.fixture
def shell(lab, monkeypatch):
    def no_card():
        raise NoCardError("No GPU is visible.", "")

    monkeypatch.chdir(lab.folder)
    monkeypatch.setenv("IPYTHONDIR", str(lab.folder / "ipython"))
    monkeypatch.setattr(in_process, "current_device", no_card)
    ipython = InteractiveShell(config=Config(HistoryManager={"enabled": False}))
    ipython.run_line_magic("load_ext", "microbench")
    yield ipython
    ipython.restore_sys_module_state()
    shutil.rmtree(lab.folder)  # otherwise this process would keep finding the probes that the cells saved


def cell_of(lab, **parts):
    lab.add("rate", **parts)
    return (lab.probes / "demo" / "rate.py").read_text()


def test_a_probe_from_a_cell_runs_loads_and_follows_each_edit(shell, lab):
    text = cell_of(lab)
    for old, new, expected in [("", "", 100), ("100.0", "200.0", 200), ("size_bytes=1)", "size_bytes=2)", 400)]:
        text = text.replace(old, new)
        assert ("raise version" in repr(shell.run_cell_magic("probe", "demo.rate", text))) == bool(old)
        results = microbench.run("demo.rate")
        assert results["demo.rate_gbps"].value == microbench.load("test-card")["demo.rate_gbps"].value == expected
    assert "<img" in results._repr_html_()
    printed = command.microbench("findings", "test-card", "--probe-folder", lab.folder / "myprobes", *lab.options[:2])
    assert "400" in printed.stdout


def test_a_cell_that_does_not_load_or_would_overwrite_an_edit_changes_nothing(shell, lab):
    shell.run_cell_magic("probe", "demo.rate", cell_of(lab))
    before = snapshot(lab.folder / "myprobes")
    for probe, text in (("demo.rate", "def ("), ("demo.other", "raise SystemExit")):
        with pytest.raises(MicrobenchError, match="fails to load"):
            shell.run_cell_magic("probe", probe, text)
    assert snapshot(lab.folder / "myprobes") == before
    saved = lab.folder / "myprobes" / "demo" / "rate.py"
    saved.write_text(edited := saved.read_text() + "# by hand\n")
    with pytest.raises(MicrobenchError, match="no cell wrote"):
        shell.run_cell_magic("probe", "demo.rate", cell_of(lab))
    assert saved.read_text() == edited


def test_errors_name_the_faulty_function_or_the_unsuitable_folder(shell, lab):
    for options, fault in (("axes=lambda device: [1]", "axes() of demo.rate"), ("build=lambda point: 1 / 0", "Zero")):
        assert fault in repr(shell.run_cell_magic("probe", "demo.rate", cell_of(lab, options=options)))
    (lab.folder / "project" / "utils").mkdir(parents=True)
    (lab.folder / "project" / "utils" / "files.py").touch()
    for folder, message in (("project", "files.py needs a docstring"), ("project/utils/files.py", "cannot be saved")):
        with pytest.raises(MicrobenchError, match=message):
            shell.run_cell_magic("probe", f"demo.next --folder {folder}", cell_of(lab))
    assert discovery.Catalog().user_folders == [lab.folder / "myprobes"]


def test_a_users_family_never_gets_a_bundled_notebook_of_the_same_name():
    assert families_with_notebooks(["latency", "explore", "paper", "mine"]) == ["latency"]


def test_a_cells_kernel_is_checked_against_its_contract(shell, lab):
    kernel = write_manual_example(lab.folder / "manual")
    assert "is missing" in repr(shell.run_cell_magic("probe", "core.fadd", kernel.with_suffix(".py").read_text()))
    assert repr(shell.run_cell_magic("probe", "core.fadd --cuda", kernel.read_text())).count("passed") == 3
    sinkless = kernel.read_text().replace("*sum = running;", "")
    assert "found 0" in repr(shell.run_cell_magic("probe", "--cuda core.fadd", sinkless))


@pytest.mark.parametrize("option", ["--kernel k<int, 4>", "--kernel=k<int, 4>", "--kernel 'k<int, 4>'"])
def test_the_spaces_in_a_templates_arguments_need_no_quotes(shell, option):
    cell = "template <class T, int N> __global__ void k(T* x) { *x *= N + M; }"
    (kernel,) = shell.run_cell_magic("sass", f"{option} -DM=1 --arch 90", cell).kernels
    assert kernel.name == "k<int, 4>(int*)"


def test_the_magics_pass_on_their_options_and_say_what_needs_a_gpu(shell, monkeypatch):
    listing = shell.run_cell_magic("sass", "--arch 80,sm_90 -DN=7", "__global__ void k(int* x) { *x *= N; }")
    assert [build.target for build in listing.compiled] == ["sm_80", "sm_90a"]
    assert "// 2: __global__" in repr(listing)
    assert "needs a GPU" in shell.run_cell_magic("ptx", "x=2 --arch 80 %a=0.5", "mul.f32 x, x, %a;").reason
    assert "needs a GPU" in repr(shell.run_cell_magic("gpu", "", "ran = 6\nran * 7"))
    assert "ran" not in shell.user_ns
    monkeypatch.setattr(in_process, "current_device", lambda: None)
    assert (shell.run_cell_magic("gpu", "", "ran = 6\nran * 7"), shell.user_ns["ran"]) == (42, 6)


@pytest.mark.parametrize(
    "launch",
    ["k<float, 8>, 1, 32, (x,)", '"k<float, 8>", (1,), [32], [x]', 'kernel="k<float, 8>", grid=1, block=32, args=(x,)'],
)
def test_explain_takes_the_launch_from_its_line_and_keeps_the_cells_line_numbers(shell, launch):
    shell.user_ns |= {"x": np.zeros(256, np.float32), "number": 200}
    cell = "\ntemplate <class T, int N> __global__ void k(T* x) {\n    x[N * threadIdx.x] = 1;\n}"
    report = shell.run_cell(f'%%explain {launch}, gpu=f"h{{number}}"  # a comment\n{cell}').result
    assert report.summary["gpu"] == "h200"
    assert report.lines.query("sectors == 32")["line"].tolist() == [4]


def test_explain_runs_a_python_cell_once_under_capture(shell, monkeypatch):
    cell = "\nimport inspect\nlines.append(inspect.currentframe().f_lineno)"
    shell.user_ns["lines"] = []
    assert "needs a GPU" in repr(shell.run_cell_magic("explain", "", cell))
    with pytest.raises(MicrobenchError, match=r"needs a launch.*%%explain name"):
        shell.run_cell_magic("explain", "", "__global__ void k() {}")
    monkeypatch.setattr(in_process, "current_device", lambda: None)
    monkeypatch.setattr("microbench.explore.explain._on_card", lambda call, wanted, *_: (call(), wanted)[1])
    assert shell.run_cell_magic("explain", 'kernel="softmax"', cell) == "softmax"
    assert shell.user_ns["lines"] == [4]


@pytest.mark.parametrize(
    ("magic", "line", "message"),
    [
        ("sass", "--arch", "Write the line as: %%sass"),
        ("sass", "'open", "No closing quotation"),
        ("ptx", "add.f32", "goes on the next line"),
        ("explain", "k, (1, 32", "not Python.*%%explain name"),
        ("explain", "softmax", 'a grid and a block.*kernel="name"'),
        ("explain", "k, 1, 32, (missing,)", "'missing' is not defined.*earlier cell"),
        ("explain", "k, 1, 32, gpus='h200'", "unexpected keyword argument 'gpus'"),
        ("probe", "", "family.name"),
        ("probe", "../up.here", "not a probe id"),
        ("probe", "latency.chase", "built-in"),
    ],
)
def test_a_wrong_first_line_is_refused_with_the_usage(shell, magic, line, message):
    with pytest.raises(MicrobenchError, match=message) as refusal:
        shell.run_cell_magic(magic, line, "text")
    assert refusal.value._render_traceback_() == [f"MicrobenchError: {refusal.value}"]


def test_running_a_probe_object_points_to_the_probe_magic(catalog):
    with pytest.raises(MicrobenchError, match="%%probe family"):
        microbench.run(catalog.probe_files["latency.chase"].probe)


def test_the_starter_is_the_manuals_example_and_keeps_its_contract_under_any_name(tmp_path):
    manual = write_manual_example(tmp_path / "manual").parents[1]
    user_probes.write_starter("core.fadd", tmp_path / "starter")
    assert snapshot(tmp_path / "starter") == snapshot(manual)
    folder = ["--probe-folder", tmp_path / "my probes"]
    assert f"--probe-folder='{folder[1]}'" in command.microbench("new", "mine.first", *folder).stdout
    assert command.microbench("check", "mine.first", *folder).stdout.count("passed") == 3
    again = command.microbench("new", "mine.first", *folder)
    assert (again.returncode, "exists already" in again.stderr) == (1, True)
