"""Runs notebooks with papermill, on private Jupyter kernels that use this Python interpreter."""

import contextlib
import json
import logging
import os
import re
import signal
import sys
import tempfile
import threading
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor, as_completed
from pathlib import Path
from typing import Any, TypeVar

import nbformat
import papermill
from jupyter_client.asynchronous.client import AsyncKernelClient
from jupyter_client.kernelspec import KernelSpec
from jupyter_client.manager import AsyncKernelManager
from jupyter_core.utils import run_sync
from nbclient.exceptions import CellTimeoutError, DeadKernelError

from microbench.core.environment import child_environment
from microbench.core.errors import MicrobenchError, unknown_name_error
from microbench.core.paths import bundled
from microbench.store import files

_CELL_LIMIT_S = 1800
_MAX_SOCKET_FOLDER_LENGTH = 60  # a Unix socket's whole path must fit in about 100 bytes
# Kernels do not inherit these variables, which could run code in the kernel, stop it, or change a page's content.
_INTERACTIVE_SETTINGS = re.compile(
    r"MPLBACKEND|MATPLOTLIBRC|(IPY|JPY_|JUPYTER|PYDEVD_).*"
    r"|PYTHON(STARTUP|INSPECT|BREAKPOINT|WARNINGS|WARNDEFAULTENCODING|DEVMODE|OPTIMIZE|VERBOSE)"
    r"|PYTHON(PROFILEIMPORTTIME|IOENCODING)"
)
_SILENT_LOG = logging.getLogger("microbench.kernel")
_SILENT_LOG.addHandler(logging.NullHandler())
_SILENT_LOG.propagate = False
# Ctrl-C also kills the kernel, so this log message would mislead. `Kernel.execute` reports a real crash.
logging.getLogger("papermill").addFilter(lambda record: not str(record.msg).startswith("Kernel died"))
T = TypeVar("T")


def check_parameters(notebook: Path, parameters: Mapping[str, Any]) -> None:
    """Refuse a parameter of unknown name or wrong type. papermill would only warn, and then use the default."""
    defaults: dict[str, Any] = {}
    for cell in nbformat.read(notebook, as_version=4).cells:  # type: ignore[no-untyped-call]
        if "parameters" in cell.metadata.get("tags", ()):
            exec(cell.source, {}, defaults)
    for name, value in parameters.items():
        if name not in defaults:
            raise unknown_name_error(f"{notebook.name} parameter", name, defaults)
        expected_type = str if defaults[name] is None else type(defaults[name])
        if type(value) is not expected_type and value != defaults[name]:
            raise MicrobenchError(
                f"The parameter {name} of {notebook.name} takes a {expected_type.__name__}, not {value!r}."
            )


class _Client(AsyncKernelClient):
    async def wait_for_ready(self, timeout: float | None = None) -> None:
        """Ignore a kernel that died while starting. The first request detects it, and then nbclient cleans up."""
        with contextlib.suppress(RuntimeError):
            await super().wait_for_ready(timeout)


