"""Inputs that are like the given ones, and that expose faults."""

import math
from collections.abc import Mapping, Sequence
from numbers import Real
from typing import Any

import numpy as np

from microbench.core.errors import MicrobenchError
from microbench.explore.verification import arrays, trials
from microbench.explore.verification.arrays import Array
from microbench.explore.verification.buffers import is_broadcast
from microbench.explore.verification.noise import Noise
from microbench.explore.verification.trials import Trial

KEEP = "keep"
Domain = tuple[float, float] | str | None
_NAMED_RANGES = {"positive": (1e-4, math.inf), "nonnegative": (0.0, math.inf), "any": (-math.inf, math.inf)}


def domains(domain: Any, args: Sequence[Any], names: Sequence[str]) -> list[Domain]:
    """Return the domain of each array in `args`."""
    if isinstance(domain, list) and not _is_range(domain):
        domain = dict(enumerate(domain))
    stated: dict[int, Domain] = {}
    for key, value in domain.items() if isinstance(domain, Mapping) else ():
        position = names.index(key) if key in names else key
        if position not in range(len(args)):
            raise MicrobenchError(f"domain names no argument with {key!r}. Use a position, or: {', '.join(names)}.")
        stated[position] = _parsed(value)
    shared = None if isinstance(domain, Mapping) else _parsed(domain)
    found = [(i, leaf) for i, arg in enumerate(args) for leaf in arrays.leaves(arg) if arrays.library(leaf)]
    # A range for all arguments is not meant for the indices among them.
    has_floats = any(arrays.is_float(leaf) for _, leaf in found)
    return [
        stated.get(position, shared if shared == KEEP or arrays.is_float(leaf) or not has_floats else None)
        for position, leaf in found
    ]


def _is_range(value: Any) -> bool:
    is_pair = isinstance(value, tuple | list) and len(value) == 2
    return is_pair and all(end is None or isinstance(end, Real) for end in value) and list(value) != [None, None]


def _parsed(value: Any) -> Domain:
    if value is None or (isinstance(value, str) and value == KEEP):
        return value
    if isinstance(value, str) and value in _NAMED_RANGES:
        return _NAMED_RANGES[value]
    if isinstance(value, range) and value.step == 1:
        value = (value.start, value.stop - 1)
    if _is_range(value):
        low, high = -math.inf if value[0] is None else value[0], math.inf if value[1] is None else value[1]
        if low <= high:
            return (low, high)
    raise MicrobenchError(
        f'{value!r} is no domain. Give (low, high), "positive", "nonnegative", "any" or "keep", '
        "or a dict of these by argument."
    )


