"""What do `ldmatrix` and `stmatrix` cost, compared with plain shared-memory loads and stores of the same width?

One block moves 8 by 8 matrices of 16-bit values, or the same number of plain words, without bank conflicts. Each load's
address is the first word that the previous load returned. One warp with one such chain gives the latency. Four chains
per warp, over an increasing number of warps, give the throughput. The host checks that every value ends up where the
instruction's layout puts it.

A store returns nothing to wait for, so it has a throughput but no latency. `stmatrix` needs sm_90.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from pandas import DataFrame

from microbench import (
    Axes,
    Cuda,
    Device,
    Finding,
    Gpu,
    MicrobenchError,
    Module,
    Plot,
    Point,
    Probe,
    Sample,
    Sampling,
    arch_at_least,
    best,
    ceilings,
    check,
    plots,
    select,
    timed,
    typical,
)

SLOTS, SLOT_BYTES = 37, 512  # SLOTS is prime, so the slot at which a chase ends proves its length
MOVES_PER_ITERATION, ITERATIONS = 32, 128
WARPS = (1, 2, 4, 8, 16, 32)
RATE = "rate_bytes_per_cycle_per_sm"


@dataclass(frozen=True)
class Move:
    """One instruction that moves data between shared memory and registers."""

    stores: bool
    matrices: bool
    words: int  # per lane
    transposed: bool = False

    @property
    def opcode(self) -> str:
        direction = "st" if self.stores else "ld"
        return f"{direction}matrix" if self.matrices else f"{direction}.shared"

    @property
    def name(self) -> str:
        if self.matrices:
            return f"{self.opcode}.x{self.words}{'.trans' if self.transposed else ''}"
        return f"{self.opcode}.b{32 * self.words}"

    @property
    def finding_stem(self) -> str:
        return f"tensor.{self.name.replace('.', '_')}"

    @property
    def ptx(self) -> str:
        if self.matrices:
            return self.name.replace(".x", ".sync.aligned.m8n8.x") + ".shared.b16"
        vector = f".v{self.words}" if self.words > 1 else ""
        return f"{self.opcode.replace('.', '.volatile.')}{vector}.u32"

    @property
    def sass(self) -> str:
        mnemonic = "STS" if self.stores else "LDS"
        if self.matrices:
            mnemonic += "M.16.MT88" if self.transposed else "M.16.M88"
        width = self.words if self.matrices else 32 * self.words
        return f"{mnemonic}.{width}" if self.words > 1 else mnemonic

    @property
    def addresses(self) -> NDArray[np.uint32]:
        """Each lane's byte offset within a slot, which addresses either a matrix row or the lane's own words."""
        return np.arange(32, dtype=np.uint32) * (16 if self.matrices else 4 * self.words)

    @property
    def halves(self) -> NDArray[np.int64]:
        """The position within a slot of each 16-bit value in the registers, indexed by lane, word and half."""
        lane, word, half = np.ogrid[:32, : self.words, :2]
        row, column = lane // 4, lane % 4 * 2 + half
        if self.matrices:
            return np.asarray(64 * word + (8 * column + row if self.transposed else 8 * row + column))
        return np.asarray(2 * (lane * self.words + word) + half)


MOVES = {
    move.name: move
    for stores in (False, True)
    for move in (
        *(Move(stores, True, words) for words in (1, 2, 4)),
        Move(stores, True, 4, transposed=True),
        *(Move(stores, False, words) for words in (1, 2, 4)),
    )
}


def axes(device: Device) -> Axes:
    loads = [name for name, move in MOVES.items() if not move.stores]
    stores = [name for name, move in MOVES.items() if move.stores and (device.arch >= 90 or not move.matrices)]
    return [
        {"instruction": loads, "chains": [1], "warps": [1]},
        {"instruction": [*loads, *stores], "chains": [4], "warps": WARPS},
    ]


def kernel(point: Point) -> str:
    if point.chains not in (1, 4) or point.warps > 32:
        raise MicrobenchError("chains must be 1 or 4, and warps must be at most 32.")
    if MOVES[point.instruction].stores:
        return "store"
    return "one_chain" if point.chains == 1 else "four_chains"


def build(point: Point) -> Cuda:
    move = MOVES[point.instruction]
    registers = ",".join(f"%{index}" for index in range(move.words))
    vector = f"{{{registers}}}" if move.matrices or move.words > 1 else registers
    code = Cuda(
        PTX=f'"{move.ptx}"',
        VECTOR=f'"{vector}"',
        STORES=move.stores,
        SLOTS=SLOTS,
        ITERATIONS=ITERATIONS,
        MOVES_PER_ITERATION=MOVES_PER_ITERATION,
    )
    return code.expect(**{kernel(point): timed({move.sass: MOVES_PER_ITERATION}, others=20)})


def measure(gpu: Gpu, code: Module, point: Point) -> Iterator[Sample]:
    move = MOVES[point.instruction]
    threads = 32 * point.warps
    span = gpu.spans(1)
    if move.stores:
        data = gpu.rng.integers(2**31, size=(32, 4), dtype=np.uint32)
        starts = move.addresses
        expected = np.zeros((MOVES_PER_ITERATION, SLOT_BYTES // 4), np.uint32)
        last = data[:, : move.words] + np.uint32(ITERATIONS) * (np.arange(move.words) == 0)
        expected.view(np.uint16)[:, move.halves] = last.view(np.uint16).reshape(32, -1, 2)
    else:
        loaded = gpu.rng.integers(2**32, size=(SLOTS, 32, move.words), dtype=np.uint32)
        loaded[..., 0] = (np.arange(SLOTS)[:, None] + 1) % SLOTS * SLOT_BYTES + move.addresses
        data = np.zeros((SLOTS, SLOT_BYTES // 4), np.uint32)
        data.view(np.uint16)[:, move.halves] = loaded.view(np.uint16).reshape(SLOTS, 32, -1, 2)
        chains = np.arange(point.chains, dtype=np.uint32)
        starts = chains[:, None] * SLOT_BYTES + move.addresses
        expected = np.zeros((point.chains, point.warps, 32, 4), np.uint32)
        expected[..., : move.words] = loaded[
            (chains + MOVES_PER_ITERATION * ITERATIONS // point.chains - 1) % SLOTS, None
        ]
    output = gpu.empty(expected.shape, np.uint32)
    launch = code.bind(kernel(point), 1, threads, gpu.upload(data), gpu.upload(starts), output, span)
    while True:
        gpu.poison(output)
        launch()
        cycles = gpu.read_spans(span).cycles[0]
        check(np.array_equal(output.get(), expected), "the words moved are not where the layout puts them")
        moves = MOVES_PER_ITERATION * ITERATIONS
        yield {RATE: moves * threads * 4 * move.words / cycles, "step_cycles": cycles / moves}


def move_findings(samples: DataFrame, move: Move) -> Iterator[Finding]:
    where = {"instruction": move.name}
    rows = select(samples, where)
    if not move.stores:
        yield typical(
            f"{move.finding_stem}_latency_cycles",
            rows,
            "step_cycles",
            where={**where, "chains": 1, "warps": 1},
            title=f"{move.name}, latency",
            method="one warp's dependent chain",
        )
    yield best(
        f"{move.finding_stem}_bytes_per_cycle_per_sm",
        rows,
        RATE,
        where=where,
        title=f"{move.name}, best rate",
        method=f"bytes {'stored' if move.stores else 'loaded'}; one SM",
    )


def analyze(samples: DataFrame, device: Device) -> list[Finding]:
    return [finding for move in MOVES.values() for finding in move_findings(samples, move)]


def tabulate(samples: DataFrame, findings: Mapping[str, Finding]) -> DataFrame:
    columns = {"Latency, cycles": "latency_cycles", "Best rate, B/cycle/SM": "bytes_per_cycle_per_sm"}
    values = {name: finding.value for name, finding in findings.items()}
    return DataFrame(
        {"Instruction": name, "Bytes per warp": 128 * MOVES[name].words}
        | {title: values.get(f"{MOVES[name].finding_stem}_{suffix}") for title, suffix in columns.items()}
        for name in samples["instruction"].unique()
    )


def draw(samples: DataFrame, ax: Plot) -> None:
    rows = select(samples, {"chains": samples["chains"].max()})
    moves = rows["instruction"].map(MOVES)
    widths = [f"{128 * move.words} B per warp{', transposed' if move.transposed else ''}" for move in moves]
    rows = rows.assign(width=widths, opcode=[move.opcode for move in moves])
    with plots.panels(ax, 2, 2, share_y=True, row_inches=2.1) as panels:
        for panel, opcode in zip(panels, ("ldmatrix", "ld.shared", "stmatrix", "st.shared"), strict=True):
            plots.curve(panel, rows[rows["opcode"] == opcode], "warps", RATE, style="width")
            panel.set_title(opcode, fontsize=9.5)


PROBE = Probe(
    version=1,
    needs=[arch_at_least(75, "ldmatrix")],
    axes=axes,
    build=build,
    measure=measure,
    analyze=analyze,
    draw=draw,
    tabulate=tabulate,
    ceilings={RATE: ceilings.l1_rate},
    sampling=Sampling(min_samples=12, max_samples=12, warmup_limit_s=0.01),
    timed_on_device=True,
)
