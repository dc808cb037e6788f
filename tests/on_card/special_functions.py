"""Records the outputs of the special function unit (MUFU), and compares the emulator's model with the card.

python -m tests.on_card.special_functions record ZIP            what tests/kernels/special_fit.py reads
python -m tests.on_card.special_functions digest CSV ZIP...     the fixture of tests/kernels/test_special.py; no GPU
python -m tests.on_card.special_functions check STEP            every STEPth input of every function
"""

import functools
import hashlib
import lzma
import sys
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import numba
import numpy as np

from microbench.kernels.emulator.native import as_f32, f32_bits, internal
from microbench.kernels.emulator.special import FUNCTIONS, special_function

_F32 = 'float z; asm("{} %0, %1;" : "=f"(z) : "f"(__uint_as_float(x))); y = __float_as_uint(z);'
_F64_HIGH = 'double wide; asm("{} %0, %1;" : "=d"(wide) : "d"(__hiloint2double(x, 0))); y = __double2hiint(wide);'
_HALF = 'unsigned short half; asm("{} %0, %1;" : "=h"(half) : "h"((unsigned short)x)); y = half;'
STATEMENTS = {
    "RCP": _F32.format("rcp.approx.ftz.f32"),
    "RSQ": _F32.format("rsqrt.approx.ftz.f32"),
    "SQRT": _F32.format("sqrt.approx.ftz.f32"),
    "EX2": _F32.format("ex2.approx.ftz.f32"),
    "LG2": _F32.format("lg2.approx.ftz.f32"),
    "SIN": _F32.format("sin.approx.ftz.f32"),
    "COS": _F32.format("cos.approx.ftz.f32"),
    "TANH": _F32.format("tanh.approx.f32"),
    "RCP64H": _F64_HIGH.format("rcp.approx.ftz.f64"),
    "RSQ64H": _F64_HIGH.format("rsqrt.approx.ftz.f64"),
    "EX2.F16": _HALF.format("ex2.approx.f16"),
    "TANH.F16": _HALF.format("tanh.approx.f16"),
    "EX2.BF16": _HALF.format("ex2.approx.ftz.bf16"),
    "TANH.BF16": _HALF.format("tanh.approx.bf16"),
}
KERNEL = """
extern "C" __global__ void sweep(unsigned* out, unsigned start, unsigned step, unsigned count) {{
    unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i >= count) return;
    unsigned x = start + i * step, y;
    {statement}
    out[i] = y;
}}"""
BLOCK = 256
CHUNK = 1 << 26
EXAMPLES = 5
REVOLUTIONS_PER_RADIAN = 0.15915493667125701904


class Sweep(NamedTuple):
    """One function's inputs start + i * step, as bit patterns."""

    function: str
    start: int
    step: int
    count: int

    @property
    def name(self):
        return f"{self.function.lower().replace('.', '_')}-{self.start}-{self.step}-{self.count}"

    @classmethod
    def named(cls, name):
        function, *numbers = name.split("-")
        return cls(function.upper().replace("_", "."), *map(int, numbers))

    def inputs(self):
        return self.start + self.step * np.arange(self.count)


def whole_range(function, step):
    patterns = 1 << (16 if function.endswith("F16") else 32)
    return Sweep(function, 0, step, len(range(0, patterns, step)))


