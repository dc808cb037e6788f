"""Runs the real command in a process of its own."""

import os
import signal
import subprocess
import sys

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


def microbench(*arguments, **options):
    process = start(*arguments, **options)
    stdout, stderr = process.communicate(timeout=300)
    return subprocess.CompletedProcess(arguments, process.returncode, stdout, stderr)
