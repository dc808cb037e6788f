"""The conformance kernels, and the modules that hold them.

Every kernel takes `(const unsigned long long* in, unsigned long long* out)` and runs as one block of 256 threads, with
no dynamic shared memory. `in` is `Case.inputs()`, and `out` is a zeroed uint64 array of shape (2, 1024). Both must be
aligned to 16 bytes. The output does not depend on the order in which warps run.
"""

import functools
import re
from dataclasses import dataclass
from pathlib import Path

from tests.kernels.conformance import atomics, conversions, floats, halves, integers, matrices, memory, uniform, warps
from tests.kernels.conformance.operands import operands
from tests.kernels.conformance.rows import Kernel

THREADS = 256
OUTPUT_SHAPE = (2, 1024)

_FOLDER = Path(__file__).parent


@dataclass(frozen=True)
class Case:
    module: str
    kernel: str
    operands: tuple[str, ...]  # the kind of value in each row of the input
    forms: tuple[str, ...]  # where a table's alternatives share the output, what each part holds, lowest bits first

    def inputs(self):
        """Return the kernel's input, a uint64 array of shape (4, 1024) that is the same on every call."""
        return operands(self.kernel, self.operands)


def _from_file(name):
    text = (_FOLDER / name).read_text()
    return text, [Kernel(kernel, (), "") for kernel in re.findall(r"^KERNEL\w*\((\w+)\)", text, re.MULTILINE)]


@functools.cache
def _contents():
    """Return the declarations and the kernels of each module."""
    contents = {
        "integers": ("", integers.kernels()),
        "floats": ("", floats.kernels()),
        "math_f32": ("", floats.library_kernels("f32")),
        "math_f64": ("", floats.library_kernels("f64")),
        "halves": ("", halves.kernels()),
        "float_conversions": ("", conversions.kernels()),
        "integer_conversions": ("", conversions.integer_kernels()),
        "uniform": (uniform.declarations(), uniform.kernels()),
        "warps": ("", warps.kernels()),
        "control": _from_file("control.cu"),
        "pointers": _from_file("pointers.cu"),
        "memory": (uniform.constants(), memory.kernels()),
        "atomics": ("", atomics.kernels()),
        "matrices": ("", matrices.kernels()),
    }
    return {name: (declarations, list(kernels)) for name, (declarations, kernels) in contents.items()}


def modules():
    """Return the CUDA C++ source of each module, by name."""
    prelude = (_FOLDER / "prelude.cuh").read_text()
    return {
        name: "\n".join([prelude, declarations, *(kernel.source for kernel in kernels)])
        for name, (declarations, kernels) in _contents().items()
    }


def cases():
    return [
        Case(module, kernel.name, kernel.operands, kernel.forms)
        for module, (_, kernels) in _contents().items()
        for kernel in kernels
    ]
