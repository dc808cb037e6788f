"""Where in an output the errors lie."""

import numpy as np

from microbench.explore.verification.arrays import Array

_TILES = (1024, 512, 256, 128, 64, 32, 16, 8, 4)


def locate(wrong: Array) -> str:
    """Describe the true elements of a mask, as in "in the last row"."""
    if wrong.mean() > 0.9:
        return "everywhere"
    places = [
        place
        for axis in range(wrong.ndim)
        if (place := _along(wrong.any(axis=tuple(set(range(wrong.ndim)) - {axis})), axis, wrong))
    ]
    if places:
        return "in " + " and ".join(places)
    if wrong.ndim > 1 and min(wrong.shape[-2:]) > 2 and wrong.sum() > 8:
        rows, columns = np.nonzero(wrong.reshape(-1, *wrong.shape[-2:]).any(axis=0))
        for name, inside in (("on", rows == columns), ("above", rows < columns), ("below", rows > columns)):
            if inside.all():
                return f"{name} the diagonal"
    return "nearly everywhere" if wrong.mean() > 0.5 else "scattered"


def _along(hit: Array, axis: int, wrong: Array) -> str | None:
    indices, length = np.flatnonzero(hit), len(hit)
    if len(indices) in (0, length):
        return None
    nouns = {wrong.ndim - 1: "column", wrong.ndim - 2: "row"} if wrong.ndim > 1 else {0: "element"}
    noun = nouns.get(axis, f"axis-{axis} slice")
    first, last = int(indices[0]), int(indices[-1])
    if first == last:
        return f"the last {noun}" if last == length - 1 else f"{noun} {first}"
    is_run = len(indices) > 0.75 * (last - first + 1)
    if is_run and last == length - 1 and any(first and first == (length - 1) // tile * tile for tile in _TILES):
        return f"the last tile ({noun}s {first} to {last})"
    if is_run and last - first < 0.9 * length:
        return f"{noun}s {first} to {last}"
    period = int(np.gcd.reduce(np.diff(indices)))
    if period > 1 and len(indices) > max(3, 0.5 * length / period):
        return f"one {noun} in every {period}, from {first}"
    return None
