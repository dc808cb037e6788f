"""Integer, logic and predicate instructions. The common ones have a loop of their own, which LLVM vectorises."""

from microbench.kernels.emulator import ops
from microbench.kernels.emulator import state as s
from microbench.kernels.emulator.native import (
    Record,
    count_ones,
    highest_bit,
    inlined,
    internal,
    shift_right,
    unsigned_less,
)
from microbench.kernels.emulator.registers import extended, predicate, set_comparison, signed, write_predicate


@internal
def execute_integer(ins: Record, warp: Record, lanes: int) -> None:
    op, a, b, c, result = ins.op, warp.values[0], warp.values[1], warp.values[2], warp.result
    first = predicate(warp, ins.reads[0])
    if op == ops.MOVE:
        for lane in range(s.LANES):
            result[lane] = a[lane]
    elif op == ops.MULTIPLY_ADD:
        for lane in range(s.LANES):
            result[lane] = (a[lane] & s.WORD) * (b[lane] & s.WORD) + c[lane] + (first >> lane & 1)
    elif op == ops.ADD3:
        _add3(ins, warp, first)
    elif op == ops.MULTIPLY_WIDE:
        _multiply_wide(ins, warp, first)
    elif op == ops.COMPARE:
        _compare(ins, warp)
    elif op == ops.SHIFT_ADD:
        _shift_add(ins, warp, first)
    elif op == ops.LOGIC:
        table, nonzero = ins.table, 0
        for lane in range(s.LANES):
            result[lane] = _look_up(table, a[lane], b[lane], c[lane]) & s.WORD
            nonzero |= (result[lane] != 0) << lane
        warp.p = nonzero & first if ins.combine == ops.AND else nonzero | first
    elif op == ops.SHIFT:
        fields = ins.bits, ins.wrap, ins.left, ins.signed, ins.high
        for lane in range(s.LANES):
            result[lane] = _funnel_shift(c[lane] << 32 | a[lane], b[lane], *fields)
    elif op == ops.SELECT:
        for lane in range(s.LANES):
            result[lane] = a[lane] if first >> lane & 1 else b[lane]
    elif op == ops.PREDICATE_LOGIC:
        x, y, z = _predicate_or_sign(ins, warp, 0), _predicate_or_sign(ins, warp, 1), _predicate_or_sign(ins, warp, 2)
        warp.p = _look_up(ins.table, x, y, z)
        warp.q = _look_up(ins.table >> 8, x, y, z)
    elif op == ops.FROM_PREDICATES or op == ops.TO_PREDICATES:
        _move_predicates(ins, warp, lanes)
    else:
        for lane in range(s.LANES):
            result[lane] = _in_one_lane(ins, a[lane], b[lane], c[lane], first >> lane & 1)
        if op == ops.MIN_MAX:  # it also tells, for the lower and the upper half, whether it chose the first operand
            warp.p = warp.q = 0
            for lane in range(s.LANES):
                differs = result[lane] ^ a[lane]
                warp.p |= (extended(differs, ins.bits, 0) == 0) << lane
                warp.q |= (differs >> 16 == 0) << lane


@internal
def _add3(ins: Record, warp: Record, carry: int) -> None:
    a, b, c, result = warp.values[0], warp.values[1], warp.values[2], warp.result
    other_carry = predicate(warp, ins.reads[1])
    once = twice = 0
    for lane in range(s.LANES):
        total = a[lane] + b[lane] + c[lane] + (carry >> lane & 1) + (other_carry >> lane & 1)
        result[lane] = total
        once |= (total >> 32 > 0) << lane
        twice |= (total >> 32 > 1) << lane
    warp.p, warp.q = once, twice


@internal
def _multiply_wide(ins: Record, warp: Record, carry: int) -> None:
    a, b, c, result = warp.values[0], warp.values[1], warp.values[2], warp.result
    is_signed, shift, carried = ins.signed, 32 * ins.high, 0
    for lane in range(s.LANES):
        product = extended(a[lane], 32, is_signed) * extended(b[lane], 32, is_signed)
        partial = product + c[lane]
        total = partial + (carry >> lane & 1)
        carried |= (unsigned_less(partial, product) | unsigned_less(total, partial)) << lane
        result[lane] = shift_right(total, shift)
    warp.p = carried


@internal
def _compare(ins: Record, warp: Record) -> None:
    a, b = warp.values[0], warp.values[1]
    bias, less, equal = s.SIGN if ins.signed else 0, 0, 0
    for lane in range(s.LANES):
        less |= (a[lane] ^ bias < b[lane] ^ bias) << lane
        equal |= (a[lane] == b[lane]) << lane
    outcome = less if ins.compare & ops.LESS else 0
    if ins.compare & ops.GREATER:
        outcome |= s.ALL_LANES & ~(less | equal)
    if ins.extended:  # these are the upper words, so where they are equal the lower words have decided
        outcome |= equal & predicate(warp, ins.reads[1])
    elif ins.compare & ops.EQUAL:
        outcome |= equal
    set_comparison(ins, warp, outcome)


@internal
def _shift_add(ins: Record, warp: Record, carry: int) -> None:
    a, b, c, result = warp.values[0], warp.values[1], warp.values[2], warp.result
    count, down, is_signed, carried = ins.bits, 32 * ins.high, ins.signed, 0
    flip, plus = s.WORD if ins.negate else 0, 1 if ins.negate and not ins.extended else 0
    for lane in range(s.LANES):
        pair = signed(a[lane], 32) if is_signed else c[lane] << 32 | a[lane]
        total = (shift_right(pair << count, down) & s.WORD ^ flip) + plus + b[lane] + (carry >> lane & 1)
        result[lane] = total
        carried |= (total >> 32 > 0) << lane
    warp.p = carried


