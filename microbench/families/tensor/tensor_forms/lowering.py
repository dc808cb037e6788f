"""Reads from SASS whether a form is native or emulated, and checks that a timed region does the stated work."""

import math
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from microbench.core.finding import Proof
from microbench.core.result import Listing
from microbench.families.tensor.tensor_forms.forms import Form
from microbench.toolchain.contract import Contract
from microbench.toolchain.sass import Instruction

NATIVE, EMULATED, UNSUPPORTED = "native", "emulated", "unsupported"
_TENSOR_OPCODE = re.compile(r"([HIBDQ])G?MMA")
_SHAPE = re.compile(r"\.(?:(\d+)x(\d+)x(\d+)|(16|8)(8)(\d+))\b")
_TYPES = {"BF16": "bf16", "TF32": "tf32", "E4M3": "e4m3", "E5M2": "e5m2", "S8": "int8", "S4": "int4"}
_TYPES |= {"AND": "b1and", "XOR": "b1xor"}


@dataclass(frozen=True)
class Lowering:
    """The tensor-core instructions and subroutine calls in a piece of machine code."""

    mnemonics: Counter[str]
    calls: int

    @classmethod
    def of(cls, code: Sequence[Instruction]) -> "Lowering":
        # ptxas ends a wgmma group with an instruction that writes to the zero register and computes nothing.
        mmas = (line for line in code if _TENSOR_OPCODE.fullmatch(line.opcode) and " RZ, gdesc" not in line.text)
        return cls(Counter(line.mnemonic for line in mmas), sum(line.opcode == "CALL" for line in code))

    @property
    def fma(self) -> int:
        return sum(count * _fma(mnemonic) for mnemonic, count in self.mnemonics.items())

    def is_native(self, form: Form, count: int) -> bool:
        """Return whether instructions of the form's own type do exactly `count` operations, with no subroutine."""
        wanted = form.kind.removesuffix("acc16"), form.sparse
        same_type = all((_kind(mnemonic), ".SP" in mnemonic) == wanted for mnemonic in self.mnemonics)
        return same_type and not self.calls and self.fma == count * form.fma

    def support(self, form: Form, count: int = 1) -> str:
        return NATIVE if self.is_native(form, count) else EMULATED

    def __str__(self) -> str:
        text = ", ".join(f"{count} {mnemonic}" for mnemonic, count in self.mnemonics.items()) or "no tensor instruction"
        return f"{text}, through a subroutine" if self.calls else text


def _fma(mnemonic: str) -> int:
    shape = _SHAPE.search(mnemonic)
    fma = math.prod(int(size) for size in shape.groups() if size) if shape else 0
    if ".STEP" in mnemonic:  # Volta's form computes four products in several steps, so only the first step counts
        return 4 * fma if ".STEP0" in mnemonic else 0
    return fma


def _kind(mnemonic: str) -> str:
    explicit = next((kind for modifier, kind in _TYPES.items() if modifier in mnemonic.split(".")), "")
    return explicit or {"H": "fp16", "D": "fp64"}.get(mnemonic[0], "")


@dataclass(frozen=True)
class _Operations(Contract):
    form: Form
    count: int

    def __str__(self) -> str:
        place = "between the clock reads" if self.between_clock_reads else "in the whole kernel"
        return f"the work of {self.count} {self.form.title}, if native at most {self.others} others, no spill {place}"

    def verify(self, code: Sequence[Instruction], compiler_log: str = "") -> Proof:
        proof = super().verify(code, compiler_log)
        if proof.outcome != "passed":
            return proof
        lowering = Lowering.of(self.region(code) or ())
        return Proof("passed", f"{lowering.support(self.form, self.count)}: {lowering}")

    def _count_faults(self, region: Sequence[Instruction]) -> list[str]:
        lowering = Lowering.of(region)
        if lowering.is_native(self.form, self.count):
            return super()._count_faults([line for line in region if line.mnemonic not in lowering.mnemonics])
        # The compiler may fold an emulation's repeated products, so the work is counted for emulated forms too.
        enough = lowering.fma >= self.count * self.form.fma if lowering.mnemonics else lowering.calls >= self.count
        too_many = lowering.mnemonics and lowering.is_native(self.form, lowering.fma // self.form.fma)
        padded = lowering.mnemonics.total() == self.count  # each operation fills only part of a larger instruction
        if enough and (padded or not too_many):
            return []
        return [f"expected the work of {self.count} {self.form.title}, found {lowering}"]


def operations(form: Form, count: int, *, others: int = 8, timed: bool = True) -> Contract:
    """Return a contract that requires `count` operations of a form, in whatever instructions the GPU uses for it.

    Args:
        form: The instruction, with its types and shape.
        count: How many times the checked code issues it.
        others: How many other instructions are allowed. An emulated form may have any number.
        timed: Whether to check only the code between the two clock reads, instead of the whole kernel.

    Example:
        >>> contract = microbench.tensor_forms.operations(microbench.tensor_forms.wgmma("bf16", 64), 4)
    """
    return _Operations({}, others, timed, form, count)


def is_native(listing: Listing, form: Form) -> bool:
    """Return whether a kernel passed its `operations` contract with the form's native instructions.

    Args:
        listing: The kernel's machine code, as loaded or as stored with a result.
        form: The form that the contract names.

    Example:
        native = tensor_forms.is_native(code.listings[0], form)
    """
    lines = (line.partition(" ")[2].strip() for line in listing.sass)  # without the address; a label becomes empty
    lowering = Lowering.of([Instruction(0, text) for text in lines if text])
    if listing.proof.outcome != "passed" or not lowering.mnemonics:
        return False
    padded = max(map(_fma, lowering.mnemonics)) > form.fma
    return not padded and lowering.is_native(form, lowering.fma // form.fma)
