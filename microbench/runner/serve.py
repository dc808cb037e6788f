"""The worker process: the only one that loads CUDA. It answers each request with a stream of replies."""

import contextlib
import gc
import os
import pkgutil
import signal
import sys
import threading
import time
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from microbench.catalog.discovery import load_probe_file
from microbench.core.errors import MicrobenchError
from microbench.core.probe import Point
from microbench.core.result import Contention, Run
from microbench.gpu import native
from microbench.gpu.card import SUPPORT
from microbench.runner.compiling import Plan, codes_of, compile_plan
from microbench.runner.sweep import explain, sweep
from microbench.toolchain import numba_backend
from microbench.toolchain.binary import build_ahead
from microbench.toolchain.source import Numba

_BEAT_S = 0.2


class Server:
    def __init__(self, connection: Connection, gpu_class: Any) -> None:
        self._connection = connection
        self._gpu_class = gpu_class
        self._gpu: Any = None
        self._beat_at = 0.0

    def devices(self) -> Any:
        return self._gpu_class.visible_devices()

    def use(self, index: int) -> Any:
        return self._gpu_class.use_of(index)

    def identities(self) -> Any:
        return [(self._gpu_class.card_uuid(index), device) for index, device in enumerate(self.devices())]

    def compile(self, plan: Plan, arch: int, cores: int) -> None:
        for probe in compile_plan(plan, arch, cores):
            self._report(probe)

    def warm_up(self, plan: Plan, arch: int) -> None:
        """What each process must do for itself, and no cache spares it. The card is not touched."""
        self._gpu_class.import_libraries()
        probes = [load_probe_file(path).probe for path in plan]
        # Those of new processes are many, and short-lived.
        if all(probe.process_axis or not probe.sampling.quiet_host for probe in probes):
            return
        native.script([native.pause(0)])  # compiles the loop
        if kernel := next((code for code in codes_of(plan) if isinstance(code, Numba)), None):
            numba_backend.warm_up(kernel, f"sm_{arch}")

    def prepare(self, plan: Plan, arch: int) -> None:
        """All of a start that does not touch the card, and that several workers can therefore do at once."""
        build_ahead([SUPPORT, *codes_of(plan)], arch, self._report)
        self._gpu_class.import_libraries()

    def open(self, index: int) -> dict[str, str]:
        self._gpu = self._gpu_class(index)
        gc.freeze()  # or each later collection would walk everything that was imported, for a quarter of a second
        return dict(self._gpu.software())

    def trained_link(self) -> dict[str, int]:
        return dict(self._gpu.trained_link())

    def measure(self, path: Path, points: dict[int, Point], run: Run) -> Contention:
        contention = sweep(self._gpu, load_probe_file(path), points, run, self._report)
        self._gpu.end_probe()
        gc.freeze()  # or each later collection would walk this probe's listings again
        return contention

    def _report(self, part: object = None) -> None:
        """With nothing to tell, it shows now and then that this process is alive."""
        if part is not None or time.monotonic() - self._beat_at > _BEAT_S:
            self._connection.send(("part", part))
            self._beat_at = time.monotonic()


def _exit_with_parent() -> None:
    os.read(0, 1)  # returns when the parent's end of the pipe closes, even if it was killed
    os.killpg(0, signal.SIGKILL)  # with any that it has forked


def main(descriptor: str, gpu_class: str) -> None:
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    connection = Connection(int(descriptor))
    server = Server(connection, pkgutil.resolve_name(gpu_class))
    with contextlib.suppress(EOFError, ConnectionError):
        while True:
            request, arguments = connection.recv()
            try:
                reply = "done", getattr(server, request)(*arguments)
            except Exception as error:
                reply = "error", error if isinstance(error, MicrobenchError) else MicrobenchError(explain(error))
            connection.send(reply)


if __name__ == "__main__":
    main(*sys.argv[1:])
