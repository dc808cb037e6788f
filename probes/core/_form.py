"""One row of the instruction table, with its device code, its operands and its CPU reference."""

import functools
import inspect
import re
from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass, field
from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
LANES = 32
MAX_CHAINS = 4
UNIFORM = 1e-4  # the operand `u`, which is a kernel parameter and so needs no read port of the register file
TYPES: dict[str, Any] = {
    **{
        f"{letter}{bits}": f"{numpy_letter}{bits // 8}"
        for letter, numpy_letter in ("si", "uu", "bu")
        for bits in (16, 32, 64)
    },
    "f16": "f2",
    "f32": "f4",
    "f64": "f8",
    "bf16": ml_dtypes.bfloat16,
    "e4m3": ml_dtypes.float8_e4m3fn,
    "e5m2": ml_dtypes.float8_e5m2,
}
_CONSTRAINTS = {16: "h", 32: "r", 64: "l"}


@dataclass(frozen=True, eq=False)
class Form:
    """A PTX instruction or DPX intrinsic, written as one step of a dependency chain.

    `reference` computes one step on the CPU. Its parameter names select the operands, in the instruction's order: `x`
    is the previous result, `y` is the result before that, `a` and `b` are fixed per lane, and `u` is uniform.
    """

    name: str  # the PTX instruction, or for DPX the intrinsic
    reference: Callable[..., Any]
    _: KW_ONLY
    code: str = ""  # PTX that writes `d`, or C++ that returns it, if the name and operands are not enough
    operand_type: str = ""  # needed only if the name does not end in the operands' type
    partner: str = ""  # another instruction that each step needs in order to form a chain
    ranges: Mapping[str, tuple[float, float]] = field(default_factory=dict)  # of the random inputs, by operand
    tolerance: float = 0  # relative; 0 means that every bit must match
    packs: bool = False  # ptxas would pack two chains into one instruction, as it does for any 16-bit float
    group: str = ""

    @functools.cached_property
    def key(self) -> str:
        """The name as a C++ identifier."""
        return self.name.strip("_").replace(".", "_")

    @functools.cached_property
    def operands(self) -> list[str]:
        return list(inspect.signature(self.reference).parameters)

    @functools.cached_property
    def _type(self) -> str:
        return self.operand_type or re.findall(r"(?:bf|[subf])(?:16|32|64)(?:x2)?", self.name)[-1]

    @functools.cached_property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype(TYPES[self._type.removesuffix("x2")])  # type: ignore[no-any-return]

    @property
    def results_per_instruction(self) -> int:
        """The number of results per thread, which is two for a packed form."""
        return 2 if "16x2" in self.name else 1

    @functools.cached_property
    def word_dtype(self) -> np.dtype[Any]:
        """The unsigned integer type of one whole operand."""
        return np.dtype(f"u{self.dtype.itemsize * (2 if self._type.endswith('x2') else 1)}")

    @property
    def chains(self) -> int:
        """The number of independent chains in the throughput loop."""
        scalar_16_bit_float = self.word_dtype.itemsize == 2 and self.dtype.kind not in "iu"
        return 1 if self.packs or scalar_16_bit_float else MAX_CHAINS

    @functools.cached_property
    def definition(self) -> str:
        """The C++ struct that `_chains.cu` instantiates."""
        bits = 8 * self.word_dtype.itemsize
        if self.name.startswith("__"):
            body = self.code or f"return {self.name}({', '.join(self.operands)});"
        else:
            ptx = self.code or f"{self.name} d, {', '.join(self.operands)};"
            numbered = re.sub(r"(?<![\w.])[dxyabu]\b", lambda operand: f"%{'dxyabu'.index(operand[0])}", ptx)
            inputs = ", ".join(f'"{_CONSTRAINTS[bits]}"({operand})' for operand in "xyabu")
            body = f'Word d; asm volatile("{{ {numbered} }}" : "={_CONSTRAINTS[bits]}"(d) : {inputs}); return d;'
        step = "static __device__ __forceinline__ Word step(Word x, Word y, Word a, Word b, Word u)"
        return f"struct {self.key} {{\n  using Word = u{bits};\n  {step} {{ {body} }}\n}};"

    @property
    def uniform(self) -> Array:
        """The operand `u` as a word."""
        return (
            np.full(self.word_dtype.itemsize // self.dtype.itemsize, UNIFORM).astype(self.dtype).view(self.word_dtype)
        )

    def inputs(self) -> Array:
        """Return the input words by lane: a row of `x` for each chain, a row of `y` for each, and then `a` and `b`."""
        rng = np.random.default_rng(0)  # a fixed seed, so that a tolerance that holds once always holds
        count = LANES * self.word_dtype.itemsize // self.dtype.itemsize

        def row(operand: str) -> Array:
            bounds = self.ranges.get("x" if operand == "y" else operand)
            if self.dtype.kind not in "iu":
                low, high = bounds or (0.5, 2)
                return rng.uniform(low, high, count).astype(self.dtype)
            low, high = bounds or (np.iinfo(self.dtype).min, np.iinfo(self.dtype).max)
            return rng.integers(int(low), int(high), count, self.dtype)

        return np.array([row(operand) for operand in "x" * MAX_CHAINS + "y" * MAX_CHAINS + "ab"]).view(self.word_dtype)

    def words_after(self, steps: int) -> Array:
        """Return every chain's words after this many steps, according to the CPU reference."""
        history = _history(self)
        if len(history) <= steps + 1:
            rows = self.inputs().view(self.dtype)
            if not history:
                history += [rows[MAX_CHAINS:-2], rows[:MAX_CHAINS]]
            fixed = {"a": rows[-2], "b": rows[-1], "u": self.uniform.view(self.dtype)[0]}
            with np.errstate(all="ignore"):
                while len(history) <= steps + 1:
                    state = {"x": history[-1], "y": history[-2], **fixed}
                    result = self.reference(*[state[operand] for operand in self.operands])
                    history.append(np.ascontiguousarray(result).view(self.dtype))
        return history[steps + 1].view(self.word_dtype)

    def matches(self, actual: Array, expected: Array) -> Array:
        """Return whether each word is within the tolerance of the expected one."""
        if not self.tolerance:
            return np.asarray(actual == expected)
        with np.errstate(all="ignore"):
            expected_values = np.ascontiguousarray(expected).view(self.dtype).astype(float)
            actual_values = np.ascontiguousarray(actual).view(self.dtype).astype(float)
            close = np.abs(actual_values - expected_values) <= self.tolerance * np.abs(expected_values)
        return np.asarray(close.reshape(*close.shape[:-1], LANES, -1).all(-1))


@functools.lru_cache(maxsize=8)
def _history(form: Form) -> list[Array]:
    """Return the cached list of a form's results, from the first `y` on. All its loops compute the same chain."""
    return []
