"""Matrix loads, stores and products of a warp."""

from tests.kernels.conformance.rows import each, elementwise, identifier, ptx

_TILE = "__shared__ __align__(16) u64 tile[512];"
# Each lane names a different row of 16 bytes among its warp's 32, in an order that changes with the pass.
_ROW = "shared_address(tile + 2 * (TID - LANE + (LANE * (2 * pass + 1) + pass & 31)))"
_LOAD = """
tile[2 * TID] = IN(0); tile[2 * TID + 1] = IN(1);
__syncwarp();
u32 e[4] = {{}};
asm volatile("ldmatrix.sync.aligned.m8n8.{form}.shared.b16 {registers}, [%4];"
    : "+r"(e[0]), "+r"(e[1]), "+r"(e[2]), "+r"(e[3]) : "r"({row}) : "memory");
x = join(e[0], e[1]); y = join(e[2], e[3]);
__syncwarp();"""
_STORE = """
tile[2 * TID] = tile[2 * TID + 1] = 0;
__syncwarp();
asm volatile("stmatrix.sync.aligned.m8n8.{form}.shared.b16 [%4], {registers};"
    :: "r"((u32)IN(0)), "r"((u32)IN(1)), "r"((u32)IN(2)), "r"((u32)IN(3)), "r"({row}) : "memory");
__syncwarp();
x = tile[2 * TID]; y = tile[2 * TID + 1];
__syncwarp();"""

# The shape, the types, and the number of registers in A, in B and in the accumulator.
_FLOAT_PRODUCTS = [
    ("m16n8k8", "f32.f16.f16.f32", 2, 1, 4),
    ("m16n8k16", "f32.f16.f16.f32", 4, 2, 4),
    ("m16n8k8", "f16.f16.f16.f16", 2, 1, 2),
    ("m16n8k16", "f16.f16.f16.f16", 4, 2, 2),
    ("m16n8k8", "f32.bf16.bf16.f32", 2, 1, 4),
    ("m16n8k16", "f32.bf16.bf16.f32", 4, 2, 4),
    ("m16n8k4", "f32.tf32.tf32.f32", 2, 1, 4),
    ("m16n8k8", "f32.tf32.tf32.f32", 4, 2, 4),
    *(("m16n8k32", f"f32.{types}.f32", 4, 2, 4) for types in ("e4m3.e4m3", "e5m2.e5m2", "e4m3.e5m2")),
    ("m8n8k4", "f64.f64.f64.f64", 1, 1, 2),
    ("m16n8k4", "f64.f64.f64.f64", 2, 1, 4),
    ("m16n8k8", "f64.f64.f64.f64", 4, 2, 4),
    ("m16n8k16", "f64.f64.f64.f64", 8, 4, 4),
]
_INTEGER_PRODUCTS = [
    (shape, types, *counts)
    for shape, *counts in (("m8n8k16", 1, 1, 2), ("m16n8k16", 2, 1, 4), ("m16n8k32", 4, 2, 4))
    for types in each("<s32.s8.s8|s32.u8.u8|s32.s8.u8|satfinite.s32.s8.s8|satfinite.s32.u8.s8>.s32")
]


def _registers(start, count):
    return "{" + ", ".join(f"%{index}" for index in range(start, start + count)) + "}"


def _fragment(row, count, double):
    """Operands from one row. Further words come from columns a multiple of 256 away, which share a regime."""

    def word(index):
        return f"in[{row * 1024} + ((i ^ {index // 4}) + {256 * index} & 1023)]"

    if double:
        return [f'"l"({word(index)})' for index in range(count)]
    return [f'"r"((u32)({word(index // 2)} >> {32 * (index % 2)}))' for index in range(count)]


def _product(shape, types, counts, operands, suffix=""):
    double, (in_a, in_b, in_c) = "f64" in types, counts
    sources = ", ".join(source for row, count in enumerate(counts) for source in _fragment(row, count, double))
    results = ", ".join(f'"={"l" if double else "r"}"(e[{index}])' for index in range(in_c))
    lists = [(0, in_c), (in_c, in_a), (in_c + in_a, in_b), (in_c + in_a + in_b, in_c)]
    instruction = f"mma.sync.aligned.{shape}.row.col.{types} {', '.join(_registers(*span) for span in lists)};"
    if not double:
        keep = "x = join(e[0], e[1]); y = join(e[2], e[3]);"
    elif in_c == 2:
        keep = "x = e[0]; y = e[1];"
    else:  # four doubles do not fit, so the passes take turns
        keep = "x = pass & 1 ? e[2] : e[0]; y = pass & 1 ? e[3] : e[1];"
    body = f'u{64 if double else 32} e[4] = {{}};\nasm volatile("{instruction}" : {results} : {sources});\n{keep}'
    return elementwise(identifier(f"mma_{shape}_{types}_{suffix}"), operands, body)


def kernels():
    for form in each("<x1|x2|x4><|.trans>"):
        fields = {"form": form, "registers": _registers(0, int(form[1])), "row": _ROW}
        yield elementwise(identifier(f"ldmatrix_{form}"), "", _LOAD.format(**fields), _TILE)
        yield elementwise(identifier(f"stmatrix_{form}"), "", _STORE.format(**fields), _TILE)
    yield from ptx("movmatrix.sync.aligned.m8n8.trans.b16", "u32", "u32")
    for shape, types, *counts in _FLOAT_PRODUCTS:
        # TF32 operands keep their low bits, which shows how the hardware drops them.
        kinds = types.replace("tf32", "f32").split(".")[1:]
        for regime in ("moderate", "extreme"):
            yield _product(shape, types, counts, " ".join(f"{regime}_{kind}" for kind in kinds), regime)
    for shape, types, *counts in _INTEGER_PRODUCTS:
        yield _product(shape, types, counts, "b8x8 b8x8 b32x2")
