"""Builds, launches and checks _mma.cu and _wgmma.cu, the kernels that issue one tensor instruction in a loop."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from microbench import Cuda, Gpu, MicrobenchError, Module, check, tensor_forms

from ._operands import MAX_CHAINS, Operands, make_operands

RESTART_ROUNDS = 128  # with 16-bit operands, this matches a GEMM's K of 8192
_NEVER_RESTART = 2**32 - 1
_MMA_PARAMETERS = (
    "const void* a, const void* b, const void* c, const u32* metadata, void* products, Span* spans, "
    "u32 rounds, u32 zero"
)
_WGMMA_PARAMETERS = (
    "const void* a, const void* b, const u32* metadata, void* products, Span* spans, u32 rounds, u32 restart_mask"
)


@dataclass(frozen=True)
class Loop:
    """One timed kernel. A round is one operation per tile and chain, and an iteration is `unroll` rounds."""

    form: tensor_forms.Form
    warps: int
    tiles: int = 4
    chains: int = 1  # independent accumulators per warp
    unroll: int = 1
    await_each: bool = False  # for wgmma, wait for each result before issuing the next instruction

    def __post_init__(self) -> None:
        if self.warps > 32 or self.chains > MAX_CHAINS:
            raise MicrobenchError(f"A block has at most 32 warps, and a warp at most {MAX_CHAINS} chains.")

    @property
    def kernel(self) -> str:
        if self.form.is_wgmma:
            return f"n{self.form.n}_{'alone' if self.await_each else 'stream'}"
        return f"chains{self.chains}"

    @property
    def operations_per_iteration(self) -> int:
        return self.unroll * self.tiles * self.chains

    @property
    def fma_per_round(self) -> int:
        """The multiply-adds of one round in one block."""
        return 32 * self.warps // self.form.threads * self.tiles * self.chains * self.form.fma

    def rounds_for(self, fma_per_block: float) -> int:
        return max(1, int(fma_per_block / self.fma_per_round / self.unroll)) * self.unroll

    def stub(self) -> str:
        """Return the `__global__` function that instantiates the `repeat` template for this loop."""
        if self.form.is_wgmma:
            threads = 256
            parameters = _WGMMA_PARAMETERS
            template = f"{self.form.name}, {self.unroll}, {str(self.await_each).lower()}"
        else:
            threads = max(256 if self.chains > 4 else 512, 32 * self.warps)
            parameters = _MMA_PARAMETERS
            template = f"{self.form.name}, {self.chains}, {self.unroll}"
        arguments = ", ".join(parameter.split()[-1] for parameter in parameters.split(","))
        signature = f'extern "C" __global__ void __launch_bounds__({threads}, 1) {self.kernel}({parameters})'
        return f"{signature} {{ repeat<{template}>({arguments}); }}\n"


def emulated_on(form: tensor_forms.Form) -> list[int]:
    return [arch for arch in tensor_forms.architectures() if tensor_forms.supported(arch).get(form.name) == "emulated"]


def mma_code(loop: Loop, companions: tuple[Loop, ...] = ()) -> Cuda:
    """Return the loop's code. `companions` share its cubin, because disassembling a cubin takes most of a second."""
    emulated = "||".join(f"__CUDA_ARCH__=={10 * arch}" for arch in emulated_on(loop.form))
    code = Cuda("_mma.cu", TILES=loop.tiles, EMULATED=f"({emulated or 0})")
    return _with_kernels(code, loop, companions, a_in_registers=False, others=16 + loop.operations_per_iteration // 2)


def wgmma_code(
    loop: Loop, companions: tuple[Loop, ...] = (), *, a_in_registers: bool = False, swizzle: int = 128
) -> Cuda:
    if loop.warps > 8 or swizzle not in (16, 32, 64, 128):
        raise MicrobenchError("warpgroups must be 1 or 2, and swizzle_bytes must be 16 (none), 32, 64 or 128.")
    code = Cuda("_wgmma.cu", TILES=loop.tiles, A_IN_REGISTERS=a_in_registers, SWIZZLE_BYTES=swizzle)
    # Most of the other instructions move descriptors into uniform registers.
    return _with_kernels(
        code, loop, companions, a_in_registers=a_in_registers, others=24 + 8 * loop.operations_per_iteration
    )


def _with_kernels(code: Cuda, loop: Loop, companions: tuple[Loop, ...], *, a_in_registers: bool, others: int) -> Cuda:
    loops = tuple({member.kernel: member for member in (*companions, loop)}.values())
    contract = tensor_forms.operations(loop.form, loop.operations_per_iteration, others=others)
    return code.with_header("kernels.cuh", _kernels(loops, a_in_registers)).expect(**{loop.kernel: contract})


@functools.cache
def _kernels(loops: tuple[Loop, ...], a_in_registers: bool) -> str:
    forms = dict.fromkeys(loop.form for loop in loops)
    definitions = (tensor_forms.definition(form, a_in_registers=a_in_registers) for form in forms)
    return "".join([*definitions, *(loop.stub() for loop in loops)])


class LoopRunner:
    """Launches a loop and checks its output. The constructor checks one iteration on random data against FP64."""

    def __init__(self, gpu: Gpu, code: Module, loop: Loop, blocks: int, *, reuse_buffers: bool = False) -> None:
        """`reuse_buffers` avoids an allocation per point. It is safe only if the points are not interleaved."""
        self._gpu, self._code, self._loop, self._blocks = gpu, code, loop, blocks
        form = loop.form
        self._shape = (blocks * loop.warps * 32 // form.threads, loop.chains, form.m, form.n)
        words = int(np.prod(self._shape)) * form.accumulator.bits // 32

        def allocate() -> tuple[Any, Any]:
            return gpu.empty(words, np.uint32), gpu.spans(blocks * loop.warps)

        self._products, self.spans = gpu.keep(("buffers", words, loop.warps), allocate) if reuse_buffers else allocate()
        self.bind("normal", loop.unroll)()
        self.check_close("normal", loop.unroll)

    def bind(self, fill: str, rounds: int, *, restart: bool = False) -> Callable[[], None]:
        """Poison the output, and return a function that launches the kernel."""
        loop = self._loop
        operands = self._operands(fill)
        self.poison()
        launch = functools.partial(self._code.bind, loop.kernel, self._blocks, 32 * loop.warps, operands.a, operands.b)
        common = operands.metadata, self._products, self.spans, rounds
        if not loop.form.is_wgmma:
            return launch(operands.c, *common, 0)
        staged_bytes = operands.a.nbytes + operands.b.nbytes
        return launch(*common, RESTART_ROUNDS - 1 if restart else _NEVER_RESTART, shared_bytes=staged_bytes)

    def poison(self) -> None:
        self._gpu.poison(self._products)

    def checksum(self) -> int:
        return self._gpu.checksum(self._products)

    def check_count(self, rounds: int, *, restart: bool = False) -> None:
        """Run with counting operands. Every sum is then exact, so one missing or extra iteration is detected."""
        self.bind("counting", rounds, restart=restart)()
        expected, _ = self._reference("counting", self._rounds_summed(rounds, restart))
        check(np.array_equal(self._result(), expected), "the sums of small integers are not exact")

    def check_close(self, fill: str, rounds: int, *, restart: bool = False) -> None:
        """Compare the last launch's output with FP64, allowing each addition to lose one ulp of the running sum."""
        form = self._loop.form
        summed = self._rounds_summed(rounds, restart)
        expected, magnitude = self._reference(fill, summed)
        sum_bits = 12 if form.operands.bits == 8 else form.accumulator.fraction_bits  # FP8 sums may keep only 13 bits
        tolerance = (summed * self._loop.tiles + 16) * 2.0**-sum_bits if form.accumulator.is_float else 0
        close = np.abs(self._result() - expected) <= tolerance * magnitude
        check(close.all(), "the product differs from the FP64 reference by more than its rounding")

    def _rounds_summed(self, rounds: int, restart: bool) -> int:
        if not self._loop.form.is_wgmma:
            return rounds + self._loop.unroll  # the untimed iteration also accumulates
        return (rounds - 1) % RESTART_ROUNDS + 1 if restart else rounds

    def _operands(self, fill: str) -> Operands:
        key = self._loop.form, self._loop.tiles, fill
        return self._gpu.keep(key, lambda: make_operands(self._gpu, *key))

    def _reference(self, fill: str, rounds: int) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        """Return the exact accumulators after `rounds` rounds, and the same sums over absolute values."""
        operands = self._operands(fill)
        chains = np.arange(self._loop.chains)
        initial = operands.initial[chains]
        rotations = chains % self._loop.tiles
        exact = initial + rounds * operands.per_round[rotations]
        return exact, np.abs(initial) + rounds * operands.magnitudes[rotations]

    def _result(self) -> NDArray[np.float64]:
        copies = self._products.get().reshape(self._shape[0], -1)
        check((copies == copies[0]).all(), "warps that were given the same operands disagree")
        values = copies[0].view(self._loop.form.accumulator.storage)
        return np.asarray(values.reshape(self._shape[1:]).astype(float))
