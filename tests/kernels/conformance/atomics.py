"""Atomics and reductions: on an address of each thread's own, and contended where their order cannot matter."""

from tests.kernels.conformance.memory import in_pairs
from tests.kernels.conformance.rows import constraint, each, elementwise, identifier, width

_OPERATIONS = [
    *each("<add|inc|dec>.u32"),
    "add.u64",
    *each("<min|max>.<s32|u32|s64|u64>"),
    *each("<and|or|xor|exch|cas>.<b32|b64>"),
    "cas.b16",
    *each("add.<f32|f64>"),
    *each("add.noftz.<f16|f16x2|bf16|bf16x2>"),
]
# The qualifier, the cell and its address. A generic address is global in some lanes and shared in the others.
_SPACES = {
    "global": (".global", "&OUT(0)", "__cvta_generic_to_global(cell)"),
    "shared": (".shared", "cells + TID", "__cvta_generic_to_shared(cell)"),
    "generic": ("", "IN(3) & 1 ? &OUT(0) : cells + TID", "cell"),
}
_CELLS = "__shared__ __align__(16) u64 cells[512];"

# x is the value after the atomic. y is the value after a further reduction, provided that the atomic returned a.
_OWN_ADDRESS = """
u{width}* cell = (u{width}*)({cell});
volatile u{width}* value = cell;
u{width} old, first = bits(a), second = bits(b), third = IN(2);
*value = first;
asm volatile("atom{form} %0, [%1], %2{swapped};"
    : "={r}"(old) : "l"((u64){address}), "{r}"(second), "{r}"(third) : "memory");
x = *value;
{reduction}
y = *value ^ old ^ first;"""
_REDUCTION = 'asm volatile("red{form} [%0], %1;" :: "l"((u64){address}), "{r}"(second) : "memory");'

_VECTOR = """
u64* cell = out + 2 * i;
cell[0] = a; cell[1] = c;
asm volatile("{{ .reg .b{width} s<{count}>, o<{count}>; {unpack} atom.global.{form} {old}, [%1], {sources};"
    "red.global.{form} [%1], {sources}; mov.b64 %0, {old_word}; }}" : "=l"(x) : "l"(cell), "l"(b), "l"(d) : "memory");
x ^= a ^ ((volatile u64*)cell)[0]; y = ((volatile u64*)cell)[1];"""
_VECTORS = [
    ("add.v2.f32", "f32x2", 32, 2),
    ("add.v4.f32", "f32x2", 32, 4),
    ("add.noftz.v4.f16x2", "f16x4", 32, 4),
    ("add.noftz.v2.bf16x2", "bf16x4", 32, 2),
    ("min.noftz.v4.f16", "f16x4", 16, 4),
    ("max.noftz.v2.bf16x2", "bf16x4", 32, 2),
]
_WIDE = """
u64* cell = {cell};
cell[0] = a; cell[1] = b;
asm volatile("{{ .reg .b128 old, expected, fresh; mov.b128 expected, {{%3, %4}}; mov.b128 fresh, {{%5, %3}};"
    "atom.{form}; mov.b128 {{%0, %1}}, old; }}"
    : "=l"(x), "=l"(y) : "l"(cell), "l"(a), "l"(d & 1 ? b : c), "l"(d) : "memory");
x ^= a ^ ((volatile u64*)cell)[0]; y ^= b ^ ((volatile u64*)cell)[1];"""

# Statements on the 32-bit counters `narrow` and the 64-bit counters `broad`, 16 of each, indexed by k.
_CONTENDED = {
    "add": "atomicAdd(narrow + k, (u32)a); atomicAdd(broad + k, a);",
    "count": "atomicAdd(narrow + k, 1); if (a & 1) atomicAdd(broad, 1ull);",
    "one_address": "atomicAdd(narrow, (u32)a); atomicMax(narrow + 1, (u32)a); if (a & 2) atomicAdd(narrow + 2, 1);",
    "minmax": "atomicMin((s32*)narrow + k, (s32)a); atomicMax(broad + k, a);",
    "logic": "atomicXor(narrow + k, (u32)a); atomicOr(broad + k, 1ull << (a & 63));",
    "inc": "atomicInc(narrow + k, 10); atomicDec((u32*)(broad + k), 6);",
    # Each thread draws a different ticket, so their sum is the same in any order.
    "tickets": "atomicAdd(broad + k, (u64)atomicAdd(narrow + k, 1));",
    # Every failure means that another thread succeeded, so 1025 tries are enough.
    "cas_loop": """u32 seen = 0;
for (int tries = 0; tries < 1025; ++tries) {
    u32 found = atomicCAS(narrow + k, seen, seen + (u32)a);
    if (found == seen) break;
    seen = found;
}""",
}
_SHARED_COUNTERS = """__shared__ u32 narrow[16]; __shared__ u64 broad[16];
if (TID < 16) narrow[TID] = broad[TID] = 0;
__syncthreads();"""
_COPY_COUNTERS = "__syncthreads(); if (TID < 16) { OUT(0) = narrow[TID]; OUT(1) = broad[TID]; } __syncthreads();"
_GLOBAL_COUNTERS = "u32* narrow = (u32*)out; u64* broad = out + 1024;"


def _own_address(operation, space):
    qualifier, cell, address = _SPACES[space]
    name, kind = operation.split(".")[0], operation.split(".")[-1]
    fields = {"form": f"{qualifier}.{operation}", "address": address, "r": constraint(kind)}
    body = _OWN_ADDRESS.format(
        width=width(kind),
        cell=cell,
        swapped=", %3" if name == "cas" else "",
        reduction="" if name in ("cas", "exch") else _REDUCTION.format(**fields),
        **fields,
    )
    return elementwise(identifier(f"atom_{space}_{operation}"), f"{kind} {kind}", body, _CELLS)


def _vector(form, kind, size, count):
    def registers(letter, start, stop):
        return "{" + ", ".join(f"{letter}{index}" for index in range(start, stop)) + "}"

    word = 64 // size
    unpack = " ".join(
        f"mov.b64 {registers('s', start, start + word)}, %{2 + start // word};" for start in range(0, count, word)
    )
    lists = {"old": registers("o", 0, count), "sources": registers("s", 0, count), "old_word": registers("o", 0, word)}
    body = _VECTOR.format(form=form, width=size, count=count, unpack=unpack, **lists)
    return in_pairs(identifier(f"atom_global_{form}"), " ".join([kind] * 4), body)


def kernels():
    for space in _SPACES:
        for operation in _OPERATIONS:
            yield _own_address(operation, space)
    for row in _VECTORS:
        yield _vector(*row)
    for space, cell in {"global": "out + 2 * i", "shared": "cells + 2 * TID"}.items():
        for name, sources in {"cas": "expected, fresh", "exch": "fresh"}.items():
            body = _WIDE.format(cell=cell, form=f"{name}.b128 old, [%2], {sources}")
            yield in_pairs(f"atom_{space}_{name}_b128", "u64 u64 u64 u64", body, _CELLS)
    for name, statements in _CONTENDED.items():
        body = f"u32 k = IN(1) & 15; {statements}"
        yield elementwise(f"contended_global_{name}", "u64", body, _GLOBAL_COUNTERS, store="")
        yield elementwise(f"contended_shared_{name}", "u64", body, _SHARED_COUNTERS, store=_COPY_COUNTERS)