ONE, ONE_F64_HIGH, BINADE = 0x3F800000, 0x3FF00000, 1 << 23
NEGATIVE = 1 << 31
SWEEPS = [
    *(whole_range(function, 1) for function in FUNCTIONS if function.endswith("F16")),
    # A prime step varies the low bits, and a power of two meets the zeros, infinities and exact cases.
    *(whole_range(function, step) for function in FUNCTIONS if not function.endswith("F16") for step in (4099, 65536)),
    Sweep("RCP", ONE, 1, BINADE),
    Sweep("RSQ", ONE, 1, 2 * BINADE),
    Sweep("SQRT", ONE, 1, 2 * BINADE),
    Sweep("EX2", ONE, 1, BINADE),
    Sweep("EX2", NEGATIVE | ONE, 5, BINADE // 5),
    Sweep("LG2", ONE - BINADE, 1, BINADE),
    Sweep("LG2", ONE, 1, BINADE),
    Sweep("LG2", ONE + BINADE, 5, BINADE // 5),
    Sweep("SIN", ONE - 2 * BINADE, 5, 3 * BINADE // 5),
    Sweep("SIN", ONE + 3 * BINADE, 1, BINADE),
    Sweep("COS", ONE + 3 * BINADE, 3, BINADE // 3),
    Sweep("TANH", ONE - 6 * BINADE, 7, 10 * BINADE // 7),
    Sweep("TANH", ONE, 1, BINADE // 4),
    Sweep("RCP64H", ONE_F64_HIGH, 1, 1 << 20),
    Sweep("RSQ64H", ONE_F64_HIGH, 1, 2 << 20),
]


@functools.cache
def _kernel(function):
    import cupy

    return cupy.RawKernel(KERNEL.format(statement=STATEMENTS[function]), "sweep")


def card_outputs(sweep):
    import cupy

    out = cupy.empty(sweep.count, np.uint32)
    blocks = -(-sweep.count // BLOCK)
    _kernel(sweep.function)((blocks,), (BLOCK,), (out, *map(np.uint32, (sweep.start, sweep.step, sweep.count))))
    return out.get()


@internal
def _revolutions(radians):
    """The FMUL.RZ that the compiler puts before SIN and COS."""
    exact = as_f32(radians) * REVOLUTIONS_PER_RADIAN
    nearest = np.float32(exact)
    return f32_bits(nearest) - (abs(nearest) > abs(exact))


def _evaluate(function, in_radians, start, step, out):
    for i in numba.prange(len(out)):
        bits = start + step * np.int64(i)
        out[i] = special_function(function, _revolutions(bits) if in_radians else bits)


_evaluate_serially = numba.njit(_evaluate)
_evaluate_in_parallel = numba.njit(parallel=True)(_evaluate)


def model_outputs(sweep, parallel=False):
    out = np.empty(sweep.count, np.uint32)
    evaluate = _evaluate_in_parallel if parallel else _evaluate_serially
    evaluate(FUNCTIONS.index(sweep.function), sweep.function in ("SIN", "COS"), sweep.start, sweep.step, out)
    return out


def mismatches(function, step):
    """Return the number of inputs, the number of mismatches, and the first few as (input, card, model)."""
    total = whole_range(function, step).count
    count, examples = 0, []
    for first in range(0, total, CHUNK):
        sweep = Sweep(function, first * step, step, min(CHUNK, total - first))
        card, model = card_outputs(sweep), model_outputs(sweep, parallel=True)
        wrong = np.flatnonzero(card != model)
        count += len(wrong)
        examples += [(sweep.start + step * int(i), int(card[i]), int(model[i])) for i in wrong[:EXAMPLES]]
    return total, count, examples[:EXAMPLES]


def check(step):
    """Print each function's mismatches, and return whether there were none."""
    exact = True
    for function in FUNCTIONS:
        total, count, examples = mismatches(function, step)
        print(f"{function}: {total:,} inputs, {count:,} mismatches", flush=True)
        for bits, card, model in examples:
            print(f"    input {bits:08x}: card {card:08x}, model {model:08x}")
        exact &= count == 0
    return exact


def _compress(outputs):
    """Differences of a smooth function, split into byte planes, compress about a hundredfold."""
    differences = np.diff(outputs, prepend=np.uint32(0))
    return lzma.compress(differences.view(np.uint8).reshape(-1, 4).T.tobytes(), preset=2)


def _decompress(data):
    planes = np.frombuffer(lzma.decompress(data), np.uint8).reshape(4, -1)
    return np.cumsum(planes.T.copy().view(np.uint32), dtype=np.uint32)


def record(path):
    with zipfile.ZipFile(path, "w") as archive, ThreadPoolExecutor() as pool:
        for sweep, data in zip(SWEEPS, pool.map(_compress, map(card_outputs, SWEEPS)), strict=True):
            archive.writestr(f"{sweep.name}.xz", data)


def read_recording(paths):
    """Return the card's outputs for each sweep in some archives."""
    recording = {}
    for path in paths:
        with zipfile.ZipFile(path) as archive:
            for member in archive.namelist():
                recording[Sweep.named(member.removesuffix(".xz"))] = _decompress(archive.read(member))
    return recording


def digest(outputs):
    return hashlib.sha256(outputs).hexdigest()


def write_digests(path, recording):
    rows = [f"{sweep.name},{digest(recording[sweep])}\n" for sweep in sorted(recording)]
    Path(path).write_text("".join(["sweep,sha256\n", *rows]))


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["record", path]:
            record(path)
        case ["digest", path, *archives] if archives:
            write_digests(path, read_recording(archives))
        case ["check", step] if step.isdecimal() and 0 < int(step) < 1 << 32:
            sys.exit(0 if check(int(step)) else 1)
        case _:
            sys.exit(__doc__)
