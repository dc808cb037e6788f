"""Launches of the kernels in this folder, with seeded inputs and the outputs that NumPy gives for them."""

import functools
from dataclasses import dataclass, replace
from pathlib import Path

import ml_dtypes
import numpy as np

import microbench
from microbench.families.tensor.published_arithmetic import published_paths
from microbench.toolchain import cache, user_source

FOLDER = Path(__file__).parent
SWIZZLES = (0, 32, 64, 128)
_CHUNK, _SLACK = 16, 1024  # the kernels align their shared memory to the latter
_MODES = {0: 0, 128: 1, 64: 2, 32: 3}


@dataclass(frozen=True)
class Case:
    """The first argument is the output. `stored_bytes` is how much of it the launch writes, if not all."""

    source: str
    kernel: str
    grid: tuple[int, int, int]
    threads: int
    shared_bytes: int
    arguments: tuple
    expected: np.ndarray
    stored_bytes: int | None = None

    def with_argument(self, index, value):
        arguments = list(self.arguments)
        arguments[index] = value
        return replace(self, arguments=tuple(arguments))


@functools.cache
def cubin_of(name):
    source = user_source.Source((FOLDER / f"{name}.cu").read_text(), f"{name}.cu", FOLDER)
    key = ["hopper", source.text, (FOLDER / "hopper.cuh").read_text()]
    entry = cache.get_or_compute(key, lambda: {"cubin": user_source.compile_source(source, "sm_90a").cubin.hex()})
    return bytes.fromhex(entry["cubin"])


def _ints(*values):
    return tuple(np.int32(value) for value in values)


def _normal(seed, shape, dtype):
    return np.random.default_rng(seed).standard_normal(shape, np.float32).astype(dtype)


def _any_bits(seed, shape, dtype):
    size = int(np.prod(shape)) * np.dtype(dtype).itemsize
    return np.random.default_rng(seed).integers(0, 256, size, np.uint8).view(dtype).reshape(shape)


def _accumulated(dtype, a, b, c):
    """Return a b' + c as the tensor cores' model gives it."""
    with np.errstate(invalid="ignore"):
        rows, columns = np.repeat(a.astype(np.float32), len(b), 0), np.tile(b.astype(np.float32), (len(a), 1))
    return published_paths("hopper", dtype)["wgmma"].dot(rows, columns, c.ravel()).reshape(c.shape)


