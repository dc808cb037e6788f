"""Runs a kernel as one warp on a chosen SM. See _one_sm.cuh."""

import itertools
from collections.abc import Callable
from typing import Any

import numpy as np

from microbench import Gpu, Module

BLOCKS_PER_SM = 64  # more than an SM holds at once, so that every SM is given one


def launch_on(sm: int, gpu: Gpu, code: Module, kernel: str, *arguments: Any, shared_bytes: int = 0) -> int:
    """The kernel's first parameters are `sm, claimed, ticket`. Returns the ticket, which no other launch has."""
    claimed, tickets = gpu.keep("claim", lambda: (gpu.zeros(1, np.uint32), itertools.count(1)))
    ticket = next(tickets)
    blocks = BLOCKS_PER_SM * gpu.device.sm_count
    code.launch(kernel, blocks, 32, sm, claimed, ticket, *arguments, shared_bytes=shared_bytes)
    return ticket


def median_sm(gpu: Gpu, l2_latency_on: Callable[[int], float]) -> int:
    """SMs lie at different distances from L2. The one in the middle stands for the card."""
    latencies = [l2_latency_on(sm) for sm in range(gpu.device.sm_count)]
    return int(np.argsort(latencies)[len(latencies) // 2])
