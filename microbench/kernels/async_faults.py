"""Puts into words why a block stopped at a wgmma, mbarrier or TMA instruction, and how to mend a race with one."""

from typing import Any

from microbench.kernels.emulator import ops
from microbench.kernels.emulator import state as s
from microbench.kernels.machine import BlockStoppedError
from microbench.kernels.sm90 import chip, tensor_maps

# By the earlier of the two accesses.
RACE_REMEDIES = {
    ops.ASYNC_COPY: "Wait for the copy's group, and then for a barrier",
    ops.BULK_LOAD: "Wait for the copy's mbarrier, and check that expect_tx covers all the bytes of its phase",
    ops.BULK_STORE: "Commit the copy, wait for its bulk group, and then for a barrier",
    ops.WGMMA: "Commit the wgmma, wait for its group, and then for a barrier",
}
# Each completes a sentence that starts with a thread. `value` is the operand at fault, and `byte` the same in shared
# memory.
_REFUSALS = {
    s.OTHER_BLOCK: "addresses another block's shared memory. Thread block clusters are not emulated.",
    s.NO_MBARRIER: "uses an mbarrier at byte {byte} of shared memory that is not initialised. Run mbarrier.init, and "
    "then __syncthreads().",
    s.TOO_MANY_MBARRIERS: f"initialises more than {s.MAX_MBARRIERS} mbarriers, which is not emulated.",
    s.MBARRIER_ADDRESS: "initialises an mbarrier at byte {byte} of shared memory. Align it to 8 bytes, and keep it "
    "within the block's shared memory.",
    s.MBARRIER_STATE: "gives an mbarrier the state {value:#x}, which is not emulated. Check its count.",
    s.OVER_ARRIVAL: "arrives at the mbarrier at byte {byte} of shared memory, whose phase expects no more arrivals. "
    "Check the count of mbarrier.init, and the bytes of expect_tx.",
    s.MATRIX_DESCRIPTOR: "gives wgmma the descriptor {value:#018x}, which has a base offset or a reserved bit. That is "
    "not emulated.",
    s.PARTIAL_WARP: "runs an instruction for a whole warp without some of its lanes, which is not emulated.",
    s.BULK_ALIGNMENT: "starts a bulk copy at a misaligned address. Align both addresses to 16 bytes, and a tensor's "
    "box in shared memory to 128.",
    s.TENSOR_RANK: "gives {value} coordinates for a tensor map of another rank. Check which map it passes.",
    s.UNALIGNED_BOX: "copies a box that does not start at a multiple of 16 bytes in its row, which is not emulated.",
    s.NEGATIVE_BOX: "stores a box at a negative coordinate, which only a load may do.",
}
_DEADLOCKS = {
    ops.WGMMA_WAIT: "waits for warps that never come. All four warps of a warpgroup must run each wgmma instruction.",
    ops.SET_REGISTERS: "waits in setmaxnreg for registers that no warp releases. Keep the warps' total within what the "
    "block is launched with.",
}


def stop_reason(op: int, stopped: BlockStoppedError) -> str:
    """Say what the thread that stopped a block did, and what to do about it. Return "" for other kinds of stop."""
    block, value = stopped.block, stopped.address
    if stopped.status == s.REFUSED:
        return _REFUSALS[block["refusal"]].format(value=value % 2**64, byte=value - chip.RESERVED_SHARED_BYTES)
    if stopped.status == s.NEEDS_TENSOR_MAP:
        try:
            tensor_maps.wanted_by(block)
        except tensor_maps.UnknownTensorMapError as error:
            return f"uses a tensor map with {error}, which is not emulated."
    if stopped.status != s.DEADLOCK:
        return ""
    return _endless_phase(block, value) if op == ops.MBARRIER_WAIT else _DEADLOCKS.get(op, "")


def _endless_phase(block: Any, index: int) -> str:
    byte = block["mbarrier_address"][index] - chip.RESERVED_SHARED_BYTES
    missing_bytes, pending = block["mbarrier_bytes"][index], block["mbarrier_pending"][index]
    text = f"waits for a phase of the mbarrier at byte {byte} of shared memory that never completes: "
    if missing_bytes:
        difference = f"{abs(missing_bytes)} bytes {'fewer' if missing_bytes > 0 else 'more'}"
        return f"{text}copies bring {difference} than it expects. Give expect_tx the bytes of all the phase's copies."
    return (
        f"{text}it lacks {pending} of its {block['mbarrier_expected'][index]} arrivals. Check the count of "
        "mbarrier.init, and the parity that is waited for."
    )