class Inputs:
    """Makes new values for a set of array arguments."""

    def __init__(self, given: Sequence[Array], stated: Sequence[Domain], noise: Noise) -> None:
        self.given, self.stated, self.noise, self.rng = given, stated, noise, noise.rng
        self._made_integers: dict[tuple[str, int], dict[int, Array]] = {}
        self.kept = {
            index
            for index, array in enumerate(given)
            if stated[index] == KEEP or is_broadcast(array) or not arrays.size(array)
        }
        self.binned: set[int] = set()  # the arrays whose values choose a bin, and so must stay in their range
        self._floats = {
            index: _FloatSource(array, stated[index], [other for other in given if other is not array])
            for index, array in enumerate(given)
            if arrays.is_float(array) and index not in self.kept
        }
        self.kept |= {index for index, source in self._floats.items() if source.is_structure}

    def inherit(self, other: "Inputs") -> None:
        """Take over the structure that `other` found, since it may not show in small arrays."""
        if len(other.given) == len(self.given):
            self.kept |= other.kept
            self.binned |= other.binned
            self.kept |= {index for index, source in other._floats.items() if source.sums_to_one}

    @property
    def varied(self) -> list[int]:
        """The floating-point arrays that get new values."""
        return [index for index in self._floats if index not in self.kept]

    def make(self, trial: Trial) -> list[Array]:
        values = list(self.given)
        for index in self.varied:
            values[index] = self._floats[index].make(self._recipe(trial, index), self.noise, index in self.binned)
        integers = [i for i, array in enumerate(self.given) if not arrays.is_float(array) and i not in self.kept]
        # Integers are made on the host, so large ones are reused.
        key = (trial.integers, trial.sign)
        if key not in self._made_integers or all(arrays.size(self.given[i]) < 1 << 18 for i in integers):
            self._made_integers[key] = {
                index: arrays.beside(np.ascontiguousarray(host), self.given[index])
                for index, host in self._integers(integers, trial).items()
            }
        for index in integers:
            values[index] = self._made_integers[key].get(index, values[index])
        return values

    def _recipe(self, trial: Trial, index: int) -> Trial:
        largest = max(self.varied, key=lambda each: arrays.size(self.given[each]))
        if trial.target == "operands" and self.given[index].ndim == 1 < self.given[largest].ndim:
            return trials.ZEROS
        is_target = {"largest": index == largest, "others": index != largest}.get(trial.target, True)
        return trial.within_range_of(self.given[index]) if is_target else trials.OTHER_VALUES

    def _integers(self, indices: list[int], trial: Trial) -> dict[int, Array]:
        hosts = {index: arrays.to_host(self.given[index]) for index in indices if self.given[index].ndim}
        made = {}
        for index, host in list(hosts.items()):
            if isinstance(stated := self.stated[index], tuple) and host.dtype != bool:
                limits = np.iinfo(host.dtype)
                low, high = math.ceil(max(stated[0], limits.min)), math.floor(min(stated[1], limits.max))
                drawn = self.rng.integers(low, high, host.shape, host.dtype, endpoint=True)
                made[index] = _extreme(drawn, trial, low, high)
            elif self._is_data(host) and not _is_sorted(host):
                drawn = np.resize(self.rng.permutation(host.ravel()[: 1 << 20]), host.shape)
                made[index] = drawn if _is_distinct(host) else _extreme(drawn, trial, host.min(), host.max())
            else:
                continue
            del hosts[index]
        return made | self._reordered_rows({i: host for i, host in hosts.items() if host.dtype != bool}, trial)

    def _is_data(self, host: Array) -> bool:
        """Return whether an integer array can be no index or length, or has no other array to apply to."""
        if host.dtype == bool:
            return False
        read = [index for index in range(len(self.given)) if index not in self.kept]
        alone = len(read) == 1 and all(index in read or self.stated[index] != KEEP for index in range(len(self.given)))
        is_coordinates = host.ndim > 1 and host.shape[-1] <= 4
        return not is_coordinates and bool(alone or host.itemsize == 1 or (host.min() < -1 and host.min() != -100))

    def _reordered_rows(self, hosts: dict[int, Array], trial: Trial) -> dict[int, Array]:
        """Take the same rows from all index arrays, so that a start stays with its length and a row with its column."""
        lengths = {len(host) for host in hosts.values()}
        has_offsets = any(host.ndim == 1 and _is_sorted(host) for host in hosts.values())
        if len(lengths) != 1 or has_offsets:
            return {}
        first = next(iter(hosts.values()))
        rows = self.rng.permutation(len(first))
        extents = {extent for array in self.given for extent in array.shape}
        # Distinct values may be the targets of a scatter, and segment lengths have a fixed sum.
        may_repeat = not any(_is_distinct(host) or int(host.sum()) in extents for host in hosts.values())
        if trial.integers != "shuffled" and may_repeat and first.ndim == 1:
            rows[:] = (
                first.argmax() if trial.integers == "largest" else np.where(first < 0, first.max(), first).argmin()
            )
        return {index: host[rows] for index, host in hosts.items()}


def _extreme(drawn: Array, trial: Trial, low: int, high: int) -> Array:
    if trial.integers != "shuffled":
        return np.full_like(drawn, high if trial.integers == "largest" else low)
    if trial.sign and low < 0 < high:
        return np.where(np.sign(drawn) == trial.sign, drawn, high if trial.sign > 0 else low).astype(drawn.dtype)
    return drawn


def _is_sorted(host: Array) -> bool:
    return bool((host[..., 1:] >= host[..., :-1]).all() or (host[..., 1:] <= host[..., :-1]).all())


def _is_distinct(host: Array) -> bool:
    start = host.ravel()[: 1 << 16]
    return bool(np.unique(start).size == start.size)


