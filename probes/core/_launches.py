"""A suite of everyday kernels on which to measure the error of predicted times.

It was written without sight of the model, and no kernel was tuned to it. Some launches come in pairs, in which the
second mends one fault of the first. A launch with over 48 KiB of dynamic shared memory must opt in to it.
"""

from ._launches_base import Launch
from ._launches_compute import LAUNCHES as _COMPUTE_LAUNCHES
from ._launches_memory import LAUNCHES as _MEMORY_LAUNCHES

__all__ = ["LAUNCHES", "Launch"]

LAUNCHES: tuple[Launch, ...] = (*_MEMORY_LAUNCHES, *_COMPUTE_LAUNCHES)
