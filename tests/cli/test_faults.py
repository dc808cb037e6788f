"""The real commands: interrupted, killed, out of disk space, without write permission, and run twice at once."""

import contextlib
import os
import re
import shutil
import signal
import subprocess
import time

import psutil
import pytest

from tests import command
from tests.conftest import STEADY, Lab, snapshot
from tests.fleet.planted import PROBES, RATE, Planted, copier, shipped_results

pytestmark = pytest.mark.slow

STOPS = [signal.SIGINT, signal.SIGTERM, signal.SIGKILL]
STALL = """
def stall(stage):
    if os.environ.get("STALL") == stage:
        Path(os.environ["STALLED"]).write_text(str(os.getpid()))
        time.sleep(600)
"""
IN_WORKER = "__import__('sys').argv[0].endswith('serve.py')"
STALLING = (
    f"build=lambda point: {IN_WORKER} and stall('build') or Library('made on the host'), "
    "draw=lambda samples, ax: stall('draw') or plots.curve(ax, samples, 'size_bytes', 'rate_gbps')"
)


def new_lab(folder):
    lab = Lab(folder)
    lab.add("first")
    lab.add("second", f"stall('measure')\n{STEADY}", STALLING)
    with (lab.probes / "demo" / "second.py").open("a") as file:
        file.write(STALL)
    (folder / "tmp").mkdir()
    return lab


def arguments_of(lab, name):
    arguments = {
        "run": ["demo", *lab.options],
        "report": ["test-card", "--measure", "no", *lab.options],
        "figures": [lab.folder / "paper.toml", *lab.options],
        "export": ["test-card", lab.store.root / "again.zip", *lab.options[:2]],
        "import": [lab.folder / "other.zip", *lab.options[:2]],
    }
    return [name, *arguments[name]]


def start(lab, name, env=None, **options):
    return command.start(
        *arguments_of(lab, name), double=True, env={"TMPDIR": str(lab.folder / "tmp"), **(env or {})}, **options
    )


def ended(process, status):
    """Check the exit status and return stderr. A surviving child holds the pipes open, so it fails this too."""
    try:
        _, stderr = process.communicate(timeout=300)
    finally:
        process.kill()
    assert "Traceback" not in stderr
    assert process.returncode == status, stderr
    return stderr


@pytest.fixture(scope="module")
def rendered(tmp_path_factory):
    def succeeds(name):
        done = command.microbench(*arguments_of(lab, name), double=True)
        assert done.returncode == 0, done.stderr

    lab = new_lab(tmp_path_factory.mktemp("lab"))
    succeeds("run")
    succeeds("export")
    (lab.store.root / "again.zip").rename(lab.folder / "other.zip")
    shutil.rmtree(lab.store.root)  # so that the archive holds a run that the store lacks
    succeeds("run")
    run = lab.store.results("test-card")[0].run.id
    figures = '[figures]\nfirst = "demo.first"\nsecond = "demo.second"'
    (lab.folder / "paper.toml").write_text(f'[runs]\ntest-card = "{run}"\n{figures}')
    succeeds("report")
    succeeds("figures")
    return lab


@pytest.fixture
def lab(rendered, tmp_path):
    """A lab that has a run, its report and a paper."""
    shutil.copytree(rendered.folder, (lab := Lab(tmp_path / "a")).folder, dirs_exist_ok=True)
    return lab


def stalled(lab, name, stage):
    """Start a command and wait until it stalls in `stage`. Return it, and the id of the stalled process."""
    marker = lab.folder / "stalled"
    (lab.probes / "demo" / "edition.txt").write_text(str(lab.folder))  # so that no figure comes from the cache
    process = start(lab, name, {"STALL": stage, "STALLED": str(marker)})
    deadline = time.monotonic() + 200
    while not (marker.exists() and marker.read_text()):
        assert process.poll() is None, process.communicate()
        assert time.monotonic() < deadline
        time.sleep(0.05)
    return process, int(marker.read_text())


def stop_and_see_all_end(process, stop, victim=None, status=None):
    children = psutil.Process(process.pid).children(recursive=True)
    assert children
    try:
        os.kill(victim or process.pid, stop)
        process.wait(60)
        deadline = time.monotonic() + 30
        while any(map(is_alive, children)) and time.monotonic() < deadline:
            time.sleep(0.05)
        assert not list(filter(is_alive, children))
        return ended(process, status or (-stop if stop == signal.SIGKILL else 130))
    finally:
        process.kill()
        for child in filter(is_alive, children):
            child.kill()


def is_alive(child):
    try:
        return child.is_running() and child.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


@pytest.mark.parametrize(
    ("name", "stage", "stop"),
    [
        *(("run", "build", stop) for stop in STOPS[1:]),
        *(("report", "draw", stop) for stop in STOPS),
        *(("figures", "draw", stop) for stop in STOPS[1:]),
    ],
)
def test_a_stopped_command_ends_at_once_with_all_its_processes_and_changes_nothing(lab, name, stage, stop):
    before = snapshot(lab.store.root)
    assert "died" not in stop_and_see_all_end(stalled(lab, name, stage)[0], stop)
    assert {path: content for path, content in snapshot(lab.store.root).items() if content or path in before} == before
    assert stop == signal.SIGKILL or not list((lab.folder / "tmp").iterdir())


@pytest.mark.parametrize("name", ["report", "figures"])
def test_a_drawing_process_that_is_killed_is_named_and_the_earlier_output_stays(lab, name):
    before = snapshot(lab.store.root)
    process, drawing = stalled(lab, name, "draw")
    assert "died" in stop_and_see_all_end(process, signal.SIGKILL, drawing, status=1)
    assert snapshot(lab.store.root) == before


