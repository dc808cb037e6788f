"""The operations that SASS instructions decode to, and the values of their fields.

These are plain integers, which Numba compiles as constants. An operation's unit is its number divided by 100.
"""

INTEGER_UNIT, FLOAT_UNIT, WARP_UNIT, MEMORY_UNIT, TENSOR_UNIT, CONTROL_UNIT, ASYNC_UNIT = range(7)

MOVE, ADD3, MULTIPLY_ADD, MULTIPLY_WIDE, SHIFT_ADD, LOGIC, SHIFT, COMPARE, SELECT, PREDICATE_LOGIC = range(10)
ABSOLUTE, MIN_MAX, ADD_16X2, PERMUTE, COUNT_ONES, FIND_LEADING, REVERSE, BIT_MASK, EXTEND = range(10, 19)
DOT_PRODUCT, ABSOLUTE_DIFFERENCE, PACK_INTEGERS, FROM_PREDICATES, TO_PREDICATES = range(19, 24)

FMA32, FMA64, FMA16, FLOAT_COMPARE, FLOAT_MIN_MAX, SPECIAL, CHECK_DIVISION = range(100, 107)
FLOAT_TO_FLOAT, FLOAT_TO_INTEGER, INTEGER_TO_FLOAT, ROUND, PACK_FLOATS, SCALED_MULTIPLY = range(107, 113)

READ_SPECIAL, TO_UNIFORM, SHUFFLE, VOTE, MATCH, REDUCE, ELECT, TRANSPOSE = range(200, 208)

LOAD, STORE, ATOMIC, ASYNC_COPY, LOAD_MATRIX, STORE_MATRIX, QUERY_SPACE = range(300, 307)

MMA = 400

NOTHING, BRANCH, BRANCH_INDIRECT, BRANCH_DIVERGED, CALL_ABSOLUTE, EXIT, YIELD, TRAP, UNKNOWN = range(500, 509)
SET_CONVERGENCE, CONVERGE, BREAK, SAVE_CONVERGENCE, RESTORE_CONVERGENCE, WARP_SYNC = range(509, 515)
BARRIER, BARRIER_RESULT, COMMIT_COPIES, WAIT_COPIES = range(515, 519)

# A WGMMA multiplies 64 rows of A, 16 for each warp, by `variant` (N) columns of B, to a depth of `width` (K). So a warp
# does 2 * 16 * N * K operations. If `commits` is set it also ends a group, and WGMMA_COMMIT ends one with no product.
# WGMMA_WAIT, BULK_WAIT and WAIT_COPIES let the last `table` groups stay unfinished.
WGMMA, WGMMA_COMMIT, WGMMA_WAIT, GROUP_ARRIVE, GROUP_WAIT, SET_REGISTERS = range(600, 606)
# An MBARRIER_ARRIVE may also, or only, change the bytes that are expected. COPY_ARRIVE follows a warp's cp.async.
MBARRIER_INIT, MBARRIER_ARRIVE, COPY_ARRIVE, MBARRIER_WAIT = range(606, 610)
# A bulk copy's `variant` is the rank of its tensor, or 0 if it has none. One scoreboard counts both bulk groups and
# cp.async's groups, so in a kernel that has both, every wait for either is a WAIT_COPIES. Any instruction with
# `awaits_copies` first waits for all of the warp's groups, through its control bits.
BULK_LOAD, BULK_STORE, BULK_COMMIT, BULK_WAIT = range(610, 614)

# A comparison is the set of outcomes for which it is true.
LESS, EQUAL, GREATER, UNORDERED = 1, 2, 4, 8
# How predicates are combined, and what atomics, votes and reductions do.
AND, OR, XOR, ADD, MIN, MAX, INCREMENT, DECREMENT, EXCHANGE, COMPARE_SWAP, COMPARE_STORE, ALL_EQUAL = range(12)
# The rounding modes, numbered as llvm.set.rounding does.
TOWARD_ZERO, TO_NEAREST, UP, DOWN = range(4)
# Number formats. All but the last are floating-point.
F32, F64, F16, BF16, E4M3, E5M2, TF32, INTEGER = range(8)
GLOBAL, SHARED, LOCAL, CONSTANT, GENERIC = range(5)
SHUFFLE_INDEX, SHUFFLE_UP, SHUFFLE_DOWN, SHUFFLE_BUTTERFLY = range(4)
# The variants of MIN_MAX: of two operands, of three, and of a sum and a third.
OF_TWO, OF_THREE, OF_SUM = range(3)
# The variants of BARRIER. A reduction is a SYNC that also has a `combine`.
SYNC, ARRIVE = range(2)
# The variants of BRANCH: lanes decide for themselves, the warp follows any lane, or all lanes are known to agree.
PER_LANE, IF_ANY, IF_ALL = range(3)
# The variants of GROUP_ARRIVE and GROUP_WAIT.
WARPGROUP, CLUSTER = range(2)
# The bits of a WGMMA's `negate` and `transposed`.
MATRIX_A, MATRIX_B = 1, 2

THREAD_X, THREAD_Y, THREAD_Z, BLOCK_X, BLOCK_Y, BLOCK_Z, LANE, CLOCK, SHARED_WINDOW, LANE_MASK = range(10)