class Kernel(AsyncKernelManager):
    """A Jupyter kernel that starts with its first notebook. Use it from one thread, except for `kill`.

    It ignores installed kernel specs. Its sockets are files in `temp_folder`, so there are no ports to clash.
    """

    def __init__(self, temp_folder: Path, working_folder: Path, variables: Mapping[str, str]) -> None:
        sockets = {"transport": "ipc", "ip": os.fspath(temp_folder / "socket")}
        super().__init__(**sockets, connection_file=os.fspath(temp_folder / "kernel.json"), log=_SILENT_LOG)
        self.client_factory = _Client
        self._temp_folder = temp_folder
        self._working_folder = working_folder
        self._variables = variables
        self._clients: list[Any] = []
        self._killed = False

    @property
    def kernel_spec(self) -> KernelSpec:
        command = [sys.executable, "-P", "-m", "ipykernel_launcher", "-f", "{connection_file}"]
        # The kernel lives for seconds, so it need not collect garbage often.
        rarely_collect = "--IPKernelApp.exec_lines=__import__('gc').set_threshold(200_000)"
        argv = [*command, "--HistoryManager.enabled=False", rarely_collect]
        return KernelSpec(argv=argv, language="python", display_name="Python 3")

    async def start_kernel(self, **options: Any) -> None:  # type: ignore[override]
        inherited = child_environment()
        inherited = {name: value for name, value in inherited.items() if not _INTERACTIVE_SETTINGS.fullmatch(name)}
        # One BLAS thread is enough, since other kernels keep the remaining cores busy.
        environment = {"OPENBLAS_NUM_THREADS": "1", **inherited, **self._variables}
        # The kernel is killed when it is done, so its temporary files go into a folder that is removed for it.
        environment |= dict.fromkeys(("IPYTHONDIR", "TMPDIR"), os.fspath(self._temp_folder))
        await super().start_kernel(**{**options, "cwd": os.fspath(self._working_folder), "env": environment})
        if self._killed:
            self.kill()

    def kill(self) -> None:
        """Kill the kernel and its child processes, now or as soon as it has started. Any thread may call this."""
        self._killed = True
        if process := getattr(self.provisioner, "process", None):
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(process.pid, signal.SIGKILL)

    def client(self, **options: Any) -> Any:
        self._clients.append(super().client(**options))
        return self._clients[-1]

    def execute(self, notebook: Path, output: Path, parameters: Mapping[str, Any]) -> Any:
        """Run a notebook, save it as `output` and return it. The kernel stays alive, so the next one skips imports."""
        check_parameters(notebook, parameters)
        with files.explaining_write_errors(output.parent):
            files.require_writable(output.parent)
        draft = self._temp_folder / "executed.ipynb"
        try:
            executed = papermill.execute_notebook(
                notebook,
                draft,
                dict(parameters),
                kernel_name="python3",
                language="python",
                progress_bar=False,
                request_save_on_cell_execute=False,
                start_timeout=300,
                iopub_timeout=120,  # the default of 4 s is too short on a busy machine
                execution_timeout=_CELL_LIMIT_S,
                km=self,
                shutdown_kernel="immediate",
            )
        except papermill.PapermillExecutionError as error:
            _save_executed(draft, notebook, output)
            cause = f"{error.ename}: {error.evalue}".removeprefix("MicrobenchError: ")
            raise MicrobenchError(f"{notebook.name} failed. {cause} (The traceback is in {output}.)") from None
        except (DeadKernelError, CellTimeoutError) as error:
            raise MicrobenchError(f"The kernel of {notebook.name} died or hung ({error}). Try again.") from None
        except OSError as error:
            if error.errno not in files.NO_SPACE_ERRNOS:
                raise
            with files.explaining_write_errors(self._temp_folder.parent, "set TMPDIR to another folder"):
                raise
        finally:
            while self._clients:  # nbclient closes the clients only of a kernel that it started itself
                self._clients.pop().stop_channels()
        _save_executed(draft, notebook, output)
        return executed


def _save_executed(draft: Path, notebook: Path, output: Path) -> None:
    """Save an executed notebook for sharing, with the full paths that papermill recorded cut to file names."""
    text = draft.read_text(encoding="utf-8")
    for path, name in ((notebook, notebook.name), (draft, output.name)):
        text = text.replace(json.dumps(os.fspath(path), ensure_ascii=False), json.dumps(name))
    files.write_atomically(output, text)


def run_on_kernels(count: int, folder: Path, work: Callable[[Kernel], T], variables: Mapping[str, str]) -> list[T]:
    """Call `work` on `count` kernels, each in its own thread. The first error, or Ctrl-C, kills them all.

    The kernels run in `folder`, with `variables` added to their environment. Even one kernel gets a thread: in the main
    thread, nbclient would take over the signal handlers and report an interruption as a dead kernel.
    """
    kernels: list[Kernel] = []
    stopping = threading.Event()
    temp_root = None if len(tempfile.gettempdir()) <= _MAX_SOCKET_FOLDER_LENGTH else "/tmp"

    def serve() -> T:
        with tempfile.TemporaryDirectory(dir=temp_root) as temp_folder:
            kernel = Kernel(Path(temp_folder), folder, variables)
            kernels.append(kernel)
            if stopping.is_set():
                kernel.kill()
            try:
                return work(kernel)
            finally:
                if kernel.has_kernel:
                    run_sync(kernel.shutdown_kernel)(now=True)

    with ThreadPoolExecutor(count) as pool:
        try:
            return [job.result() for job in as_completed([pool.submit(serve) for _ in range(count)])]
        finally:
            stopping.set()
            for kernel in kernels:
                kernel.kill()


def execute(notebook: Path, output: Path, parameters: Mapping[str, Any], /, **variables: str) -> Any:
    """Run one notebook on a new kernel, with the folder of `output` as its working directory.

    `variables` are added to the kernel's environment.
    """
    return run_on_kernels(1, output.parent, lambda kernel: kernel.execute(notebook, output, parameters), variables)[0]


def notebook_paths(name: str, folder: Path) -> tuple[Path, Path]:
    """Return the path of a bundled notebook, and the path of its executed copy in `folder`."""
    return bundled("notebooks") / f"{name}.ipynb", folder / f"{name}.ipynb"
