"""Shared memory as wgmma and TMA access it: in chunks of 16 bytes, which a swizzle permutes within rows of 128."""

from microbench.kernels.emulator import ops, problems
from microbench.kernels.emulator import state as s
from microbench.kernels.emulator.native import Record, inlined, internal, lowest_bit

CHUNK_BYTES, CHUNK_WORDS = 16, 4
WAVEFRONT_BYTES = 128


@inlined
def swizzled(address: int, span: int) -> int:
    """Return where a chunk lies under a swizzle of `span` bytes. A span of one chunk moves nothing."""
    return address ^ (address >> 3 & span - CHUNK_BYTES)


@internal
def access_chunk(
    warp: Record, block: Record, memory: s.Memory, address: int, writes: bool, agent: int, time: int
) -> None:
    """Move a chunk between shared memory and `block.copied[0]`, and check it. One out of bounds reads as zeros."""
    words, lane = block.copied[0], lowest_bit(warp.active)
    pc, thread = warp.last_pc, s.LANES * warp.index + lane
    block.address[lane] = address
    if not block.shared_start <= address <= block.shared_end - CHUNK_BYTES:
        problems.report(block, s.OUT_OF_BOUNDS, pc, thread, ops.SHARED, -1, -1)
        for word in range(CHUNK_WORDS):
            words[word] = 0
        return
    first, changes = block.shared_offset + address // 4, False
    for word in range(CHUNK_WORDS):
        if writes:
            changes |= memory.arena[first + word] != words[word]
            memory.arena[first + word] = words[word]
        else:
            words[word] = memory.arena[first + word]
    access = problems.ASYNC_WRITE if writes else problems.PLAIN_READ
    for cell in range(address >> block.granule_shift, (address + CHUNK_BYTES) >> block.granule_shift):
        problems.check_shared(memory.shadow[cell], warp, block, pc, thread, access, changes, agent, time)
