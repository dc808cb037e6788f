"""Everyday kernels, many with small grids or divergence, that the energy model's constants were fitted to."""

from probes.core._launches_base import Launch

from . import (
    launches_data,
    launches_inference,
    launches_learning,
    launches_numerics,
    launches_products,
    launches_records,
    launches_science,
    launches_tensor,
)

__all__ = ["LAUNCHES", "Launch"]

LAUNCHES: tuple[Launch, ...] = (
    *launches_learning.LAUNCHES,
    *launches_tensor.LAUNCHES,
    *launches_science.LAUNCHES,
    *launches_data.LAUNCHES,
    *launches_inference.LAUNCHES,
    *launches_products.LAUNCHES,
    *launches_numerics.LAUNCHES,
    *launches_records.LAUNCHES,
)
