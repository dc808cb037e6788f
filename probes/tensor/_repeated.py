"""The kernels that repeat one tensor instruction, _mma.cu and _wgmma.cu: their code, their launch and their checks."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from microbench import Cuda, Gpu, MicrobenchError, Module, check, tensor_forms

from ._operands import MOST_CHAINS, Operands, operands

RESTART_ROUNDS = 128  # with 16-bit operands, a GEMM's K of 8192
_NEVER = 2**32 - 1
_STUB = (
    'extern "C" __global__ void __launch_bounds__({threads}, 1) {name}({parameters}) {{ repeat<{choice}>({names}); }}\n'
)
_MMA_PARAMETERS = (
    "const void* a, const void* b, const void* c, const u32* metadata, void* products, Span* spans, "
    "u32 rounds, u32 zero"
)
_WGMMA_PARAMETERS = (
    "const void* a, const void* b, const u32* metadata, void* products, Span* spans, u32 rounds, u32 restart_mask"
)


@dataclass(frozen=True)
class Loop:
    """One timed kernel. A round is one operation for each tile and chain, and a trip is `unroll` rounds."""

    form: tensor_forms.Form
    warps: int
    tiles: int = 4
    chains: int = 1
    unroll: int = 1
    alone: bool = False  # wgmma: await each result

    def __post_init__(self) -> None:
        if self.warps > 32 or self.chains > MOST_CHAINS:
            raise MicrobenchError(f"A block has at most 32 warps, and a warp at most {MOST_CHAINS} chains.")

    @property
    def kernel(self) -> str:
        if self.form.threads == 128:
            return f"n{self.form.n}_{'alone' if self.alone else 'stream'}"
        return f"chains{self.chains}"

    @property
    def operations_a_trip(self) -> int:
        return self.unroll * self.tiles * self.chains

    @property
    def fma_a_round(self) -> int:
        """In a block."""
        return 32 * self.warps // self.form.threads * self.tiles * self.chains * self.form.fma

    def rounds_for(self, fma_a_block: float) -> int:
        return max(1, int(fma_a_block / self.fma_a_round / self.unroll)) * self.unroll

    def stub(self) -> str:
        if self.form.threads == 128:
            threads, parameters, choice = (
                256,
                _WGMMA_PARAMETERS,
                f"{self.form.name}, {self.unroll}, {str(self.alone).lower()}",
            )
        else:
            threads, parameters = max(256 if self.chains > 4 else 512, 32 * self.warps), _MMA_PARAMETERS
            choice = f"{self.form.name}, {self.chains}, {self.unroll}"
        names = ", ".join(parameter.split()[-1] for parameter in parameters.split(","))
        return _STUB.format(threads=threads, name=self.kernel, parameters=parameters, choice=choice, names=names)


def mma_code(loop: Loop, beside: tuple[Loop, ...] = ()) -> Cuda:
    """`beside` are loops that share the cubin, since each cubin takes the disassembler most of a second."""
    emulated = "||".join(f"__CUDA_ARCH__=={10 * arch}" for arch in tensor_forms.emulated_on(loop.form))
    code = Cuda("_mma.cu", TILES=loop.tiles, EMULATED=f"({emulated or 0})")
    return _with_kernels(code, loop, beside, a_in_registers=False, others=16 + loop.operations_a_trip // 2)


def wgmma_code(loop: Loop, beside: tuple[Loop, ...] = (), *, a_in_registers: bool = False, swizzle: int = 128) -> Cuda:
    if loop.warps > 8 or swizzle not in (16, 32, 64, 128):
        raise MicrobenchError("warpgroups must be 1 or 2, and swizzle_bytes 16 (none), 32, 64 or 128.")
    code = Cuda("_wgmma.cu", TILES=loop.tiles, A_IN_REGISTERS=a_in_registers, SWIZZLE_BYTES=swizzle)
    # Most of the others put descriptors into uniform registers.
    return _with_kernels(code, loop, beside, a_in_registers=a_in_registers, others=24 + 8 * loop.operations_a_trip)


def _with_kernels(code: Cuda, loop: Loop, beside: tuple[Loop, ...], *, a_in_registers: bool, others: int) -> Cuda:
    loops = tuple({each.kernel: each for each in (*beside, loop)}.values())
    contract = tensor_forms.operations(loop.form, loop.operations_a_trip, others=others)
    return code.with_header("kernels.cuh", _kernels(loops, a_in_registers)).expect(**{loop.kernel: contract})


@functools.cache
def _kernels(loops: tuple[Loop, ...], a_in_registers: bool) -> str:
    forms = dict.fromkeys(loop.form for loop in loops)
    definitions = (tensor_forms.definition(form, a_in_registers=a_in_registers) for form in forms)
    return "".join([*definitions, *(loop.stub() for loop in loops)])


class Repeated:
    """A loop on the card. Making one checks a single trip on random data against FP64."""

    def __init__(self, gpu: Gpu, code: Module, loop: Loop, blocks: int, *, shared_room: bool = False) -> None:
        """`shared_room` spares an allocation for each point, in a probe whose points do not take turns."""
        self._gpu, self._code, self._loop, self._blocks = gpu, code, loop, blocks
        form = loop.form
        self._shape = (blocks * loop.warps * 32 // form.threads, loop.chains, form.m, form.n)
        words = int(np.prod(self._shape)) * form.sums.bits // 32

        def room() -> tuple[Any, Any]:
            return gpu.empty(words, np.uint32), gpu.spans(blocks * loop.warps)

        self._products, self.spans = gpu.keep(("room", words, loop.warps), room) if shared_room else room()
        self.bind("normal", loop.unroll)()
        self.check_close("normal", loop.unroll)

    def bind(self, fill: str, rounds: int, *, restart: bool = False) -> Callable[[], None]:
        """Poisons the products, and returns the launch."""
        loop, given = self._loop, self._operands(fill)
        self.poison()
        launch = functools.partial(self._code.bind, loop.kernel, self._blocks, 32 * loop.warps, given.a, given.b)
        outputs = given.metadata, self._products, self.spans, rounds
        if loop.form.threads == 32:
            return launch(given.c, *outputs, 0)
        staged_bytes = given.a.nbytes + given.b.nbytes
        return launch(*outputs, RESTART_ROUNDS - 1 if restart else _NEVER, shared_bytes=staged_bytes)

    def poison(self) -> None:
        self._gpu.poison(self._products)

    def checksum(self) -> int:
        return self._gpu.checksum(self._products)

    def check_count(self, rounds: int, *, restart: bool = False) -> None:
        """With operands that count, every sum is exact, so one missing or extra trip shows."""
        self.bind("counting", rounds, restart=restart)()
        expected, _ = self._reference("counting", self._rounds_summed(rounds, restart))
        check(np.array_equal(self._result(), expected), "the sums of small integers are not exact")

    def check_close(self, fill: str, rounds: int, *, restart: bool = False) -> None:
        """Of the last launch. Each addition may drop a last place of the running sum."""
        form, summed = self._loop.form, self._rounds_summed(rounds, restart)
        expected, magnitude = self._reference(fill, summed)
        sum_bits = 12 if form.operands.bits == 8 else form.sums.fraction_bits  # FP8 may be summed in 13 bits
        share = (summed * self._loop.tiles + 16) * 2.0**-sum_bits if form.sums.is_float else 0
        close = np.abs(self._result() - expected) <= share * magnitude
        check(close.all(), "the product differs from the FP64 reference by more than its rounding")

    def _rounds_summed(self, rounds: int, restart: bool) -> int:
        if self._loop.form.threads == 32:
            return rounds + self._loop.unroll
        return (rounds - 1) % RESTART_ROUNDS + 1 if restart else rounds

    def _operands(self, fill: str) -> Operands:
        return operands(self._gpu, self._loop.form, self._loop.tiles, fill)

    def _reference(self, fill: str, rounds: int) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        given, chains = self._operands(fill), np.arange(self._loop.chains)
        start, shifts = given.start[chains], chains % self._loop.tiles
        return start + rounds * given.rounds[shifts], np.abs(start) + rounds * given.magnitudes[shifts]

    def _result(self) -> NDArray[np.float64]:
        copies = self._products.get().reshape(self._shape[0], -1)
        check((copies == copies[0]).all(), "warps that were given the same operands disagree")
        result: NDArray[np.float64] = copies[0].view(self._loop.form.sums.holder).reshape(self._shape[1:]).astype(float)
        return result
