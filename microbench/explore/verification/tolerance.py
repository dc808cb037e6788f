"""How far each output element of a right kernel can lie from the exact value.

A right kernel returns nearly the exact result of slightly different inputs, which is its backward error. So the
inputs are perturbed by as much as rounding can, and the tolerance of an element is how far the reference then moves.
That holds at a tie or a threshold too, where the reference jumps.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from microbench.explore.verification import arrays
from microbench.explore.verification.arrays import Array
from microbench.explore.verification.reference import Reference
from microbench.explore.verification.trials import OTHER_VALUES, Trial

FP32_ROUNDOFF = 2.0**-24
_PERTURBATIONS = (0, 2, 4, 8, 16, 32)  # More only widen the tolerance, so a pass can stop early.
_LONGEST_BIASED_SUM = 1 << 20
_FAST_FUNCTION_GROWTH = 64  # in unit roundoffs; exp2(y * log2(x)) loses as many as its exponent is large
_HALF_RMS_LIMIT = 1.0  # in unit roundoffs; rounding a result once gives 0.4


class UnusableInputError(Exception):
    """The reference cannot be trusted on this input."""


@dataclass
class Excess:
    """An output whose errors exceed the tolerance. The arrays are on the host."""

    output: int
    got: Array
    expected: Array
    tolerance: Array
    wrong: Array
    step_down: str | None


class Expectation:
    """The exact outputs for one input, and their tolerances."""

    def __init__(
        self, reference: Reference, values: Sequence[Array], usual: Sequence[float] | None, trial: Trial | None
    ) -> None:
        """`usual` holds the outputs' magnitudes on the first input, and is None for that input itself."""
        self.reference, self.values, self.trial = reference, values, trial or OTHER_VALUES
        try:
            self.plain = reference.run(values).outputs(reference.written)
            widened = [arrays.wide(output) for output in self.plain]
            self.exact = reference.precise(values) if reference.precision else widened
        except Exception as error:
            raise UnusableInputError(f"it raised {type(error).__name__}") from error
        if [output.shape for output in widened] != [output.shape for output in self.exact]:
            raise UnusableInputError("its shapes depend on the precision")
        self._floats = [
            i for i, value in enumerate(values) if arrays.is_float(value) and i not in reference.pure_outputs
        ]
        self.magnitudes = [arrays.magnitude(output) for output in self.exact]
        self._floors = self._scales_of_cancellation(usual)
        # The 1 in such formulas as exp(x) - 1 does not shrink with the inputs.
        largest = max((arrays.magnitude(reference.given[i]) for i in self._floats), default=1)
        self._smallness = 1 / min(max(largest, 1 / 32), 1)
        self._finite, self._errors = [], []
        for plain, exact, magnitude in zip(widened, self.exact, self.magnitudes, strict=True):
            module = arrays.library(exact)
            finite = module.isfinite(plain) & module.isfinite(exact)
            self._finite.append(finite)
            self._errors.append(module.where(finite, abs(plain - exact), 0.0))
            if arrays.size(exact) and not (finite | (plain == exact)).any():
                raise UnusableInputError("it gives NaN or overflows")
            if usual is not None and int((self._errors[-1] > 0.25 * magnitude).sum()) > 0.05 * arrays.size(exact):
                raise UnusableInputError("its rounding error is large")
        if usual is not None and any(map(_nearly_overflows, self.plain)):
            raise UnusableInputError("its results are close to overflow")
        self._infinite = [
            (plain == exact) & ~ok for plain, exact, ok in zip(widened, self.exact, self._finite, strict=True)
        ]
        self.undefined = sum(int((~(a | b)).sum()) for a, b in zip(self._finite, self._infinite, strict=True))
        self.infinite = sum(int(mask.sum()) for mask in self._infinite)
        self._largest = [0 * error for error in self._errors]
        self._squares = [0 * error for error in self._errors]
        self._count = 0
        self.widening = 1.0  # how far the reference's own error widened a tolerance
        self._derive_growth()

    def _scales_of_cancellation(self, usual: Sequence[float] | None) -> list[float]:
        """Return, for each output, how large the intermediate values may be that cancel in it."""
        if usual is None or len(usual) != len(self.exact):
            return self.magnitudes
        growths = [
            arrays.magnitude(self.values[index]) / (arrays.magnitude(self.reference.given[index]) or math.inf)
            for index in self._floats
        ]
        scales = [magnitude * max([1.0, *growths]) * abs(self.trial.peak) for magnitude in usual]
        if self.trial.pattern in ("ends", "sparse"):
            # Less the first element, the zeros are equal terms of a mean, and a norm magnifies its error in each row.
            largest_input = max(map(arrays.size, self.reference.read), default=0)
            is_per_element = all(arrays.size(output) == largest_input for output in self.exact[:1])
            scales = [scale * (min(math.sqrt(self.reference.terms), 64) if is_per_element else 1) for scale in scales]
        # A subnormal FP16 intermediate loses bits that a larger operand then magnifies.
        is_fp16 = any(arrays.type_name(value) == "float16" for value in self.values)
        may_underflow = is_fp16 and (self.trial.target == "largest" or self.reference.terms <= 8)
        if 0 < self.trial.scale < 1 and not may_underflow:
            factors = self.reference.shrinkage(self.values, self.exact)
            # The logarithm allows for a power that is computed as exp(y * log(x)).
            scales = [scale * (1 + math.log(each)) / each for scale, each in zip(scales, factors, strict=True)]
        return list(map(max, self.magnitudes, scales))

    def _derive_growth(self) -> None:
        """Set the relative error of a sum, in units of its accumulator's roundoff."""
        terms = self.reference.terms
        if any(not arrays.is_float(value) and _repeats(value) for value in self.values):
            terms = max(terms, *(arrays.size(value) for value in self.values if not arrays.is_float(value)))
        if not any(map(arrays.is_float, self.plain)):
            terms = min(terms, 256)
        # Roundings of random terms add as a random walk. Those of terms that are alike all go the same way.
        similarity = [_similarity(self.values[index], terms) for index in self._floats]
        self._is_biased = self.trial.extreme or any(alike for alike, _ in similarity)
        has_equal_terms = self._is_biased or any(repeated for _, repeated in similarity)
        drift = min(terms, _LONGEST_BIASED_SUM)
        self._input_growth = 4 + math.sqrt(terms) + (drift / 6 if self._is_biased else 0)
        self._output_growth = 8 + 2 * math.sqrt(terms) + drift / (1 if has_equal_terms else 12)
        self._output_growth += _FAST_FUNCTION_GROWTH * self.trial.extreme
        self._has_equal_terms = has_equal_terms
        # Any of several equal values, zeros included, may give its index to an argmax or a sort.
        self._breaks_ties = terms > 1 and any("int" in arrays.type_name(output) for output in self.plain)

    def _amplitude(self, value: Array) -> float:
        roundoff = arrays.roundoff(value)
        # Inputs in double precision may still be summed in the single precision of the output.
        accumulator = min(max(roundoff, *map(arrays.roundoff, self.plain)), FP32_ROUNDOFF)
        return min(roundoff + self._input_growth * accumulator, 0.05)

    def _perturb(self, count: int) -> None:
        while self._count < count and self._floats:
            # The first perturbations also scale all inputs up and down, which crosses any nearby threshold.
            for shift in (1, -1, 0) if self._count == 0 else (0,):
                values = list(self.values)
                for index in self._floats:
                    values[index] = self._perturbed(index, shift)
                self._absorb(values, is_random=not shift)
            self._count += 1

    def _perturbed(self, index: int, shift: int) -> Array:
        """Return an input moved by one rounding error: up, down, or at random if `shift` is 0."""
        original = self.values[index]
        value = arrays.wide(original)
        steps = shift or self.reference.noise.uniform(-1.73, 1.73, value)
        value = value * (1 + self._amplitude(original) * steps)
        if self._breaks_ties:
            value = value + arrays.underflow(original) * steps
        limits = self.reference.inputs.stated[index]
        return value.clip(*map(float, limits)) if isinstance(limits, tuple) and not arrays.is_complex(value) else value

    def _absorb(self, values: Sequence[Array], is_random: bool) -> None:
        try:
            outputs = self.reference.precise(values)
        except Exception:
            return
        for index, (output, exact) in enumerate(zip(outputs, self.exact, strict=False)):
            if output.shape == exact.shape:
                module = arrays.library(exact)
                moved = abs(output - exact)
                moved = module.where(module.isfinite(moved), moved, 0.0)
                self._largest[index] = module.maximum(self._largest[index], moved)
                if is_random:
                    self._squares[index] += moved**2

    def _tolerance(self, index: int) -> Array:
        plain, exact, error = self.plain[index], self.exact[index], self._errors[index]
        module, roundoff = arrays.library(exact), arrays.roundoff(plain)
        if not roundoff:
            return 2 * module.maximum(self._largest[index], error)
        # A float64 result of float32 inputs, such as a Python float, has been through float32 too.
        inputs = [arrays.roundoff(self.values[i]) for i in self._floats]
        accumulator = min(max([roundoff, *inputs]), FP32_ROUNDOFF)
        relative = 4 * roundoff + self._output_growth * accumulator
        # Formulas such as 1 + tanh(x) cancel, which leaves an error in the scale of the larger outputs.
        # So does a long sum of shifted values, as in a variance about the first element.
        floor = (16 + math.sqrt(self.reference.terms)) * accumulator * self._floors[index] + arrays.underflow(plain)
        if self.reference.terms <= 8:
            floor = floor * self._smallness + 2 * roundoff * self._floors[index]
        tolerance = 2.5 * self._largest[index] + relative * module.where(self._finite[index], abs(exact), 0.0) + floor
        # Where the reference is less exact than this model, a kernel may be as inexact as the reference.
        shortfall = arrays.magnitude(error / tolerance, 0.99) if self._count >= 8 else 0
        self.widening = max(self.widening, 3 * shortfall)
        return tolerance * max(1, 3 * shortfall) + 2 * error

    def _variance(self, index: int) -> Array:
        """Return each element's variance under random relative changes of the inputs, scaled to changes of 1."""
        amplitude = max((self._amplitude(self.values[i]) for i in self._floats), default=1)
        return self._squares[index] / max(self._count, 1) / amplitude**2

    def _rms(self, index: int, error: Array) -> float:
        """Return the RMS error, relative to each element's size and sensitivity together."""
        exact = self.exact[index]
        module = arrays.library(exact)
        variance = abs(exact) ** 2 + self._variance(index)
        floor = arrays.underflow(self.plain[index]) / arrays.roundoff(self.plain[index])
        variance = variance + (floor + 0.01 * self.magnitudes[index]) ** 2 + 1e-300
        return math.sqrt(float(module.where(self._finite[index], abs(error) ** 2 / variance, 0.0).mean()))

    def _sums_in_half(self, index: int, error: Array) -> bool:
        """Return whether many errors, each of which may pass, are together too large for FP32 accumulation."""
        roundoff = arrays.roundoff(self.plain[index])
        if roundoff <= FP32_ROUNDOFF or self.reference.terms < 32 or arrays.size(error) < 32 or self._has_equal_terms:
            return False
        # Small inputs can give nearly equal results, whose roundings do not average out.
        if self.trial.scale < 1:
            return False
        exact = self.exact[index]
        # A sum of terms of one sign hardly moves when they do. Its error is then that of the accumulator.
        is_sum = self._finite[index] & (self._variance(index) < (0.35 * abs(exact)) ** 2)
        share = int(is_sum.sum()) / arrays.size(exact)
        if share < 0.5:
            return False
        rms, reference_rms = (
            self._rms(index, each * is_sum) / math.sqrt(share) for each in (error, self._errors[index])
        )
        return rms > max(_HALF_RMS_LIMIT * roundoff + self._output_growth * FP32_ROUNDOFF, 2 * reference_rms)

    def _is_scaled(self, index: int, got: Array) -> bool:
        """Return whether a half-precision output is off by a factor that is too small to show in one element."""
        plain, exact = self.plain[index], self.exact[index]
        roundoff = arrays.roundoff(plain)
        if roundoff <= FP32_ROUNDOFF or self._has_equal_terms:
            return False
        is_normal = abs(exact) > arrays.underflow(plain) / roundoff + 0.01 * self.magnitudes[index]
        is_stable = self._finite[index] & is_normal & (self._variance(index) < (1.6 * exact) ** 2)
        if int(is_stable.sum()) < max(512, 0.25 * arrays.size(exact)):
            return False
        bias, reference_bias = (
            abs(np.median(arrays.sample((each / exact - 1)[is_stable]))) for each in (got, arrays.wide(plain))
        )
        return bool(bias > 3 * roundoff + self._output_growth * FP32_ROUNDOFF + 2 * reference_bias)

    def excess(self, outputs: Sequence[Array]) -> Excess | None:
        """Return the first of the candidate's outputs that is not within the tolerance."""
        for index, output in enumerate(outputs):
            exact, plain = self.exact[index], self.plain[index]
            module = arrays.library(exact)
            output = arrays.beside(output, exact)
            if arrays.same(output, plain):
                continue
            got = arrays.wide(output)
            error = abs(got - exact)
            for count in _PERTURBATIONS:
                self._perturb(count)
                tolerance = self._tolerance(index)
                wrong = (self._finite[index] & ~(error <= tolerance)) | (self._infinite[index] & (got != exact))
                if not arrays.is_float(plain):
                    # Doubles cannot tell large integers apart.
                    wrong = wrong | ((tolerance == 0) & (output != plain).reshape(exact.shape))
                    if self._has_equal_terms:
                        wrong = wrong & (tolerance == 0)
                if not (wrong.any() or self._sums_in_half(index, error) or self._is_scaled(index, got)):
                    break
            else:
                if not wrong.any():
                    tolerance = module.minimum(tolerance, 2 * arrays.roundoff(plain) * abs(exact) + self._errors[index])
                    wrong = self._finite[index] & (error > tolerance)
                shape = tuple(plain.shape)
                hosts = [arrays.to_host(array).reshape(shape) for array in (got, exact, tolerance, wrong)]
                return Excess(index, hosts[0], hosts[1], hosts[2], hosts[3], self._step_down(index, got))
        return None

    def _step_down(self, index: int, got: Array) -> str | None:
        """Name the lower precision whose rounding the errors look like, if there is one."""
        exact, roundoff = self.exact[index], arrays.roundoff(self.plain[index])
        module = arrays.library(exact)
        if not roundoff or arrays.is_complex(exact) or (self._finite[index] & ~module.isfinite(got)).any():
            return None
        got, exact = (module.where(self._finite[index], array, 0.0) for array in (got, exact))
        error = got - exact
        # Rounding is noise. It is not a common factor, and it does not lie in a few elements.
        gain = float((error * exact).sum()) / (float((exact * exact).sum()) or 1)
        level = self._rms(index, error)
        is_factor = arrays.size(exact) > 8 and self._rms(index, error - gain * exact) < max(
            0.05 * level, 0.5 * roundoff
        )
        inexact = int((abs(error) > 0.01 * level * abs(exact)).sum())
        if is_factor or inexact < 0.6 * int((exact != 0).sum()):
            return None
        growth = 2 + math.sqrt(self.reference.terms)
        if roundoff > FP32_ROUNDOFF:
            name = "BF16" if arrays.type_name(self.plain[index]) == "bfloat16" else "FP16"
            return f"{name} sums in the place of FP32 sums" if growth > 6 and level < growth * roundoff else None
        if roundoff < FP32_ROUNDOFF and FP32_ROUNDOFF / 30 < level < growth * FP32_ROUNDOFF:
            return "FP32 arithmetic"
        if 2.0**-11 / 30 < level < 1.3 * 2.0**-11:
            return "TF32 or FP16 rounding" if growth > 4 else "FP16 rounding or an approximate function"
        if 2.0**-11 < level < max(growth * 2.0**-11, 2.0**-8):
            return "FP16 sums or BF16 rounding"
        return None


