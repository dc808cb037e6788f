"""What the kinds of both sets are built from."""

from collections.abc import Callable
from typing import NamedTuple

import cupy
import numpy as np
import torch

rng = np.random.default_rng(0)


class Kind(NamedTuple):
    make: Callable
    reference: Callable
    wrapper: Callable
    tolerance: float = 1e-3


def normal(*shape):
    return cupy.asarray(rng.standard_normal(shape, np.float32))


def tensor(array):
    return torch.from_numpy(array).cuda()


def normal_tensor(*shape):
    return tensor(rng.standard_normal(shape, np.float32))


def blocks(size, block):
    return -(-size // block)
