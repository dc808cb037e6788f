"""Measures the power of the kernels against which the energy model is developed.

    python -m tests.on_card.energy_development FILE.jsonl

It takes 90 s. Run `energy.instructions` just before, for the card's prices. Both are kept in tests/fixtures/energy.
"""

import dataclasses
import json
import sys
import traceback
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from microbench import Cuda, Gpu
from microbench.toolchain.binary import build
from probes.core._launches import LAUNCHES
from tests.families.energy.development import code_of_launch
from tests.families.energy.suite import launches as energy_suite
from tests.kernels.suite.case import _nvcc_headers
from tests.kernels.suite.recording import PARTS, cases_of

CASES = [case for part in PARTS for case in cases_of(part) if case.language == "cuda"]
STEPS = 3
IDLE_EVERY = 12


def code_of(case):
    return Cuda(case.source, flags=["-ftz=true", *_nvcc_headers()])  # as CuPy compiled the recorded code


def launcher(gpu, module, case, arguments):
    values = tuple(gpu.upload(one.view(np.uint8)) if isinstance(one, np.ndarray) else one for one in arguments)
    kernel = module.cupy_kernel(case.kernel)
    if case.shared_bytes > 48 * 1024:
        kernel.max_dynamic_shared_size_bytes = case.shared_bytes
    return lambda: kernel(case.grid, case.block, values, shared_mem=case.shared_bytes)


def measure(gpu, path, suite, cases, code_of):
    codes = {case.source: code_of(case) for case in cases}
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda code: build(code, 90), codes.values()))
        arguments = list(pool.map(lambda case: case.build_arguments(), cases))
    modules = {source: gpu.load(code) for source, code in codes.items()}

    def record(name, work):
        for step in gpu.energy_steps(work, STEPS):
            row = {"suite": suite, "name": name, **gpu.conditions(), **dataclasses.asdict(step)}
            with Path(path).open("a") as file:
                print(json.dumps(row), file=file)

    for index, (case, values) in enumerate(zip(cases, arguments, strict=True)):
        try:
            if index % IDLE_EVERY == 1:
                record("idle", None)
            record(case.name, launcher(gpu, modules[case.source], case, values))
        except Exception:  # time on a card is too scarce to lose the others
            traceback.print_exc()


def main(path):
    gpu = Gpu()
    measure(gpu, path, "explain", CASES, code_of)
    measure(gpu, path, "time", LAUNCHES, code_of_launch)
    measure(gpu, path, "energy", energy_suite.LAUNCHES, code_of_launch)


if __name__ == "__main__":
    main(*sys.argv[1:])
