"""How many of a launch's blocks fit on an SM, what limits that, and how the grid falls into waves."""

from dataclasses import dataclass

from microbench.core.device import Device
from microbench.kernels.emulator.state import LANES
from microbench.kernels.launch import Launch
from microbench.kernels.sm90 import chip


@dataclass(frozen=True)
class Occupancy:
    limits: dict[str, int]  # the blocks per SM that each resource allows
    threads_per_block: int
    warps_per_block: int
    shared_bytes_per_block: int  # as allocated, with the system's part
    blocks: int
    sm_count: int
    assumed_blocks_per_sm: int | None = None  # in a what-if, whatever the limits

    @property
    def blocks_per_sm(self) -> int:
        return self.assumed_blocks_per_sm or min(self.limits.values())

    @property
    def most_blocks_per_sm(self) -> int:
        """The blocks that would fit if they needed no registers and no shared memory."""
        return min(self.limits["threads"], self.limits["blocks"])

    @property
    def limiter(self) -> str:
        return min(self.limits, key=self.limits.__getitem__)

    @property
    def warps_per_sm(self) -> int:
        return self.blocks_per_sm * self.warps_per_block

    @property
    def wave(self) -> int:
        """The blocks that the whole GPU holds at once."""
        return self.blocks_per_sm * self.sm_count

    @property
    def resident_blocks(self) -> int:
        """The most blocks that this grid puts on an SM at once."""
        return min(self.blocks_per_sm, self.blocks_of_busiest_sm)

    @property
    def blocks_of_busiest_sm(self) -> int:
        return -(-self.blocks // self.sm_count)

    @property
    def l1_bytes(self) -> int:
        """What is left for L1 beside the smallest carveout that holds all the blocks that fit."""
        needed = min(self.limits.values()) * self.shared_bytes_per_block
        return chip.L1_AND_SHARED_BYTES - next(size for size in chip.SHARED_CARVEOUTS if size >= needed)


def occupancy_of(launch: Launch, device: Device) -> Occupancy:
    warps = launch.warps_per_block
    registers_per_warp = _rounded_up(max(1, launch.code.registers) * LANES, chip.REGISTER_UNIT)
    shared = _rounded_up(launch.shared_bytes + chip.RESERVED_SHARED_BYTES, chip.SHARED_UNIT)
    limits = {
        "threads": chip.MAX_WARPS_PER_SM // warps,
        "blocks": chip.MAX_BLOCKS_PER_SM,
        "registers": chip.REGISTERS_PER_SCHEDULER // registers_per_warp * chip.SCHEDULERS // warps,
        "shared memory": device.shared_bytes_per_sm // shared,
    }
    return Occupancy(limits, launch.threads_per_block, warps, shared, launch.blocks, device.sm_count)


def launch_fault(launch: Launch, device: Device) -> str:
    """Say why the GPU would refuse a launch, and what to change. Return "" if it would not."""
    for name, shape, most in (("grid", launch.grid, chip.MAX_GRID), ("block", launch.block, chip.MAX_BLOCK)):
        if not all(1 <= size <= limit for size, limit in zip(shape, most, strict=True)):
            return f"The {name} {shape} is impossible. Keep its sizes between 1 and {most}."
    threads, code = launch.threads_per_block, launch.code
    if threads > chip.MAX_THREADS_PER_BLOCK:
        return f"The block {launch.block} has {threads} threads. Use at most {chip.MAX_THREADS_PER_BLOCK}."
    most_shared = device.shared_bytes_per_sm - chip.RESERVED_SHARED_BYTES
    if min(launch.dynamic_shared_bytes, code.static_shared_bytes) < 0 or launch.shared_bytes > most_shared:
        return f"A block cannot have {launch.shared_bytes} bytes of shared memory. Use at most {most_shared}."
    if not 0 <= code.stack_bytes <= chip.MAX_STACK_BYTES:
        return f"A thread cannot have {code.stack_bytes} bytes of local memory. Use at most {chip.MAX_STACK_BYTES}."
    if not occupancy_of(launch, device).limits["registers"]:
        return (
            f"{threads} threads of {code.registers} registers do not fit on an SM. "
            f"Use a smaller block, or compile the kernel with __launch_bounds__({threads})."
        )
    return ""


def _rounded_up(value: int, unit: int) -> int:
    return -(-value // unit) * unit
