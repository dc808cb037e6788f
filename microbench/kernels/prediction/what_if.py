"""Predictions with one cause removed: those that the user asks for, and those behind the advice."""

import numbers
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace

import pandas as pd

from microbench.core.choices import choice
from microbench.core.errors import MicrobenchError
from microbench.core.units import format_number
from microbench.kernels.advice import Advice
from microbench.kernels.arguments import is_whole_number
from microbench.kernels.counts import COPY, LOAD, STORE
from microbench.kernels.prediction.outcome import predict
from microbench.kernels.prediction.parameters import Card
from microbench.kernels.prediction.scenario import CACHES, MECHANISMS, Scenario
from microbench.kernels.prediction.workload import Workload

Lines = bool | int | Sequence[int]
_WASTEFUL = 1.3  # times the ideal sectors. A misaligned access, with one sector too many, is below this


@dataclass(frozen=True)
class WhatIf:
    """A prediction of a changed launch, as `Explanation.what_if` returns it.

    Attributes:
        time_us: The predicted time with the change.
        before_us: The predicted time without it.
        limiter: What would limit the launch then. Of several launches, it is that of the longest.

    Example:
        print(report.what_if(coalesce=14).speedup)
    """

    time_us: float
    before_us: float
    limiter: str

    @property
    def speedup(self) -> float:
        """The predicted time before, divided by that after."""
        return self.before_us / self.time_us

    def __repr__(self) -> str:
        before, after = map(format_number, (self.before_us, self.time_us))
        return f"Predicted: {after} µs instead of {before}, a speed-up of {self.speedup:.2f}. Limiter: {self.limiter}."


def changed(
    scenario: Scenario,
    workload: Workload,
    coalesce: Lines,
    conflict_free: Lines,
    blocks_per_sm: int | None,
    cache: str | None,
    dram_bandwidth: float,
    without: Collection[str],
) -> Scenario:
    """Return a scenario with the user's changes, or raise a `MicrobenchError` for one that cannot be made."""
    most = workload.occupancy.most_blocks_per_sm
    if blocks_per_sm is not None and not (is_whole_number(blocks_per_sm) and 1 <= blocks_per_sm <= most):
        raise MicrobenchError(
            f"blocks_per_sm cannot be {blocks_per_sm!r}. An SM holds from 1 to {most} of these blocks."
        )
    if (
        isinstance(dram_bandwidth, bool)
        or not isinstance(dram_bandwidth, numbers.Real)
        or not 0.01 <= dram_bandwidth <= 100
    ):
        raise MicrobenchError(f"dram_bandwidth must be a factor from 0.01 to 100, such as 2, not {dram_bandwidth!r}.")
    table = workload.counts.table
    return Scenario(
        choice("cache", scenario.cache if cache is None else cache, CACHES),
        _chosen("coalesce", coalesce, table[_is_uncoalesced(table)], "wastes sectors"),
        _chosen("conflict_free", conflict_free, table[table["bank_conflicts"] > 0], "has bank conflicts"),
        blocks_per_sm and int(blocks_per_sm),
        float(dram_bandwidth),
        frozenset(choice("mechanism", name, MECHANISMS) for name in _listed(() if without is None else without)),
    )


def _listed(given: object) -> list[object]:
    return list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]


def _is_uncoalesced(table: pd.DataFrame) -> pd.Series:
    return table["access"].isin([LOAD, STORE, COPY]) & (table["sectors"] > _WASTEFUL * table["ideal_sectors"])


def _chosen(option: str, lines: Lines, faulty: pd.DataFrame, fault: str) -> frozenset[int]:
    if isinstance(lines, bool):
        return frozenset(faulty.index if lines else ())
    wanted = _listed(lines)
    known = sorted(set(faulty["line"].dropna()))
    for line in wanted:
        if not is_whole_number(line):
            raise MicrobenchError(f"{option} takes line numbers as integers, or True for all, not {line!r}.")
        if line not in known:
            remedy = (
                f"Choose from {', '.join(map(str, known))}, or pass True"
                if known
                else "Pass True for all, or leave it out"
            )
            raise MicrobenchError(f"{option}={line} is not a line that {fault}. {remedy}.")
    return frozenset(faulty.index[faulty["line"].isin(wanted)])


def with_gains(
    advice: Sequence[Advice], workload: Workload, card: Card, scenario: Scenario, time_us: float, bound_us: float
) -> list[Advice]:
    """Predict the time after each piece of advice whose cause the simulator can remove, and rank all by their gain."""
    table, ranked = workload.counts.table, []
    for one in advice:
        mended = None
        if one.kind in ("uncoalesced", "bank conflicts"):
            first = table[table["address"] == one.address].iloc[0]
            on_line = (table["file"] == first["file"]) & (table["line"].fillna(-1) == (one.line or -1))
            pcs = table.index[on_line & (table["access"] == first["access"])]
            coalesced = frozenset(pcs.intersection(table.index[_is_uncoalesced(table)]))
            mended = (
                replace(scenario, coalesced=coalesced)
                if one.kind == "uncoalesced"
                else replace(scenario, conflict_free=frozenset(pcs))
            )
        elif one.kind == "occupancy":
            mended = replace(scenario, blocks_per_sm=workload.occupancy.most_blocks_per_sm)
        if mended:
            after_us = predict(workload, card, mended).time_us
            ranked.append(
                (time_us - after_us, replace(one, predicted_us=after_us, predicted_speedup=time_us / after_us))
            )
        else:  # the excess on the busiest unit stands for the gain
            ranked.append((one.share * bound_us, one))
    return [one for _, one in sorted(ranked, key=lambda entry: -entry[0])]
