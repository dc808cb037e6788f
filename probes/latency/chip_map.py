"""Where on the chip does each SM lie, and each line of L2?

Each SM in turn times a chain of atomics on each of 128 lines. An atomic goes to its line's home, so a row of the map is
one SM's distances to many places in L2. SMs that are near to the same lines share a partition. SMs whose rows agree
within the noise share a TPC, and those whose rows differ only by a constant share a way out to L2: on Hopper, a CPC.

Neighbouring GPCs are too alike on this map, so they are found by the constant cache that a GPC's SMs share: one SM hits
on what another has loaded. That grouping is checked against where the blocks of clusters really run, which is always
within one GPC. The map is of this one card; another may have other units switched off.
"""

from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray
from pandas import DataFrame

from microbench import (
    Axes,
    Cuda,
    Device,
    Finding,
    Gpu,
    MiB,
    Module,
    Plot,
    Point,
    Probe,
    Sample,
    Sampling,
    inferred,
    median_interval,
    medians,
    plots,
    select,
    upper_mode,
)

from ._l2_distance import distances, visitor
from ._neighbours import peeker, peeks, placements, placer
from ._sm_groups import Groups, linked, members, partitions, sharers, twins

LINES = 128
CLUSTERS = {f"clusters of {blocks}": blocks for blocks in (2, 4, 8)}


def axes(device: Device) -> Axes:
    return {"source": ["l2", "constants", *(CLUSTERS if device.arch >= 90 else ())]}


def build(point: Point) -> Cuda:
    if point.source in CLUSTERS:
        return placer(CLUSTERS[point.source])
    return visitor() if point.source == "l2" else peeker()


