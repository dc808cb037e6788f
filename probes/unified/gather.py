"""How fast can a kernel gather rows straight from host memory, and how much does alignment matter?

A kernel packs 4 MiB of random rows from a 64 MiB table in host-mapped memory into device memory, a word a thread. No
two rows share a line. Rows start on a 128-byte line, or 32 or 4 bytes past one, which splits each warp's request. The
last variant rotates the threads within a row to put the requests back on lines. Only the rows' own bytes are counted.
"""

from collections.abc import Iterator

from pandas import DataFrame

from microbench import (
    Axes,
    Cuda,
    Device,
    Finding,
    Gpu,
    MiB,
    MicrobenchError,
    Module,
    Plot,
    Point,
    Probe,
    Sample,
    ceilings,
    check,
    format_bytes,
    plots,
    ratio,
    typical,
)

from ._chase import LINE_BYTES
from ._rows import CODE, PACKED_BYTES, count_rows, packed_checksum, packer
from ._states import placed
from ._words import AFRESH, on_device

TABLE_BYTES = 64 * MiB
ALIGNMENTS = {
    "aligned": ("on a line", 0),
    "off_32": ("32 bytes off", 32),
    "off_4": ("4 bytes off", 4),
    "rotated": ("4 bytes off, rotated", 4),
}
QUOTED = {"short": LINE_BYTES, "long": 1024}


def axes(device: Device) -> Axes:
    return {"alignment": list(ALIGNMENTS), "row_bytes": [32, 64, 128, 256, 1024, 4096]}


def build(point: Point) -> Cuda:
    return CODE


def measure(gpu: Gpu, code: Module, point: Point) -> Iterator[Sample]:
    rows, offset = count_rows(point.row_bytes), ALIGNMENTS[point.alignment][1]
    pitch = (point.row_bytes // LINE_BYTES + 1) * LINE_BYTES
    if rows * pitch > TABLE_BYTES:
        raise MicrobenchError("row_bytes must be at least 8, or the table has too few lines.")
    starts = (gpu.rng.choice(TABLE_BYTES // pitch, rows, replace=False) * pitch + offset) // 4
    table, packed = gpu.keep("table", lambda: placed(gpu, "host_mapped", TABLE_BYTES)), on_device(gpu, PACKED_BYTES)
    timer = gpu.timer(packer(gpu, code, packed, table, starts, point.alignment == "rotated"))
    expected = packed_checksum(gpu, TABLE_BYTES, starts)
    while True:
        gpu.poison(packed)
        gpu.flush_l2()
        seconds = timer()
        check(gpu.checksum(packed) == expected, "the gathered rows are wrong")
        yield {"bandwidth_gbps": PACKED_BYTES / seconds / 1e9}


def analyze(samples: DataFrame, device: Device) -> list[Finding]:
    def rate(name: str, alignment: str, size: int) -> Finding:
        return typical(
            f"unified.gather_{name}_gbps",
            samples,
            "bandwidth_gbps",
            where={"alignment": alignment, "row_bytes": size},
            title=f"Gathering rows of {format_bytes(size)} from the host, {ALIGNMENTS[alignment][0]}",
            method="random rows; their own bytes, counted once",
        )

    findings = [rate("sector", "aligned", 32)]
    for word, size in QUOTED.items():
        rates = {alignment: rate(f"{word}_{alignment}", alignment, size) for alignment in ALIGNMENTS}
        about = {
            "title": f"What rows of {format_bytes(size)} keep of their rate",
            "method": "4 bytes off, over aligned",
        }
        findings += [*rates.values(), ratio(f"unified.gather_{word}_ratio", rates["off_4"], rates["aligned"], **about)]
    return findings


def draw(samples: DataFrame, ax: Plot) -> None:
    shown = samples.assign(alignment=samples["alignment"].map(lambda name: ALIGNMENTS[name][0]))
    plots.curve(ax, shown, "row_bytes", "bandwidth_gbps", style="alignment")


PROBE = Probe(
    version=1,
    axes=axes,
    build=build,
    measure=measure,
    analyze=analyze,
    draw=draw,
    ceilings={"bandwidth_gbps": ceilings.host_link_one_way},
    sampling=AFRESH,
)
