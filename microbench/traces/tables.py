"""A trace's summary as text, for the terminal and for HTML alike."""

import re
from collections.abc import Mapping
from typing import Any, NamedTuple, TypeAlias

Summary: TypeAlias = Mapping[str, Any]
_MOST_OPERATORS, _MOST_GAPS = 10, 5
_LONGEST_REASON = 4000
# CUTLASS calls every kernel Kernel or Kernel2, and names it in the template's argument.
_FUNCTION = re.compile(r"void cutlass::Kernel2?<(\w+)>|(?:void )?(?:\w+::)+(\w+)[<(]|void (\w+)[<(]")
_NO_OPERATOR = "(no operator)"


class TextTable(NamedTuple):
    """The first column is a name, which may have several lines. The others are figures."""

    title: str
    headings: list[str]
    rows: list[list[str]]
    remark: str = ""


def plain(name: str, most: int = 60) -> str:
    """A name from a trace, shortened, with escapes in place of the characters that a terminal would obey."""
    text = "".join(each if each.isprintable() else ascii(each)[1:-1] for each in name[: most + 1])
    return text if len(text) <= most else f"{text[: most - 3]}..."


def short_kernel(name: str) -> str:
    """A C++ kernel without its namespaces, template arguments and parameters."""
    function = _FUNCTION.match(name.replace("(anonymous namespace)::", ""))
    return plain(function[function.lastindex or 0] if function else name, 44)


def headline(summary: Summary) -> list[tuple[str, str]]:
    tklqt = f"unknown. {summary['tklqt_reason']}"
    if summary["tklqt_us"] is not None:
        linked = summary["kernels"] - summary["kernels_without_launch"]
        tklqt = f"{_time(summary['tklqt_us'])} µs over {linked:,} kernels; median {summary['median_delay_us']:,.1f} µs"
    cards = dict.fromkeys(plain(device["name"]) for device in summary["devices"] if device["name"])
    kernels = f"{summary['kernels']:,}, from {summary['launch_calls']:,} launch calls"
    if summary["kernels_without_launch"]:
        kernels += f"; {summary['kernels_without_launch']:,} without a launch"
    return [
        ("Trace", ", ".join([plain(summary["file"], 120), *cards])),
        ("Kernels", kernels),
        ("TKLQT", tklqt),
        ("GPU idle", f"{_time(summary['idle_us'])} µs{', summed over the GPUs' * (len(summary['devices']) > 1)}"),
        ("Verdict", summary["verdict"]),
        ("Evidence", plain(summary["verdict_reason"], _LONGEST_REASON)),
    ]


def tables(summary: Summary) -> list[TextTable]:
    return [_devices(summary), _gaps(summary), _operators(summary), _chains(summary)]


def _time(microseconds: float) -> str:
    return f"{microseconds:,.1f}" if abs(microseconds) < 100_000 else f"{microseconds:,.0f}"


def _devices(summary: Summary) -> TextTable:
    devices = summary["devices"]
    columns = {
        "window_us": "Window",
        "busy_us": "Busy",
        **({"communication_us": "Communication"} if summary["communication_us"] else {}),
        "idle_before_launch_us": "Idle before launch",
        "idle_during_launch_us": "Idle during launch",
        "idle_after_launch_us": "Idle after launch",
    }
    if any(device["idle_unexplained_us"] for device in devices):
        columns["idle_unexplained_us"] = "Idle, launch missing"
    rows = [[str(device["device"]), *(_time(device[key]) for key in columns)] for device in devices]
    reasons = (f"GPU {device['device']}, {device['verdict']}: {device['verdict_reason']}" for device in devices)
    remark = "\n".join(plain(reason, _LONGEST_REASON) for reason in reasons) if len(devices) > 1 else ""
    return TextTable("Each GPU, from its first work to its last (µs)", ["GPU", *columns.values()], rows, remark)


def _gaps(summary: Summary) -> TextTable:
    gaps, several = summary["gaps"], len(summary["devices"]) > 1
    rows = [
        [
            plain(gap["host"] or "(nothing recorded)", 70),
            "" if gap["host_us"] is None else _time(gap["host_us"]),
            _time(gap["duration_us"]),
            _time(gap["start_us"]),
            *[str(gap["device"])] * several,
            gap["waiting_for"] + ", one-off" * gap["one_off"],
        ]
        for gap in gaps[:_MOST_GAPS]
    ]
    headings = ["The host was in", "For", "Gap", "Start", *["GPU"] * several, "Waiting for"]
    return TextTable("Longest idle gaps (µs)", headings, rows, "" if rows else "The trace shows no idle gap.")


def _operators(summary: Summary) -> TextTable:
    operators = summary["operators"]
    rows = [
        [
            plain(each["operator"] or _NO_OPERATOR),
            f"{each['kernels']:,}",
            f"{each['launch_calls']:,}",
            _time(each["kernel_us"]),
            _time(each["tklqt_us"]),
        ]
        for each in operators[:_MOST_OPERATORS]
    ]
    more = len(operators) - len(rows)
    remark = f"And {more:,} more, in the JSON and in Python." if more else "" if rows else summary["tklqt_reason"]
    headings = ["Operator", "Kernels", "Calls", "Kernel time (µs)", "TKLQT (µs)"]
    return TextTable("Operators that launch most", headings, rows, remark)


def _chains(summary: Summary) -> TextTable:
    savings = {"estimated_host_saving_us": "Est. host saving (µs)", "estimated_gpu_saving_us": "Est. GPU saving (µs)"}
    columns = savings if summary["launch_cost"] else {}
    rows = [
        [
            "\n".join(map(_step, chain["operators"], chain["kernels"])),
            f"{chain['repeats']:,}",
            f"{chain['launches_saved']:,}",
            *(_time(chain[key]) for key in columns),
        ]
        for chain in summary["chains"]
    ]
    headings = ["Chain", "Repeats", "Launches saved", *columns.values()]
    return TextTable("Chains worth fusing" if rows else "Fusion", headings, rows, summary["saving_note"])


def _step(operator: str | None, kernel: str) -> str:
    return f"{plain(operator.removeprefix('aten::'), 30)}: {short_kernel(kernel)}" if operator else short_kernel(kernel)