def writer_once_read(pipe, process):
    deadline = time.monotonic() + 200
    while process.poll() is None and time.monotonic() < deadline:
        with contextlib.suppress(OSError):  # it has no reader yet
            return os.fdopen(os.open(pipe, os.O_WRONLY | os.O_NONBLOCK), "wb")
        time.sleep(0.05)
    process.kill()
    pytest.fail(f"Nothing read {pipe}: {process.communicate()}")


def test_the_analyses_of_a_killed_fleet_check_end_with_it(tmp_path, catalog):
    results = shipped_results([PROBES[RATE]])
    fleet = Planted(tmp_path, catalog, "full", [PROBES[RATE]])
    fleet.node("gpu1", *[results[0].run.device] * 5, fill=copier(results))
    samples = min(tmp_path.rglob("samples.parquet"))
    samples.unlink()
    os.mkfifo(samples)  # its reader stalls
    process = command.start("fleet", "check", "--folder", tmp_path)
    with writer_once_read(samples, process):
        assert "5 cards have no summary" in stop_and_see_all_end(process, signal.SIGKILL)


def test_a_second_run_does_not_touch_one_in_progress_and_both_are_kept(tmp_path):
    lab = new_lab(tmp_path)
    first, _ = stalled(lab, "run", "measure")
    try:
        assert "resumed" not in ended(start(lab, "run"), 0)
    finally:
        stop_and_see_all_end(first, signal.SIGINT)
    assert lab.attempts() == [("demo.first", "ok"), ("demo.first", "ok"), ("demo.second", "ok")]
    assert len({stored.run.id for stored in lab.store.results("test-card")}) == 2


def test_commands_at_once_into_one_folder_give_what_one_gives(lab):
    def without_notebooks(root):  # executed notebooks hold their times
        return {path: content for path, content in snapshot(root).items() if path.suffix != ".ipynb"}

    before = without_notebooks(lab.store.root)
    shutil.rmtree(lab.store.root / "paper")
    (lab.store.root / "test-card" / "index.html").unlink()
    for process in [start(lab, name) for name in ("report", "figures") * 2]:
        ended(process, 0)
    assert without_notebooks(lab.store.root) == before


def size_limit(size):
    """Return a command prefix under which writing more than `size` bytes to a file fails, as on a full disk."""
    if not shutil.which("prlimit"):
        pytest.skip("needs prlimit, of util-linux")
    return ["env", "PYTHONDONTWRITEBYTECODE=1", "prlimit", f"--fsize={size}"]  # Python would keep a cut-off .pyc


def test_a_run_that_runs_out_of_space_keeps_what_it_saved_and_resumes(tmp_path):
    lab = new_lab(tmp_path)
    lab.add("second", 'check(True, "")\nyield {"rate_gbps": 1.0, "noise": gpu.rng.random(4000)}')
    assert "Free space and try again" in ended(start(lab, "run", under=size_limit(100_000)), 1)
    assert lab.attempts() == [("demo.first", "ok")]
    assert not list(lab.store.root.rglob(".partial-*"))
    assert "resumed with 1 probes done" in ended(start(lab, "run"), 0)
    assert lab.attempts() == [("demo.first", "ok"), ("demo.second", "ok")]


@pytest.mark.parametrize(("name", "size"), [("report", 8000), ("figures", 8000), ("export", 1000), ("import", 1000)])
def test_a_command_without_disk_space_says_so_and_changes_nothing(lab, name, size):
    before = snapshot(lab.store.root)
    assert "(File too large). Free space" in ended(start(lab, name, under=size_limit(size)), 1)
    assert snapshot(lab.store.root) == before


@pytest.fixture
def read_only():
    """A function that makes a folder read-only, and returns a command prefix that enforces that even for root."""
    under = ["setpriv", "--bounding-set=-dac_override", "--inh-caps=-dac_override"] if os.getuid() == 0 else []
    locked = []

    def lock(folder):
        locked.extend([folder, *folder.rglob("*")])
        for path in locked:
            path.chmod(path.stat().st_mode & ~0o222)
        trial = ["env", "LC_ALL=C", *under, "touch", folder / "trial"]
        if not re.search(b"touch.*denied", subprocess.run(trial, capture_output=True).stderr):
            pytest.skip("root's right to write anywhere cannot be dropped here")
        return under

    yield lock
    for path in locked:
        path.chmod(path.stat().st_mode | 0o200)


def test_a_read_only_store_is_read_and_each_writer_names_it_before_any_work(lab, read_only):
    under = read_only(lab.store.root)
    for name in ("run", "report", "figures", "import", "export"):
        stall = {"STALL": "measure" if name == "run" else "draw", "STALLED": str(lab.folder / "stalled")}
        stderr = ended(start(lab, name, stall, under=under), 1)
        assert len(stderr.splitlines()) == 1
        assert f"{lab.store.root}" in stderr
        assert "cannot be written (Permission denied)" in stderr
    assert "demo.first_gbps" in command.in_subprocess("findings", "test-card", *lab.options, under=under).stdout


def test_a_read_only_home_stops_nothing(lab, read_only):
    (home := lab.folder / "home").mkdir()
    places = dict.fromkeys(("XDG_CACHE_HOME", "XDG_CONFIG_HOME", "XDG_DATA_HOME", "HOME"), str(home))
    under = read_only(home)
    for name in ("run", "report", "figures"):
        ended(start(lab, name, places, under=under), 0)
    assert len(lab.attempts()) == 4
