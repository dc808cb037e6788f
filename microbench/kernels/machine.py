"""Runs one block of a launch at a time on the emulator, and returns what it did."""

import struct
import sys
import zlib
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from microbench.core.device import Device
from microbench.kernels import program
from microbench.kernels.emulator import ops
from microbench.kernels.emulator import state as s
from microbench.kernels.emulator.interpreter import advance
from microbench.kernels.emulator.native import is_cached
from microbench.kernels.launch import Launch, Shape
from microbench.kernels.memory import FIRST_VARIABLE, SPACING, Region
from microbench.kernels.occupancy import occupancy_of
from microbench.kernels.pages import Pages
from microbench.kernels.sm90 import chip, tensor_maps

# Statuses that only this module sets.
TOO_LONG, SPINNING, TOO_MUCH_MEMORY = range(100, 103)
_WORK_PER_PAGE, _WORK_PER_BLOCK = 400, 5000  # what Python does around the compiled loop
_SLICE = 200_000  # the work between two looks at a long block
_SPINNING_SLICES = 12
_BLOCK_TRACE_WORDS, _ALL_TRACE_WORDS = 2**22, 2**25
_CALL_STACK_BYTES = 2048  # beyond what the cubin asks for, in case the kernel is recursive
_PARAMETERS_AT, _CONSTANTS_AT = FIRST_VARIABLE, FIRST_VARIABLE + SPACING // 256


@dataclass(frozen=True)
class Footprint:
    """The lines of global memory that a block touched. The masks have a bit for each sector."""

    index: NDArray[np.int32]  # in the arena, which is how a trace names a line
    address: NDArray[np.int64]
    loaded: NDArray[np.uint8]  # before the block had written them
    stored: NDArray[np.uint8]
    updated: NDArray[np.uint8]  # by atomics
    load_pc: NDArray[np.int32]  # the first instruction to read the line, or -1
    store_pc: NDArray[np.int32]


@dataclass(frozen=True)
class Trace:
    """What a block's warps executed, in the words of `emulator.tracing`."""

    words: NDArray[np.uint32]
    ends: NDArray[np.int64]  # of each warp's words
    is_cut: bool  # whether the block went on beyond them


@dataclass(frozen=True)
class BlockRun:
    position: Shape
    executed: NDArray[np.intp]  # the instructions that ran
    counts: NDArray[np.int64]  # a row for each of those
    footprint: Footprint
    problems: NDArray[np.int64]
    work: int
    read_clock: bool
    trace: Trace | None  # None once the earlier blocks' traces have taken their share of memory


class BlockStoppedError(Exception):
    """A block could not be run to its end. `status` says why."""

    def __init__(self, status: int, position: Shape, pc: int, thread: int, block: Any, counts: Any) -> None:
        self.status, self.position, self.pc, self.thread = status, position, pc, thread
        self.instructions = int(counts[:, s.EXECUTED].sum())
        self.executed = counts[:, s.EXECUTED].copy()
        self.address = int(block["address"][0])
        self.problems = block["problems"][: block["problem_count"]].copy()
        self.block = block.copy()


