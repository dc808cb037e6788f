"""The table of forms. A form is one instruction with its operand type, accumulator and shape."""

import re
from dataclasses import dataclass
from functools import cached_property

from microbench.core.errors import MicrobenchError, unknown
from microbench.families.tensor.formats import FORMATS, Format

# A kind is an operand format with its accumulator, and for bits the operation that stands for a product.
_KINDS = {
    "fp16": ("fp16", "fp32", ""),
    "fp16acc16": ("fp16", "fp16", ""),
    "bf16": ("bf16", "fp32", ""),
    "tf32": ("tf32", "fp32", ""),
    "fp64": ("fp64", "fp64", ""),
    "e4m3": ("e4m3", "fp32", ""),
    "e5m2": ("e5m2", "fp32", ""),
    "int8": ("int8", "int32", ""),
    "int4": ("int4", "int32", ""),
    "b1and": ("b1", "int32", "and"),
    "b1xor": ("b1", "int32", "xor"),
}
_INSTRUCTIONS = {"wmma": "wmma", "mma": "mma.sync", "mma_sp": "mma.sp", "wgmma": "wgmma", "wgmma_sp": "wgmma.sp"}
_SHAPES = {
    "wmma": {
        "fp16 fp16acc16 bf16 int8": "m16n16k16 m32n8k16 m8n32k16",
        "tf32": "m16n16k8",
        "fp64": "m8n8k4",
        "int4": "m8n8k32",
        "b1and b1xor": "m8n8k128",
    },
    "mma": {
        "fp16 fp16acc16": "m8n8k4 m16n8k8 m16n8k16",
        "bf16": "m16n8k8 m16n8k16",
        "tf32": "m16n8k4 m16n8k8",
        "fp64": "m8n8k4 m16n8k4 m16n8k8 m16n8k16",
        "e4m3 e5m2": "m16n8k16 m16n8k32",
        "int8": "m8n8k16 m16n8k16 m16n8k32",
        "int4": "m8n8k32 m16n8k32 m16n8k64",
        "b1and b1xor": "m8n8k128 m16n8k128 m16n8k256",
    },
    "mma_sp": {
        "fp16 fp16acc16 bf16": "m16n8k16 m16n8k32",
        "tf32": "m16n8k8 m16n8k16",
        "e4m3 e5m2": "m16n8k64",
        "int8": "m16n8k32 m16n8k64",
        "int4": "m16n8k64 m16n8k128",
    },
    # The table lists the widest; wgmma() gives the others.
    "wgmma": {"fp16 fp16acc16 bf16": "m64n256k16", "tf32": "m64n256k8", "e4m3 e5m2 int8": "m64n256k32"},
    "wgmma_sp": {"fp16 fp16acc16 bf16": "m64n256k32", "tf32": "m64n256k16", "e4m3 e5m2 int8": "m64n256k64"},
}


@dataclass(frozen=True)
class Form:
    family: str  # wmma, mma, mma_sp, wgmma or wgmma_sp
    kind: str
    m: int
    n: int
    k: int  # of a sparse form, with the zeros

    @property
    def shape(self) -> str:
        return f"m{self.m}n{self.n}k{self.k}"

    @property
    def name(self) -> str:
        return f"{self.family}_{self.kind}_{self.shape}"

    @property
    def instruction(self) -> str:
        return _INSTRUCTIONS[self.family]

    @property
    def operands(self) -> Format:
        return FORMATS[_KINDS[self.kind][0]]

    @property
    def sums(self) -> Format:
        return FORMATS[_KINDS[self.kind][1]]

    @property
    def bit_operation(self) -> str:
        return _KINDS[self.kind][2]

    @property
    def sparse(self) -> bool:
        return self.family.endswith("_sp")

    @property
    def threads(self) -> int:
        return 128 if self.m == 64 else 32

    @property
    def by_quad_pairs(self) -> bool:
        """Volta's form, in which each quarter of a warp makes a product of its own."""
        return (self.family, self.shape, self.operands.name) == ("mma", "m8n8k4", "fp16")

    @property
    def fma(self) -> int:
        """Multiply-adds in one operation. Those of a sparse form's zeros count too."""
        return self.m * self.n * self.k * (4 if self.by_quad_pairs else 1)

    @property
    def kind_title(self) -> str:
        detail = ", FP16 sums" if self.sums.name == "fp16" else f" {self.bit_operation.upper()}"
        return f"{self.operands.title}{detail}".strip()

    @property
    def title(self) -> str:
        return f"{self.instruction} {self.shape} {self.kind_title}"

    @cached_property
    def ptx(self) -> str:
        operands, sums = self.operands.ptx, self.sums.ptx
        types = f"{sums}.{operands}.{operands}"
        bits = f".{self.bit_operation}.popc" if self.bit_operation else ""
        if self.family == "wmma":
            types = sums if operands == "f16" else types
            return f"wmma.mma{bits}.sync.aligned.row.col.{self.shape}.{types}.{sums}"
        if self.threads == 128:
            return f"wgmma.mma_async{'.sp' * self.sparse}.sync.aligned.{self.shape}.{types}"
        return f"mma{'.sp::ordered_metadata' * self.sparse}.sync.aligned.{self.shape}.row.col.{types}.{sums}{bits}"


def _listed() -> dict[str, Form]:
    forms = [
        Form(family, kind, *map(int, re.findall(r"\d+", shape)))
        for family, rows in _SHAPES.items()
        for kind in _KINDS
        for kinds, shapes in rows.items()
        if kind in kinds.split()
        for shape in shapes.split()
    ]
    return {form.name: form for form in forms}


FORMS = _listed()


def named(name: str) -> Form:
    if name not in FORMS:
        raise unknown("tensor form", name, FORMS)
    return FORMS[name]


def wgmma(kind: str, n: int, *, sparse: bool = False) -> Form:
    widest = {form.kind: form for form in FORMS.values() if form.threads == 128 and form.sparse == sparse}
    if kind not in widest:
        raise unknown("wgmma type", kind, widest)
    if not 0 < n <= 256 or n % (16 if kind == "int8" and n > 32 else 8):
        raise MicrobenchError(f"wgmma has no N of {n}. Choose a multiple of 8 up to 256; for INT8 above 32, of 16.")
    return Form(widest[kind].family, kind, 64, n, widest[kind].k)
