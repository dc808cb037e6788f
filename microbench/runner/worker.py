"""The parent process's handle on a worker process."""

import contextlib
import functools
import os
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from typing import Any, Self

from microbench.core.environment import child_environment
from microbench.core.errors import MicrobenchError
from microbench.toolchain import cache

GPU_CLASS = "microbench.gpu.card:Gpu"
SET_UP_DEADLINE_S = 180


@functools.cache
def _temporary_cache() -> tempfile.TemporaryDirectory[str]:
    return tempfile.TemporaryDirectory(prefix="microbench-")


def _environment() -> dict[str, str]:
    """Return a worker's environment. Workers share kernels through the cache, so it must be a writable one."""
    environment = child_environment()
    if "SLURM_JOB_ID" in environment:  # Slurm numbers CUDA_VISIBLE_DEVICES by PCI bus; CUDA puts the fastest card first
        environment.setdefault("CUDA_DEVICE_ORDER", "PCI_BUS_ID")
    if cache.writable():
        return environment
    return environment | dict.fromkeys(("XDG_CACHE_HOME", "CUPY_CACHE_DIR"), _temporary_cache().name)


class Worker:
    """A process that serves requests, one at a time. After `stop`, the next request starts a new process."""

    def __init__(self) -> None:
        self._shut_down = False
        self._start_lock = threading.Lock()
        self._process: subprocess.Popen[bytes] | None = None
        self._connection: Connection

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def start(self) -> None:
        """Start the process now, so that the first request need not wait for it."""
        with self._start_lock:
            if self._shut_down:
                raise MicrobenchError("the run has ended")
            if self._process is None:
                self._spawn()

    def shut_down(self) -> None:
        """Stop the worker permanently, even if another thread is about to send it a request."""
        with self._start_lock:
            self._shut_down = True
        self.stop()

    def _spawn(self) -> None:
        self._connection, child_end = Pipe()
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", "microbench.runner.serve", str(child_end.fileno()), GPU_CLASS],
            stdin=subprocess.PIPE,
            stdout=sys.__stderr__,  # a probe's print() must not end up in piped JSON
            pass_fds=[child_end.fileno()],
            env=_environment(),
            start_new_session=True,  # Ctrl-C goes to the parent alone
        )
        child_end.close()

    def ask(
        self,
        request: str,
        *arguments: Any,
        deadline_s: float = SET_UP_DEADLINE_S,
        on_progress: Callable[[Any], None] | None = None,
    ) -> Any:
        """Call a method of `serve.Server` and return its result. The worker may be silent for at most `deadline_s`."""
        self.start()
        try:
            self._connection.send((request, arguments))
            while self._connection.poll(deadline_s):
                kind, value = self._connection.recv()
                if kind == "done":
                    return value
                if kind == "error":
                    raise value
                if on_progress:
                    on_progress(value)
        except (EOFError, OSError):
            raise MicrobenchError(f"the worker process crashed ({self.stop(grace_s=2)})") from None
        self.stop()
        raise MicrobenchError(f"the worker process hung for {deadline_s:g} s and was stopped")

    def stop(self, grace_s: float = 0) -> str:
        """Kill the worker and its children after `grace_s`, and return a description of how it ended."""
        process, self._process = self._process, None
        if process is None:
            return "not started"
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(grace_s)
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        with contextlib.suppress(subprocess.TimeoutExpired):  # a worker stuck in the driver must not block the run
            process.wait(10)
        self._connection.close()
        assert process.stdin is not None
        process.stdin.close()
        code = process.returncode
        return str(signal.strsignal(-code)) if code and code < 0 else f"exit status {code}"
