"""TMA: cp.async.bulk between global and shared memory, of plain bytes or of a box of a tensor.

As other accesses do, a copy stops before it has any effect if it lacks a page, or a tensor map that is not decoded yet.
"""

from microbench.kernels.emulator import mbarriers, ops, problems
from microbench.kernels.emulator import state as s
from microbench.kernels.emulator.accesses import is_valid, slot_of
from microbench.kernels.emulator.chunks import CHUNK_BYTES, CHUNK_WORDS, WAVEFRONT_BYTES, access_chunk, swizzled
from microbench.kernels.emulator.control import refuse, stop
from microbench.kernels.emulator.native import Record, inlined, internal, lowest_bit, shift_right
from microbench.kernels.emulator.registers import signed
from microbench.kernels.emulator.traffic import _visit_line

_BOX_ALIGNMENT = 128  # in shared memory
_CHUNKS_PER_WORK = 3
_NOWHERE = -1


@internal
def copy_in_bulk(ins: Record, warp: Record, block: Record, memory: s.Memory, pc: int) -> None:
    """The first operand's registers hold the shared address, a load's mbarrier, and then a tensor's coordinates.

    The second's hold the address of the tensor map, or else of the bytes, whose chunks the third operand counts.
    """
    is_load, first, pair = ins.op == ops.BULK_LOAD, ins.sources[0, s.ROW], ins.sources[1, s.ROW]
    shared = warp.values[0, 0]
    address = (warp.registers[pair + 1, 0] & s.WORD) << 32 | warp.values[1, 0]
    if shared > s.WINDOW_MASK:
        refuse(block, warp, s.OTHER_BLOCK, shared)
    elif shared % (_BOX_ALIGNMENT if ins.variant else CHUNK_BYTES) or address % CHUNK_BYTES:
        refuse(block, warp, s.BULK_ALIGNMENT, address)
    elif ins.variant:
        _describe_box(ins, warp, block, memory, address, first + 1 + is_load)
    else:
        _describe_bytes(block, address, (warp.values[2, 0] & 0xFFFF) * CHUNK_BYTES)
    if block.status == s.RUNNING:
        _request_pages(block, memory)
    if block.status != s.RUNNING:
        return
    if not is_load:
        _move(ins, warp, block, memory, shared, s.COPY_AGENTS + warp.index, warp.committed_copies + 1)
        return
    index = mbarriers.find(warp, block, warp.registers[first + 1, 0] & s.WORD)
    if index >= 0:
        size = _move(ins, warp, block, memory, shared, s.MBARRIER_AGENTS + index, block.mbarrier_phases[index] + 1)
        mbarriers.release(warp, block, index)
        mbarriers.update(block, index, 0, -size)


@internal
def _describe_bytes(block: Record, address: int, size: int) -> None:
    """Describe a plain copy as the whole of a tensor of bytes."""
    tensor = block.tensor
    tensor[s.TENSOR_ADDRESS], tensor[s.ELEMENT_BYTES], tensor[s.SWIZZLE_BYTES] = address, 1, CHUNK_BYTES
    tensor[s.RANK], tensor[s.SIZES], tensor[s.BOX] = 1, size, size
    block.coordinates[0] = 0