class _FloatSource:
    """Makes new values for one floating-point array, and keeps the structure that the given ones clearly have."""

    def __init__(self, array: Array, stated: Domain, others: Sequence[Array]) -> None:
        self.array, self.stated = array, stated
        self.values = values = arrays.wide(array)
        sample = arrays.sample(values)
        # Masks are written with -inf, or with a value such as -1e4 or -1e9.
        lowest = sample[np.isfinite(sample)].min(initial=0)
        mask_value = lowest if lowest <= -1e4 and (sample == lowest).sum() > 1 else -math.inf
        self.fixed = ~arrays.library(array).isfinite(values) | (values == mask_value)
        ordinary = sample[np.isfinite(sample) & (sample != mask_value)]
        distinct = np.unique(ordinary)
        self.spread = (float(np.sqrt(np.mean(ordinary**2))) if ordinary.size else 0.0) or 1.0
        self.low, self.high = (float(distinct[0]), float(distinct[-1])) if distinct.size else (0.0, 0.0)
        self.is_one_signed = (self.low >= 0) != (self.high <= 0)
        self.is_symmetric = self.sums_to_one = self.is_structure = False
        if arrays.is_complex(array):
            return
        if distinct.size > 1 and values.ndim > 1 and min(values.shape[-2:]) > 1:
            rows, columns = (arrays.positions(length, array) for length in values.shape[-2:])
            for triangle in (rows[:, None] < columns, rows[:, None] > columns):
                if not ((values != 0) & triangle).any():
                    self.fixed = self.fixed | triangle
            self.is_symmetric = arrays.same(values, values.swapaxes(-1, -2))
        if self.low >= 0 and values.shape[-1] > 1:
            self.sums_to_one = bool((abs(values.sum(-1) - 1) < 1e-4 + 2 * arrays.roundoff(array)).all())
        if stated is None and others:
            is_mask = set(distinct) == {0, 1} or (distinct.size <= 1 and ordinary.size < sample.size)
            is_edges = array.ndim == 1 and distinct.size > 4 and _is_sorted(sample)
            is_labels = self.low >= 0 and distinct.size > 2 and bool((distinct % 1 == 0).all())
            is_smaller = any(arrays.size(other) > arrays.size(array) for other in others)
            self.is_structure = is_mask or (is_smaller and (is_edges or is_labels or arrays.size(array) == 1))

    def make(self, trial: Trial, noise: Noise, stays_in_range: bool) -> Array:
        module = arrays.library(self.array)
        values = trials.pattern(trial, self.values, noise)
        values = values * trial.scale
        values = trial.sign * (abs(values) + trial.offset) if trial.sign else values + trial.offset
        values = values * (1.0 if trial.absolute else self.spread)
        if arrays.is_complex(self.array):
            values = values + 1j * self.spread * trial.scale * trials.pattern(trial, self.values, noise)
        elif isinstance(self.stated, tuple):
            values = _folded(values, *self.stated, arrays.roundoff(self.array))
        elif stays_in_range:
            values = _folded(values, self.low, self.high, 0)
        elif self.sums_to_one:
            values = abs(values) + 1e-3 * self.spread
            values = values / module.where(self.fixed, 0.0, values).sum(-1)[..., None]
        elif self.is_one_signed and not trial.leaves_range:
            # Zero may be valid only if it was given, and so may values above 1.
            nearest = min(abs(self.low), abs(self.high), 1e-4 * self.spread)
            farthest = max(abs(self.low), abs(self.high))
            values = _folded(values, nearest, farthest if farthest <= 1 else math.inf, 0) * (-1 if self.low < 0 else 1)
        if self.is_symmetric:
            values = (values + values.swapaxes(-1, -2)) / 2
        values = module.where(self.fixed, self.values, values).reshape(self.array.shape)
        return arrays.cast(values, arrays.type_name(self.array))


def _folded(values: Array, low: float, high: float, roundoff: float) -> Array:
    """Reflect values into a range, far enough from its ends that rounding keeps them inside."""
    module = arrays.library(values)
    low, high = (
        end + side * 2 * roundoff * abs(end) if math.isfinite(end) else end for end, side in ((low, 1), (high, -1))
    )
    if low >= high:
        return 0 * values + (low + high) / 2
    if math.isfinite(high - low):
        inside = high - abs((values - low) % (2 * (high - low)) - (high - low))
    elif math.isfinite(low) or math.isfinite(high):
        inside = low + abs(values) if math.isfinite(low) else high - abs(values)
    else:
        return values
    return module.where((values >= low) & (values <= high), values, inside.clip(low, high))
