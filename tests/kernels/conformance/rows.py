"""Turns the rows of the tables into kernels.

A row may list alternatives, as in "add.<rn|rz>.f32". Their results share a kernel for as long as they fit in its two
output words: the first is in the low bits of out[0][i], and the last in the high bits of out[1][i].
"""

import itertools
import re
from dataclasses import dataclass

from tests.kernels.conformance.operands import KINDS

_ALTERNATIVES = re.compile(r"<([\w.:-]*(?:\|[\w.:-]*)+)>")
_CONSTRAINTS = {16: "h", 32: "r", 64: "l"}
_TEMPORARIES = ".reg .pred p, q, r; .reg .b16 l, h; .reg .b32 t, u, v; .reg .b64 w, z;"


@dataclass(frozen=True)
class Kernel:
    name: str
    operands: tuple[str, ...]
    source: str
    forms: tuple[str, ...] = ()


def variants(text):
    """Yield each choice among the alternatives in `text`, and the text with that choice made."""
    for choice in itertools.product(*(group.split("|") for group in _ALTERNATIVES.findall(text))):
        yield choice, _filled(text, choice)


def each(text):
    return [variant for _, variant in variants(text)]


def identifier(text):
    return re.sub(r"[\W_]+", "_", text).strip("_")


def width(kind):
    """The width of the PTX register that holds a value of this kind."""
    return max(KINDS[kind].width, 16)


def constraint(kind):
    return _CONSTRAINTS[width(kind)]


def c_type(kind):
    return kind if re.fullmatch(r"[us]\d+|f32|f64", kind) else f"u{KINDS[kind].width}"


def elementwise(name, operands, body, declarations="", forms=(), store="OUT(0) = x; OUT(1) = y;"):
    """A kernel that runs `body` on each column, with the operands a, b, c and d. The body sets the results x and y."""
    kinds = tuple(operands.split())
    loads = " ".join(f"{c_type(kind)} {'abcd'[row]} = as<{c_type(kind)}>(IN({row}));" for row, kind in enumerate(kinds))
    lines = [f"KERNEL({name}) {{", declarations, "EACH_COLUMN {", loads, "u64 x = 0, y = 0;", body, store, "}}\n"]
    return Kernel(name, kinds, "\n".join(filter(None, lines)), tuple(forms))


def ptx(text, result, operands, name=None):
    """Kernels for an opcode, or for named PTX statements that compute %0 from %1 and up."""
    kinds = operands.split()
    sources = ", ".join(f'"{constraint(kind)}"((u{width(kind)})bits({"abcd"[row]}))' for row, kind in enumerate(kinds))
    registers = ", ".join(f"%{index}" for index in range(len(kinds) + 1))

    def statement(form):
        code = f"{{ {_TEMPORARIES} {form}; }}" if name else f"{form} {registers};"
        return f'u{width(result)} e; asm volatile("{code}" : "={constraint(result)}"(e) : {sources});'

    return _packed(text, name, width(result), operands, statement)


def expression(name, result, operands, text):
    """Kernels for a C expression of a, b, c and d. With no name, they take that of the function called."""
    return _packed(text, name, width(result), operands, lambda form: f"{c_type(result)} e = {form};")


def _filled(text, choice):
    remaining = iter(choice)
    return _ALTERNATIVES.sub(lambda _: next(remaining), text)


def _packed(text, name, size, operands, statement):
    kernels, everything, capacity = [], list(variants(text)), 128 // size
    for start in range(0, len(everything), capacity):
        choices, forms = zip(*everything[start : start + capacity], strict=True)
        chosen = ["_".join(dict.fromkeys(group)) for group in zip(*choices, strict=True)]
        title = "_".join([name, *chosen]) if name else _filled(text, [f"_{part}_" for part in chosen]).split("(")[0]
        body = "\n".join(
            f"{{ {statement(form)} {'xy'[slot * size // 64]} |= bits(e) << {slot * size % 64}; }}"
            for slot, form in enumerate(forms)
        )
        kernels.append(elementwise(identifier(title.replace("-", "minus")), operands, body, forms=forms))
    return kernels
