"""wgmma.mma_async: HGMMA, QGMMA and IGMMA. Each warp computes its 16 rows, which accumulate as in `models.tensor_core`.

The arithmetic is in FP64, which holds every value exactly. Its loops run along a row, so that LLVM vectorises them.
"""

import numpy as np

from microbench.families.tensor.arithmetic import NAN_BITS
from microbench.families.tensor.published_arithmetic import published_paths
from microbench.kernels.emulator import ops
from microbench.kernels.emulator import state as s
from microbench.kernels.emulator.chunks import CHUNK_BYTES, CHUNK_WORDS, WAVEFRONT_BYTES, access_chunk, swizzled
from microbench.kernels.emulator.control import refuse
from microbench.kernels.emulator.formats import TF32_SPARE_BITS, min_exponent, power_of_two, unpack
from microbench.kernels.emulator.native import Record, as_f32, as_f64, f32_bits, f64_bits, inlined, internal
from microbench.kernels.emulator.registers import extended, predicate, signed

# In every format, an instruction adds all its products at once. FP8 keeps fewer bits than the others.
_WIDE, _FP8 = (published_paths("hopper", dtype)["wgmma"] for dtype in ("bf16", "e4m3"))
_WIDE_BITS = _WIDE.alignment_bits, _WIDE.result_bits, _WIDE.lowest_exponent
_FP8_BITS = _FP8.alignment_bits, _FP8.result_bits, _FP8.lowest_exponent
_SMALLEST_NORMAL = 2.0**-126
_POWER_OF_INFINITY = 2.0**400  # above any product's, and small enough to be squared
_F64_EXPONENT = 0x7FF << 52

_A, _B = range(2)
_ROWS = s.WGMMA_ROWS_PER_WARP
_DEPTH_BYTES = 32  # K elements, in every format
_CORE_ROWS = 8  # a core matrix has so many rows of one chunk
# A matrix descriptor has a start address and two byte offsets, each in units of a chunk, and a swizzle mode.
_FIELD = 0x3FFF
_LEADING_SHIFT, _STRIDE_SHIFT, _MODE_SHIFT = 16, 32, 62
_OTHER_BITS = (1 << _MODE_SHIFT) - 1 & ~(_FIELD | _FIELD << _LEADING_SHIFT | _FIELD << _STRIDE_SHIFT)
_SWIZZLE_SPANS = (CHUNK_BYTES, 128, 64, 32)


