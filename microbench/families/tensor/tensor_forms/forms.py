"""The table of forms. A form is one PTX instruction with its operand type, accumulator type and shape."""

import itertools
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

from microbench.core.errors import MicrobenchError, unknown_name_error
from microbench.families.tensor.formats import FORMATS, Format


class _Kind(NamedTuple):
    operands: str
    accumulator: str
    bit_operation: str = ""  # replaces the multiplication for binary operands


_KINDS = {
    "fp16": _Kind("fp16", "fp32"),
    "fp16acc16": _Kind("fp16", "fp16"),
    "bf16": _Kind("bf16", "fp32"),
    "tf32": _Kind("tf32", "fp32"),
    "fp64": _Kind("fp64", "fp64"),
    "e4m3": _Kind("e4m3", "fp32"),
    "e5m2": _Kind("e5m2", "fp32"),
    "int8": _Kind("int8", "int32"),
    "int4": _Kind("int4", "int32"),
    "b1and": _Kind("b1", "int32", "and"),
    "b1xor": _Kind("b1", "int32", "xor"),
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
    # Only the widest wgmma shapes are listed. wgmma() returns the others.
    "wgmma": {"fp16 fp16acc16 bf16": "m64n256k16", "tf32": "m64n256k8", "e4m3 e5m2 int8": "m64n256k32"},
    "wgmma_sp": {"fp16 fp16acc16 bf16": "m64n256k32", "tf32": "m64n256k16", "e4m3 e5m2 int8": "m64n256k64"},
}


@dataclass(frozen=True)
class Form:
    """One PTX tensor-core instruction with its types and shape. `FORMS` maps names to the listed forms.

    Attributes:
        family: The instruction: "wmma", "mma", "mma_sp", "wgmma" or "wgmma_sp".
        kind: The operand type, such as "bf16" or "int8". "fp16acc16" is FP16 with an FP16 accumulator.
        m: The rows of the output tile.
        n: The columns of the output tile.
        k: The length of each dot product. For a sparse form, this includes the zeros.

    Example:
        >>> microbench.tensor_forms.FORMS["mma_bf16_m16n8k16"].ptx
        'mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32'
    """

    family: str
    kind: str
    m: int
    n: int
    k: int

    @property
    def shape(self) -> str:
        """The shape as PTX writes it, such as `m16n8k16`."""
        return f"m{self.m}n{self.n}k{self.k}"

    @property
    def name(self) -> str:
        """The identifier used in finding names and generated CUDA, such as `mma_bf16_m16n8k16`."""
        return f"{self.family}_{self.kind}_{self.shape}"

    @property
    def instruction(self) -> str:
        return _INSTRUCTIONS[self.family]

    @property
    def operands(self) -> Format:
        return FORMATS[_KINDS[self.kind].operands]

    @property
    def accumulator(self) -> Format:
        """The number format of the accumulator, such as FP32."""
        return FORMATS[_KINDS[self.kind].accumulator]

    @property
    def is_wgmma(self) -> bool:
        return self.family in ("wgmma", "wgmma_sp")

    @property
    def sparse(self) -> bool:
        """Whether the first operand has 2:4 structured sparsity."""
        return self.family.endswith("_sp")

    @property
    def threads(self) -> int:
        return 128 if self.is_wgmma else 32

    @property
    def by_quad_pairs(self) -> bool:
        """Whether this is Volta's form, in which each quad pair (a quarter of a warp) computes a separate product."""
        return (self.family, self.shape, self.operands.name) == ("mma", "m8n8k4", "fp16")

    @property
    def fma(self) -> int:
        """The multiply-adds per operation, including those on a sparse form's zeros."""
        return self.m * self.n * self.k * (4 if self.by_quad_pairs else 1)

    @property
    def kind_title(self) -> str:
        if self.kind == "fp16acc16":
            return "FP16, FP16 accumulator"
        return f"{self.operands.title} {_KINDS[self.kind].bit_operation.upper()}".strip()

    @property
    def title(self) -> str:
        """The name shown in tables and figures, such as `mma.sync m16n8k16 BF16`."""
        return f"{self.instruction} {self.shape} {self.kind_title}"

    @property
    def ptx(self) -> str:
        """The PTX instruction with all its qualifiers and no operands."""
        accumulator = self.accumulator.ptx
        types = f"{accumulator}.{self.operands.ptx}.{self.operands.ptx}"
        bit_operation = _KINDS[self.kind].bit_operation
        popc = f".{bit_operation}.popc" if bit_operation else ""
        if self.family == "wmma":
            types = accumulator if self.operands.name == "fp16" else types
            return f"wmma.mma{popc}.sync.aligned.row.col.{self.shape}.{types}.{accumulator}"
        if self.is_wgmma:
            return f"wgmma.mma_async{'.sp' if self.sparse else ''}.sync.aligned.{self.shape}.{types}"
        sparsity = ".sp::ordered_metadata" if self.sparse else ""
        return f"mma{sparsity}.sync.aligned.{self.shape}.row.col.{types}.{accumulator}{popc}"


def _listed_forms() -> Iterator[Form]:
    for family, kind in itertools.product(_SHAPES, _KINDS):
        shapes = next((shapes for kinds, shapes in _SHAPES[family].items() if kind in kinds.split()), "")
        for shape in shapes.split():
            yield Form(family, kind, *map(int, re.findall(r"\d+", shape)))


FORMS = {form.name: form for form in _listed_forms()}


def named(name: str) -> Form:
    """Return the listed form with this name, or raise an error that suggests the nearest.

    Args:
        name: A key of `FORMS`.

    Example:
        >>> form = microbench.tensor_forms.named("mma_bf16_m16n8k16")
    """
    if name not in FORMS:
        raise unknown_name_error("tensor form", name, FORMS)
    return FORMS[name]


def wgmma(kind: str, n: int, *, sparse: bool = False) -> Form:
    """Return the `wgmma` form of any valid width. `FORMS` lists only those with N = 256.

    Args:
        kind: The operand type: "fp16", "fp16acc16", "bf16", "tf32", "e4m3", "e5m2" or "int8".
        n: The columns of the output tile, a multiple of 8 up to 256. For INT8 above 32, it is a multiple of 16.
        sparse: Whether A has 2:4 sparsity.

    Example:
        >>> microbench.tensor_forms.wgmma("bf16", 64).name
        'wgmma_bf16_m64n64k16'
    """
    widest = {form.kind: form for form in FORMS.values() if form.is_wgmma and form.sparse == sparse}
    if kind not in widest:
        raise unknown_name_error("wgmma type", kind, widest)
    if not 0 < n <= 256 or n % (16 if kind == "int8" and n > 32 else 8):
        raise MicrobenchError(f"wgmma has no N of {n}. Choose a multiple of 8 up to 256, or of 16 for INT8 above 32.")
    return replace(widest[kind], n=n)
