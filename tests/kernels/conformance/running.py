"""Runs the conformance kernels on a card or on the emulator.

`python -m tests.kernels.conformance.running` records a hash of each output on the card.
"""

import functools
import json
import struct
from pathlib import Path

import numpy as np

from microbench.kernels.cubin_module import CubinModule
from microbench.kernels.launch import Launch
from microbench.kernels.machine import Machine
from microbench.kernels.memory import FIRST_ARGUMENT, SPACING, GlobalMemory, Region
from microbench.toolchain import cache, user_source
from tests.kernels.conformance.cases import OUTPUT_SHAPE, THREADS, cases, modules

RECORDING = Path(__file__).parents[2] / "fixtures/kernels/conformance_h200.json"


def digest(output):
    return cache.digest(output.tobytes())[:16]


def recorded_digests():
    return json.loads(RECORDING.read_text())


@functools.cache
def cubin_of(module):
    source = user_source.Source(modules()[module], f"{module}.cu", Path.cwd())
    key = ["conformance", source.text]
    entry = cache.get_or_compute(key, lambda: {"cubin": user_source.compile_source(source, "sm_90a").cubin.hex()})
    return bytes.fromhex(entry["cubin"])


@functools.cache
def _module(module):
    return CubinModule(cubin_of(module))


def emulated(case, device):
    """Return a kernel's output from the emulator, and the machine and the block that made it."""
    module = _module(case.module)
    output = np.zeros(OUTPUT_SHAPE, np.uint64)
    addresses = FIRST_ARGUMENT, FIRST_ARGUMENT + SPACING
    constants, variables = module.link(case.kernel)
    arrays = [
        Region.holding(at, array.tobytes(), "") for at, array in zip(addresses, (case.inputs(), output), strict=True)
    ]
    code, memory = module.machine_code(case.kernel), GlobalMemory([*arrays, *variables])
    launch = Launch(code, (1, 1, 1), (THREADS, 1, 1), 0, struct.pack("<QQ", *addresses), constants, memory)
    machine = Machine(launch, device)
    run = machine.run((0, 0, 0), 10**8)
    for page in machine.pages.stored():
        if 0 <= (offset := page.number * len(page.content) - addresses[1]) < output.nbytes:
            output.reshape(-1).view(np.uint8)[offset : offset + len(page.content)] = page.content
    return output, machine, run


@functools.cache
def _loaded(module):
    import cupy

    loaded = cupy.cuda.Module()
    loaded.load(cubin_of(module))
    return loaded


def on_card(case):
    import cupy

    output = cupy.asarray(np.zeros(OUTPUT_SHAPE, np.uint64))
    _loaded(case.module).get_function(case.kernel)((1,), (THREADS,), (cupy.asarray(case.inputs()), output))
    return output.get()


if __name__ == "__main__":
    RECORDING.write_text(json.dumps({case.kernel: digest(on_card(case)) for case in cases()}, indent=0) + "\n")
