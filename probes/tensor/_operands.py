"""Tiles for a tensor form: their values, their bytes on the card, and their exact products."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from microbench import Gpu, tensor_forms
from microbench.families.tensor.formats import Format

MOST_CHAINS = 16
_KEPT_PAIRS = np.array([(0, 1), (0, 2), (0, 3), (1, 2), (1, 3), (2, 3)])


@dataclass(frozen=True)
class Operands:
    """On the card: a, b, the sums to start from, and each thread's sparsity metadata."""

    a: Any
    b: Any
    c: Any
    metadata: Any
    start: NDArray[np.float64]  # chain, m, n
    rounds: NDArray[np.float64]  # what a round adds, for each shift of b's tiles: shift, m, n
    magnitudes: NDArray[np.float64]  # the same over absolute values, which scales the rounding error


def operands(gpu: Gpu, form: tensor_forms.Form, tiles: int, fill: str) -> Operands:
    """`fill` is "normal", "zeros", or "counting": a round then adds at most 1, so that even FP16 sums stay exact."""
    return gpu.keep((form, tiles, fill), lambda: _made(gpu, form, tiles, fill))


def random_values(gpu: Gpu, number: Format, shape: tuple[int, ...]) -> NDArray[Any]:
    """N(0,1) in a float format, and uniform over an integer one."""
    if number.is_float:
        return number.rounded(gpu.normal(shape, number.holder))
    least = 0 if number.bits == 1 else -(2 ** (number.bits - 1))
    return gpu.rng.integers(least, least + 2**number.bits, shape)


def _made(gpu: Gpu, form: tensor_forms.Form, tiles: int, fill: str) -> Operands:
    a_shape, b_shape = (tiles, form.m, form.k // (1 + form.sparse)), (tiles, form.n, form.k)
    a: NDArray[Any] = np.zeros(a_shape)
    b: NDArray[Any] = np.zeros(b_shape)
    if fill == "normal":
        a, b = (random_values(gpu, form.operands, shape) for shape in (a_shape, b_shape))
    elif fill == "counting":
        a = gpu.rng.integers(0 if form.operands.bits == 1 else -1, 2, a_shape)
        b[0, np.arange(form.n), gpu.rng.integers(form.k, size=form.n)] = 1
    whole_a, metadata = spread(form, a, gpu.rng) if form.sparse else (a, np.zeros((tiles, form.threads), np.uint32))
    chains = MOST_CHAINS if form.threads == 32 else 1
    start = gpu.rng.integers(-4, 5, (chains, form.m, form.n)) * (fill != "zeros" and form.threads == 32)
    shifts = [np.hstack(list(np.roll(b, -shift, 0))).astype(float) for shift in range(min(tiles, chains))]
    wide_a = np.hstack(list(whole_a)).astype(float)
    rounds = np.stack([wide_a @ wide_b.T for wide_b in shifts])
    if form.bit_operation == "xor":
        rounds = wide_a.sum(1)[:, None] + shifts[0].sum(1) - 2 * rounds
    magnitudes = np.stack([np.abs(wide_a) @ np.abs(wide_b).T for wide_b in shifts])
    packed = form.operands.packed(a), form.operands.packed(b), form.sums.packed(start)
    on_a, on_b, on_c = map(gpu.upload, packed)
    return Operands(on_a, on_b, on_c, gpu.upload(metadata), start.astype(float), rounds, magnitudes)


def spread(
    form: tensor_forms.Form, kept: NDArray[Any], rng: np.random.Generator
) -> tuple[NDArray[Any], NDArray[np.uint32]]:
    """Puts the kept half of A at random places. Returns all of A, and the metadata word of each tile and thread.

    A nibble names two of four places. A place is a 16-bit value, a byte of smaller ones, or half a TF32 value.
    """
    tiles, rows, _ = kept.shape
    place_bits = 16 if form.operands.bits >= 16 else 8
    groups = form.k * form.operands.bits // (4 * place_bits)
    choices = _KEPT_PAIRS[[0, -1]] if form.kind == "tf32" else _KEPT_PAIRS
    pairs = choices[rng.integers(len(choices), size=(tiles, rows, groups))]
    places = pairs[..., :1] // 2 if form.kind == "tf32" else pairs
    values = kept.reshape(tiles, rows, groups, places.shape[-1], -1)
    whole = np.zeros((tiles, rows, groups, 2 * places.shape[-1], values.shape[-1]), kept.dtype)
    np.put_along_axis(whole, places[..., None], values, axis=3)

    thread, nibble = np.arange(form.threads)[:, None], np.arange(8)
    if place_bits == 16:  # a thread describes four groups of two rows
        lower, group = nibble // 4, thread % 2 * 4 + nibble % 4
    else:  # or eight groups of one
        lower, group = thread % 2, thread % 4 // 2 * 8 + nibble
    row = thread // 32 * 16 + thread % 32 // 4 + 8 * lower
    nibbles = (pairs[..., 0] | pairs[..., 1] << 2)[:, row, group % groups]
    return whole.reshape(tiles, rows, form.k), (nibbles << 4 * nibble).sum(-1).astype(np.uint32)
