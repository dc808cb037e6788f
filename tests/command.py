"""Runs the `microbench` command, either in this process or, if a test is about the process, in a new one."""

import contextlib
import io
import os
import signal
import subprocess
import sys
from unittest import mock

from microbench import cli
from microbench.runner import worker
from tests.conftest import ROOT

WITH_DOUBLE = (
    "from microbench.runner import worker; worker.GPU_CLASS = 'tests.doubles:IdleGpu'; "
    "from microbench.cli import main; main()"
)
NO_CARD = {"CUDA_VISIBLE_DEVICES": ""}


def start(*arguments, double=False, env=None, under=()):
    program = ["-c", WITH_DOUBLE] if double else ["-m", "microbench"]
    return subprocess.Popen(
        [*under, sys.executable, *program, *map(str, arguments)],
        cwd=ROOT,
        env={**os.environ, **NO_CARD, **(env or {})},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # a background job starts with it ignored
    )


def in_subprocess(*arguments, **options):
    process = start(*arguments, **options)
    stdout, stderr = process.communicate(timeout=300)
    return subprocess.CompletedProcess(arguments, process.returncode, stdout, stderr)


def microbench(*arguments, double=False, env=None):
    """Run the command in this process, which avoids a second of start-up, and return a `CompletedProcess`."""
    gpu_class = "tests.doubles:IdleGpu" if double else "microbench.gpu.card:Gpu"
    with (
        contextlib.chdir(ROOT),
        mock.patch.dict(os.environ, {**NO_CARD, **(env or {})}),
        mock.patch.object(worker, "GPU_CLASS", gpu_class),
        contextlib.redirect_stdout(io.StringIO()) as stdout,
        contextlib.redirect_stderr(io.StringIO()) as stderr,
    ):
        try:
            cli.execute(list(map(str, arguments)))
        except SystemExit as exit_request:
            status = exit_request.code or 0
        if isinstance(status, str):
            print(status, file=stderr)
            status = 1
    return subprocess.CompletedProcess(arguments, status, stdout.getvalue(), stderr.getvalue())
