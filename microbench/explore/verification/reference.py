"""What the reference does with its arguments, and how to run it in higher precision."""

import contextlib
import math
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from microbench.explore.verification import arrays
from microbench.explore.verification.arrays import Array
from microbench.explore.verification.buffers import Buffers, Outcome, address, call
from microbench.explore.verification.inputs import KEEP, Domain, Inputs
from microbench.explore.verification.noise import Noise
from microbench.explore.verification.trials import OTHER_VALUES

INTEGER_POISON = 101


class Reference:
    """The reference on one set of shapes."""

    def __init__(
        self, function: Callable[..., Any], args: Sequence[Any], stated: Sequence[Domain], noise: Noise
    ) -> None:
        self.function, self.noise = function, noise
        self.buffers = Buffers(args)
        self.buffers.fill(self.buffers.given)
        self.given = [arrays.copy(view) for view in self.buffers.views]
        stated = self._with_probabilities(stated)
        self.inputs = Inputs(self.buffers.views, stated, noise)
        self.inputs.given = self.given
        outcome = self.run(self.given)
        self.written = self._written(outcome)
        self.outputs = outcome.outputs(self.written)
        self.pure_outputs = [i for i in self.written if stated[i] != KEEP and self._is_overwritten(i)]
        self.inputs.kept |= set(self.pure_outputs)
        # A constant that is read and written is an accumulator, which may have to start as it was given.
        self.inputs.kept |= {
            index for index in self.written if len(self.given) > 1 and np.ptp(arrays.sample(self.given[index])) == 0
        }
        self.precision = next((name for name in ("float64", "float32") if self._runs_in(name)), None)
        self.terms = self._terms()
        # The values of a histogram serve as indices, so new values could lead out of bounds.
        self.inputs.binned = {index for index in range(len(self.given)) if self._is_binned(index)}

    @property
    def read(self) -> list[Array]:
        return [array for index, array in enumerate(self.given) if index not in self.pure_outputs]

    @property
    def elements(self) -> int:
        return sum(map(arrays.size, [*self.read, *self.outputs]))

    def run(self, values: Sequence[Array]) -> Outcome:
        with arrays.full_precision():
            return self.buffers.run(self.function, values)

    def settled(self, values: Sequence[Array]) -> list[Array]:
        """Return the values as the buffers hold them, where arguments may overlap."""
        self.buffers.fill(values)
        return [arrays.copy(view) for view in self.buffers.views]

    def prefilled(self, values: Sequence[Array], fills: Mapping[int, float]) -> list[Array]:
        """Return the values with each pure output set to its fill, or to poison if it has none."""
        values = list(values)
        for index in self.pure_outputs:
            poison = math.nan if arrays.is_float(values[index]) else INTEGER_POISON
            values[index] = _filled(values[index], fills.get(index, poison))
        return values

    def precise(self, values: Sequence[Array]) -> list[Array]:
        """Return the outputs as doubles, computed in the highest precision that the reference accepts."""
        return [arrays.wide(output) for output in self._run_in(self.precision, values)]

    def shrinkage(self, values: Sequence[Array], exact: Sequence[Array]) -> list[float]:
        """Return the factor by which each output is smaller than it is with the values at the given scale.

        It is 1 unless the reference is homogeneous, as a dot product is. Any other may hide a constant, as in
        exp(x) - 1, whose rounding does not shrink with the values.
        """
        restored = list(values)
        for index in self.inputs.varied:
            small, given = arrays.magnitude(values[index]), arrays.magnitude(self.given[index])
            if 0 < 16 * small < given:
                restored[index] = arrays.wide(values[index]) * 2.0 ** round(math.log2(given / small))
        try:
            return [_common_factor(*pair) for pair in zip(self.precise(restored), exact, strict=True)]
        except Exception:
            return [1.0] * len(exact)

    def _run_in(self, precision: str | None, values: Sequence[Array]) -> list[Array]:
        if precision is None:
            return self.run(values).outputs(self.written)
        copies: dict[int, Array] = {}
        for view, value in zip(self.buffers.views, values, strict=True):
            name = arrays.type_name(view)
            if arrays.is_float(view) and name != "float64":
                name = "complex128" if arrays.is_complex(view) else precision
            copies.setdefault(id(view), arrays.cast(value.reshape(view.shape), name))
        with arrays.full_precision():
            outcome = call(self.function, self.buffers.args, [copies[id(view)] for view in self.buffers.views])
        return outcome.outputs(self.written)

    def _runs_in(self, precision: str) -> bool:
        limit = 2.0**-53 if precision == "float64" else 2.0**-24
        if not any(arrays.roundoff(array) > limit for array in self.given):
            return False
        try:
            outputs = self._run_in(precision, self.given)
        except Exception:
            return False
        # A raw kernel takes any type without complaint, and returns nonsense.
        return _agree(outputs, self.outputs, 0.1)

    def _with_probabilities(self, stated: Sequence[Domain]) -> Sequence[Domain]:
        """Keep values in [0, 1] if PyTorch would assert that on the GPU, which ends the CUDA context."""
        in_unit_range = [
            arrays.is_torch(array) and arrays.roundoff(array) > 0 and bool((abs(arrays.wide(array) - 0.5) <= 0.5).all())
            for array in self.given
        ]
        if not any(in_unit_range):
            return stated
        called = set()

        def record(_: Any, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
            called.add(getattr(function, "__name__", ""))
            return function(*args, **(kwargs or {}))

        mode = type("Recorder", (sys.modules["torch"].overrides.TorchFunctionMode,), {"__torch_function__": record})
        with contextlib.suppress(Exception), mode():
            self.run(self.given)
        if "binary_cross_entropy" not in called:
            return stated
        return [domain or ((0.0, 1.0) if unit else None) for domain, unit in zip(stated, in_unit_range, strict=True)]

    def _written(self, outcome: Outcome) -> list[int]:
        changed = {i for i, value in enumerate(self.given) if not arrays.same(value, outcome.after[i])}
        # An output argument may already hold the answer, so a second input is needed.
        values = self.settled(self.inputs.make(OTHER_VALUES))
        try:
            after = self.run(values).after
        except Exception:
            return sorted(changed)
        return sorted(changed | {i for i, value in enumerate(values) if not arrays.same(value, after[i])})

    def _is_overwritten(self, index: int) -> bool:
        """Return whether the reference writes all of an argument and reads none of it."""
        views = self.buffers.views
        if sum(address(view) == address(views[index]) for view in views) > 1:
            return False
        # An integer argument may be read as an index, so it is tried with the smallest ones only.
        for integer in (0, 1):
            values = list(self.given)
            values[index] = _filled(values[index], math.nan if arrays.is_float(values[index]) else integer)
            try:
                if not _agree(self.run(values).outputs(self.written), self.outputs, 1e-2):
                    return False
            except Exception:
                return False
        return True

    def _is_binned(self, index: int) -> bool:
        """Return whether an argument is counted into bins, or chooses the bins of weights."""
        array = self.given[index]
        if not arrays.is_float(array) or index in self.pure_outputs or not arrays.size(array):
            return False
        if any(_counts(output, array) for output in self.outputs):
            return True
        is_half = any(arrays.roundoff(output) > 2.0**-24 for output in self.outputs)
        if is_half or len(self.read) < 2 or any(arrays.size(output) >= arrays.size(array) for output in self.outputs):
            return False

        def moves(factor: float) -> bool:
            changed = arrays.wide(array).reshape(-1)
            changed[:: max(arrays.size(array) // 5, 1)] *= factor
            after = self.precise([changed if i == index else other for i, other in enumerate(self.given)])
            return any((abs(new - old) > 1e-13 * abs(old)).any() for old, new in zip(before, after, strict=True))

        with contextlib.suppress(Exception):
            before = self.precise(self.given)
            # A reference that rounds its results is a step function too, with smaller steps.
            is_exact = any(not arrays.same(output, arrays.wide(arrays.cast(output, "float32"))) for output in before)
            return not moves(1 - (1e-6 if is_exact else 1e-4)) and moves(0.3)
        return False

    def _terms(self) -> int:
        """Estimate how many inputs feed an output, from how many outputs one input moves."""
        output_size = max(map(arrays.size, self.outputs), default=0)
        if not output_size:
            return 1
        smallest_output = max(min(map(arrays.size, self.outputs)), 1)
        terms = max(map(arrays.size, self.read), default=1) / smallest_output
        try:
            values = self.settled(self.inputs.make(OTHER_VALUES))
            before = self.precise(values)
            for index, value in enumerate(values):
                if not arrays.is_float(value) or index in self.pure_outputs or not arrays.size(value):
                    continue
                count = arrays.size(value)
                for position in (0, count // 2, int(self.noise.rng.integers(count))):
                    changed = arrays.wide(value).reshape(-1)
                    changed[position] = changed[position] * 0.3
                    after = self.precise([changed if i == index else other for i, other in enumerate(values)])
                    for old, new in zip(before, after, strict=True):
                        moved = int((abs(new - old) > 1e-13 * abs(old)).sum())
                        terms = max(terms, moved * count / max(arrays.size(old), 1))
        except Exception:
            terms = max(terms, *(extent for array in self.given for extent in array.shape), 1)
        if not any(map(arrays.is_float, self.read)):
            terms = max([terms, *(extent for array in self.read for extent in array.shape)])
        return max(math.ceil(terms), 1)


def _common_factor(large: Array, small: Array) -> float:
    """Return the power of the root of two by which all elements differ, or 1 if there is none."""
    sizes = arrays.magnitude(large), arrays.magnitude(small)
    if not all(sizes):
        return 1.0
    factor = 2.0 ** (round(2 * math.log2(sizes[0] / sizes[1])) / 2)
    return max(factor, 1.0) if (abs(large - factor * small) <= 1e-5 * sizes[0]).all() else 1.0


def _counts(output: Array, array: Array) -> bool:
    """Return whether `output` looks like a histogram of `array`."""
    sample = arrays.sample(output)
    is_whole = sample.size and (sample % 1 == 0).all() and sample.min() >= 0
    return bool(is_whole and float(abs(arrays.wide(output)).sum()) == arrays.size(array))


def _filled(array: Array, fill: float) -> Array:
    filled = arrays.copy(array)
    filled[...] = bool(fill) if "bool" in str(array.dtype) else fill
    return filled


def _agree(outputs: Sequence[Array], expected: Sequence[Array], share: float) -> bool:
    """Return whether two runs agree roughly, which is all that a reference with atomic sums can do."""
    if [tuple(output.shape) for output in outputs] != [tuple(output.shape) for output in expected]:
        return False
    for output, wanted in zip(outputs, expected, strict=True):
        limit = share * arrays.magnitude(wanted) if arrays.is_float(wanted) else 0
        output, wanted = arrays.wide(output), arrays.wide(wanted)
        far = arrays.differs(output, wanted) & ~(abs(output - wanted) <= limit + share * abs(wanted) * (limit > 0))
        # Higher precision moves a few elements across thresholds.
        if int(far.sum()) > (0.1 * arrays.size(wanted) if share >= 0.1 else 0):
            return False
    return True
