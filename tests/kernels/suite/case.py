"""One launch of the validation suite, and the generators that its arguments are made with."""

import importlib
import sys
import zlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

import ml_dtypes
import numpy as np

KINDS = (
    "streaming",
    "strided",
    "transpose",
    "reduction",
    "scan",
    "stencil",
    "softmax",
    "norm",
    "matmul",
    "tensor-core matmul",
    "quantised gemv",
    "n-body",
    "fp64",
    "transcendental",
    "integer",
    "divergence",
    "histogram",
    "atomics",
    "sparse",
    "gather",
    "sort",
    "small grid",
)
FLAWS = (
    "uncoalesced",
    "bank conflicts",
    "local memory",
    "divergence",
    "reuse",
    "atomic contention",
    "fp64",
    "too few blocks",
    "occupancy",
)
LANGUAGES = ("cuda", "numba", "triton")
CUDA_OPTIONS = ("-lineinfo", "--std=c++17")
_SHARED_BYTES_WITHOUT_OPT_IN = 48 * 1024


@dataclass(frozen=True)
class Case:
    """A kernel with its launch shape and arguments. It may be launched repeatedly on the same arrays.

    Attributes:
        source: The .cu file, or the dotted name of the module that holds a Numba or Triton kernel.
        block: For Triton, `(32 * num_warps,)`.
        arguments: Makes the C-contiguous arrays and exactly typed scalars from a NumPy generator.
        constants: A Triton kernel's constexprs.
        tuned: Nothing is worth changing about coalescing, bank conflicts, spills, divergence, reuse, occupancy or
            grid size. A kernel may be neither tuned nor flawed.
        flaw: The main fault of a deliberately naive kernel.
        data_decides: The data decide trip counts, branches or addresses.
        order_decides: What is stored or executed depends on the order of atomics.
    """

    name: str
    kind: str
    language: str
    source: Path | str
    kernel: str
    grid: tuple[int, ...]
    block: tuple[int, ...]
    arguments: Callable[[np.random.Generator], tuple]
    shared_bytes: int = 0
    constants: Mapping[str, object] = field(default_factory=dict, hash=False)
    tuned: bool = False
    flaw: str = ""
    data_decides: bool = False
    order_decides: bool = False

    def __post_init__(self):
        for value, allowed in ((self.kind, KINDS), (self.language, LANGUAGES), (self.flaw, ("", *FLAWS))):
            if value not in allowed:
                raise ValueError(f"{self.name}: {value!r} is not one of {allowed}.")
        if self.tuned and self.flaw:
            raise ValueError(f"{self.name}: a tuned kernel has no flaw.")

    def build_arguments(self):
        """Return the launch's arguments, which are the same on every call."""
        return self.arguments(np.random.default_rng(zlib.crc32(self.name.encode())))

    def python_kernel(self):
        """Import and return the Numba or Triton kernel."""
        return getattr(importlib.import_module(self.source), self.kernel)

    def on_card(self):
        """Upload the arguments, and return `(call, device_arrays)`.

        `call()` launches the kernel once. Numba and Triton compile it during the first call. `device_arrays` has a
        CuPy array for each array argument (uint16 for BF16) and None for each scalar.
        """
        import cupy

        arguments = self.build_arguments()
        device_arrays = [
            cupy.asarray(value.view(np.uint16) if value.dtype == ml_dtypes.bfloat16 else value)
            if isinstance(value, np.ndarray)
            else None
            for value in arguments
        ]
        launcher = {"cuda": self._cuda_call, "numba": self._numba_call, "triton": self._triton_call}[self.language]
        call = launcher(list(zip(arguments, device_arrays, strict=True)))
        cupy.cuda.Device().synchronize()
        return call, device_arrays

    def _cuda_call(self, pairs):
        import cupy

        kernel = cupy.RawKernel(self.source.read_text(), self.kernel, options=(*CUDA_OPTIONS, *_nvcc_headers()))
        kernel.compile()
        if self.shared_bytes > _SHARED_BYTES_WITHOUT_OPT_IN:
            kernel.max_dynamic_shared_size_bytes = self.shared_bytes
        values = tuple(host if device is None else device for host, device in pairs)
        return lambda: kernel(self.grid, self.block, values, shared_mem=self.shared_bytes)

    def _numba_call(self, pairs):
        from numba import cuda

        configured = self.python_kernel()[self.grid, self.block, 0, self.shared_bytes]
        # Given a CuPy array itself, Numba would synchronise its stream at every launch.
        values = [host if device is None else cuda.as_cuda_array(device, sync=False) for host, device in pairs]
        return lambda: configured(*values)

    def _triton_call(self, pairs):
        import torch

        def view(host, device):
            if host.dtype == ml_dtypes.bfloat16:
                return torch.as_tensor(device.view(np.int16), device="cuda").view(torch.bfloat16)
            return torch.as_tensor(device, device="cuda")

        configured = self.python_kernel()[self.grid]
        values = [host.item() if device is None else view(host, device) for host, device in pairs]
        return lambda: configured(*values, **self.constants, num_warps=self.block[0] // 32)


def _nvcc_headers():
    """Return the option that lets CuPy find crt/mma.h, which comes with nvcc and not with the runtime's headers."""
    folders = [*(Path(entry, "nvidia/cu13/include") for entry in sys.path), Path("/usr/local/cuda/include")]
    return [f"-I{folder}" for folder in folders if (folder / "crt/mma.h").exists()][:1]


def cases_in(source):
    """Return a function that makes the cases of one .cu file, or of a module whose name ends in its language."""
    language = "cuda" if isinstance(source, Path) else source.rpartition("_")[2]

    def case(kernel, kind, grid, block, arguments, name=None, **rest):
        default_name = kernel if language == "cuda" else f"{language}_{kernel}"
        return Case(name or default_name, kind, language, source, kernel, grid, block, arguments, **rest)

    return case


def ceil_div(size, tile):
    return -(-size // tile)


def uniform(rng, shape, dtype=np.float32, low=-1.0, high=1.0):
    values = rng.random(shape, dtype=np.float64 if dtype == np.float64 else np.float32)
    values *= high - low
    values += low
    return values.astype(dtype, copy=False)


def integers(rng, shape, low, high, dtype=np.int32):
    return rng.integers(low, high, shape, dtype=dtype)


def output(shape, dtype=np.float32):
    return np.zeros(shape, dtype)


def ints(*values):
    return tuple(np.int32(value) for value in values)


def offsets(lengths):
    """Return the start of each segment, followed by the end of the last."""
    return np.concatenate([[0], np.cumsum(lengths)]).astype(np.int32)
