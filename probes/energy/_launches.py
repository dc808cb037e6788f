"""A suite of everyday kernels on which to measure the error of predicted energy.

It was written without sight of the energy model or of its predictions. Each kernel gets the kind of data that it would
get in use, because power depends on the values. No launch writes to its inputs, so every launch does the same work.
Many problems are too small to fill the GPU, as is common in use, so that the suite spans a wide range of power.
A launch with over 48 KiB of dynamic shared memory must opt in to it. A launch's `source` is a file in this folder.
"""

from ..core._launches_base import Launch
from ._launches_data import LAUNCHES as _DATA_LAUNCHES
from ._launches_learning import LAUNCHES as _LEARNING_LAUNCHES
from ._launches_science import LAUNCHES as _SCIENCE_LAUNCHES
from ._launches_tensor import LAUNCHES as _TENSOR_LAUNCHES
from ._launches_tensor import SUSTAINED as _SUSTAINED

__all__ = ["LAUNCHES", "SUSTAINED_LAUNCHES", "Launch"]

LAUNCHES: tuple[Launch, ...] = (*_LEARNING_LAUNCHES, *_TENSOR_LAUNCHES, *_SCIENCE_LAUNCHES, *_DATA_LAUNCHES)

# Tuned products that keep the tensor cores of every SM busy, so that a long loop of one can reach the power limit.
SUSTAINED_LAUNCHES: list[str] = [launch.name for launch in _SUSTAINED]