def pipeline(m=136, n=136, k=456):
    """No size is a multiple of the tile's, and the stages are used more than twice."""
    a, b = _normal(1, (m, k), ml_dtypes.bfloat16), _normal(2, (n, k), ml_dtypes.bfloat16)
    c = np.zeros((m, n), np.float32)
    arguments = c, *(microbench.tensor_map(x, (128, 64), swizzle=128) for x in (a, b)), *_ints(m, n, k, 0)
    grid = -(-n // 128), -(-m // 128), 1
    return Case("pipeline", "pipeline", grid, 384, 6 * 2**14 + _SLACK, arguments, _accumulated("bf16", a, b, c))


def _swizzled(image, swizzle, shift=0):
    """Return bytes as they lie in shared memory, `shift` chunks into a pattern. This is its own inverse."""
    chunks = image.reshape(-1).view(np.uint8).reshape(-1, _CHUNK)
    row, column = np.divmod(np.arange(len(chunks)), 8)
    return chunks[8 * row + (column ^ (row + shift // 8) % max(swizzle // _CHUNK, 1))].ravel()


def _staged(matrix, swizzle, transposed, start):
    """Return an operand's image in one of PTX's canonical layouts, and its descriptor if the image is at `start`."""
    width = (swizzle or _CHUNK) // matrix.itemsize
    rows = matrix.T if transposed else matrix
    rows = np.pad(rows, ((0, 0), (0, -rows.shape[1] % width)))
    # An atom is eight rows of the swizzle's width. Those of one strip of columns follow each other.
    strips = np.ascontiguousarray(rows.reshape(len(rows), -1, width).swapaxes(0, 1))
    leading, stride = strips[0].nbytes, strips[0, :8].nbytes
    if transposed and not swizzle:
        leading, stride = stride, leading
    fields = start // _CHUNK | leading // _CHUNK << 16 | stride // _CHUNK << 32 | _MODES[swizzle] << 62
    return _swizzled(strips, swizzle), np.uint64(fields)


def _product(kernel, a, b, c, expected, swizzle, accumulates=True):
    transposed = "transposed" in kernel
    a_image, a_descriptor = _staged(a, swizzle, transposed, 0)
    b_image, b_descriptor = _staged(b, swizzle, transposed, len(a_image))
    image = np.concatenate([a_image, b_image])
    operands = c, image, np.int32(len(image) // _CHUNK), a.view(np.uint32), a_descriptor, b_descriptor
    arguments = np.zeros_like(c), *operands, np.int32(accumulates)
    return Case("products", kernel, (1, 1, 1), 128, len(image) + _SLACK, arguments, expected)


def float_product(kernel, dtype, types, swizzle, draw=_normal, accumulates=True):
    depth = 32 // np.dtype(types[0]).itemsize
    a, b, c = draw(3, (64, depth), types[0]), draw(4, (128, depth), types[-1]), draw(5, (64, 128), np.float32)
    if len(types) > 1:  # the model takes one format, so both operands get values that are normal in both
        a, b = (np.copysign(abs(x.astype(np.float32)) + 0.25, x).astype(types[0]).astype(x.dtype) for x in (a, b))
    expected = _accumulated(dtype, -a if "minus" in kernel else a, b, c if accumulates else np.zeros_like(c))
    return _product(kernel, a, b, c, expected, swizzle, accumulates)


def integer_product(kernel, types, swizzle):
    a, b = _any_bits(6, (64, 32), types[0]), _any_bits(7, (128, 32), types[1])
    c = _any_bits(8, (64, 128), np.int32)
    c[::2] = np.where(c[::2] < 0, -(2**31), 2**31 - 1) - (c[::2] >> 15)  # near enough to the limits to pass them
    exact = a.astype(np.int64) @ b.astype(np.int64).T + c
    expected = exact.clip(-(2**31), 2**31 - 1) if "saturated" in kernel else exact
    return _product(kernel, a, b, c, expected.astype(np.int32), swizzle)


def bulk_copy(blocks=3, words=2052):
    values = _any_bits(9, blocks * words, np.uint32)
    arguments = np.zeros_like(values), values, *_ints(words, 0)
    return Case("copies", "bulk_copy", (blocks, 1, 1), 128, 4 * words + _SLACK, arguments, values + 1)


def box_copy(kernel, dtype, shape, box, corner, swizzle, shift=0):
    tensor = _any_bits(10, shape, dtype)
    margin = max(box)
    padded = np.pad(tensor, margin)
    window = tuple(slice(margin + at, margin + at + size) for at, size in zip(corner, box, strict=True))
    image = _swizzled(padded[window].copy(), swizzle, shift)
    rest = np.int32([*corner[::-1], 0, 0, 0, 0]), *_ints(len(shape), len(image) // _CHUNK, shift)
    launch = "copies", kernel, (1, 1, 1), 64, len(image) + _CHUNK * shift + _SLACK
    if kernel == "box_load":
        return Case(*launch, (np.zeros_like(image), microbench.tensor_map(tensor, box, swizzle), *rest), image)
    inside = tuple(slice(at, at + size) for at, size in zip(corner, box, strict=True))
    expected = np.zeros_like(tensor)
    expected[inside] = tensor[inside]
    arguments = microbench.tensor_map(np.zeros_like(tensor), box, swizzle), image, *rest
    return Case(*launch, arguments, expected, tensor[inside].nbytes)


def handshakes():
    halves = np.random.default_rng(11).integers(-30, 30, (3, 64, 2)).astype(np.float16) + np.float16(0.5)
    words = halves.view(np.uint32)[..., 0]
    a, b, c = halves.astype(np.float64)
    term = (a * np.stack([b[:, 1], -b[:, 0]], 1) + c).astype(np.float16).view(np.uint32)[:, 0]
    # At the first look only the phase with all its arrivals and no bytes has completed. At the second, all have.
    expected = np.stack([words[0, ::-1], words[1, ::-1], np.full(64, 0b111_010, np.uint32), term], 1)
    return Case("copies", "handshakes", (1, 1, 1), 64, 0, (np.zeros_like(expected), words.copy()), expected)


_BF16 = functools.partial(float_product, "bf16", "bf16", [ml_dtypes.bfloat16])
_FP16 = functools.partial(float_product, "fp16_transposed_minus_b", "fp16", [np.float16])
_TF32 = functools.partial(float_product, "tf32_registers_minus_a", "tf32", [np.float32])
_FP8_TYPES = [ml_dtypes.float8_e5m2, ml_dtypes.float8_e4m3fn]
_BOXES = {
    "1d": (np.uint8, (1000,), (256,), (896,), 0),
    "2d_swizzle_128": (np.uint16, (50, 104), (16, 64), (40, 56), 128),
    "2d_shifted": (np.uint16, (50, 104), (16, 64), (3, 8), 128, 24),
    "3d_swizzle_64": (np.uint32, (5, 9, 24), (2, 8, 16), (4, 2, 12), 64),
    "4d_swizzle_32": (np.uint64, (3, 4, 5, 6), (2, 2, 4, 4), (1, 3, 2, 4), 32),
    "5d": (np.uint32, (2, 3, 2, 3, 8), (2, 2, 1, 2, 4), (1, 0, 1, 2, 4), 0),
}
# Each makes a case when it is called.
CASES = {
    "pipeline": pipeline,
    **{f"bf16_swizzle_{span}": functools.partial(_BF16, span) for span in SWIZZLES},
    **{f"fp16_transposed_swizzle_{span}": functools.partial(_FP16, span) for span in SWIZZLES},
    "bf16_any_bits": functools.partial(_BF16, 128, _any_bits),
    "fp16_any_bits": functools.partial(_FP16, 128, _any_bits),
    "bf16_without_accumulator": functools.partial(_BF16, 64, accumulates=False),
    "tf32_from_registers": functools.partial(_TF32, 32),
    "mixed_fp8": functools.partial(float_product, "e5m2_e4m3_minus_a", "e5m2", _FP8_TYPES, 64),
    "int8": functools.partial(integer_product, "s8_u8", [np.int8, np.uint8], 128),
    "int8_saturated": functools.partial(integer_product, "u8_s8_registers_saturated", [np.uint8, np.int8], 0),
    "bulk_copy": bulk_copy,
    **{
        f"{kernel}_{name}": functools.partial(box_copy, kernel, *box)
        for kernel in ("box_load", "box_store")
        for name, box in _BOXES.items()
    },
    "box_load_before_the_start": functools.partial(box_copy, "box_load", np.uint16, (50, 104), (16, 32), (-3, -8), 64),
    "handshakes": handshakes,
}
