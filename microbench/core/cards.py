"""Reads cards.toml, which holds what is known of each chip and product beyond what the driver reports."""

import functools
import re
from pathlib import Path

import msgspec


class Product(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    name: str
    pattern: str  # a regular expression that must match whole words of the driver's name for a card
    sources: list[str]
    rates: dict[str, int] = {}
    tensor_cores: bool = True
    dram_gbps: float | None = None


class Chip(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """A compute capability, with the `rates` that all of its products share."""

    arch: int
    architecture: str
    sources: list[str]
    rates: dict[str, int] = {}
    integrated: bool = False
    boosts: bool = False  # its products may run above the clock that CUDA reports
    products: list[Product] = []


class Table(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    chips: list[Chip]
    sources: dict[str, str]


@functools.cache
def table() -> Table:
    return msgspec.toml.decode(Path(__file__).with_suffix(".toml").read_bytes(), type=Table)


def chip_of(arch: int) -> Chip | None:
    return next((chip for chip in table().chips if chip.arch == arch), None)


@functools.cache
def product_of(arch: int, name: str) -> Product | None:
    chip = chip_of(arch)
    products = chip.products if chip else []
    return next((product for product in products if re.search(rf"\b(?:{product.pattern})\b", name)), None)


def architectures() -> dict[str, tuple[int, ...]]:
    """Return the compute capabilities of each architecture, by a name such as "ampere"."""
    chips = table().chips
    names = dict.fromkeys(chip.architecture for chip in chips)
    return {name: tuple(chip.arch for chip in chips if chip.architecture == name) for name in names}