def measure(gpu: Gpu, code: Module, point: Point) -> Iterator[Sample]:
    if point.source in CLUSTERS:
        return placements(gpu, code, CLUSTERS[point.source])
    if point.source == "constants":
        return peeks(gpu, code)
    offsets = 128 * np.sort(gpu.rng.choice(32 * MiB // 128, LINES, replace=False))
    return distances(gpu, code, range(gpu.device.sm_count), offsets)


class Chip:
    """What one GPU's samples say."""

    def __init__(self, samples: DataFrame) -> None:
        self.repeats = self._maps(samples, "l2", "offset_bytes")
        self.sides = self.tpcs = self.cpcs = self.gpcs = None
        if len(self.repeats):
            self.map = np.median(self.repeats, axis=0)
            self.sides = partitions(self.map)
            self.cpcs = twins(self.repeats - self.repeats.mean(axis=2, keepdims=True), most=8)
            self.tpcs = twins(self.repeats, most=3)
        if len(peeked := self._maps(samples, "constants", "other_sm")):
            shared_by = sharers(peeked[0])
            # Where only a TPC or two share that cache, it says nothing about GPCs.
            self.gpcs = shared_by if shared_by is not None and np.bincount(shared_by).max() > 4 else None

    @staticmethod
    def _maps(samples: DataFrame, source: str, across: str) -> NDArray[np.float64]:
        cells = medians(samples, "latency_cycles", ["sample", "sm", across], source=source)
        return np.reshape(cells.to_numpy(), cells.index.levshape if len(cells) else 0)


def count_of(name: str, title: str, groups: Groups | None, source: str, otherwise: str, method: str) -> Finding:
    if groups is not None:
        sizes = np.bincount(groups)
        method += f"; {' to '.join(map(str, sorted({sizes.min(), sizes.max()})))} SMs each"
        method += f": {members(groups)}" if len(sizes) <= 16 else ""
    count = None if groups is None else int(groups.max()) + 1
    about = {
        "title": title,
        "method": method,
        "where": {"source": source},
        "headline": name == "l2_partitions" and bool(count),
    }
    return inferred(f"latency.{name}_count", count, otherwise, **about)


def distance_findings(chip: Chip) -> Iterator[Finding]:
    far = upper_mode(chip.map) if chip.sides is not None else None
    for name, wanted in (("near", False), ("far", True)):
        by_sm = [] if far is None else [np.median(row[on == wanted]) for row, on in zip(chip.map, far, strict=True)]
        yield inferred(
            f"latency.l2_{name}_atomic_cycles",
            median_interval(by_sm) if by_sm else None,
            "the map shows no partitions",
            title=f"Atomic on a {name} line",
            method="median over the SMs of each one's median over the lines",
            where={"source": "l2"},
        )


def placement_findings(chip: Chip, samples: DataFrame) -> Iterator[Finding]:
    placed = select(samples, {"source": list(CLUSTERS)})
    clusters = (
        [rows.to_numpy(int) for _, rows in placed.groupby(["source", "sample", "cluster"])["sm"]] if len(placed) else []
    )

    def within(groups: Groups | None, sizes: Sequence[int]) -> float | None:
        chosen = [sms for sms in clusters if len(sms) in sizes]
        return (
            100 * float(np.mean([np.ptp(groups[sms]) == 0 for sms in chosen]))
            if groups is not None and chosen
            else None
        )

    def joined() -> int | None:
        if not (large := [sms for sms in clusters if len(sms) == max(CLUSTERS.values())]):
            return None
        links = np.zeros((np.max(large) + 1,) * 2, bool)
        for sms in clusters:
            links[np.ix_(*[sms[sms < len(links)]] * 2)] = True
        return len(np.unique(linked(links)[np.ravel(large)]))

    for name, value, title, method in (
        (
            "clusters_in_one_gpc_percent",
            within(chip.gpcs, (2, 4, 8)),
            "Clusters within one inferred GPC",
            "of all the clusters that ran",
        ),
        (
            "pairs_in_one_tpc_percent",
            within(chip.tpcs, (2,)),
            "Clusters of 2 within one inferred TPC",
            "the hardware prefers it, but need not",
        ),
        ("cluster_homes_count", joined(), "Groups of SMs that hold clusters of 8", "SMs joined by sharing any cluster"),
    ):
        about = {"title": title, "method": method, "where": {"source": list(CLUSTERS)}, "among": {}}
        yield inferred(f"latency.{name}", value, "it needs both the inferred groups and placed clusters", **about)


def analyze(samples: DataFrame, device: Device) -> list[Finding]:
    chip = Chip(samples)
    placed = list(placement_findings(chip, samples))
    gpcs = chip.gpcs if placed[0].value in (None, 100) else None
    counts = [groups.max() for groups in (chip.tpcs, chip.gpcs) if groups is not None]
    cpcs = chip.cpcs if device.arch >= 90 and chip.cpcs is not None and chip.cpcs.max() not in counts else None
    no_twins = "the rows do not fall into small groups that stand clear of the noise"
    return [
        count_of(
            "l2_partitions",
            "L2 partitions",
            chip.sides,
            "l2",
            "lines are not near to some SMs and far from the rest",
            "groups of SMs that are near to the same lines",
        ),
        *distance_findings(chip),
        count_of("tpc", "TPCs", chip.tpcs, "l2", no_twins, "groups of SMs with the same row"),
        count_of(
            "cpc",
            "CPCs",
            cpcs,
            "l2",
            "no level between TPC and GPC stands clear of the noise",
            "groups of SMs whose rows differ by a constant",
        ),
        count_of(
            "gpc",
            "GPCs",
            gpcs,
            "constants",
            "no large groups of SMs share a constant cache, or clusters ran across them",
            "groups of SMs that share the second constant level",
        ),
        *placed,
    ]


def draw(samples: DataFrame, ax: Plot) -> None:
    from scipy.cluster.hierarchy import leaves_list, linkage

    chips = {gpu: chip for gpu, rows in samples.groupby("gpu", sort=False) if len((chip := Chip(rows)).repeats)}
    with plots.panels(ax, 1, max(1, len(chips)), row_inches=4.2) as made:
        for panel, (gpu, chip) in zip(made, chips.items(), strict=False):
            columns = leaves_list(linkage(chip.map.T, "average"))
            nested = [groups for groups in (chip.tpcs, chip.cpcs, chip.gpcs, chip.sides) if groups is not None]
            rows = np.lexsort(nested) if nested else leaves_list(linkage(chip.map, "average"))
            image = panel.imshow(chip.map[rows][:, columns], aspect="auto", cmap="viridis", interpolation="none")
            panel.figure.colorbar(image, ax=panel, label="Latency of an atomic (cycles)")
            panel.set(xticks=[], yticks=[], xlabel="Lines, clustered", ylabel=f"SMs of the {str(gpu).upper()}")
            if chip.gpcs is not None:
                ends = np.flatnonzero(np.diff(chip.gpcs[rows], append=-1)) + 1
                sizes = np.diff(ends, prepend=0)
                panel.hlines(ends[:-1] - 0.5, -0.5, len(columns) - 0.5, "white", linewidth=0.8)
                panel.set_yticks(ends - sizes / 2 - 0.5, [f"GPC of {size}" for size in sizes])
            panel.grid(False)


PROBE = Probe(
    version=1,
    axes=axes,
    build=build,
    measure=measure,
    analyze=analyze,
    draw=draw,
    sampling=Sampling(min_samples=3, max_samples=3, warmup_limit_s=0),
    timed_on_device=True,
    headline=True,
)
