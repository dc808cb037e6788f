"""Findings as plain records and as text, for every table that shows them."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any
from urllib.parse import quote

from microbench.core.device import Device
from microbench.core.finding import PROOF_NAMES, Finding
from microbench.core.units import format_bytes, format_number, format_value

if TYPE_CHECKING:
    from pandas import DataFrame

_NUMBERS = ("value", "low", "high", "ceiling", "share_of_ceiling", "clock_mhz", "reported")
_WORDS = ("unit", "status", "reason", "probe", "stale", "title", "method", "headline", "meaning")


def as_record(finding: Finding) -> dict[str, Any]:
    """One object of `microbench findings --format json`. A missing figure is null."""
    figures = {name: getattr(finding, name) for name in _NUMBERS}
    return {
        "name": finding.name,
        **{name: None if figure is None else float(figure) for name, figure in figures.items()},
        **{name: getattr(finding, name) for name in _WORDS},
        "conditions": list(finding.conditions),
        "proofs": {name: finding.proofs[name].outcome for name in PROOF_NAMES},
        "proof_reasons": {name: finding.proofs[name].reason for name in PROOF_NAMES},
    }


def as_frame(findings: Iterable[Finding]) -> DataFrame:
    """One row a finding, and one column a proof. A missing figure is <NA>."""
    from pandas import DataFrame

    records = [{**record, **record["proofs"]} for record in map(as_record, findings)]
    frame = DataFrame(records, columns=["name", *_NUMBERS, *_WORDS, *PROOF_NAMES, "conditions"])
    return frame.astype(dict.fromkeys(_NUMBERS, "Float64")).assign(conditions=frame["conditions"].map("; ".join))


def as_csv(findings: Iterable[Finding]) -> str:
    return frame_csv(as_frame(findings))


def frame_csv(frame: DataFrame) -> str:
    def defused(cell: Any) -> Any:
        # A spreadsheet would run text that starts like a formula.
        return f"'{cell}" if isinstance(cell, str) and cell.startswith(("=", "+", "-", "@", "\t", "\r")) else cell

    return str(frame.astype(object).map(defused).rename(columns=defused).to_csv(index=False, lineterminator="\n"))


def csv_path(probe: str) -> str:
    """Of a probe's table, from its report's folder."""
    return f"tables/{probe}.csv"


def numeric_columns(frame: DataFrame) -> list[bool]:
    from pandas.api.types import infer_dtype

    columns = (column for _, column in frame.infer_objects().items())
    return [column.dtype.kind in "iuf" or infer_dtype(column) == "decimal" for column in columns]


def cell_text(cell: Any) -> str:
    """Of a probe's own table, in which a missing figure is blank."""
    from pandas import isna

    return "" if isna(cell) else format_number(cell) if isinstance(cell, float) else str(cell)


def value_text(finding: Finding) -> str:
    return finding.status if finding.value is None else finding.meaning or format_value(finding.value, finding.unit)


def interval_text(finding: Finding) -> str:
    if finding.low is None or finding.high is None or finding.meaning:
        return ""
    low, high = (format_value(end, finding.unit, with_unit=False) for end in (finding.low, finding.high))
    return f"{low.removesuffix(' ' + high.rpartition(' ')[2])} to {high}"  # a shared prefix of bytes stands once


def reported_text(finding: Finding) -> str:
    return "" if finding.reported is None else f"driver: {format_value(finding.reported, finding.unit)}"


def share_text(finding: Finding) -> str:
    if finding.share_of_ceiling is None or finding.ceiling is None:
        return ""
    return f"{100 * finding.share_of_ceiling:.1f} % of {format_number(finding.ceiling)}"


def proofs_text(finding: Finding) -> str:
    """The proofs that passed, and any that failed."""
    outcomes = {name.replace("_", " "): finding.proofs[name].outcome for name in PROOF_NAMES}
    marks = {"passed": "{}", "failed": "{} FAILED"}
    return ", ".join(marks[outcome].format(name) for name, outcome in outcomes.items() if outcome in marks)


def tally(words: Iterable[str]) -> str:
    return ", ".join(f"{word} ({count})" for word, count in Counter(words).most_common())


def _ways_in(device: Device) -> str:
    ways = {"a MIG slice": device.mig, "MPS": device.mps, "WSL": device.wsl}
    return ", ".join(way for way, used in ways.items() if used) or "the driver alone"


def device_facts(device: Device) -> dict[str, str]:
    def known(template: str, *values: object) -> str:
        return "unavailable" if None in values else template.format(*values)

    highest_clock = known("{:g} MHz", device.highest_clock_mhz)
    if device.rated_clock_mhz not in (None, device.highest_clock_mhz):
        highest_clock += f" (typical: {device.rated_clock_mhz:g} MHz)"
    # An integrated GPU reports its SM clock, a data rate or nothing as the memory clock, and may misreport the width.
    bus = (None,) if device.shares_host_memory else (device.memory_bus_bits, device.memory_clock_mhz)
    return {
        "Architecture": f"sm_{device.arch}, {device.sm_count} SMs",
        "Highest SM clock": highest_clock,
        "L2": format_bytes(device.l2_bytes),
        "Memory": format_bytes(device.memory_bytes),
        "Memory bus": known("{} bits at {:g} MHz", *bus),
        "Host link": known("{}", device.host_link),
        "Copy engines": known("{}", device.copy_engines),
        "Unified memory mode": known("{}", device.unified_mode),
        "Confidential computing": {True: "on", False: "off", None: "unavailable"}[device.confidential_computing],
        "Reached through": "unavailable" if device.mig is None else _ways_in(device),
        "Host CPU": known("{}", device.host_cpu),
        "Host NUMA nodes": known("{}", device.host_numa_nodes),
        "The card's node": known("{}, with {} CPUs measuring", device.numa_node, device.cpu_binding),
        "Power limit": known("{:g} W", device.power_limit_w),
        "Driver": known("{}", device.driver),
    }


def csv_data_url(frame: DataFrame) -> str:
    return f"data:text/csv;charset=utf-8,{quote(frame_csv(frame))}"
