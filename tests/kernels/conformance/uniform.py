"""Integer operations on values that are the same in a whole warp, which run on the uniform datapath."""

from tests.kernels.conformance.operands import KINDS, Stream
from tests.kernels.conformance.rows import Kernel

# These are expressions of the 32-bit a, b, c and n, and the 64-bit A, B and C. The shift count n is from 0 to 63.
_EXPRESSIONS = {
    "add": ("join(a + b + c, a - b - c)", "join(a + 77, 5 - b)"),
    "add_64": ("A + B", "A - B"),
    "add_three_64": ("A + B + C", "A - B + (s32)c"),
    "add_128": ("B + A + (A + C < A)", "B - A - (A < C)"),
    "mad": ("join(a * b + c, c - a * b)", "join(a * 1000003 + b, a * b)"),
    "mul_hi": ("__umulhi(a, b)", "bits(__mulhi(a, b))"),
    "mad_wide": ("(u64)a * b + C", "(s64)(s32)a * (s32)b + C"),
    "mul_64": ("A * B", "__umul64hi(A, B)"),
    "div_constant": ("join(a / 7, (s32)b / 10)", "join((s32)a / 16, b % 1000)"),
    "div": ("a / (b | 1)", "a % (b | 1)"),
    "logic": ("join(a & b | ~c, a ^ b ^ c)", "join(~a, a & 0xff00ff | b)"),
    "logic_predicate": ("a & b ? c : a", "a & 4 ? b : c"),
    "shift": ("join(a << (n & 31), a >> (n & 31))", "bits((s32)a >> (n & 31))"),
    "shift_immediate": ("join(a << 5, b >> 9)", "join((s32)a >> 31, (s32)b >> 3)"),
    "shift_64": ("A << n", "A >> n"),
    "shift_signed_64": ("(s64)A >> n", "(s64)B >> 7"),
    "funnel_wrap": ("__funnelshift_l(a, b, n)", "__funnelshift_r(a, b, n)"),
    "funnel_clamp": ("__funnelshift_lc(a, b, n)", "__funnelshift_rc(a, b, n)"),
    "lea": ("join((a << 3) + b, (a >> 5) + c)", "join(((s32)a >> 7) + b, c - (a << 4))"),
    "lea_64": ("(A << 3) + B", "((u64)a << 4) + C"),
    "lea_sign_extended": ("((u64)(s32)a << 2) + B", "(s32)b + C"),
    "prmt": ("join(__byte_perm(a, b, c), __byte_perm(a, b, 0x5140))", "join((s8)a, (s16)b)"),
    "bit_counts": ("join(__popc(a), __clz(b))", "join(__brev(a), __ffs(b))"),
    "bit_fields": ("join(bit_mask(n, b & 63), sign_extend(a, n))", "bits((s32)(a << 9) >> 20)"),
    "minmax": ("join(min(a, b), max(a, c))", "join(min((s32)a, (s32)b), max((s32)a, (s32)c))"),
    "minmax_64": ("min(A, B)", "max((s64)A, (s64)C)"),
    "compare": ("join(a < b ? c : a, a >= c ? b : 3)", "join((s32)a > (s32)b ? c : 7, a == b ? c : b)"),
    "compare_64": ("A != B ? a : c", "(s64)A <= (s64)B ? b : c"),
    "compare_chain": ("a < b & (s32)b >= (s32)c ? a : n", "A == B | B > C ? b : n"),
    "predicate_logic": ("(a < b) ^ (b < c) ^ (n > 9) ? a : c", "(a != c & b > 5) | (n < 7 & a > b) ? b : n"),
    "vote": ("__ballot_sync(~0u, (LANE * a >> 3 & 1) != 0) + b", "__any_sync(~0u, LANE == n) ? a : c"),
    "from_lane": ("__shfl_sync(~0u, a + LANE, 0) * b + c", "__reduce_add_sync(~0u, a ^ LANE) + b"),
    "narrow_constants": (
        "((u8*)words)[4 * j + 1] * a + ((s8*)words)[3 * j]",
        "((u16*)words)[j] + ((s16*)longs)[j] * b",
    ),
    "select_relations": ("join((s32)a < (s32)b ? c : n, a == c ? b : n)", "(s64)A < (s64)B | C == 0 ? a + 1 : c"),
    "vote_all": ("__all_sync(~0u, LANE < n) ? a + b : c", "__uni_sync(~0u, LANE < n) ? a : c * b"),
    "launch_shape": ("join(a * gridDim.x + blockIdx.y, b * blockDim.x + blockIdx.z)", "c * gridDim.y + blockDim.z"),
    "vector_operand": ("join(TID * a + b, (TID ^ c) + a)", "bits(fmaf(TID, as<f32>(a), 1.5f))"),
}

# The loop is unrolled, since the compiler leaves the uniform datapath for a constant at a varying index. Step j
# fills columns 32j to 32j + 31 with its results, each combined by XOR with the lane's word of the input.
_KERNEL = """KERNEL(uniform_{name}) {{
u64 noise = in[TID];
_Pragma("unroll") for (u32 j = 0; j < 32; ++j) {{
u32 a = words_a[j], b = words_b[j], c = words[j], n = counts[j] & 63;
u64 A = longs_a[j], B = longs_b[j], C = longs[j];
u64 x = {first};
u64 y = {second};
if (TID < 32) {{ out[32 * j + TID] = x ^ noise; out[1024 + 32 * j + TID] = y ^ noise; }}
}}}}
"""
_TABLES = {"words": "u32", "longs": "u64"}
_FUNCTIONS = """
__device__ __forceinline__ u32 bit_mask(u32 start, u32 length) {
    u32 e; asm("bmsk.clamp.b32 %0, %1, %2;" : "=r"(e) : "r"(start), "r"(length)); return e;
}
__device__ __forceinline__ u32 sign_extend(u32 value, u32 length) {
    u32 e; asm("szext.clamp.s32 %0, %1, %2;" : "=r"(e) : "r"(value), "r"(length)); return e;
}
"""


def _table(name, kind, edges):
    stream = Stream(name)
    values = edges + [stream.bits(KINDS[kind].width) for _ in range(32 - len(edges))]
    return f"__constant__ __align__(16) {kind} {name}[32] = {{{', '.join(map(hex, values))}}};\n"


def constants():
    """The arrays `words` and `longs`, of 32 values each."""
    return "".join(_table(name, kind, KINDS[kind].edges()[:11]) for name, kind in _TABLES.items())


def declarations():
    text = constants() + _table("counts", "u32", [0, 31, 32, 33, 1, 63, 16] * 4)
    for name, kind in _TABLES.items():
        edges = KINDS[kind].edges()[:5]
        text += _table(f"{name}_a", kind, [edge for edge in edges for _ in edges])
        text += _table(f"{name}_b", kind, edges * len(edges))
    return text + _FUNCTIONS


def kernels():
    for name, (first, second) in _EXPRESSIONS.items():
        source = _KERNEL.format(name=name, first=first, second=second)
        yield Kernel(f"uniform_{name}", (), source, (first, second))
