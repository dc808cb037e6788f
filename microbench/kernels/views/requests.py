"""Chooses the memory request to draw, and lays its lanes out over cache lines or over wavefronts."""

from collections import Counter
from dataclasses import dataclass

from pandas import Series

from microbench.core.errors import MicrobenchError
from microbench.kernels.arguments import is_whole_number
from microbench.kernels.counts import ATOMIC, LOAD, Counts
from microbench.kernels.emulator import ops
from microbench.kernels.emulator import state as s
from microbench.kernels.faults import place_of
from microbench.kernels.views import words
from microbench.kernels.views.reported import Reported

BANKS, BANK_BYTES = 32, 4
_COLUMNS = {ops.GLOBAL: "sectors", ops.SHARED: "wavefronts"}
_ADVISED_SPACES = {"uncoalesced": ops.GLOBAL, "bank conflicts": ops.SHARED}
_MAX_LISTED = 20

_Key = tuple[int, int]  # an instruction's index, and a memory space
Lanes = dict[int, int]  # the address of each active lane


@dataclass(frozen=True)
class Request:
    """The costliest request that one instruction made in the sampled blocks.

    Attributes:
        place: The instruction's source line, or else its address, in words.
        address: The instruction's address.
        opcode: Its opcode, with the modifiers.
        is_shared: Whether the request is to shared memory, and not to global memory.
        width: The bytes that each lane asks for.
        rows: The lanes in each cache line, or in each wavefront. Both hold 128 bytes.
        cost: The sectors or the wavefronts that it takes.
        ideal: The fewest that would do.
    """

    place: str
    address: int
    opcode: str
    is_shared: bool
    width: int
    rows: list[Lanes]
    cost: int
    ideal: int

    @property
    def used_bytes(self) -> int:
        return self.width * sum(len(set(row.values())) for row in self.rows)

    @property
    def moved_bytes(self) -> int:
        return self.cost * (BANKS * BANK_BYTES if self.is_shared else s.SECTOR_BYTES)


def choose(report: Reported, line: int | None, address: int | None) -> Request:
    """Return the most wasteful request of a line, of an instruction, or else of the whole kernel."""
    for name, value in (("line", line), ("address", address)):
        if value is not None and not is_whole_number(value):
            raise MicrobenchError(
                f"{name} must be a whole number, not {value!r}. Write access(12) or access(address=0x80)."
            )
    if line is not None and address is not None:
        raise MicrobenchError("Both a line and an address are given. Pass only one of them.")
    counts = report.emulation.counts
    if counts is None:
        raise MicrobenchError(f"The kernel is not explained, so it has no access to draw. {report.emulation.reason}")
    table, keys = report.instructions, list(counts.examples)
    if not keys:
        raise MicrobenchError("The sampled blocks access neither global nor shared memory. Check the arguments.")
    if address is not None:
        keys = _among(keys, table["address"] == address)
        if not keys:
            raise MicrobenchError(f"No instruction at {address:#06x} accesses memory. {_choices(report, counts, True)}")
    elif line is not None:
        on_line = (table["line"] == line).fillna(False)
        # A header may have an access on a line of the same number.
        keys = _among(keys, on_line & (table["file"] == "")) or _among(keys, on_line)
        if not keys:
            raise MicrobenchError(f"Line {line} accesses no global or shared memory. {_choices(report, counts, False)}")
    return _request(report, counts, max(keys, key=lambda key: _waste(report, key)))


def behind_advice(report: Reported) -> Request | None:
    """Return the request behind the first advice that is about a pattern of addresses."""
    counts = report.emulation.counts
    for advice in report.advice:
        if counts and advice.kind in _ADVISED_SPACES:
            keys = _among(list(counts.examples), report.instructions["address"] == advice.address)
            if chosen := [key for key in keys if key[1] == _ADVISED_SPACES[advice.kind]]:
                return _request(report, counts, chosen[0])
    return None


def _among(keys: list[_Key], chosen: Series) -> list[_Key]:
    return [key for key in keys if chosen.iloc[key[0]]]


def _waste(report: Reported, key: _Key) -> tuple[float, float]:
    """Return the wasted part of an access's cost, and then its whole cost, which ranks those that waste nothing."""
    index, space = key
    table, column = report.instructions, _COLUMNS[space]
    cost = table["cost_percent"].iloc[index]
    efficiency = table[f"ideal_{column}"].iloc[index] / max(table[column].iloc[index], 1)
    return cost * (1 - efficiency), cost


def _choices(report: Reported, counts: Counts, by_address: bool) -> str:
    rows = report.instructions.iloc[sorted({index for index, _ in counts.examples})]
    lines = [str(line) for line in sorted(rows["line"].dropna().unique())]
    addresses = [f"{address:#06x}" for address in rows["address"]]
    if not lines:
        return f"The kernel has no line information, so pass address= with one of: {_listed(addresses)}."
    listed = f"These lines have accesses: {_listed(lines)}."
    return f"{listed} Their addresses are: {_listed(addresses)}." if by_address else listed


def _listed(choices: list[str]) -> str:
    hidden = len(choices) - _MAX_LISTED
    return ", ".join(choices[:_MAX_LISTED]) + (f" and {hidden} more" if hidden > 0 else "")


def _request(report: Reported, counts: Counts, key: _Key) -> Request:
    index, space = key
    assert report.record.code
    instruction, row, example = report.record.code.instructions[index], counts.table.iloc[index], counts.examples[key]
    opcode, width = words.opcode(instruction.text), int(row["width"])
    # A misaligned access is counted at the aligned address below it.
    lanes = {lane: int(address) // width * width for lane, address in enumerate(example[: s.LANES]) if address >= 0}
    rows = _wavefronts(lanes, width, row["access"], opcode) if space == ops.SHARED else _cache_lines(lanes)
    return Request(
        words.sentence(place_of(instruction, index)),
        int(row["address"]),
        opcode,
        space == ops.SHARED,
        width,
        rows,
        int(example[s.EXAMPLE_COST]),
        int(example[s.EXAMPLE_IDEAL]),
    )


def _cache_lines(lanes: Lanes) -> list[Lanes]:
    lines: dict[int, Lanes] = {}
    for lane, address in lanes.items():
        lines.setdefault(address // s.LINE_BYTES, {})[lane] = address
    return [lines[number] for number in sorted(lines)]


def _wavefronts(lanes: Lanes, width: int, access: str, opcode: str) -> list[Lanes]:
    """Return the lanes of each wavefront, by the rules with which `traffic.count_shared` counts them."""
    phase_lanes = s.LANES // max(1, width // BANK_BYTES)
    is_plain_load = access == LOAD and not opcode.startswith("LDSM")
    if width > BANK_BYTES and is_plain_load and (_paired(lanes, 1) or _paired(lanes, 2)):
        phase_lanes *= 2
    takes_turns = access == ATOMIC and "POPC" not in opcode
    wavefronts: dict[tuple[int, int], Lanes] = {}
    turns: dict[tuple[int, int], int] = {}  # by phase and word
    served: Counter[tuple[int, int]] = Counter()  # by phase and bank
    for lane, address in lanes.items():
        phase, word = lane // phase_lanes, address // BANK_BYTES
        if takes_turns or (phase, word) not in turns:
            turns[phase, word] = served[phase, word % BANKS]
            served[phase, word % BANKS] += 1
        wavefronts.setdefault((phase, turns[phase, word]), {})[lane] = address
    return [wavefronts[key] for key in sorted(wavefronts)]


def _paired(lanes: Lanes, distance: int) -> bool:
    return all(lanes.get(lane ^ distance, address) == address for lane, address in lanes.items())
