"""What a prediction assumes: the state of L2, the causes that are imagined away, and the mechanisms that are off."""

from dataclasses import dataclass

CACHES = ("warm", "cold")
# Each can be switched off, to show what it adds to the model.
MECHANISMS = {
    "control_bits": "stall counts and the cost of a taken branch",
    "pipes": "the limits of the arithmetic pipes",
    "register_banks": "register bank conflicts",
    "barriers": "waiting at barriers",
    "load_store": "the limits of the load/store path and of shared memory's banks",
    "l1": "hits in L1",
    "l2": "the bandwidth of L2 and of an SM's port to it",
    "dram": "the bandwidth of DRAM",
    "atomics": "contention between atomics",
    "queueing": "latency under load",
    "block_scheduling": "the time to start a block",
    "launch": "the gap between launches",
    "tensor_clock": "the lower clock while the tensor cores work",
}


@dataclass(frozen=True)
class Scenario:
    cache: str = "warm"  # as the same launch has just left L2, or else "cold"
    coalesced: frozenset[int] = frozenset()  # instructions
    conflict_free: frozenset[int] = frozenset()
    blocks_per_sm: int | None = None
    dram_factor: float = 1
    without: frozenset[str] = frozenset()
