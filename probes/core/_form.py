"""One row of the instruction table: its device code, its operands and its twin on the host."""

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
LANES, MOST_CHAINS = 32, 4
UNIFORM = 1e-4  # the operand `u`. It is a kernel parameter, so it takes no port of the register file.
TYPES: dict[str, Any] = {
    **{f"{letter}{bits}": f"{kind}{bits // 8}" for letter, kind in ("si", "uu", "bu") for bits in (16, 32, 64)},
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
    """`reference` is one step on the host. Its parameters name the operands, in the instruction's order.

    They are `x`, the last result; `y`, the one before; `a` and `b`, which differ by lane; and `u`, which does not.
    """

    name: str  # the PTX instruction, or for DPX the intrinsic
    reference: Callable[..., Any]
    _: KW_ONLY
    code: str = ""  # PTX that writes `d`, or C++ that returns it, if the name and the operands do not say it all
    held_as: str = ""  # the operands' type, if the name does not end in it
    partner: str = ""  # what else each step runs so that there is a chain
    ranges: Mapping[str, tuple[float, float]] = field(default_factory=dict)
    tolerance: float = 0  # relative; otherwise every bit must match
    packs: bool = False  # the assembler would serve two chains with one instruction, as for any 16-bit float
    group: str = ""

    @functools.cached_property
    def key(self) -> str:
        return self.name.strip("_").replace(".", "_")

    @functools.cached_property
    def operands(self) -> list[str]:
        return list(inspect.signature(self.reference).parameters)

    @functools.cached_property
    def _type(self) -> str:
        return self.held_as or re.findall(r"(?:bf|[subf])(?:16|32|64)(?:x2)?", self.name)[-1]

    @functools.cached_property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype(TYPES[self._type.removesuffix("x2")])  # type: ignore[no-any-return]

    @property
    def results(self) -> int:
        """For each thread and instruction."""
        return 2 if "16x2" in self.name else 1

    @functools.cached_property
    def word(self) -> np.dtype[Any]:
        return np.dtype(f"u{self.dtype.itemsize * (2 if self._type.endswith('x2') else 1)}")

    @property
    def chains(self) -> int:
        """How many run side by side for a rate."""
        return 1 if self.packs or (self.word.itemsize == 2 and self.dtype.kind not in "iu") else MOST_CHAINS

    @functools.cached_property
    def definition(self) -> str:
        """The struct that `_chains.cu` takes."""
        bits = 8 * self.word.itemsize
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
        """The word `u`."""
        return np.full(self.word.itemsize // self.dtype.itemsize, UNIFORM).astype(self.dtype).view(self.word)

    def inputs(self) -> Array:
        """Words by lane: a row of `x` for each chain, as many of `y`, then `a` and `b`."""
        rng = np.random.default_rng(0)  # fixed, so that a tolerance that holds once holds always
        count = LANES * self.word.itemsize // self.dtype.itemsize

        def row(operand: str) -> Array:
            bounds = self.ranges.get("x" if operand == "y" else operand)
            if self.dtype.kind not in "iu":
                low, high = bounds or (0.5, 2)
                return rng.uniform(low, high, count).astype(self.dtype)
            low, high = bounds or (np.iinfo(self.dtype).min, np.iinfo(self.dtype).max)
            return rng.integers(int(low), int(high), count, self.dtype)

        return np.array([row(operand) for operand in "x" * MOST_CHAINS + "y" * MOST_CHAINS + "ab"]).view(self.word)

    def after(self, steps: int) -> Array:
        """Every chain's words after so many steps."""
        history = _history(self)
        if len(history) <= steps + 1:
            rows = self.inputs().view(self.dtype)
            history += [] if history else [rows[MOST_CHAINS:-2], rows[:MOST_CHAINS]]
            fixed = {"a": rows[-2], "b": rows[-1], "u": self.uniform.view(self.dtype)[0]}
            with np.errstate(all="ignore"):
                while len(history) <= steps + 1:
                    state = {"x": history[-1], "y": history[-2], **fixed}
                    made = self.reference(*[state[operand] for operand in self.operands])
                    history.append(np.ascontiguousarray(made).view(self.dtype))
        return history[steps + 1].view(self.word)

    def agrees(self, found: Array, expected: Array) -> Array:
        """Word by word."""
        if not self.tolerance:
            return np.asarray(found == expected)
        with np.errstate(all="ignore"):
            ours, theirs = (np.ascontiguousarray(each).view(self.dtype).astype(float) for each in (expected, found))
            close = np.abs(theirs - ours) <= self.tolerance * np.abs(ours)
        return np.asarray(close.reshape(*close.shape[:-1], LANES, -1).all(-1))


@functools.lru_cache(maxsize=8)
def _history(form: Form) -> list[Array]:
    """A form's states so far, from the first `y` on. Its loops all walk the same chain, to different depths."""
    return []
