"""What fusing a chain would save, from a measured card's cost of a launch."""

from microbench.families.launch.launch_cost import LaunchCost
from microbench.traces.chains import Chain

ASSUMPTIONS = (
    "The savings are estimates. They assume that each chain can become one kernel that runs as long as its parts. "
    "Each launch removed then spares the host one driver call, and the GPU one gap between queued kernels, up to the "
    "gaps in the trace. The first shortens a CPU-bound run and the second a GPU-bound one; they do not add. "
    "PyTorch's own time for each operator, and the memory traffic that fusing spares, are left out."
)


def host_saving_us(cost: LaunchCost, chain: Chain) -> float:
    return chain.launches_saved * cost.call_us


def gpu_saving_us(cost: LaunchCost, chain: Chain) -> float:
    return min(chain.launches_saved * cost.gap_us, chain.gaps_ns / 1000)
