"""Loads and stores in every address space, and asynchronous copies. These kernels get random bits as input."""

from tests.kernels.conformance.rows import each, elementwise, identifier

_SHARED = "__shared__ __align__(16) u64 tile[512];"
_LOCAL = "__align__(16) u64 own[8];"
_FILL_SHARED = "__syncthreads(); tile[2 * TID] = IN(0); tile[2 * TID + 1] = IN(1); __syncthreads();"
_FILL_LOCAL = "for (int k = 0; k < 8; ++k) own[k] = IN(k & 3) + k;"
_ANY_SPACE = "(IN(3) % 3 == 0 ? (char*){0} : IN(3) % 3 == 1 ? (char*){1} : (char*)own)"

# The size in bytes of each type, and the PTX that loads it to the two results or stores it from two operands.
_LOADS = {
    **{kind: (int(kind[1:]) // 8, "t, [%2]; cvt.u64.u32 %0, t") for kind in each("<u|s><8|16>")},
    "s32": (4, "%0, [%2]"),
    "u32": (4, "%0, [%2]"),
    "u64": (8, "%0, [%2]"),
    "v2.u64": (16, "{%0, %1}, [%2]"),
}
_STORES = {**{f"u{8 * size}": (size, "%1") for size in (1, 2, 4, 8)}, "v2.u64": (16, "{%1, %2}")}

# For each space: its qualifier, the statements that fill it, a pointer to it, its size, and its address conversion.
_READABLE = {
    "global": (".global", "", "in", 32768, "__cvta_generic_to_global"),
    "noncoherent": (".global.nc", "", "in", 32768, "__cvta_generic_to_global"),
    "shared": (".shared", _FILL_SHARED, "tile", 4096, "__cvta_generic_to_shared"),
    "local": (".local", _FILL_LOCAL, "own", 64, "__cvta_generic_to_local"),
    "constant": (".const", "", "longs", 256, "__cvta_generic_to_constant"),
    "generic": ("", _FILL_SHARED + _FILL_LOCAL, _ANY_SPACE.format("in", "tile"), 64, "(u64)"),
}
# Each thread stores somewhere in 16 bytes of its own.
_GLOBAL_SLOT, _SHARED_SLOT = "(out + 2 * i)", "(tile + 2 * TID)"
_WRITABLE = {
    "global": (".global", _GLOBAL_SLOT, "__cvta_generic_to_global"),
    "shared": (".shared", _SHARED_SLOT, "__cvta_generic_to_shared"),
    "local": (".local", "(own + (IN(3) & 6))", "__cvta_generic_to_local"),
    "generic": ("", _ANY_SPACE.format(_GLOBAL_SLOT, _SHARED_SLOT), "(u64)"),
}

_LOAD_HINTS = [
    "ld.global.<ca|cg|cs|lu|cv>",
    "ld.global.L1::<evict_first|evict_last|no_allocate>",
    "ld.global<|.nc>.L2::<64B|128B|256B>",
    "ld.<volatile|relaxed.cta|relaxed.gpu|acquire.gpu|acquire.sys>.global",
]
_STORE_HINTS = ["st.global.<wb|cg|cs|wt>", "st.<volatile|relaxed.cta|release.gpu|release.sys>.global"]

_CACHE_POLICY = """
u64 policy;
asm volatile("createpolicy.fractional.L2::evict_first.b64 %0, 1.0;" : "=l"(policy));
asm volatile("ld.global.L2::cache_hint.u64 %0, [%1], %2;" : "=l"(x) : "l"(&IN(0)), "l"(policy));"""
_PREFETCH = """
asm volatile("prefetch.global.L1 [%0]; prefetch.global.L2 [%1];" :: "l"(&IN(0)), "l"(&IN(1)));
x = IN(0); y = IN(1);"""
_SPACE_TESTS = f"""
const void* p = IN(2) & 3 ? {_ANY_SPACE.format("in", "tile")} : (char*)longs;
asm volatile("" : "+l"(p));
x = join(__isGlobal(p), __isShared(p)); y = join(__isLocal(p), __isConstant(p));"""
_OFFSETS = f"""{_FILL_SHARED}
const u64* p = &IN(2) + (IN(3) & 7);
x = p[-2048] + p[1000] * 3;
_Pragma("unroll 1") for (u32 n = 0; n < 3 + pass; ++n) y = y * 5 + tile[TID + 8 * n + 3] + tile[n];"""
_CONSTANT_OPERANDS = """
x = join(a * words[12] + words[13], (a ^ words[14]) < words[15] ? words[16] : a);
y = bits(fmaf(a & 255, as<f32>(words[17]), 1.0f)) + bits((f64)a * as<f64>(longs[18]));"""

_COPY = """
u64* slot = tile + 2 * TID;
slot[0] = slot[1] = ~0ull;
asm volatile("{{ .reg .pred p; setp.lt.u32 p, %2, 2; cp.async.{form} [%0], [%1], {size}{extra}; }}"
    :: "r"(shared_address(slot)), "l"(in + (IN(0) & 4094)), "r"((u32)IN(1) % {size_plus_one}) : "memory");
asm volatile("cp.async.wait_all;" ::: "memory");
__syncthreads();
x = tile[2 * (255 - TID)]; y = tile[2 * (255 - TID) + 1];
__syncthreads();"""
_COPY_GROUPS = """
for (int k = 0; k < 2; ++k)
    asm volatile("cp.async.ca.shared.global [%0], [%1], 8; cp.async.commit_group;"
        :: "r"(shared_address(tile + 256 * k + TID)), "l"(&IN(k)) : "memory");
asm volatile("cp.async.wait_group 1;" ::: "memory");
x = tile[TID];
asm volatile("cp.async.wait_group 0;" ::: "memory");
__syncthreads();
y = tile[511 - TID];
__syncthreads();"""


def _loads():
    for space, (qualifier, fill, pointer, extent, convert) in _READABLE.items():
        for kind, (size, registers) in _LOADS.items():
            address = f"{convert}((const char*){pointer} + (IN(2) & {extent - size}))"
            load = f'"{{ .reg .b32 t; ld{qualifier}.{kind} {registers}; }}" : "+l"(x), "+l"(y) : "l"((u64){address})'
            body = f'{fill}\nasm volatile({load} : "memory");'
            yield elementwise(identifier(f"ld_{space}_{kind}"), "", body, _SHARED + _LOCAL)


def _stores():
    for space, (qualifier, slot, convert) in _WRITABLE.items():
        for kind, (size, registers) in _STORES.items():
            address = f"(u64){convert}((char*)slot + (IN(2) & {16 - size}))"
            body = f"""u64* slot = (u64*){slot};
slot[0] = slot[1] = ~0ull;
asm volatile("st{qualifier}.{kind} [%0], {registers};" :: "l"({address}), "l"(IN(0)), "l"(IN(1)) : "memory");
x = ((volatile u64*)slot)[0]; y = ((volatile u64*)slot)[1];"""
            yield in_pairs(identifier(f"st_{space}_{kind}"), "", body, _SHARED + _LOCAL)


def in_pairs(name, operands, body, declarations=""):
    """An elementwise kernel that owns 16 adjacent bytes of output: the results go to words 2i and 2i + 1."""
    return elementwise(name, operands, body, declarations, store="out[2 * i] = x; out[2 * i + 1] = y;")


def _hints():
    for text in _LOAD_HINTS:
        body = "\n".join(
            f'{{ u64 e; asm volatile("{form}.u64 %0, [%1];" : "=l"(e) : "l"(in + i + {37 * k})); x = x * 3 + e; }}'
            for k, form in enumerate(each(text))
        )
        yield elementwise(identifier(text), "", body)
    for text in _STORE_HINTS:
        body = "\n".join(
            f'asm volatile("{form}.u32 [%0], %1;" :: "l"((u32*)(out + 2 * i) + {k}), "r"((u32)IN({k})) : "memory");'
            for k, form in enumerate(each(text))
        )
        yield elementwise(identifier(text), "", body, store="")


def _ordered_generic():
    for kind, (size, loaded) in _LOADS.items():
        if kind in _STORES:
            stored = _STORES[kind][1]
            body = f"""u64* slot = IN(3) & 1 ? {_GLOBAL_SLOT} : {_SHARED_SLOT};
slot[0] = slot[1] = 0;
char* p = (char*)slot + (IN(2) & {16 - size});
asm volatile("st.relaxed.gpu.{kind} [%0], {stored};" :: "l"(p), "l"(IN(0)), "l"(IN(1)) : "memory");
asm volatile("{{ .reg .b32 t; ld.relaxed.gpu.{kind} {loaded}; }}" : "+l"(x), "+l"(y) : "l"(p) : "memory");"""
            yield in_pairs(identifier(f"relaxed_generic_{kind}"), "", body, _SHARED)


def _copies():
    for form, size in (("ca", 4), ("ca", 8), ("ca", 16), ("cg", 16)):
        for name, extra in {"": "", "_zero_fill": ", %2", "_ignored": ", p"}.items():
            hint = ".L2::128B" if form == "cg" else ""
            body = _COPY.format(form=f"{form}.shared.global{hint}", size=size, extra=extra, size_plus_one=size + 1)
            yield elementwise(f"cp_async_{form}_{size}{name}", "", body, _SHARED)
    yield elementwise("cp_async_groups", "", _COPY_GROUPS, _SHARED)


def kernels():
    yield from _loads()
    yield from _stores()
    yield from _hints()
    yield from _ordered_generic()
    yield from _copies()
    yield elementwise("ld_cache_policy", "", _CACHE_POLICY)
    yield elementwise("prefetch", "", _PREFETCH)
    yield elementwise("isspacep", "", _SPACE_TESTS, _SHARED + _LOCAL)
    yield elementwise("address_offsets", "", _OFFSETS, _SHARED)
    yield elementwise("constant_operands", "u32", _CONSTANT_OPERANDS)
