"""Puts into words the faults that sampled blocks made, and why a block could not be emulated to its end."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from microbench.core.device import Device
from microbench.kernels import async_faults, pages
from microbench.kernels import machine as statuses
from microbench.kernels.emulator import ops
from microbench.kernels.emulator import state as s
from microbench.kernels.launch import Launch, SassLine, Shape
from microbench.kernels.machine import BlockStoppedError, Machine
from microbench.kernels.memory import SPACING
from microbench.kernels.sm90 import chip
from microbench.toolchain.elf import WORD_BYTES

OUT_OF_BOUNDS, MISALIGNED, UNWRITTEN, RACE = "out of bounds", "misaligned", "unwritten shared memory", "race"
_KINDS = {s.OUT_OF_BOUNDS: OUT_OF_BOUNDS, s.MISALIGNED: MISALIGNED, s.UNWRITTEN: UNWRITTEN}
_SPACES = {ops.GLOBAL: "global", ops.SHARED: "shared", ops.LOCAL: "local", ops.CONSTANT: "constant"}
_COPY_DESTINATIONS = {ops.ASYNC_COPY: ops.SHARED, ops.BULK_LOAD: ops.SHARED, ops.BULK_STORE: ops.GLOBAL}
_BARRIER_REMEDY = "Put __syncthreads() between them"
# As floats of any width these are huge with either sign, and so they are as integers.
_OTHER_FILLS = (0x7B, 0xFB)


@dataclass(frozen=True)
class Problem:
    """A fault that a sampled block made.

    Attributes:
        kind: "out of bounds", "misaligned", "unwritten shared memory" or "race".
        text: What happened, in a sentence.
        block: The block's index.
        thread: The thread's index in its block.
        address: The instruction's address in the kernel.
        line: Its source line, or None if the kernel has no line information.
        file: That line's file, if it is not the source that was given.

    Example:
        for problem in report.problems:
            print(problem.kind, problem.line, problem.thread)
    """

    kind: str
    text: str
    block: Shape
    thread: Shape
    address: int
    line: int | None
    file: str

    def __str__(self) -> str:
        return self.text


def place_of(line: SassLine, pc: int) -> str:
    """Name an instruction by its source line, or else by its address."""
    if line.line is None:
        return f"instruction {WORD_BYTES * pc:#06x}"
    return f"line {line.line} of {line.file}" if line.file else f"line {line.line}"


def find_problems(machine: Machine, found: dict[Shape, Any], device: Device, limit: int) -> list[Problem]:
    """Return the first fault of each kind on each line. `found` has the rows of `state.BLOCK`'s problems by block."""
    launch = machine.launch
    problems: dict[tuple[str, frozenset[str]], Problem] = {}
    unwritten_matters = None
    for position, rows in found.items():
        for row in rows:
            problem = _describe(machine, position, row)
            if problem.kind == UNWRITTEN:
                if unwritten_matters is None:
                    unwritten_matters = _depends_on_unwritten(launch, device, position, limit)
                if not unwritten_matters:
                    continue
            places = {place_of(launch.code.instructions[pc], pc) for pc in row[[s.PC, s.OTHER_PC]] if pc >= 0}
            problems.setdefault((problem.kind, frozenset(places)), problem)
    # Whether a racing read comes too early to find anything written depends only on the order of the warps.
    racing = {place for kind, where in problems if kind == RACE for place in where}
    return [problem for (kind, where), problem in problems.items() if kind != UNWRITTEN or not where <= racing]


def _depends_on_unwritten(launch: Launch, device: Device, position: Shape, limit: int) -> bool:
    """Return whether a block's output depends on what shared memory held. Compilers read more than they use."""
    outputs = []
    for fill in (0, *_OTHER_FILLS):
        machine = Machine(launch, device, fill)
        try:
            machine.run(position, limit)
        except BlockStoppedError:
            return True
        outputs.append([(page.number, page.content[page.stored].tobytes()) for page in machine.pages.stored()])
    return any(output != outputs[0] for output in outputs)


def _thread_index(launch: Launch, thread: int) -> Shape:
    z, y, x = np.unravel_index(thread, launch.block[::-1])
    return int(x), int(y), int(z)


def _index_text(index: Shape, shape: Shape) -> str:
    dimensions = max((axis + 1 for axis in range(3) if shape[axis] > 1), default=1)
    return str(index[0]) if dimensions == 1 else str(index[:dimensions])


def _who(launch: Launch, position: Shape, thread: int) -> str:
    index = _index_text(_thread_index(launch, thread), launch.block)
    return f"thread {index} of block {_index_text(position, launch.grid)}"