def _nearly_overflows(output: Array) -> bool:
    if arrays.type_name(output) != "float16":
        return False
    return bool(((abs(output) > 3e4) & (abs(output) < 6.55e4)).any())


def _repeats(value: Array) -> bool:
    sample = arrays.sample(value)
    return bool(sample.size > 1 and np.unique(sample, return_counts=True)[1].max() > 0.25 * sample.size)


def _similarity(value: Array, terms: int) -> tuple[bool, bool]:
    """Return whether neighbours are so alike that the roundings of a sum add up, and whether many are equal."""
    flat = value.reshape(-1)
    middle = arrays.size(value) // 2
    run = arrays.sample(flat[max(middle - 2048, 0) : middle + 2048])
    run = run[np.isfinite(run)]
    if run.size < 2:
        return False, False
    step = np.median(abs(np.diff(run)))
    last_place = 2 * terms * min(arrays.roundoff(value), FP32_ROUNDOFF) * np.median(abs(run))
    # A ramp through zero has large partial sums that cancel in the end.
    whole = arrays.sample(flat)
    whole = whole[np.isfinite(whole)]
    is_ramp = 0.1 < np.mean(whole < 0) < 0.9 and step < 0.4 * np.median(abs(whole))
    return bool(step < last_place or is_ramp), bool(step == 0 or (run.size > 64 and np.unique(run).size <= 16))