class Machine:
    """Emulates blocks of one launch. Each block sees what the earlier ones stored.

    `fill` is the byte that shared memory holds before a block writes to it.
    """

    def __init__(self, launch: Launch, device: Device, fill: int = 0) -> None:
        self.launch = launch
        self.occupancy = occupancy_of(launch, device)
        driver_constants = _driver_constants(launch, device)
        known = {offset + at for offset, value in driver_constants.items() for at in range(0, len(value), 4)}
        bank0 = bytearray(chip.PARAMETERS) + launch.parameters
        for offset, value in driver_constants.items():
            bank0[offset : offset + len(value)] = value
        banks = {**launch.constants, 0: bytes(bank0)}
        self.program = program.decode(launch.code.instructions, banks, known)
        self.examples = np.zeros((self.program.example_rows + 2, s.LANES + 2), np.int64)
        self._fill = fill
        self._blocks = np.zeros(1, s.BLOCK)
        self._block = self._blocks[0]
        self._warps = np.zeros(launch.warps_per_block, s.WARP)
        self._counts = np.zeros((len(self.program.records), len(s.COUNTERS)), np.int64)
        self._trace, self._traced_words = np.zeros(_BLOCK_TRACE_WORDS, np.uint32), 0
        self._trace_starts = _BLOCK_TRACE_WORDS // len(self._warps) * np.arange(len(self._warps))
        self._lay_out(banks, device)
        # A kernel may also reach its parameters and its constants through generic pointers.
        launch.memory.add(Region.holding(_PARAMETERS_AT, launch.parameters, "the parameters"))
        constants = launch.constants.get(chip.USER_CONSTANT_BANK, b"")
        launch.memory.add(Region.holding(_CONSTANTS_AT, constants, "constant memory"))

    def _lay_out(self, banks: dict[int, bytes], device: Device) -> None:
        launch, block, occupancy = self.launch, self._block, self.occupancy
        offset = 0

        def allot(size: int) -> int:
            nonlocal offset
            start = offset
            offset += -(-size // s.LINE_BYTES) * s.LINE_BYTES // 4
            return start

        for number, content in banks.items():
            # The compiler widens loads of the last parameter, or the last constant, up to 16 bytes.
            block["bank_offset"][number], block["bank_bytes"][number] = allot(len(content) + 16), len(content) + 16
        block["shared_start"] = chip.RESERVED_SHARED_BYTES
        block["shared_end"] = chip.RESERVED_SHARED_BYTES + launch.shared_bytes
        block["shared_offset"] = allot(block["shared_end"] + 16)
        calls = any("RET." in line.text for line in launch.code.instructions)
        block["stack_bytes"] = -(-launch.code.stack_bytes // 16) * 16 + (_CALL_STACK_BYTES if calls else 0)
        block["stack_top"] = chip.STACK_TOP
        block["local_offset"] = allot(block["stack_bytes"] * s.LANES * launch.warps_per_block)
        block["page_offset"] = offset
        block["warp_count"], block["shape"] = launch.warps_per_block, launch.block
        registers = -(-launch.code.registers // chip.REGISTERS_PER_THREAD_UNIT) * chip.REGISTERS_PER_THREAD_UNIT
        block["register_pool"] = registers * launch.warps_per_block
        block["granule_shift"] = self.program.shared_granule.bit_length() - 1
        block["l1_sectors"] = occupancy.l1_bytes // occupancy.resident_blocks // s.SECTOR_BYTES
        block["l2_sectors"] = device.l2_bytes // 2 // min(occupancy.wave, launch.blocks) // s.SECTOR_BYTES
        block["stacks_exceed_l2"] = (
            launch.code.stack_bytes * launch.threads_per_block > block["l2_sectors"] * s.SECTOR_BYTES
        )
        self._shadow = np.zeros((block["shared_end"] + 16 >> block["granule_shift"]) + 1, s.SHADOW)
        self.pages = Pages(launch.memory, offset)
        for number, content in banks.items():
            start = 4 * block["bank_offset"][number]
            self.pages.arena.view(np.uint8)[start : start + len(content)] = np.frombuffer(content, np.uint8)

    def run(self, position: Shape, limit: int) -> BlockRun:
        """Run a block to its end, or raise `BlockStoppedError`. `limit` bounds its work."""
        self._start(position)
        block, pages = self._block, self.pages
        seen_states: set[int] = set()
        idle_slices, until = 0, _SLICE
        while True:
            tables = pages.arena, pages.flags, pages.table, pages.lines, pages.touched
            memory = s.Memory(*tables, self._shadow, self._counts, self.examples, self._trace)
            _advance(self.program.records, self._warps, self._blocks, memory, until)
            status = int(block["status"])
            if status == s.FINISHED:
                return self._result(position)
            if status == s.NEEDS_PAGES and not pages.is_full:
                for number in set(block["missing"][: block["missing_count"]].tolist()):
                    pages.fetch(number)
                    block["work"] += _WORK_PER_PAGE
                block["status"], block["missing_count"] = s.RUNNING, 0
                continue
            if status == s.NEEDS_TENSOR_MAP and tensor_maps.keep_decoded(block):
                block["status"] = s.RUNNING
                continue
            if status == s.RUNNING:
                states = self._warp_states()
                idle_slices = idle_slices + 1 if states <= seen_states else 0
                seen_states |= states
                until = int(block["work"]) + _SLICE
                spinning = idle_slices == _SPINNING_SLICES or not self._can_finish()
                if not spinning and block["work"] < limit:
                    continue
                status = SPINNING if spinning else TOO_LONG
            if status in (s.NEEDS_PAGES, SPINNING, TOO_LONG):
                running = self._warps[(self._warps["live"] != 0) & (self._warps["barrier"] == s.NO_BARRIER)]
                warp = (running if len(running) else self._warps)[0]
                lanes = int(warp["active"] or warp["live"])
                thread = s.LANES * int(warp["index"]) + max(0, (lanes & -lanes).bit_length() - 1)
                status = TOO_MUCH_MEMORY if status == s.NEEDS_PAGES else status
                raise BlockStoppedError(status, position, int(warp["last_pc"]), thread, block, self._counts)
            pc, thread = int(block["stopped_pc"]), int(block["stopped_thread"])
            raise BlockStoppedError(status, position, pc, thread, block, self._counts)

    def polls_global_memory(self, pc: int) -> bool:
        """Return whether the last block's loop around an instruction reads global memory, and has a way out."""
        records = self.program.records
        taken = (records["op"] == ops.BRANCH) & (self._counts[:, s.EXECUTED] > 0)
        around = np.flatnonzero(taken & (records["target"] <= pc) & (np.arange(len(records)) >= pc))
        loop = records[records["target"][around].min(initial=pc) : around.max(initial=pc)]
        reads = np.isin(loop["op"], (ops.LOAD, ops.ATOMIC)) & np.isin(loop["space"], (ops.GLOBAL, ops.GENERIC))
        return bool(reads.any() and self.program.reaches_exit[pc])

    def _start(self, position: Shape) -> None:
        block, warps = self._block, self._warps
        for name in ("work", "status", "problem_count", "missing_count", "touched_count", "next_warp", "read_clock"):
            block[name] = 0
        for name in ("l1_clock", "l2_clock", "arrived", "votes", "voters", "barrier_clock"):
            block[name] = 0
        for name in ("mbarrier_count", "wgmma_groups", "group_arrivals", "group_clock", "trace_is_cut"):
            block[name] = 0
        block["warp_registers"] = block["register_pool"] // len(warps)
        block["serial"] += 1
        block["position"], block["live_warps"] = position, (1 << len(warps)) - 1
        for array in (warps, self._shadow, self._counts):
            array.view(np.uint8).fill(0)
        threads = np.minimum(self.launch.threads_per_block - s.LANES * np.arange(len(warps)), s.LANES)
        warps["index"], warps["barrier"] = np.arange(len(warps)), s.NO_BARRIER
        warps["live"] = warps["active"] = (1 << threads) - 1
        warps["trace_at"], warps["trace_end"] = self._trace_starts, self._trace_starts + len(self._trace) // len(warps)
        warps["predicates"][:, s.TRUE] = s.ALL_LANES
        self.pages.arena[block["shared_offset"] : block["local_offset"]].view(np.uint8).fill(self._fill)

    def _can_finish(self) -> bool:
        running = self._warps[self._warps["active"] != 0]
        return bool(self.program.reaches_exit[running["pc"].clip(0, len(self.program.records) - 1)].all())

    def _warp_states(self) -> set[int]:
        """Hash each warp's registers and place. A warp whose hashes keep recurring makes no progress."""
        used = self.launch.code.registers
        return {
            hash((int(warp["index"]), int(warp["pc"]), int(warp["active"])))
            ^ zlib.crc32(warp["registers"][:used], zlib.crc32(warp["registers"][s.FIRST_UNIFORM : s.DISCARD]))
            for warp in self._warps
            if warp["live"] and warp["barrier"] == s.NO_BARRIER
        }

    def _result(self, position: Shape) -> BlockRun:
        block, pages = self._block, self.pages
        touched = pages.touched[: block["touched_count"]]
        touched = touched[touched >= 4 * pages.offset // s.LINE_BYTES]  # the others are local memory
        lines = pages.lines[touched]
        fields = (lines[name].copy() for name in ("loaded", "stored", "updated", "load_pc", "store_pc"))
        executed = np.flatnonzero(self._counts[:, s.EXECUTED])
        return BlockRun(
            position,
            executed,
            self._counts[executed],
            Footprint(touched, pages.address_of_lines(touched), *fields),
            block["problems"][: block["problem_count"]].copy(),
            int(block["work"]) + _WORK_PER_BLOCK,
            bool(block["read_clock"]),
            self._kept_trace(),
        )

    def _kept_trace(self) -> Trace | None:
        if self._traced_words > _ALL_TRACE_WORDS:
            return None
        parts = [self._trace[start:end] for start, end in zip(self._trace_starts, self._warps["trace_at"], strict=True)]
        self._traced_words += sum(map(len, parts))
        return Trace(np.concatenate(parts), np.cumsum(list(map(len, parts))), bool(self._block["trace_is_cut"]))


def _advance(*arguments: Any) -> None:
    if not advance.signatures and not is_cached(advance):  # type: ignore[attr-defined]
        print("Compiling the emulator. This takes about a minute, and happens once.", file=sys.stderr, flush=True)
    advance(*arguments)


def _driver_constants(launch: Launch, device: Device) -> dict[int, bytes]:
    return {
        chip.BLOCK_SHAPE: struct.pack("<3I", *launch.block),
        chip.GRID_SHAPE: struct.pack("<3I", *launch.grid),
        chip.SHARED_WINDOW: struct.pack("<2I", 0, s.SHARED_WINDOW),
        chip.LOCAL_WINDOW: struct.pack("<2I", 0, s.LOCAL_WINDOW),
        chip.STACK_POINTER: struct.pack("<I", chip.STACK_TOP),
        chip.DYNAMIC_SHARED_BYTES: struct.pack("<I", launch.dynamic_shared_bytes),
        chip.CONSTANTS_ADDRESS: struct.pack("<Q", _CONSTANTS_AT),
        chip.SM_COUNT: struct.pack("<I", device.sm_count),
        chip.PARAMETERS_ADDRESS: struct.pack("<Q", _PARAMETERS_AT),
        chip.BANK_ADDRESS: struct.pack("<Q", _PARAMETERS_AT - chip.PARAMETERS),
        chip.MEMORY_DESCRIPTOR: bytes(8),  # a cache policy, which changes no value
    }
