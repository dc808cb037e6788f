"""Shuffles, votes, matches, reductions and special registers."""

from tests.kernels.conformance.rows import elementwise, expression, ptx

_MODES = "<up|down|bfly|idx>"
_WITH_PREDICATE = "selp.b32 u, 1, 0, p; mov.b64 %0, {t, u}"
_SELECT = "selp.b32 %0, 1, 0, q"

_STATEMENTS = [
    ("shfl_any_operands", f"shfl.sync.{_MODES}.b32 t|p, %1, %2, %3, -1; {_WITH_PREDICATE}", "u64", "u32 count u32"),
    ("shfl_up_immediate", f"shfl.sync.up.b32 t|p, %1, 3, <0|0x1800>, -1; {_WITH_PREDICATE}", "u64", "u32"),
    (
        "shfl_immediate",
        f"shfl.sync.<down|bfly|idx>.b32 t|p, %1, 9, <0x1f|0x181f>, -1; {_WITH_PREDICATE}",
        "u64",
        "u32",
    ),
    ("vote", f"setp.<lt|ne>.u32 p, %1, %2; vote.sync.<all|any|uni>.pred q, p, -1; {_SELECT}", "u32", "u32 u32"),
    ("ballot", "setp.<lt|eq>.s32 p, %1, %2; vote.sync.ballot.b32 %0, !p, -1", "u32", "u32 u32"),
    ("match_any_b32", "and.b32 t, %1, <-1|3>; match.any.sync.b32 %0, t, -1", "u32", "u32 u32 u32"),
    ("match_any_b64", "match.any.sync.b64 %0, %1, -1", "u32", "u64 u32 u32"),
    ("match_all_b32", f"match.all.sync.b32 t|p, %1, -1; {_WITH_PREDICATE}", "u64", "u32 u32 u32"),
    ("match_all_b64", f"match.all.sync.b64 t|p, %1, -1; {_WITH_PREDICATE}", "u64", "u64 u32 u32"),
    ("redux", "redux.sync.<min|max>.<s32|u32> %0, %1, -1", "u32", "u32 u32"),
    ("redux", "redux.sync.<add.s32|and.b32|or.b32|xor.b32> %0, %1, -1", "u32", "u32 u32"),
    ("elect", f"elect.sync t|p, -1; {_WITH_PREDICATE}", "u64", "u32"),
    ("activemask", "bar.warp.sync -1; activemask.b32 %0", "u32", "u32"),
    ("register", "mov.u32 %0, %%lanemask_<lt|le|gt|ge>", "u32", "u32"),
    ("register", "mov.u32 %0, %%<laneid|lanemask_eq|tid.x|tid.y|tid.z|ntid.x|ctaid.z|nctaid.y>", "u32", "u32"),
]

# The lanes of `mask` run these together, while the other lanes run them with their own mask.
_PARTIAL = {
    "shfl": "join(__shfl_sync(mask, a, __ffs(mask) - 1), __shfl_sync(mask, b, 31 - __clz(mask)))",
    "vote": "join(__ballot_sync(mask, a & 1), __all_sync(mask, a > 2) + 2 * __any_sync(mask, a == b))",
    "match": "__match_any_sync(mask, a & 3)",
    "redux": "join(__reduce_add_sync(mask, a), __reduce_max_sync(mask, (s32)b))",
}
_DIVERGED = """
bool taken = IN(3) & 1;
u32 mask = __ballot_sync(~0u, taken);
if (taken) {{ x = {0}; }} else {{ mask = ~mask; a += b; y = {0}; }}"""
_SCAN = """
for (int step = 1; step < 32; step *= 2) {
    u32 other = __shfl_up_sync(~0u, a, step);
    if (LANE >= step) a += other;
    b += __shfl_xor_sync(~0u, b, step);
}
x = a; y = b;"""
# The two sides meet in a shuffle of the whole warp, from different instructions.
_ACROSS_BRANCHES = """
if (IN(3) & 1) x = __shfl_xor_sync(~0u, a * 3, 1) + IN(2);
else y = __shfl_xor_sync(~0u, b + 5, 1) ^ 9;"""
_SYNCWARP = """
cells[TID] = a;
__syncwarp();
if (b & 1) x = cells[TID ^ 5];
__syncwarp();
u32 half = LANE < 16 ? 0xffff : 0xffff0000;
cells[TID] = b;
__syncwarp(half);
y = cells[TID ^ 3];
__syncwarp();"""


def kernels():
    for name, *row in _STATEMENTS:
        yield from ptx(*row, name)
    for mode in ("_up", "_down", "_xor", ""):
        yield from expression(
            f"shfl{mode}_width", "u32", "u32 count", f"__shfl{mode}_sync(~0u, a, b & 31, <2|8|16|32>)"
        )
    for name, text in _PARTIAL.items():
        yield elementwise(f"partial_{name}", "u32 u32", _DIVERGED.format(text))
    yield elementwise("shfl_scan_and_sum", "u32 u64", _SCAN)
    yield elementwise("shfl_across_branches", "u32 u32", _ACROSS_BRANCHES)
    yield elementwise("syncwarp", "u32 u32", _SYNCWARP, "__shared__ u32 cells[256];")
