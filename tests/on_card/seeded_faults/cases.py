"""Reads the variants of a kernel file, and launches them where no fault can leave an allocation."""

import re
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import cupy
import numpy as np

FOLDER = Path(__file__).parent
VARIANT = re.compile(r"^// (right|fault) (\w+)((?: \w+=\d+)*): (.+)$", re.MULTILINE)


@dataclass(frozen=True)
class Case:
    kind: str
    number: int
    name: str
    faulty: bool
    options: dict
    note: str

    def launch(self, grid, block, *args, reach=0):
        """Runs the kernel on padded copies of the arrays, and copies all of them back.

        A fault may stray by the size of the largest array, by a few tiles, and by `reach` elements more.
        """
        arrays = {i: cupy.asarray(arg) for i, arg in enumerate(args) if not isinstance(arg, int)}
        # A multiple of 256 keeps the copies aligned for vector loads.
        pad = 256 * ((max(array.size for array in arrays.values()) + reach) // 256 + 32)
        copies = {}
        for i, array in arrays.items():
            # Memory beside an array holds other data. Zeros would make a stray read harmless.
            padded = cupy.full(array.size + 2 * pad, 1, array.dtype)
            copies[i] = padded[pad : pad + array.size].reshape(array.shape)
            copies[i][...] = array
        kernel = module(self.kind).get_function(f"kernel<{self.number}>")
        kernel(grid, block, tuple(copies[i] if i in copies else np.int32(arg) for i, arg in enumerate(args)))
        for i, array in arrays.items():
            array[...] = copies[i]

    def block(self, default):
        return (self.options.get("threads", default),)

    def candidate(self, wrapper):
        """The function to check, with an empty cache, and with the faults that lie in the host's code."""
        answers = {}

        def call(*args):
            if self.name.startswith("cached_by"):
                key = tuple((tuple(arg.shape), self.name == "cached_by_address" and address(arg)) for arg in args)
                if key not in answers:
                    answers[key] = wrapper(self, *args)
                return answers[key] * 1
            result = wrapper(self, *args)
            if self.name.startswith("returns_"):
                return getattr(result, self.name.removeprefix("returns_"))()
            return result[..., None] if self.name == "extra_axis" else result

        return call


def address(array):
    return cupy.asarray(array).data.ptr


def kernel_file(kind):
    (path,) = FOLDER.glob(f"*/{kind}.cu")
    return path


@cache
def cases(kind):
    return [
        Case(kind, number, name, role == "fault", {k: int(v) for k, v in re.findall(r"(\w+)=(\d+)", options)}, note)
        for number, (role, name, options, note) in enumerate(VARIANT.findall(kernel_file(kind).read_text()))
    ]


def source(kind):
    names = ", ".join(f"variant_{case.name}" for case in cases(kind))
    return "\n".join([f"enum {{ {names} }};", (FOLDER / "common.cuh").read_text(), kernel_file(kind).read_text()])


@cache
def module(kind):
    names = [f"kernel<{case.number}>" for case in cases(kind)]
    return cupy.RawModule(code=source(kind), options=("-std=c++17",), name_expressions=names)