@inlined
def _look_up(table: int, a: int, b: int, c: int) -> int:
    """Apply a truth table of three inputs to every bit."""
    result = 0
    for row in range(8):
        term = (a if row & 4 else ~a) & (b if row & 2 else ~b) & (c if row & 1 else ~c)
        result |= term & -(table >> row & 1)
    return result


@internal
def _predicate_or_sign(ins: Record, warp: Record, index: int) -> int:
    if not ins.variant >> index & 1:
        return predicate(warp, ins.reads[index])
    negative = 0
    for lane in range(s.LANES):
        negative |= (warp.values[index, lane] >> 31 & 1) << lane
    return negative


@internal
def _move_predicates(ins: Record, warp: Record, lanes: int) -> None:
    """P2R and R2P, which move the predicates to or from one byte of a register."""
    values, chosen = warp.values[0], warp.values[1, 0]
    first = s.FIRST_UNIFORM_PREDICATE if ins.uniform else 0
    for lane in range(s.LANES):
        warp.result[lane] = values[lane] & ~((chosen & 0xFF) << ins.bits)
    for index in range(s.TRUE):
        if chosen >> index & 1:
            true_in = 0
            for lane in range(s.LANES):
                warp.result[lane] |= (warp.predicates[first + index] >> lane & 1) << (ins.bits + index)
                true_in |= (values[lane] >> index & 1) << lane
            if ins.op == ops.TO_PREDICATES:
                write_predicate(warp, first + index, true_in, s.ALL_LANES if ins.uniform else lanes)


@inlined
def _in_one_lane(ins: Record, a: int, b: int, c: int, condition: int) -> int:
    op = ins.op
    if op == ops.PERMUTE:
        return _permute(c << 32 | a, b, ins.variant)
    if op == ops.MIN_MAX:
        result = 0
        for shift in range(0, 32, ins.bits):
            part = _min_max(ins, a >> shift, b >> shift, c >> shift, condition)
            result |= extended(part, ins.bits, 0) << shift
        return result
    if op == ops.ABSOLUTE:
        return abs(signed(a, 32))
    if op == ops.ADD_16X2:
        return (a + b + c) & 0xFFFF | ((a >> 16) + (b >> 16) + c) << 16
    if op == ops.COUNT_ONES:
        return int(count_ones(a))
    if op == ops.FIND_LEADING:
        position: int = highest_bit(a ^ s.WORD if ins.signed and a & s.SIGN else a)
        return 31 - position if ins.variant and position >= 0 else position
    if op == ops.REVERSE:
        result = 0
        for bit in range(32):
            result |= (a >> bit & 1) << (31 - bit)
        return result
    if op == ops.BIT_MASK:
        return ((1 << _bit_count(ins, b)) - 1) << _bit_count(ins, a)
    if op == ops.EXTEND:
        return extended(a, _bit_count(ins, b), ins.signed) if _bit_count(ins, b) else 0
    if op == ops.DOT_PRODUCT:
        b >>= 16 * ins.high
        for index in range(32 // ins.bits):
            c += extended(a >> ins.bits * index, ins.bits, ins.signed) * extended(b >> 8 * index, 8, ins.other_signed)
        return c
    if op == ops.ABSOLUTE_DIFFERENCE:
        result = c if ins.variant else 0
        for shift in range(0, 32, ins.bits):
            difference = abs(extended(a >> shift, ins.bits, ins.signed) - extended(b >> shift, ins.bits, ins.signed))
            result += difference if ins.variant else difference << shift
        return result
    low = _clamped(ins, b)
    return (c << ins.bits | _clamped(ins, a)) << ins.bits | low if ins.packed else low


@inlined
def _bit_count(ins: Record, count: int) -> int:
    return count & 31 if ins.wrap else min(count, 32)


@inlined
def _funnel_shift(pair: int, count: int, bits: int, wrap: int, left: int, is_signed: int, high: int) -> int:
    count = count & (bits - 1) if wrap else min(count, bits)
    if left:
        pair = pair << count if count < 64 else 0
    elif is_signed:
        pair >>= min(count, 63)
    else:
        pair = shift_right(pair, count) if count < 64 else 0
    return pair >> 32 if high else pair


@inlined
def _permute(pair: int, selector: int, mode: int) -> int:
    result, start = 0, selector & 3
    for index in range(4):
        # The default mode, and then F4E, B4E, RC8, ECL, ECR and RC16.
        choice = (
            selector >> 4 * index & 15,
            start + index,
            (start - index) & 7,
            start,
            max(start, index),
            min(start, index),
            2 * (start & 1) + (index & 1),
        )[mode]
        byte = pair >> 8 * (choice & 7) & 0xFF
        if choice & 8:
            byte = 0xFF if byte & 0x80 else 0
        result |= byte << 8 * index
    return result


@inlined
def _min_max(ins: Record, a: int, b: int, c: int, smallest: int) -> int:
    if ins.variant == ops.OF_SUM:
        a, b = a + b, c
    elif ins.variant == ops.OF_TWO:
        c = b
    a, b, c = extended(a, ins.bits, ins.signed), extended(b, ins.bits, ins.signed), extended(c, ins.bits, ins.signed)
    result = min(a, b, c) if smallest else max(a, b, c)
    return max(result, 0) if ins.relu else result


@inlined
def _clamped(ins: Record, value: int) -> int:
    """Saturate a signed word to the instruction's narrower type."""
    lowest = -(1 << (ins.bits - 1)) if ins.signed else 0
    return extended(min(max(signed(value, 32), lowest), lowest + (1 << ins.bits) - 1), ins.bits, 0)
