"""Launches a kernel so that it runs as one warp on a chosen SM. The device side is in _one_sm.cuh."""

import itertools
from collections.abc import Callable
from typing import Any

import numpy as np

from microbench import Gpu, Module

BLOCKS_PER_SM = 64  # more than can be resident on an SM, so that every SM gets at least one block


def launch_on(sm: int, gpu: Gpu, code: Module, kernel: str, *arguments: Any, shared_bytes: int = 0) -> int:
    """Launch a kernel whose first parameters are `sm, claimed, ticket`, and return the launch's unique ticket."""
    claimed, tickets = gpu.keep("claim", lambda: (gpu.zeros(1, np.uint32), itertools.count(1)))
    ticket = next(tickets)
    blocks = BLOCKS_PER_SM * gpu.device.sm_count
    code.launch(kernel, blocks, 32, sm, claimed, ticket, *arguments, shared_bytes=shared_bytes)
    return ticket


def median_sm(gpu: Gpu, l2_latency_on: Callable[[int], float]) -> int:
    """Return the SM with the median L2 latency. SMs differ in their distance to L2, so this one represents the GPU."""
    latencies = [l2_latency_on(sm) for sm in range(gpu.device.sm_count)]
    return int(np.argsort(latencies)[len(latencies) // 2])