@internal
def _describe_box(ins: Record, warp: Record, block: Record, memory: s.Memory, address: int, coordinates: int) -> None:
    for chunk in range(s.TENSOR_MAP_WORDS // CHUNK_WORDS):
        if not _has_page(block, memory, address + CHUNK_BYTES * chunk):
            return
        offset = _offset_of(warp, block, memory, address + CHUNK_BYTES * chunk, CHUNK_BYTES)
        _read_global(warp, block, memory, offset, CHUNK_BYTES)
        for word in range(CHUNK_WORDS):
            block.tensor_map[CHUNK_WORDS * chunk + word] = block.copied[0, word]
    if block.status != s.RUNNING:
        return
    if not _recall_tensor(block):
        stop(block, warp, s.NEEDS_TENSOR_MAP, warp.last_pc, lowest_bit(warp.active))
        return
    is_negative = False
    for axis in range(ins.variant):
        block.coordinates[axis] = signed(warp.registers[coordinates + axis, 0] & s.WORD, 32)
        is_negative |= block.coordinates[axis] < 0
    if block.tensor[s.RANK] != ins.variant:
        refuse(block, warp, s.TENSOR_RANK, ins.variant)
    elif block.coordinates[0] * block.tensor[s.ELEMENT_BYTES] % CHUNK_BYTES:
        refuse(block, warp, s.UNALIGNED_BOX, block.coordinates[0])
    elif is_negative and ins.op == ops.BULK_STORE:
        refuse(block, warp, s.NEGATIVE_BOX, 0)


@internal
def _recall_tensor(block: Record) -> bool:
    for index in range(min(block.tensor_map_count, s.KEPT_TENSOR_MAPS)):
        same = True
        for word in range(s.TENSOR_MAP_WORDS):
            same &= block.kept_tensor_maps[index, word] == block.tensor_map[word]
        if same:
            for column in range(s.TENSOR_COLUMNS):
                block.tensor[column] = block.kept_tensors[index, column]
            return True
    return False


@inlined
def _box_shape(block: Record) -> tuple[int, int]:
    """Return the rows of the box, and the bytes of each."""
    rows = 1
    for axis in range(1, block.tensor[s.RANK]):
        rows *= block.tensor[s.BOX + axis]
    return rows, block.tensor[s.BOX] * block.tensor[s.ELEMENT_BYTES]


@internal
def _row_of_box(block: Record, row: int) -> tuple[int, int, int]:
    """Return the address at which a row of the box starts, and the range of its bytes that lie within the tensor."""
    tensor = block.tensor
    before = block.coordinates[0] * tensor[s.ELEMENT_BYTES]
    address = tensor[s.TENSOR_ADDRESS] + before
    for axis in range(1, tensor[s.RANK]):
        coordinate = block.coordinates[axis] + row % tensor[s.BOX + axis]
        if not 0 <= coordinate < tensor[s.SIZES + axis]:
            return address, 0, 0
        address += coordinate * tensor[s.STRIDES + axis]
        row //= tensor[s.BOX + axis]
    end = min(tensor[s.BOX], tensor[s.SIZES] - block.coordinates[0]) * tensor[s.ELEMENT_BYTES]
    return address, max(-before, 0), end


@internal
def _has_page(block: Record, memory: s.Memory, address: int) -> bool:
    """Return whether an address's page is there, and ask for it if not."""
    page = shift_right(address, s.PAGE_SHIFT)
    if slot_of(memory, page) >= 0:
        return True
    block.status = s.NEEDS_PAGES
    if not block.missing_count or block.missing[block.missing_count - 1] != page:
        block.missing[block.missing_count] = page
        block.missing_count += 1
    return False


@internal
def _request_pages(block: Record, memory: s.Memory) -> None:
    for row in range(_box_shape(block)[0]):
        address, start, end = _row_of_box(block, row)
        while start < end:
            if not _has_page(block, memory, address + start) and block.missing_count == s.LANES:
                return
            start += s.PAGE_BYTES - (address + start) % s.PAGE_BYTES


@internal
def _move(ins: Record, warp: Record, block: Record, memory: s.Memory, shared: int, agent: int, time: int) -> int:
    """Copy the box, and return its bytes. What is outside the tensor is loaded as zeros, and is not stored."""
    (rows, row_bytes), pc = _box_shape(block), warp.last_pc
    line = sectors = 0
    for row in range(rows):
        address, start, end = _row_of_box(block, row)
        for at in range(0, row_bytes, CHUNK_BYTES):
            size = min(end - at, CHUNK_BYTES)
            offset = _offset_of(warp, block, memory, address + at, size) if start <= at < end else _NOWHERE
            chunk = swizzled(shared + row * row_bytes + at, block.tensor[s.SWIZZLE_BYTES])
            if ins.op == ops.BULK_LOAD:
                _read_global(warp, block, memory, offset, size)
                access_chunk(warp, block, memory, chunk, True, agent, time)
            elif offset != _NOWHERE:
                access_chunk(warp, block, memory, chunk, False, agent, time)
                _write_global(block, memory, offset, size)
            if offset != _NOWHERE:
                place = 4 * block.page_offset + offset
                if sectors and place >> s.LINE_SHIFT != line:
                    _visit_line(ins, block, memory, pc, line, sectors)
                    sectors = 0
                line = place >> s.LINE_SHIFT
                sectors |= 1 << (place >> s.SECTOR_SHIFT & 3)
    if sectors:
        _visit_line(ins, block, memory, pc, line, sectors)
    counts, size = memory.counts[pc], rows * row_bytes
    counts[s.REQUESTS] += 1
    counts[s.BYTES] += size
    counts[s.WAVEFRONTS] += -(-size // WAVEFRONT_BYTES)
    counts[s.IDEAL_WAVEFRONTS] += -(-size // WAVEFRONT_BYTES)
    block.work += size // CHUNK_BYTES // _CHUNKS_PER_WORK
    return size


@internal
def _offset_of(warp: Record, block: Record, memory: s.Memory, address: int, size: int) -> int:
    """Return where a chunk of global memory is among the pages, or report that it is in no array."""
    offset = slot_of(memory, shift_right(address, s.PAGE_SHIFT)) * s.PAGE_BYTES + address % s.PAGE_BYTES
    if is_valid(memory, offset, size):
        return offset
    lane = lowest_bit(warp.active)
    block.address[lane] = address
    problems.report(block, s.OUT_OF_BOUNDS, warp.last_pc, s.LANES * warp.index + lane, ops.GLOBAL, -1, -1)
    return _NOWHERE


@internal
def _read_global(warp: Record, block: Record, memory: s.Memory, offset: int, size: int) -> None:
    """Read the first `size` bytes of a chunk into `block.copied[0]`, and make the others zero."""
    for word in range(CHUNK_WORDS):
        count, index = min(size - 4 * word, 4), offset // 4 + word
        if offset == _NOWHERE or count <= 0:
            block.copied[0, word] = 0
            continue
        block.copied[0, word] = memory.arena[block.page_offset + index] & (1 << 8 * count) - 1
        flags = memory.flags[index]
        if (1 << count) - 1 & ~(flags >> s.STORED_SHIFT):
            memory.flags[index] = flags | s.NEEDED
            if flags & s.UNKNOWN_VALUE:
                stop(block, warp, s.UNKNOWN_DATA, warp.last_pc, lowest_bit(warp.active))


@internal
def _write_global(block: Record, memory: s.Memory, offset: int, size: int) -> None:
    for word in range(-(-size // 4)):
        count, index = min(size - 4 * word, 4), offset // 4 + word
        mask, before = (1 << 8 * count) - 1, memory.arena[block.page_offset + index] & s.WORD
        memory.arena[block.page_offset + index] = before & ~mask | block.copied[0, word] & mask
        memory.flags[index] |= (1 << count) - 1 << s.STORED_SHIFT
