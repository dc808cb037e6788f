"""The bits of a CUtensorMap, which NVIDIA does not document. They are inferred from what cuTensorMapEncodeTiled writes.

TMA reads only the first 64 of its 128 bytes: cuBLAS and cuDNN put theirs 64 bytes apart, and Triton leaves the rest
zero when it builds one on the device.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from microbench.kernels.emulator import state as s

SIZE_BYTES = 128
ALIGNMENT = 16  # of the address, the strides, and a row of the box
MAX_BOX = 256
SWIZZLES = (0, 32, 64, 128)
_MAX_BOX_BYTES = 256 * 1024  # more than shared memory holds


class _Field(NamedTuple):
    first: int
    bits: int

    def of(self, packed: int) -> int:
        return packed >> self.first & (1 << self.bits) - 1

    def holding(self, value: int) -> int:
        return (value & (1 << self.bits) - 1) << self.first


_ADDRESS = _Field(0, 57)  # no virtual address is longer
_VERSION = _Field(65, 1)  # clear in the driver's maps, and set in those that cuBLAS and cuDNN make for themselves
_RANK, _TYPE, _INTERLEAVE, _SWIZZLE = _Field(68, 3), _Field(71, 4), _Field(75, 2), _Field(77, 2)
_NAN_FILL, _TF32, _L2_PROMOTION = _Field(79, 1), _Field(80, 1), _Field(81, 2)
# A stride is in units of 16 bytes, and in two parts. The rank, sizes, box and element strides are stored less one.
_LOW_STRIDES = [_Field(96 + 32 * axis, 32) for axis in range(s.MAX_RANK - 1)]
_HIGH_STRIDES = [_Field(224 + 4 * axis, 4) for axis in range(s.MAX_RANK - 1)]
_SIZES = [_Field(256 + 32 * axis, 32) for axis in range(s.MAX_RANK)]
_ELEMENT_STRIDES = [_Field(416 + 3 * axis, 3) for axis in range(s.MAX_RANK)]
_BOX = [_Field(440 + 8 * axis, 8) for axis in range(s.MAX_RANK)]
_FIELDS = [_ADDRESS, _VERSION, _RANK, _TYPE, _INTERLEAVE, _SWIZZLE, _NAN_FILL, _TF32, _L2_PROMOTION]
_FIELDS += [*_LOW_STRIDES, *_HIGH_STRIDES, *_SIZES, *_ELEMENT_STRIDES, *_BOX]
_KNOWN_BITS = sum(field.holding(-1) for field in _FIELDS)
# The name and the bytes of each element type, in the order of their codes.
TYPES = {"uint8": 1, "uint16": 2, "uint32": 4, "int32": 4, "uint64": 8, "int64": 8, "float16": 2, "float32": 4}
TYPES |= {"float32_ftz": 4, "float64": 8, "bfloat16": 2}


class UnknownTensorMapError(Exception):
    """A tensor map is not valid, or uses a mode that is not emulated. The message names what it has."""


@dataclass(frozen=True)
class TensorMap:
    """The arguments of cuTensorMapEncodeTiled. Dimensions come innermost first, and the innermost has no stride."""

    address: int
    element_type: str
    sizes: tuple[int, ...]
    strides: tuple[int, ...]  # in bytes
    box: tuple[int, ...]
    element_strides: tuple[int, ...]
    swizzle_bytes: int = 0
    interleave: int = 0
    l2_promotion: int = 0
    nan_fill: bool = False
    tf32: bool = False

    @classmethod
    def decode(cls, content: bytes) -> "TensorMap":
        packed = int.from_bytes(content[: 4 * s.TENSOR_MAP_WORDS], "little")
        if unknown := packed & ~_KNOWN_BITS:
            bit = (unknown & -unknown).bit_length() - 1
            raise UnknownTensorMapError(f"bit {bit} set, as no tiled map has (im2col, or not a tensor map)")
        rank, code = _RANK.of(packed) + 1, _TYPE.of(packed)
        if rank > s.MAX_RANK or code >= len(TYPES):
            raise UnknownTensorMapError(f"{rank} dimensions and the element type {code}")

        def counts(fields: Sequence[_Field]) -> tuple[int, ...]:
            return tuple(field.of(packed) + 1 for field in fields[:rank])

        parts = zip(_LOW_STRIDES[: rank - 1], _HIGH_STRIDES, strict=False)
        return cls(
            _ADDRESS.of(packed),
            list(TYPES)[code],
            counts(_SIZES),
            tuple(ALIGNMENT * (high.of(packed) << low.bits | low.of(packed)) for low, high in parts),
            counts(_BOX),
            counts(_ELEMENT_STRIDES),
            SWIZZLES[_SWIZZLE.of(packed)],
            _INTERLEAVE.of(packed),
            _L2_PROMOTION.of(packed),
            bool(_NAN_FILL.of(packed)),
            bool(_TF32.of(packed)),
        )

    def encode(self) -> bytes:
        values = {
            _ADDRESS: self.address,
            _RANK: len(self.sizes) - 1,
            _TYPE: list(TYPES).index(self.element_type),
            _INTERLEAVE: self.interleave,
            _SWIZZLE: SWIZZLES.index(self.swizzle_bytes),
            _NAN_FILL: self.nan_fill,
            _TF32: self.tf32,
            _L2_PROMOTION: self.l2_promotion,
        }
        for stride, low, high in zip(self.strides, _LOW_STRIDES, _HIGH_STRIDES, strict=False):
            values |= {low: stride // ALIGNMENT, high: stride // ALIGNMENT >> low.bits}
        for fields, counts in ((_SIZES, self.sizes), (_BOX, self.box), (_ELEMENT_STRIDES, self.element_strides)):
            values |= {field: count - 1 for field, count in zip(fields, counts, strict=False)}
        return sum(field.holding(value) for field, value in values.items()).to_bytes(SIZE_BYTES, "little")

    def require_emulated(self) -> None:
        element_bytes = TYPES[self.element_type]
        row_bytes = self.box[0] * element_bytes
        skips = any(stride > 1 and length > 1 for stride, length in zip(self.element_strides, self.box, strict=True))
        is_aligned = not (self.address % ALIGNMENT or row_bytes % ALIGNMENT)
        is_padded = self.swizzle_bytes not in (0, row_bytes)
        refusals = {
            "an address or a box that cuTensorMapEncodeTiled does not allow": not (self.address and is_aligned),
            "a box that is larger than shared memory": math.prod(self.box) * element_bytes > _MAX_BOX_BYTES,
            "an interleaved layout": self.interleave,
            "element strides other than 1": skips,
            "NaN as its out-of-bounds fill": self.nan_fill,
            "an element type that converts (TFLOAT32 or FTZ)": self.tf32 or self.element_type == "float32_ftz",
            f"a swizzle of {self.swizzle_bytes} bytes on rows of {row_bytes}": is_padded,
        }
        for feature, applies in refusals.items():
            if applies:
                raise UnknownTensorMapError(feature)


def wanted_by(block: Any) -> TensorMap:
    """Return the tensor map that a `state.BLOCK` has stopped for, or raise `UnknownTensorMapError`."""
    tensor = TensorMap.decode(block["tensor_map"].astype("<u4").tobytes())
    tensor.require_emulated()
    return tensor


def keep_decoded(block: Any) -> bool:
    """Give a block the tensor map that it has stopped for, in place of its oldest. Return False if it is refused."""
    try:
        tensor = wanted_by(block)
    except UnknownTensorMapError:
        return False
    index = block["tensor_map_count"] % s.KEPT_TENSOR_MAPS
    block["tensor_map_count"] += 1
    block["kept_tensor_maps"][index] = block["tensor_map"]
    row, rank = block["kept_tensors"][index], len(tensor.sizes)
    row[s.TENSOR_ADDRESS], row[s.ELEMENT_BYTES], row[s.RANK] = tensor.address, TYPES[tensor.element_type], rank
    row[s.SWIZZLE_BYTES] = tensor.swizzle_bytes or ALIGNMENT
    for first, values in ((s.SIZES, tensor.sizes), (s.STRIDES, (0, *tensor.strides)), (s.BOX, tensor.box)):
        row[first : first + rank] = values
    return True
