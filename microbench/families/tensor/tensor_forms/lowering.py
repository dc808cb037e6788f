"""Reads from machine code whether a form is native or emulated, and holds a timed region to its stated work."""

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
    """What some machine code holds of tensor work."""

    mnemonics: Counter[str]
    calls: int

    @classmethod
    def of(cls, code: Sequence[Instruction]) -> "Lowering":
        # ptxas ends a group of wgmma with one that writes to the zero register and computes nothing.
        working = (item for item in code if _TENSOR_OPCODE.fullmatch(item.opcode) and " RZ, gdesc" not in item.text)
        return cls(Counter(item.mnemonic for item in working), sum(item.opcode == "CALL" for item in code))

    @property
    def fma(self) -> int:
        return sum(count * _fma(mnemonic) for mnemonic, count in self.mnemonics.items())

    def support(self, form: Form, count: int = 1) -> str:
        """Native if instructions of the form's own type do just its work, with no subroutine."""
        wanted = form.kind.removesuffix("acc16"), form.sparse
        own = all((_kind(mnemonic), ".SP" in mnemonic) == wanted for mnemonic in self.mnemonics)
        return NATIVE if own and not self.calls and self.fma == count * form.fma else EMULATED

    def __str__(self) -> str:
        found = ", ".join(f"{count} {mnemonic}" for mnemonic, count in self.mnemonics.items())
        return f"{found or 'no tensor instruction'}{', through a subroutine' * bool(self.calls)}"


def _fma(mnemonic: str) -> int:
    shape = _SHAPE.search(mnemonic)
    size = math.prod(int(side) for side in shape.groups() if side) if shape else 0
    if ".STEP" in mnemonic:  # Volta's form takes several steps for its four products
        return 4 * size * (".STEP0" in mnemonic)
    return size


def _kind(mnemonic: str) -> str:
    named = next((kind for word, kind in _TYPES.items() if word in mnemonic.split(".")), "")
    return named or {"H": "fp16", "D": "fp64"}.get(mnemonic[0], "")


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
        found = Lowering.of(self.region(code) or ())
        return Proof("passed", f"{found.support(self.form, self.count)}: {found}")

    def _count_faults(self, region: Sequence[Instruction]) -> list[str]:
        found = Lowering.of(region)
        if found.support(self.form, self.count) == NATIVE:
            rest = [item for item in region if item.mnemonic not in found.mnemonics]
            return super()._count_faults(rest)
        # The compiler folds an emulation's repeated products unless it is stopped, so the work is counted here too.
        whole = found.fma >= self.count * self.form.fma if found.mnemonics else found.calls >= self.count
        too_many = found.mnemonics and found.support(self.form, found.fma // self.form.fma) == NATIVE
        padded = found.mnemonics.total() == self.count  # each operation fills only a part of a larger instruction
        if whole and (padded or not too_many):
            return []
        return [f"expected the work of {self.count} {self.form.title}, found {found}"]


def operations(form: Form, count: int, *, others: int = 8, timed: bool = True) -> Contract:
    """A contract for so many operations of a form, in whatever instructions the chip uses for it."""
    return _Operations({}, others, timed, form, count)


def is_native(listing: Listing) -> bool:
    """What an `operations` contract found in the code that ran."""
    return listing.proof.reason.startswith(NATIVE)
