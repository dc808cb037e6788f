"""What measuring leaves behind: a run, one result a probe, and one record a point."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

from microbench.core.device import Device
from microbench.core.finding import Proof, Status
from microbench.core.probe import Grid, Point

if TYPE_CHECKING:
    from pandas import DataFrame

# Columns that the runner adds to every sample, beside the axes and the probe's own metrics.
RUNNER_COLUMNS = (
    "point",
    "sample",
    "warmup",
    "elapsed_s",
    "clock_mhz",
    "nvml_clock_mhz",
    "power_w",
    "temperature_c",
    "throttle",
)


@dataclass(frozen=True)
class Run:
    """What one command set out to measure."""

    id: str
    started: str  # ISO 8601, UTC
    device: Device
    probes: Sequence[str]
    profile: str
    seed: int
    overrides: Grid = field(default_factory=dict)  # axes that the user replaced
    allow_oversubscription: bool = False

    @property
    def gpu(self) -> str:
        return self.device.label


@dataclass(frozen=True)
class Listing:
    """The machine code of one kernel's timed region, and what its contract found there."""

    kernel: str
    contract: str
    proof: Proof
    sass: Sequence[str]
    source_hash: str
    cubin_hash: str
    target: str
    compiler: str
    compiler_log: str


class CodeHashes(NamedTuple):
    """Identifies the code that a point ran, so that a later version can tell whether it still builds the same."""

    source: str  # of the source without its comments, and the names of the kernels under contract
    machine_code: str  # of the instructions, without any name


@dataclass(frozen=True)
class PointRecord:
    axes: Point
    status: Status
    reason: str = ""
    stopped: str = ""  # why sampling ended
    settled: bool = True  # whether warm-up ended by itself, not at its time limit
    proofs: Mapping[str, Proof] = field(default_factory=dict)
    listings: Sequence[Listing] = ()
    code_hashes: CodeHashes | None = None


@dataclass(frozen=True)
class Contention:
    """The signs of others on the card while a probe ran. `None` means that NVML would not say."""

    longest_gaps_us: Sequence[float]  # for each look, the longest that a spinning kernel was kept off the card
    other_processes: int | None = None
    used_before_bytes: int | None = None  # before the run opened the card, as is the next
    busy_before_percent: int | None = None


@dataclass(frozen=True, eq=False, kw_only=True)
class Record:
    """What a result says of itself, apart from its points and samples."""

    probe: str
    probe_version: int
    run: Run
    started: str
    duration_s: float
    status: Status
    reason: str
    software: Mapping[str, str]
    shipped: bool = False  # came with the repository, not from this user
    imported: bool = False  # into a store that had the user's runs of another card
    contention: Contention | None = None
    overhead_s: Mapping[str, float] = field(default_factory=dict)  # what the run did since the probe before

    @property
    def device(self) -> Device:
        return self.run.device

    @property
    def date(self) -> str:
        return self.started[:10]


@dataclass(frozen=True, eq=False, kw_only=True)
class Result(Record):
    """One try at one probe."""

    points: Sequence[PointRecord]
    samples: "DataFrame"
