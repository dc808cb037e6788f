"""What the timing model knows of an SM's core, and the findings that each part comes from."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self

from microbench.core.errors import MicrobenchError
from microbench.core.finding import Finding
from microbench.families.sm_core.assembly import FORMS, LOADS
from microbench.families.sm_core.issue_policies import POLICIES

# The sets of units that an instruction may take, the preferred one first.
PIPES: dict[str, tuple[tuple[str, ...], ...]] = {
    "either half of FMA": (("light",), ("heavy",)),
    "heavy half of FMA": (("heavy",),),
    "both halves of FMA": (("light", "heavy"),),
    "ALU": (("alu",),),
    "FP64": (("fp64",),),
}
FIXED_LATENCY = tuple(opcode for opcode, form in FORMS.items() if form.positions and not form.variable)
QUEUED = {"LDS": "memory", "LDG": "memory", "POPC": "special"}  # and the queue that each waits in

_SHARED_BY = (2, 3, 4)  # the numbers of sub-cores for which the loads' intervals are measured
_NEARLY_WHOLE = 0.25


class Queued(NamedTuple):
    """In cycles."""

    interval: int  # between the starts of two
    lead: int  # how far issue may run ahead of that
    source: int  # from the start until the read counter is released
    result: int  # and until the write counter is


@dataclass(frozen=True)
class Parameters:
    """The defaults describe a core that only obeys stall counts and issues an instruction a cycle."""

    sub_cores: int = 1
    policy: str = POLICIES[0]
    yield_cycles: int = 0
    zero_stall_cycles: int = 1
    banks: int = 0  # 0 for no limit on reads
    bank_reads: int = 1
    reuse: bool = False
    pipes: Mapping[str, str] = field(default_factory=dict)  # by opcode
    pipe_cycles: int = 1
    fp64_step: int = 1  # FP64 issues only on every so-manyth cycle
    queued: Mapping[str, Queued] = field(default_factory=dict)
    shared_intervals: Mapping[str, Mapping[int, int]] = field(default_factory=dict)  # by opcode and busy sub-cores

    def with_busy(self, sub_cores: int) -> Self:
        """Loads start less often when so many sub-cores share the unit behind their queues, which stay as deep."""
        queued = dict(self.queued)
        for opcode, intervals in self.shared_intervals.items():
            own = queued[opcode]
            if own.interval and (interval := intervals.get(min(sub_cores, max(intervals)), own.interval)):
                queued[opcode] = own._replace(interval=interval, lead=own.lead * interval // own.interval)
        return replace(self, queued=queued)

    @classmethod
    def from_findings(cls, findings: Mapping[str, Finding]) -> Self:
        def whole(name: str) -> int:
            value = Finding.required(findings, f"core.{name}").value or 0
            if abs(value - round(value)) > _NEARLY_WHOLE:
                raise MicrobenchError(f"The model counts whole cycles, but core.{name} is {value:g}. Measure it again.")
            return round(value)

        pipes = {opcode: list(PIPES)[whole(f"{opcode.lower()}_pipe_choice")] for opcode in FIXED_LATENCY}
        return cls(
            sub_cores=whole("sub_cores_count"),
            policy=POLICIES[whole("issue_policy_choice")],
            yield_cycles=whole("yield_cost_cycles"),
            zero_stall_cycles=whole("zero_stall_cycles"),
            banks=whole("register_banks_count"),
            bank_reads=whole("bank_reads_per_cycle_count"),
            reuse=whole("reuse_position_a_saved_cycles") > 0,
            pipes=pipes | {"CS2R": pipes["MOV"]},
            pipe_cycles=whole("pipe_busy_cycles"),
            fp64_step=whole("fp64_issue_step_cycles"),
            queued={
                opcode: Queued(*(whole(f"{opcode.lower()}_{part}_cycles") for part in Queued._fields))
                for opcode in QUEUED
            },
            shared_intervals={
                opcode: {busy: whole(f"{opcode.lower()}_interval_{busy}_sub_cores_cycles") for busy in _SHARED_BY}
                for opcode in LOADS
            },
        )
