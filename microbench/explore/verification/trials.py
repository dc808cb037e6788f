"""The recipes for the inputs that expose faults."""

import math
from dataclasses import dataclass, replace
from typing import Literal

from microbench.explore.verification import arrays
from microbench.explore.verification.arrays import Array
from microbench.explore.verification.noise import Noise

_FP16_LARGEST = 2.0**14  # It leaves room for a few sums below the overflow at 65504.
_FP16_SMALLEST_NORMAL = 2.0**-14


@dataclass(frozen=True)
class Trial:
    """A recipe for one input. Values are in units of the given array's spread."""

    name: str
    pattern: str = "normal"
    scale: float = 1.0
    offset: float = 0.0
    sign: int = 0
    peak: float = 1.0  # the size of the rare large values
    integers: Literal["shuffled", "largest", "smallest"] = "shuffled"
    # The arrays that are no target get plain random values, except that "operands" makes a bias zero.
    target: Literal["all", "largest", "others", "operands"] = "largest"
    leaves_range: bool = False  # An array of one sign, or within [0, 1], need not stay so.
    absolute: bool = False  # The units are 1, whatever the given spread.
    extreme: bool = False  # Sums absorb small terms, and fast functions lose bits to their large arguments.

    def within_range_of(self, array: Array) -> "Trial":
        """Return the nearest recipe whose values the array's type can hold."""
        if arrays.type_name(array) != "float16":
            return self
        return replace(
            self,
            scale=self.scale and min(max(self.scale, _FP16_SMALLEST_NORMAL), _FP16_LARGEST / 16),
            offset=min(max(self.offset, -_FP16_LARGEST), _FP16_LARGEST),
            peak=min(max(self.peak, -_FP16_LARGEST / 16), _FP16_LARGEST / 16),
        )


def _extreme(name: str, pattern: str = "normal", scale: float = 1, offset: float = 0, peak: float = 1) -> Trial:
    return Trial(name, pattern, scale, offset, peak=peak, leaves_range=True, absolute=True, extreme=True)


OTHER_VALUES = Trial("other random values", target="all")
ZEROS = Trial("zeros", scale=0)
_POSITIVE = Trial("positive values", sign=1, offset=0.5, target="all")
_NEGATIVE = Trial("negative values", sign=-1, offset=0.5, leaves_range=True)
# An outlier of 200 overflows exp() in a kernel whose maximum misses it.
_ROW_OUTLIERS = _extreme("an outlier in each row", "row outliers", peak=200)
_FAR_BELOW = _extreme("values far below zero", offset=-(2.0**15))

BRIEF = (_NEGATIVE, _POSITIVE)
EDGES = (*BRIEF, _ROW_OUTLIERS, _FAR_BELOW)
# Powers of two keep `x * log2(e) - max * log2(e)` exact, which a fused multiply-add would otherwise overflow.
BEYOND_SENTINELS = (
    _extreme("values below -1e9", offset=-(2.0**30)),
    _extreme("values above 1e9", offset=2.0**30),
)


def thorough(largest_offset: float) -> tuple[Trial, ...]:
    """Return the trials for the given shapes, with the most ordinary first."""
    return (
        OTHER_VALUES,
        _POSITIVE,
        Trial("zeros with large values at the ends", "ends", scale=4),
        Trial("rows that sum to zero", "centred", leaves_range=True),
        Trial("small values", scale=1e-3),
        Trial("very small values", scale=1e-6),
        Trial("constant rows", "rows", integers="smallest"),
        Trial("one constant", "constant", integers="largest", target="all"),
        ZEROS,
        Trial("values among exact zeros", "sparse", target="all"),
        Trial("rows of different scales", "row scales"),
        Trial("whole and half numbers", "lattice", absolute=True, target="all"),
        Trial("values of both signs", leaves_range=True, target="all"),
        _NEGATIVE,
        Trial("values that rise along each row", "steps", scale=8, leaves_range=True),
        Trial("larger values", scale=6, leaves_range=True, target="all"),
        Trial("large values", scale=60, leaves_range=True, absolute=True),
        Trial("values near -200", offset=-200, leaves_range=True, absolute=True),
        Trial("values with an offset", offset=30, leaves_range=True),
        Trial("values with a large offset", offset=largest_offset, leaves_range=True),
        Trial("small positive values with no bias", scale=1e-4, sign=1, target="operands"),
        Trial("very small values in every argument", scale=1e-8, target="all"),
        # Below this, the squares in a norm underflow in a right kernel too.
        Trial("tiny values", scale=1e-15),
        Trial("large values in the smaller arguments", scale=60, target="others", extreme=True),
        Trial("values of mixed magnitudes", "mixed", peak=100, extreme=True),
        _ROW_OUTLIERS,
        _extreme("a negative outlier in each row", "row outliers", peak=-200),
        _extreme("a few huge outliers", "few outliers", peak=1e5),
        _extreme("very large values", scale=1e5),
        _FAR_BELOW,
        _extreme("values far above zero", offset=2.0**15),
    )


def pattern(trial: Trial, like: Array, noise: Noise) -> Array:
    """Return the trial's values in the shape of `like`, before their scale, offset and sign are applied."""
    module, width = arrays.library(like), like.shape[-1]
    per_row = (*like.shape[:-1], 1)
    height = math.prod(per_row)
    row = arrays.positions(height, like).reshape(per_row)
    column = arrays.cast(arrays.positions(width, like), "float64")
    values = noise.normal(like)
    match trial.pattern:
        case "rows":
            values = 0 * values + noise.normal(like, per_row)
        case "constant":
            values[...] = 0.7313
        case "ends":
            is_end = (column == 0) | (column == width - 1)
            if height > 1:
                # The first and last rows are ends too, for a sum along the first axis.
                is_end = is_end | (row == 0) | (row == height - 1)
            values = (abs(values) + 1) * is_end
        case "steps":
            values = 0.1 * values + 4 * column / width - 2
        case "row scales":
            values = values * 10 ** noise.uniform(-2, 1, like, per_row)
        case "centred":
            values = values - values.mean(-1)[..., None]
        case "lattice":
            values = module.floor(4 * values + 0.5).clip(-6, 6) / 2
        case "sparse":
            values = module.where(noise.uniform(0, 1, like) < 0.5, values, 0.0)
        case "mixed":
            values = values * trial.peak * 10 ** noise.uniform(-8, 0, like)
        case "row outliers":
            # Kernels most often miss the last, the first or the middle column.
            places = module.floor(noise.uniform(0, width, like, per_row))
            for turn, place in enumerate((width - 1, 0, width // 2)):
                places = module.where(row % 8 == turn, float(place), places)
            values = values + trial.peak * arrays.cast(column == places, "float64")
        case "few outliers":
            places = noise.rng.integers(arrays.size(like), size=4)
            for place, factor in zip(places.tolist(), (1.0, -0.3, 0.1, -0.03), strict=True):
                values.reshape(-1)[place] = factor * trial.peak
    return values
