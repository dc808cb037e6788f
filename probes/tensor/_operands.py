"""Operand tiles for a tensor form: their values, their bytes in device memory, and their exact products."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from microbench import Gpu, tensor_forms
from microbench.families.tensor.formats import Format

MAX_CHAINS = 16
_NONZERO_PAIRS = np.array([(0, 1), (0, 2), (0, 3), (1, 2), (1, 3), (2, 3)])  # every 2:4 sparsity pattern


@dataclass(frozen=True)
class Operands:
    """The device arrays a, b, c and each thread's sparsity metadata, with FP64 references on the host."""

    a: Any
    b: Any
    c: Any
    metadata: Any
    initial: NDArray[np.float64]  # the values of c, indexed by chain, m and n
    per_round: NDArray[np.float64]  # what one round adds, indexed by the rotation of b's tiles, m and n
    magnitudes: NDArray[np.float64]  # the same for absolute values, which sets the scale of the rounding error


def random_values(gpu: Gpu, fmt: Format, shape: tuple[int, ...]) -> NDArray[Any]:
    """Return N(0,1) values for a floating-point format, or uniform values over the range of an integer format."""
    if fmt.is_float:
        return fmt.rounded(gpu.normal(shape, fmt.storage))
    minimum = 0 if fmt.bits == 1 else -(2 ** (fmt.bits - 1))
    return gpu.rng.integers(minimum, minimum + 2**fmt.bits, shape)


def make_operands(gpu: Gpu, form: tensor_forms.Form, tiles: int, fill: str) -> Operands:
    """Return operands with the fill "normal", "zeros" or "counting".

    With "counting", a round adds at most 1 to each accumulator, so even FP16 accumulators stay exact.
    """
    a_shape = (tiles, form.m, form.k // 2 if form.sparse else form.k)
    b_shape = (tiles, form.n, form.k)
    a: NDArray[Any] = np.zeros(a_shape)
    b: NDArray[Any] = np.zeros(b_shape)
    if fill == "normal":
        a, b = (random_values(gpu, form.operands, shape) for shape in (a_shape, b_shape))
    elif fill == "counting":
        a = gpu.rng.integers(0 if form.operands.bits == 1 else -1, 2, a_shape)
        b[0, np.arange(form.n), gpu.rng.integers(form.k, size=form.n)] = 1
    dense_a, metadata = a, np.zeros((tiles, form.threads), np.uint32)
    if form.sparse:
        dense_a, metadata = expand_sparse(form, a, gpu.rng)
    chains = 1 if form.is_wgmma else MAX_CHAINS
    initial = gpu.rng.integers(-4, 5, (chains, form.m, form.n))
    if fill == "zeros" or form.is_wgmma:
        initial[:] = 0
    # Joining the tiles along K turns a round into one matrix product.
    joined_a = np.hstack(list(dense_a)).astype(float)
    rotations = [np.hstack(list(np.roll(b, -shift, 0))).astype(float) for shift in range(min(tiles, chains))]
    per_round = np.stack([joined_a @ joined_b.T for joined_b in rotations])
    if form.kind == "b1xor":  # x ^ y = x + y - 2xy
        per_round = joined_a.sum(1)[:, None] + rotations[0].sum(1) - 2 * per_round
    magnitudes = np.stack([np.abs(joined_a) @ np.abs(joined_b).T for joined_b in rotations])
    packed = form.operands.packed(a), form.operands.packed(b), form.accumulator.packed(initial)
    device_a, device_b, device_c = map(gpu.upload, packed)
    return Operands(device_a, device_b, device_c, gpu.upload(metadata), initial.astype(float), per_round, magnitudes)


def expand_sparse(
    form: tensor_forms.Form, stored: NDArray[Any], rng: np.random.Generator
) -> tuple[NDArray[Any], NDArray[np.uint32]]:
    """Scatter A's stored half in a random 2:4 pattern, and return the dense A and each tile and thread's metadata.

    A nibble of metadata selects two of four slots. A slot is a 16-bit value, a byte of narrower values, or half of a
    TF32 value.
    """
    tiles, rows, _ = stored.shape
    slot_bits = 16 if form.operands.bits >= 16 else 8
    groups = form.k * form.operands.bits // (4 * slot_bits)
    choices = _NONZERO_PAIRS[[0, -1]] if form.kind == "tf32" else _NONZERO_PAIRS
    pairs = choices[rng.integers(len(choices), size=(tiles, rows, groups))]
    slots = pairs[..., :1] // 2 if form.kind == "tf32" else pairs
    values = stored.reshape(tiles, rows, groups, slots.shape[-1], -1)
    dense = np.zeros((tiles, rows, groups, 2 * slots.shape[-1], values.shape[-1]), stored.dtype)
    np.put_along_axis(dense, slots[..., None], values, axis=3)

    thread, nibble = np.arange(form.threads)[:, None], np.arange(8)
    if slot_bits == 16:  # a thread describes four groups of two rows
        is_lower_row, group = nibble // 4, thread % 2 * 4 + nibble % 4
    else:  # a thread describes eight groups of one row
        is_lower_row, group = thread % 2, thread % 4 // 2 * 8 + nibble
    row = thread // 32 * 16 + thread % 32 // 4 + 8 * is_lower_row
    nibbles = (pairs[..., 0] | pairs[..., 1] << 2)[:, row, group % groups]
    return dense.reshape(tiles, rows, form.k), (nibbles << 4 * nibble).sum(-1).astype(np.uint32)
