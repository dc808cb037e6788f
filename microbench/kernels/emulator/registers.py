"""Reads an instruction's operands and writes its results, for all lanes of a warp at once."""

from microbench.kernels.emulator import ops
from microbench.kernels.emulator import state as s
from microbench.kernels.emulator.native import Record, inlined, internal, shift_right


@inlined
def predicate(warp: Record, name: int) -> int:
    """Return the lanes in which a predicate is true."""
    lanes: int = warp.predicates[name & ~s.NEGATED]
    return lanes ^ s.ALL_LANES if name & s.NEGATED else lanes


@inlined
def signed(value: int, bits: int) -> int:
    """Return the low bits of a value, read as two's complement."""
    return value << (64 - bits) >> (64 - bits)


@inlined
def extended(value: int, bits: int, is_signed: int) -> int:
    """Return the low bits of a value, extended with zeros or with their sign."""
    return signed(value, bits) if is_signed else shift_right(value << (64 - bits), 64 - bits)


@inlined
def combined(how: int, a: int, b: int) -> int:
    if how == ops.AND:
        return a & b
    return a | b if how == ops.OR else a ^ b


@inlined
def read_operands(ins: Record, warp: Record) -> None:
    for index in range(ins.source_count):
        source, values = ins.sources[index], warp.values[index]
        lower, keep, flip, plus = warp.registers[source[s.ROW]], source[s.KEEP], source[s.FLIP], source[s.PLUS]
        if source[s.PLAIN]:
            for lane in range(s.LANES):
                values[lane] = (lower[lane] & keep ^ flip) + plus
        else:
            upper, shift, spread = warp.registers[source[s.UPPER_ROW]], source[s.SHIFT], source[s.SPREAD]
            for lane in range(s.LANES):
                pair = (upper[lane] & s.WORD) << 32 | lower[lane] & s.WORD
                values[lane] = ((shift_right(pair, shift) & keep) * spread ^ flip) + plus


@inlined
def write_results(ins: Record, warp: Record, lanes: int) -> None:
    if ins.uniform:
        lanes = s.ALL_LANES
    result = warp.result
    for word in range(ins.words):
        row, shift = warp.registers[ins.result + word], 32 * word
        if lanes == s.ALL_LANES:
            for lane in range(s.LANES):
                row[lane] = shift_right(result[lane], shift)
        else:
            for lane in range(s.LANES):
                row[lane] = shift_right(result[lane], shift) if lanes >> lane & 1 else row[lane] & s.WORD
    write_predicate(warp, ins.writes[1], warp.q, lanes)
    write_predicate(warp, ins.writes[0], warp.p, lanes)


@inlined
def write_predicate(warp: Record, name: int, value: int, lanes: int) -> None:
    warp.predicates[name] = warp.predicates[name] & ~lanes | value & lanes


@inlined
def set_comparison(ins: Record, warp: Record, outcome: int) -> None:
    """Combine a comparison, and its opposite, with the instruction's predicate operand."""
    other = predicate(warp, ins.reads[0])
    warp.p = combined(ins.combine, outcome, other)
    warp.q = combined(ins.combine, outcome ^ s.ALL_LANES, other)


@internal
def lanes_with(warp: Record, value: int) -> int:
    """Return the lanes in which the first operand has this value."""
    found = 0
    for lane in range(s.LANES):
        found |= (warp.values[0, lane] == value) << lane
    return found