@internal
def multiply_async(ins: Record, warp: Record, block: Record, memory: s.Memory, pc: int) -> None:
    """The operands are A's registers or RZ, the uniform registers with the descriptors of A and B, and C."""
    columns, rank = ins.variant, warp.index % s.WARPGROUP_WARPS
    # The four warps share one read of B.
    wavefronts = (columns * _DEPTH_BYTES // WAVEFRONT_BYTES + rank) // s.WARPGROUP_WARPS
    if ins.space == ops.SHARED:
        _load_shared(ins, warp, block, memory, _A, _ROWS * rank, _ROWS)
        wavefronts += _ROWS * _DEPTH_BYTES // WAVEFRONT_BYTES
    else:
        _load_registers(ins, warp, block)
    _load_shared(ins, warp, block, memory, _B, 0, columns)
    accumulator = ins.sources[2, s.ROW]
    accumulates = accumulator != s.ZERO and predicate(warp, ins.reads[0]) != 0
    for row in range(_ROWS):
        # Four lanes hold a row, each with two neighbouring columns of every eight.
        first_lane, first_register = 4 * (row % 8), 2 * (row // 8)
        for column in range(columns):
            register, lane = first_register + 4 * (column >> 3) + (column & 1), first_lane + (column >> 1 & 3)
            block.sum_bits[column] = warp.registers[accumulator + register, lane] if accumulates else 0
        if ins.format == ops.INTEGER:
            _add_integer_products(ins, block, row)
        else:
            _add_float_products(ins, block, row)
        for column in range(columns):
            register, lane = first_register + 4 * (column >> 3) + (column & 1), first_lane + (column >> 1 & 3)
            warp.registers[ins.result + register, lane] = block.sum_bits[column]
    counts = memory.counts[pc]
    counts[s.REQUESTS] += 1
    counts[s.WAVEFRONTS] += wavefronts
    counts[s.IDEAL_WAVEFRONTS] += wavefronts


@internal
def _load_registers(ins: Record, warp: Record, block: Record) -> None:
    per_word = 32 // ins.bits
    for register in range(4):
        for lane in range(s.LANES):
            word = warp.registers[ins.sources[0, s.ROW] + register, lane] & s.WORD
            row, first = (lane >> 2) + 8 * (register & 1), (4 * (register >> 1) + (lane & 3)) * per_word
            for part in range(per_word):
                _set_element(ins, block, _A, first + part, row, word >> ins.bits * part)


@internal
def _load_shared(
    ins: Record, warp: Record, block: Record, memory: s.Memory, matrix: int, first: int, rows: int
) -> None:
    """Read `rows` rows of A, or columns of B, starting at `first`."""
    pair = ins.sources[1, s.ROW] + 2 * matrix
    descriptor = (warp.registers[pair + 1, 0] & s.WORD) << 32 | warp.registers[pair, 0] & s.WORD
    if descriptor & _OTHER_BITS:
        refuse(block, warp, s.MATRIX_DESCRIPTOR, descriptor)
        return
    start, span = (descriptor & _FIELD) * CHUNK_BYTES, _SWIZZLE_SPANS[descriptor >> _MODE_SHIFT & 3]
    leading = (descriptor >> _LEADING_SHIFT & _FIELD) * CHUNK_BYTES
    stride = (descriptor >> _STRIDE_SHIFT & _FIELD) * CHUNK_BYTES
    is_transposed, is_swizzled, per_word = ins.transposed >> matrix & 1, span > CHUNK_BYTES, 32 // ins.bits
    agent, time = s.WGMMA_AGENTS + warp.index // s.WARPGROUP_WARPS, block.wgmma_groups[warp.index] + 1
    for chunk in range(rows * _DEPTH_BYTES // CHUNK_BYTES):
        if is_transposed:  # MN-major, which only 16-bit types can be: a chunk has eight rows at one k
            row, k = chunk >> 4 << 3, chunk & 15
            across = 2 * (first + row)
            offset = across // span * (leading if is_swizzled else stride) + across % span
            offset += k // _CORE_ROWS * (stride if is_swizzled else leading) + k % _CORE_ROWS * span
        else:  # K-major: a chunk has half the depth of one row
            row, k = chunk >> 1, (chunk & 1) * CHUNK_WORDS * per_word
            offset = (first + row) // _CORE_ROWS * stride + row % _CORE_ROWS * span
            offset += (chunk & 1) * (CHUNK_BYTES if is_swizzled else leading)
        access_chunk(warp, block, memory, swizzled(start + offset, span), False, agent, time)
        for word in range(CHUNK_WORDS):
            for part in range(per_word):
                _set_element(ins, block, matrix, k, row, block.copied[0, word] >> ins.bits * part)
                row, k = row + is_transposed, k + 1 - is_transposed


@inlined
def _set_element(ins: Record, block: Record, matrix: int, k: int, row: int, bits: int) -> None:
    fmt = ins.other_format if matrix == _B else ins.format
    if fmt == ops.INTEGER:
        block.operand_values[matrix, k, row] = extended(bits, 8, ins.other_signed if matrix == _B else ins.signed)
        return
    value = unpack(fmt, bits >> TF32_SPARE_BITS if fmt == ops.TF32 else bits, 0)
    block.operand_values[matrix, k, row] = -value if ins.negate >> matrix & 1 else value
    block.operand_powers[matrix, k, row] = _power(value, power_of_two(min_exponent(fmt)))


@inlined
def _larger(a: float, b: float) -> float:
    return a if a > b else b


@inlined
def _power(value: float, least: float) -> float:
    """Return two to the exponent of a value, or `least` for a subnormal. A zero takes no part in alignment."""
    power = _larger(as_f64(f64_bits(value) & _F64_EXPONENT), least)
    return 0.0 if value == 0 else power if power < _POWER_OF_INFINITY else _POWER_OF_INFINITY


@internal
def _add_float_products(ins: Record, block: Record, row: int) -> None:
    """Add a row of products to `block.sum_bits`. Every term is cut to a number of bits below the largest exponent."""
    columns, sums, scales = ins.variant, block.sums, block.sum_scales
    alignment_bits, result_bits, lowest_exponent = _FP8_BITS if ins.bits == 8 else _WIDE_BITS
    lowest, aligned, kept = power_of_two(lowest_exponent), power_of_two(alignment_bits), power_of_two(result_bits)
    for column in range(columns):
        sums[column] = as_f32(block.sum_bits[column] & s.WORD)
        scales[column] = _larger(_power(sums[column], _SMALLEST_NORMAL), lowest)
    for k in range(ins.width):
        power, powers = block.operand_powers[_A, k, row], block.operand_powers[_B, k]
        for column in range(columns):
            scales[column] = _larger(power * powers[column], scales[column])
    for column in range(columns):
        scales[column] = aligned / scales[column]
        sums[column] = np.trunc(sums[column] * scales[column])
    for k in range(ins.width):
        value, values = block.operand_values[_A, k, row], block.operand_values[_B, k]
        for column in range(columns):
            sums[column] += np.trunc(value * values[column] * scales[column])
    for column in range(columns):
        total = sums[column] / scales[column]
        scale = kept / _larger(_power(total, _SMALLEST_NORMAL), _SMALLEST_NORMAL)
        total = np.trunc(total * scale) / scale + 0.0  # adding 0.0 turns -0 into +0, as the hardware does
        block.sum_bits[column] = f32_bits(np.float32(total)) if total == total else NAN_BITS


@internal
def _add_integer_products(ins: Record, block: Record, row: int) -> None:
    columns, sums = ins.variant, block.sums
    for column in range(columns):
        sums[column] = signed(block.sum_bits[column] & s.WORD, 32)
    for k in range(ins.width):
        value, values = block.operand_values[_A, k, row], block.operand_values[_B, k]
        for column in range(columns):
            sums[column] += value * values[column]
    for column in range(columns):
        total = int(sums[column])
        block.sum_bits[column] = min(max(total, -s.SIGN), s.SIGN - 1) if ins.saturate else total
