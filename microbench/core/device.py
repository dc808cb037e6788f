"""What a card is, and the label that its results are filed under."""

from dataclasses import dataclass, field

from microbench.core.cards import chip_of
from microbench.core.labels import REPORT_FOLDERS, SHORT_LABELS, words_of
from microbench.core.units import GiB, KiB, MiB

COMPILED_ARCHITECTURES = (75, 80, 86, 89, 90, 100, 120)  # every probe's contracts are checked for these
MANAGED_LIMIT_BYTES = 1 * GiB  # of all managed memory together
MAX_OVERSUBSCRIPTION = 1.25  # times the card's memory, where a user lifts that limit


@dataclass(frozen=True)
class Device:
    """What the driver reports about a card. `None` means that it would not say."""

    name: str
    arch: int  # 90 for sm_90
    sm_count: int
    l2_bytes: int
    memory_bytes: int
    shared_bytes_per_sm: int
    max_clock_mhz: float | None = None  # NVML's; in format 5, the typical clock. See `highest_clock_mhz`
    memory_clock_mhz: float | None = None
    memory_bus_bits: int | None = None
    concurrent_managed_access: bool = False
    coherent_host_link: bool = False
    pcie_generation: int | None = None  # this and the lanes are the most that the card and its host allow
    pcie_lanes: int | None = None
    power_limit_w: float | None = None
    driver: str | None = None
    card_id: str = ""  # a short hash that tells cards apart without naming them
    threads_per_sm: int | None = None
    pageable_access: bool | None = None  # whether kernels can use ordinary system allocations
    copy_engines: int | None = None
    confidential_computing: bool | None = None
    host_cpu: str | None = None
    host_numa_nodes: int | None = None
    numa_node: int | None = None  # the card's
    cpu_binding: str | None = None  # the measuring CPUs are "local" or "remote" to that node, or it is "unknown"
    mig: bool | None = None  # a slice of a card, not all of it
    mps: bool | None = None  # reached through a server that lets several processes' kernels run at once
    wsl: bool | None = None
    # Format 5 lacks these, and the link may train otherwise each time. Neither makes it another card.
    integrated: bool | None = field(default=None, compare=False)  # see `shares_host_memory`
    typical_clock_mhz: float | None = field(default=None, compare=False)  # CUDA's clock rate
    pcie_current_generation: int | None = field(default=None, compare=False)  # as trained, read under load
    pcie_current_lanes: int | None = field(default=None, compare=False)

    @property
    def shares_host_memory(self) -> bool:
        """Whether it is an integrated GPU, by the driver's word or else by its chip."""
        if self.integrated is not None:
            return self.integrated
        return bool((chip := chip_of(self.arch)) and chip.integrated)

    @property
    def rated_clock_mhz(self) -> float | None:
        """The SM clock that a sound card reaches. A GeForce card runs above it, but never at its highest."""
        return self.typical_clock_mhz or self.max_clock_mhz

    @property
    def highest_clock_mhz(self) -> float | None:
        """The SM clock that it cannot pass. The typical clock stands in only on a chip that never runs above it."""
        if self.typical_clock_mhz and self.max_clock_mhz:
            return self.max_clock_mhz
        return self.rated_clock_mhz if (chip := chip_of(self.arch)) and not chip.boosts else None

    @property
    def has_pcie_link(self) -> bool:
        """NVML gives a placeholder, such as generation 1 x1, for a GPU that reaches its host in another way."""
        return not (self.coherent_host_link or self.shares_host_memory)

    @property
    def pcie_link(self) -> tuple[int, int] | None:
        """The generation and lanes as trained, or their maximum where that was not read."""
        generation = self.pcie_current_generation or self.pcie_generation
        lanes = self.pcie_current_lanes or self.pcie_lanes
        return (generation, lanes) if generation and lanes and self.has_pcie_link else None

    @property
    def host_link(self) -> str | None:
        """In words, such as "PCIe 5 x8 of a possible 5 x16"."""
        if not self.has_pcie_link:
            return "memory shared with the host" if self.shares_host_memory else "a coherent link to the host"
        if self.pcie_link is None:
            return None
        most = self.pcie_generation, self.pcie_lanes
        degraded = None not in most and self.pcie_link != most
        return "PCIe {} x{}".format(*self.pcie_link) + (" of a possible {} x{}".format(*most) if degraded else "")

    @property
    def unified_mode(self) -> str | None:
        """How far the platform unifies memory: "limited", "full", "HMM" or "ATS"."""
        if not self.concurrent_managed_access:
            return "limited"
        if self.pageable_access:
            return "ATS" if self.coherent_host_link else "HMM"
        return None if self.pageable_access is None else "full"

    @property
    def label(self) -> str:
        if self.name in SHORT_LABELS and not self.mig:
            return SHORT_LABELS[self.name]
        words = words_of(self.name)
        if self.mig and "mig" not in words:
            words += ["mig", f"{self.sm_count}sm"]
        label = "-".join(words) or "gpu"
        if label in (*SHORT_LABELS.values(), *REPORT_FOLDERS):
            return f"{label}-{round(self.memory_bytes / GiB)}gib"
        return label


def planning_device(arch: int = 90) -> Device:
    """A placeholder for listing axes and compiling with no card. Nothing is ever measured on it."""
    return Device(
        name=f"any sm_{arch}",
        arch=arch,
        sm_count=64,
        l2_bytes=32 * MiB,
        memory_bytes=32 * GiB,
        shared_bytes_per_sm=64 * KiB,
        concurrent_managed_access=True,
        threads_per_sm=2048 if arch in (80, 90, 100) else 1024,
    )