def _describe(machine: Machine, position: Shape, row: Any) -> Problem:
    launch = machine.launch
    kind, pc, thread, space, address, other_pc, other_thread = map(int, row)
    line, record = launch.code.instructions[pc], machine.program.records[pc]
    writes = record["op"] in (ops.STORE, ops.STORE_MATRIX) or _COPY_DESTINATIONS.get(record["op"]) == space
    verb = "updates" if record["op"] == ops.ATOMIC else "writes" if writes else "reads"
    start = f"On {place_of(line, pc)}, {_who(launch, position, thread)} {verb}"
    size = f"{record['width']} byte{'s' if record['width'] > 1 else ''}" if record["op"] != ops.WGMMA else "an operand"
    shared_byte = f"byte {address - chip.RESERVED_SHARED_BYTES} of shared memory"
    if kind == s.OUT_OF_BOUNDS:
        text = f"{start} {size} out of bounds, {_outside(launch, space, address)}."
    elif kind == s.MISALIGNED:
        text = f"{start} {size} of {_SPACES[space]} memory at a misaligned address: {address % record['width']} past a "
        text += f"multiple of {record['width']}."
    elif kind == s.UNWRITTEN:
        text = f"{start} {shared_byte}, which is unwritten, and the block's output depends on it. Initialise it first."
    else:
        other = _index_text(_thread_index(launch, other_thread), launch.block)
        other_verb = "reads" if kind == s.WRITE_AFTER_READ else "writes"
        remedy = async_faults.RACE_REMEDIES.get(machine.program.records["op"][other_pc], _BARRIER_REMEDY)
        text = f"{start} {shared_byte}, which thread {other} {other_verb} on "
        text += f"{place_of(launch.code.instructions[other_pc], other_pc)}, with no barrier between: a race. {remedy}."
    index = _thread_index(launch, thread)
    return Problem(_KINDS.get(kind, RACE), text, position, index, WORD_BYTES * pc, line.line, line.file)


def _outside(launch: Launch, space: int, address: int) -> str:
    if space == ops.SHARED:
        offset = (address + 2**23) % 2**24 - 2**23 - chip.RESERVED_SHARED_BYTES
        remedy = "" if launch.shared_bytes else ". For dynamic shared memory, give its size at the launch"
        return f"at byte {offset} of the block's {launch.shared_bytes} bytes of shared memory{remedy}"
    if space != ops.GLOBAL:
        return f"outside its {_SPACES[space]} memory"
    region = launch.memory.nearest(address)
    if region is None or abs(address - region.start) >= SPACING // 2:
        return f"at the address {address % 2**64:#x}, which is in no array"
    name = region.name or _argument_pointing_into(launch, region.start, region.end)
    return f"at byte {address - region.start} of {name}, which has {region.end - region.start} bytes"


def _argument_pointing_into(launch: Launch, start: int, end: int) -> str:
    words = np.frombuffer(launch.parameters, np.uint64, len(launch.parameters) // 8)
    inside = np.flatnonzero((start <= words) & (words < end))
    return f"the array whose pointer is at byte {8 * inside[0]} of the parameters" if len(inside) else "an array"


def stop_reason(machine: Machine, stopped: BlockStoppedError) -> str:
    """Say why a block stopped, and what to do about it."""
    launch, status, pc = machine.launch, stopped.status, stopped.pc
    place = place_of(launch.code.instructions[pc], pc)
    who = _who(launch, stopped.position, stopped.thread)
    if status == s.UNKNOWN_INSTRUCTION:
        return f"It runs {machine.program.unknown[pc]} on {place}, which is not emulated."
    if status == s.SPLIT_COLLECTIVE:
        return f"On {place}, lanes in different branches join in one warp-wide instruction, which is not emulated."
    if status == s.TRAPPED and stopped.address == s.OTHER_SYSTEM_CALL:
        return f"On {place} it calls a function of the driver, such as malloc or a launch, which is not emulated."
    if status == s.TRAPPED:
        what = "fails an assertion" if stopped.address == s.ASSERTION_FAILED else "traps"
        return f"On {place}, {who} {what}. Check the arguments."
    if predicate := async_faults.stop_reason(int(machine.program.records["op"][pc]), stopped):
        return f"On {place}, {who} {predicate}"
    if status == s.DEADLOCK:
        return f"On {place}, {who} waits at a barrier that the others never reach. Every thread must take part in it."
    if status == s.LOST:
        return f"On {place}, {who} jumps out of the kernel. Check its function pointers and its stack."
    if status == s.UNKNOWN_DATA:
        return f"On {place}, {who} reads memory that the capture does not hold. Capture the kernel again."
    if status == statuses.TOO_MUCH_MEMORY:
        return f"Its sampled blocks touch more than {pages.MAX_BYTES >> 20} MiB. Explain it on a smaller input."
    if status == statuses.SPINNING:
        if machine.polls_global_memory(pc):
            return (
                f"On {place}, {who} is in an endless loop, or waits for another block to change global memory. Blocks "
                "are emulated one at a time. If each waits only for earlier ones, pass all_blocks=True."
            )
        return f"On {place}, {who} is in an endless loop. Check the loop's condition, and the arguments."
    records = machine.program.records
    draws = (records["op"] == ops.ATOMIC) & (records["space"] != ops.SHARED) & (records["result"] != s.DISCARD)
    if (stopped.executed[draws] > 1).any():
        return (
            f"On {place}, {who} is still in a loop after {stopped.instructions:,} warp instructions. If blocks draw "
            "their work from an atomic counter, the first to be emulated does it all. Use a smaller input, or raise "
            "`limit`."
        )
    return (
        f"On {place}, {who} is still in a loop after {stopped.instructions:,} warp instructions, so the loop may be "
        "endless. Check its condition and the arguments. If it is only long, use a smaller input, or raise `limit`."
    )
