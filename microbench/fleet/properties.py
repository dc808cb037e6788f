"""Checks the device properties that the driver reports against the policy, the card's maximum and its peers."""

from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any

from microbench.core.device import Device
from microbench.fleet.criteria import MIN_PEERS
from microbench.fleet.survey import MeasuredCards
from microbench.fleet.verdicts import Row

_TRAINED_LINK = {"pcie_generation": "pcie_current_generation", "pcie_lanes": "pcie_current_lanes"}
_UNIFORM = ("sm_count", "memory_bytes", "max_clock_mhz", "memory_clock_mhz", "power_limit_w", *_TRAINED_LINK, "driver")


def check_properties(cards: MeasuredCards, required: Mapping[str, object]) -> Iterator[Row]:
    for name, expected in required.items():
        for card, summary in cards:
            if (actual := _property(summary.device, name)) is None:
                yield card.row(name, "missing", "the driver does not report it")
            elif _matches(actual, expected, is_version=name == "driver"):
                yield card.row(name, "pass", "")
            else:
                yield card.row(name, "fail", f"{actual}, not {expected}")
    for name in (name for name in _UNIFORM if name not in required):
        usual, count = Counter(_property(summary.device, name) for _, summary in cards).most_common(1)[0]
        for card, summary in cards:
            actual, maximum = _property(summary.device, name), getattr(summary.device, name)
            if name in _TRAINED_LINK and actual and maximum and actual < maximum:
                cause = f"the link trained to {actual}, of a possible {maximum}"
                yield card.row(name, "fail", f"{cause}. If that is intended, set {name} in the policy")
            elif actual != usual and len(cards) >= MIN_PEERS:
                reason = f"{_text(actual)}, where {count} peers have {_text(usual)}"
                yield card.row(name, "pass", reason, required=False, unusual=True)


def _property(device: Device, name: str) -> Any:
    """Return a property. For PCIe it is the trained link, except on a coherent system, where NVML has a placeholder."""
    if name in _TRAINED_LINK and not device.coherent_host_link:
        return getattr(device, _TRAINED_LINK[name]) or getattr(device, name)
    return getattr(device, name)


def _matches(actual: object, expected: object, *, is_version: bool) -> bool:
    if isinstance(actual, str) and isinstance(expected, str):
        return actual.casefold() == expected.casefold() or (is_version and actual.startswith(f"{expected}."))
    return actual == expected


def _text(value: object) -> str:
    return "unavailable" if value is None else str(value)
