"""The parameters of the timing model, and the findings that they come from."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

from microbench.core.choices import choice
from microbench.core.errors import MicrobenchError
from microbench.core.finding import Finding
from microbench.families.sm_core.assembly import FORMS, LOADS
from microbench.families.sm_core.issue_policies import POLICIES

# For each pipe, the alternative sets of execution units that an instruction can occupy, with the preferred set first.
PIPES: dict[str, tuple[tuple[str, ...], ...]] = {
    "either half of FMA": (("fma_lite",), ("fma_heavy",)),
    "heavy half of FMA": (("fma_heavy",),),
    "both halves of FMA": (("fma_lite", "fma_heavy"),),
    "ALU": (("alu",),),
    "FP64": (("fp64",),),
}
FIXED_LATENCY = tuple(opcode for opcode, form in FORMS.items() if form.positions and not form.variable_latency)
QUEUE_OF = {"LDS": "memory", "LDG": "memory", "POPC": "special"}  # the variable-latency opcodes
PROBES = tuple(
    f"core.{name}" for name in ("sub_cores", "scheduler", "yielding", "banks", "reuse", "dispatch", "queues")
)
MECHANISMS = ("banks", "reuse", "pipes", "counters", "queues", "yield", "policy", "sharing")

_ACTIVE_SUB_CORES = (2, 3, 4)  # the counts at which the issue intervals of loads are also measured
_MAX_ROUNDING = 0.25
_MORE_THAN_ANY_BLOCK = 2**16


class QueueTiming(NamedTuple):
    """The timing of a variable-latency instruction, in cycles. An instruction starts when it leaves its queue."""

    interval: int  # between two consecutive starts
    lead: int  # how long before its start an instruction may issue
    source: int  # from the start until the read scoreboard is released
    result: int  # from the start until the write scoreboard is released


@dataclass(frozen=True)
class Parameters:
    """The parameters of an SM. The defaults only obey stall counts, and issue one instruction per cycle."""

    sub_cores: int = 1  # SM sub-partitions, each with its own warp scheduler
    policy: str = POLICIES[0]
    yield_cycles: int = 0
    zero_stall_cycles: int = 1
    banks: int = 0  # register banks; 0 means that reads never conflict
    bank_reads: int = 1  # per bank per cycle
    reuse: bool = False  # whether there is an operand reuse cache
    pipes: Mapping[str, str] = field(default_factory=dict)  # by opcode
    pipe_cycles: int = 1  # how long an instruction occupies an execution unit
    fp64_step: int = 1  # FP64 instructions issue only on multiples of this cycle count
    queues: Mapping[str, QueueTiming] = field(default_factory=dict)  # by opcode
    shared_intervals: Mapping[str, Mapping[int, int]] = field(default_factory=dict)  # by opcode and active sub-cores

    def without(self, mechanisms: Collection[str]) -> Self:
        """Return the parameters with some of the `MECHANISMS` switched off."""
        parameters = self
        for mechanism in mechanisms:
            queues = parameters.queues.items()
            changes: dict[str, dict[str, Any]] = {
                "banks": {"banks": 0},
                "reuse": {"reuse": False},
                "pipes": {"pipes": {}, "fp64_step": 1},
                "counters": {"queues": {opcode: queue._replace(source=0, result=0) for opcode, queue in queues}},
                "queues": {"queues": {opcode: queue._replace(interval=0) for opcode, queue in queues}},
                "yield": {"yield_cycles": 0},
                "policy": {"policy": POLICIES[0]},
                "sharing": {"sub_cores": _MORE_THAN_ANY_BLOCK, "shared_intervals": {}},
            }
            parameters = replace(parameters, **changes[choice("mechanism", mechanism, MECHANISMS)])
        return parameters

    def with_active(self, sub_cores: int) -> Self:
        """Return the parameters for this many active sub-cores.

        Sub-cores share the load/store unit, so their loads start less often. The queues keep their depth.
        """
        queues = dict(self.queues)
        for opcode, intervals in self.shared_intervals.items():
            alone = queues[opcode]
            interval = intervals.get(min(sub_cores, max(intervals)), alone.interval)
            if alone.interval and interval:
                queues[opcode] = alone._replace(interval=interval, lead=alone.lead * interval // alone.interval)
        return replace(self, queues=queues)

    @classmethod
    def from_findings(cls, findings: Mapping[str, Finding]) -> Self:
        """Build the parameters from a card's findings, each of which must be present and close to an integer."""

        def integer(name: str) -> int:
            value = Finding.required(findings, f"core.{name}").value or 0
            if abs(value - round(value)) > _MAX_ROUNDING:
                raise MicrobenchError(f"The model counts whole cycles, but core.{name} is {value:g}. Measure it again.")
            return round(value)

        def queue_timing(opcode: str) -> QueueTiming:
            return QueueTiming(*(integer(f"{opcode}_{name}_cycles") for name in QueueTiming._fields))

        def intervals(opcode: str) -> dict[int, int]:
            return {count: integer(f"{opcode}_interval_{count}_sub_cores_cycles") for count in _ACTIVE_SUB_CORES}

        pipes = {opcode: list(PIPES)[integer(f"{opcode.lower()}_pipe_choice")] for opcode in FIXED_LATENCY}
        return cls(
            sub_cores=integer("sub_cores_count"),
            policy=POLICIES[integer("issue_policy_choice")],
            yield_cycles=integer("yield_cost_cycles"),
            zero_stall_cycles=integer("zero_stall_cycles"),
            banks=integer("register_banks_count"),
            bank_reads=integer("bank_reads_per_cycle_count"),
            reuse=integer("reuse_position_a_saved_cycles") > 0,
            pipes=pipes | {"CS2R": pipes["MOV"]},
            pipe_cycles=integer("pipe_busy_cycles"),
            fp64_step=integer("fp64_issue_step_cycles"),
            queues={opcode: queue_timing(opcode.lower()) for opcode in QUEUE_OF},
            shared_intervals={opcode: intervals(opcode.lower()) for opcode in LOADS},
        )
