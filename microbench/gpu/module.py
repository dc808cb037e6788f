"""`Module`, a point's loaded code. The cubin that is launched is the one whose contracts were checked."""

import dataclasses
import functools
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
from numpy.typing import NDArray

from microbench.core.errors import MicrobenchError, SkipError, unknown_name_error
from microbench.core.finding import Proof
from microbench.core.result import Listing
from microbench.gpu import driver, launchers
from microbench.gpu.launchers import CUBIN_LAUNCHERS, Launcher, Native, NumbaLauncher, Shape, as_tuple
from microbench.toolchain import numba_backend, sass
from microbench.toolchain.binary import Binary, build
from microbench.toolchain.signature import bind
from microbench.toolchain.source import Code, Library, Numba


class Module:
    """A point's compiled and checked kernels, which the runner passes to a probe's `measure` as `code`.

    Attributes:
        listings: The SASS and the outcome of the contract, for each kernel under contract.
        hashes: The hashes of the source and the machine code, or None for a `Library` point.

    Example:
        launch = code.bind("scale", blocks, threads, array, 2.0)
        seconds = gpu.timer(launch)()
    """

    def __init__(self, code: Code, arch: int) -> None:
        self._code = code
        self._binary: Binary | None = None if isinstance(code, Library) else build(code, arch)
        self._raw_kernels: dict[str, Any] = {}
        self._launched: set[str] = set()
        self._launchers: list[Launcher] = []  # a graph may still hold a kernel whose launcher a probe has dropped
        self._numba_cubin: bytes | None = None  # the cubin that Numba last linked for its dispatcher
        self.listings: list[Listing] = []
        # These hash microbench's build, which `microbench check` can repeat, even if Numba links another cubin.
        self.hashes = self._binary.hashes(code.contracts) if self._binary else None
        self._verify()

    @property
    def binary(self) -> Binary:
        """The compiled code. A `Library` point has none, and raises `MicrobenchError`."""
        if self._binary is None:
            raise MicrobenchError("This point's build() returned Library(...), which has no kernels to launch.")
        return self._binary

    def bind(
        self, kernel: str, grid: Shape, block: Shape, *arguments: Any, shared_bytes: int = 0
    ) -> Callable[[], None]:
        """Check the arguments against the kernel's signature now, and return a function that queues the launch.

        Args:
            kernel: The kernel's name.
            grid: The number of blocks, or a tuple of up to three dimensions.
            block: The threads per block, in the same form.
            *arguments: The kernel's arguments. Python numbers are converted to their parameters' types.
            shared_bytes: The dynamic shared memory per block.
        """
        self.binary.symbol(kernel)  # raises if there is no such kernel
        values = bind(kernel, self.binary.signatures[kernel], arguments)
        raw = self._opted_in_kernel(kernel, shared_bytes)
        shapes = as_tuple(grid), as_tuple(block)

        def launch(_kept_alive: tuple[Any, ...] = arguments) -> None:
            raw(*shapes, values, shared_mem=shared_bytes)

        return launch

    def launch(self, kernel: str, grid: Shape, block: Shape, *arguments: Any, shared_bytes: int = 0) -> None:
        """Check the arguments against the kernel's signature, and queue one launch.

        Args:
            kernel: The kernel's name.
            grid: The number of blocks, or a tuple of up to three dimensions.
            block: The threads per block, in the same form.
            *arguments: The kernel's arguments. Python numbers are converted to their parameters' types.
            shared_bytes: The dynamic shared memory per block.
        """
        self.bind(kernel, grid, block, *arguments, shared_bytes=shared_bytes)()

    def prefer_l1(self, kernel: str) -> None:
        """Set the smallest shared-memory carveout that fits one block, which leaves the rest to L1.

        Args:
            kernel: The kernel's name.
        """
        self.cupy_kernel(kernel).preferred_shared_memory_carveout = 0

    def resident_clusters(self, kernel: str, cluster_blocks: int, threads: int, shared_bytes: int = 0) -> int:
        """Return how many of a kernel's clusters the card can run at once, or skip the point if it can run none.

        Args:
            kernel: The kernel's name. This call also allows it clusters of more than eight blocks.
            cluster_blocks: The blocks per cluster.
            threads: The threads per block.
            shared_bytes: The dynamic shared memory per block.
        """
        function = self._opted_in_kernel(kernel, shared_bytes).kernel.ptr
        if clusters := driver.resident_clusters(function, cluster_blocks, threads, shared_bytes):
            return clusters
        raise SkipError(f"this card cannot place a cluster of {cluster_blocks} blocks")

    def write_constant(self, name: str, values: NDArray[Any]) -> None:
        """Write to the start of a `__constant__` array.

        Args:
            name: The array's name in the source.
            values: At most 64 KiB of data.
        """
        import cupy

        target, values = self._cupy_module.get_global(name), np.ascontiguousarray(values)
        if values.nbytes > 64 * 1024:
            raise MicrobenchError(f"{values.nbytes} bytes do not fit into constant memory. Use at most 64 KiB.")
        cupy.ndarray(values.shape, values.dtype, target).set(values)
        cupy.cuda.get_current_stream().synchronize()

    def cupy_kernel(self, kernel: str) -> Any:
        """Return the `cupy.RawKernel`, for setting its attributes or timing CuPy. It does not check its arguments."""
        if kernel not in self._raw_kernels:
            self._raw_kernels[kernel] = self._cupy_module.get_function(self.binary.symbol(kernel))
        self._launched.add(kernel)
        return self._raw_kernels[kernel]

    def through(self, layer: str, kernel: str, *, recompile: bool = False) -> Launcher:
        """Load a kernel with one software layer, and return a `Launcher` for timing that layer.

        Args:
            layer: "native", "bindings", "core" or "cupy", which reload the cubin on each call, or "numba", which needs
                a point that builds `Numba(...)`.
            kernel: The kernel's name.
            recompile: Whether Numba compiles the kernel again even if it has compiled it before.
        """
        self.binary.symbol(kernel)  # raises if there is no such kernel
        if layer == "numba":
            launcher = NumbaLauncher(self.binary, self._numba_code(), recompile=recompile)
            self._numba_cubin = launcher.cubin
            return launcher
        if layer not in CUBIN_LAUNCHERS:
            raise unknown_name_error("layer", layer, [*CUBIN_LAUNCHERS, "numba"])
        if isinstance(self._code, Numba):
            raise MicrobenchError(f"A Numba kernel is timed only through Numba. Build Cuda(...) for {layer!r}.")
        self._launched.add(kernel)
        self._launchers.append(CUBIN_LAUNCHERS[layer](self.binary, kernel))
        return self._launchers[-1]

    def native(self, kernel: str) -> Native:
        """Return a `Launcher` whose calls are steps for `native.script`. It also has `extended` for cuLaunchKernelEx.

        Args:
            kernel: The kernel's name.
        """
        launcher = self.through("native", kernel)
        assert isinstance(launcher, Native)
        return launcher

    def proof(self, *, after_measuring: bool) -> Proof:
        """Return the machine-code proof. After measuring, every kernel under contract must have been launched."""
        if isinstance(self._code, Library):
            return Proof("not applicable", self._code.reason)
        if self._numba_cubin:
            self._verify_numba_cubin(self._numba_cubin)
        if not self.listings:
            return Proof("failed", "no kernel is under a contract: add .expect(kernel=timed(...)) in build()")
        if after_measuring and (not_launched := sorted(self._code.contracts.keys() - self._launched)):
            return Proof("failed", f"the contract is on {', '.join(not_launched)}, which the probe did not launch")
        return Proof.weakest(listing.proof for listing in self.listings)

    def _verify(self) -> None:
        self.listings = [self.binary.verify(kernel, contract) for kernel, contract in self._code.contracts.items()]

    def _opted_in_kernel(self, kernel: str, shared_bytes: int) -> Any:
        """Return the CuPy kernel, with its limit on dynamic shared memory raised to `shared_bytes` if necessary."""
        raw = self.cupy_kernel(kernel)
        if shared_bytes and shared_bytes > raw.max_dynamic_shared_size_bytes:
            raw.max_dynamic_shared_size_bytes = shared_bytes
        return raw

    def _numba_code(self) -> Numba:
        if not isinstance(self._code, Numba):
            raise MicrobenchError("Numba's launcher needs a point whose build() returns Numba(...).")
        return self._code

    def _verify_numba_cubin(self, cubin: bytes) -> None:
        """Check the contract on the cubin that Numba linked for its dispatcher, since that is the one that ran."""
        name = self._numba_code().kernel.__name__
        with ThreadPoolExecutor() as pool:  # nvdisasm starts slowly, so cache the other points' listings now too
            for linked in numba_backend.linked_cubins():
                pool.submit(sass.disassemble, linked)
        symbol = next(symbol for symbol in sass.disassemble(cubin) if name in symbol)
        self._binary = dataclasses.replace(self.binary, cubin=cubin, symbols={name: symbol}, log="")
        self._verify()
        self._launched.add(name)
        self._numba_cubin = None

    @functools.cached_property
    def _cupy_module(self) -> Any:
        with launchers.temporary_cubin(self.binary.cubin) as path:
            return launchers.cupy_module(path)
