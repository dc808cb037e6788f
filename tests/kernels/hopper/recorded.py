"""Triton's launches and cuTensorMapEncodeTiled's results, as recorded on an H200 with Triton 3.6 and driver 580.

The inputs came from torch.randn on the CPU, and are too large to keep. Each is stored as its seed, and as the bits in
which it differs from the same algorithm in NumPy. Of an output there is only a hash.
"""

import functools
import json
import lzma
from dataclasses import replace
from pathlib import Path

import ml_dtypes  # noqa: F401 (it registers its types' names)
import msgspec
import numpy as np

from microbench.kernels.capture import Capture, KernelRecord
from microbench.kernels.memory import GlobalMemory, Region

RECORDING = Path(__file__).parents[2] / "fixtures/kernels/hopper_h200.json.xz"


@functools.cache
def recording():
    return json.loads(lzma.decompress(RECORDING.read_bytes()))


def nearly_randn(seed, count, dtype):
    """Return the bytes of normal values, by Box and Muller's method on groups of 16 from a Mersenne Twister."""
    uniform = (np.random.RandomState(seed).randint(0, 2**32, count, np.uint32) % 2**24 / 2**24).reshape(-1, 2, 8)
    radius = np.sqrt(-2 * np.log(1 - uniform[:, 0])).astype(np.float32)
    angle = (np.float32(2 * np.pi) * uniform[:, 1].astype(np.float32)).astype(np.float64)
    values = np.stack([radius * wave(angle).astype(np.float32) for wave in (np.cos, np.sin)], 1)
    return values.astype(dtype).ravel().view(np.uint8)


def replayed(name):
    """Return a launch's record, and the launch with its arrays as they were before it."""
    entry = recording()["launches"][name]
    record = msgspec.convert(entry["record"], KernelRecord, str_keys=True)
    regions = [Region.holding(array["address"], bytes(array["bytes"]), "") for array in entry["zeroed"]]
    for array in entry["inputs"]:
        content = nearly_randn(array["seed"], array["count"], array["dtype"])
        content ^= np.frombuffer(bytes.fromhex(array["difference"]), np.uint8)
        regions.append(Region.joining([(array["address"], content)], ""))
    return record, replace(Capture(record).launch(), memory=GlobalMemory(regions))
