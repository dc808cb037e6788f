"""Turns the energy of whole loads into that of each thing that a launch does, by taking differences between loads."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from microbench.core.errors import MicrobenchError
from microbench.core.finding import Finding
from microbench.families.energy.classes import CLASSES, TENSOR_CLASSES, finding_name

Cost = NDArray[np.float64]  # picojoules on zeros, and on random data

ARITHMETIC = ("ffma", "fadd", "hfma2", "dfma", "imad", "lop3", "mufu", "shfl")
IDLE, STALLED, ELASTICITY = "energy.idle_watts", "energy.stalled_above_idle_watts", "energy.clock_elasticity_ratio"
# Beside each global load, its loop has this many LOP3s that use the data, and this many other instructions.
_LOP3S_PER_WORD_LOAD, _LOP3S_PER_WIDE_LOAD, _OTHERS_PER_LOAD = 5 / 8, 17 / 8, 5 / 8
_WGMMA_OPERAND_BYTES = (64 + 128) * 32 / 4  # per warp, for a tile of 64 by 128
# No load measures these. They were fitted with the constants of model.py.
_OVER_FADD_ON_ZEROS = {"control_instruction": 0.78, "opcode_change": 0.23, "inactive_lanes": 1.2, "l1_excess_line": 0.3}
_OVER_FADD_ON_ZEROS |= {"shared_address": 1.05, "l1_address": 1.05}  # a kernel's addresses vary more than a load's
_LONE_STORE_OVER_LONE_LOAD = 1.5
# A card sometimes raises its voltage for a minute or more, at the same clock. NVML does not report that, but the idle
# power shows it. A change below this share may be noise. The exponent was fitted to one such H200.
_LEAST_IDLE_CHANGE, _PRICE_EXPONENT = 0.04, 1.6
# Heat raises the idle power too, by 0.5 to 0.95 W per degree on the cards measured. Beyond this many degrees, that
# range hides a change of voltage.
_LEAKAGE_WATTS_PER_DEGREE, _MOST_DEGREES = 0.7, 12
IDLE_TEMPERATURE = "energy.idle_celsius"
VALIDATION_IDLE, VALIDATION_TEMPERATURE = "energy.model_idle_watts", "energy.model_idle_celsius"


@dataclass(frozen=True)
class Costs:
    """A recorded GPU, as the energy model sees it. The costs are for the top clock."""

    terms: Mapping[str, Cost]
    idle_watts: float
    idle_celsius: float
    stalled_watts: float  # above idle, with 32 warps on every SM
    clock_mhz: float
    tensor_clock_mhz: float  # the top clock while the tensor cores work, which their costs are for
    elasticity: float | None  # energy per operation follows the clock to this power. None if it was not measured

    @classmethod
    def from_findings(cls, findings: Mapping[str, Finding]) -> "Costs":
        """Raise a `MicrobenchError` if a finding that the model needs has no value."""
        loads = {
            name: [Finding.required(findings, finding_name(name, zeros=zeros)) for zeros in (True, False)]
            for name in CLASSES
        }
        clocks = {name: np.array([finding.clock_mhz for finding in both], float) for name, both in loads.items()}
        clock_mhz = max(clocks[name].max() for name in ARITHMETIC)
        tensor_clock_mhz = max(clocks[name].max() for name in TENSOR_CLASSES)
        elasticity = findings[ELASTICITY].value if ELASTICITY in findings else None
        per_instruction = {}
        for name, both in loads.items():
            # A load that met the power limit ran at a lower voltage, which DRAM does not share.
            slowdown = (tensor_clock_mhz if name in TENSOR_CLASSES else clock_mhz) / clocks[name]
            at_top_clock = slowdown ** (0 if name.startswith("dram") else elasticity or 0)
            picojoules = np.array([finding.value for finding in both], float)
            per_instruction[name] = CLASSES[name].units_per_instruction * picojoules * at_top_clock
        baselines = (Finding.required(findings, name).value or 0.0 for name in (IDLE, IDLE_TEMPERATURE, STALLED))
        idle, celsius, stalled = baselines
        terms = terms_of(per_instruction)
        return cls(terms, idle, celsius, stalled, float(clock_mhz), float(tensor_clock_mhz), elasticity)

    def at_idle(self, idle_watts: float, celsius: float) -> "Costs":
        """Return the costs for the voltage at which the card idles at this power and temperature.

        Raise a `MicrobenchError` if the temperature is so different that the voltage cannot be told.
        """
        warming = celsius - self.idle_celsius
        if abs(warming) > _MOST_DEGREES:
            raise MicrobenchError(
                f"the card was at {celsius:.0f} °C, and its prices are for {self.idle_celsius:.0f} °C. "
                "Let it rest, and measure both with `microbench run energy`"
            )
        idle_watts -= _LEAKAGE_WATTS_PER_DEGREE * warming
        ratio = idle_watts / self.idle_watts
        if not abs(ratio - 1) > _LEAST_IDLE_CHANGE:
            return self
        scale = ratio**_PRICE_EXPONENT  # DRAM has a supply of its own
        terms = {name: cost if name.startswith("dram") else scale * cost for name, cost in self.terms.items()}
        return replace(self, terms=terms, idle_watts=idle_watts, stalled_watts=scale * self.stalled_watts)


def terms_of(load: Mapping[str, Cost]) -> dict[str, Cost]:
    """Return the cost of each of the model's terms, from that of one warp instruction of each load."""
    terms = {name: load[name] for name in ARITHMETIC}
    terms |= {name: np.full(2, ratio * load["fadd"][0]) for name, ratio in _OVER_FADD_ON_ZEROS.items()}

    terms["shared_read_byte"] = (load["shared_load"] - load["shared_word_load"]) / (512 - 128)
    terms["shared_request"] = load["shared_word_load"] - 128 * terms["shared_read_byte"]
    terms["shared_write_byte"] = (load["shared_word_store"] - terms["shared_request"]) / 128
    terms["bank_conflict"] = (load["shared_conflict"] - load["shared_word_load"]) / 31

    others = _OTHERS_PER_LOAD * load["lop3"][0]
    word_load = load["l1_word_load"] - _LOP3S_PER_WORD_LOAD * load["lop3"] - others
    wide_load = load["l1_load"] - _LOP3S_PER_WIDE_LOAD * load["lop3"] - others
    terms["l1_byte"] = (wide_load - word_load) / (512 - 128)
    terms["l1_request"] = word_load - 128 * terms["l1_byte"]
    terms["l1_excess_sector"] = (load["l1_strided_load"] - load["l1_word_load"]) / (32 - 4)

    whole_line = (load["l2_load"] - load["l1_load"]) / 4
    lone_sector = (load["l2_strided_load"] - load["l1_strided_load"]) / 32
    terms["l2_read_sector"] = (whole_line - lone_sector) / 3
    terms["l2_read_line"] = lone_sector - terms["l2_read_sector"]
    stored_line, lone_word = (load["l2_store"] - wide_load) / 4, _LONE_STORE_OVER_LONE_LOAD * lone_sector
    terms["l2_write_byte"] = (stored_line - lone_word) / (128 - 4)
    terms["l2_write_line"] = lone_word - 4 * terms["l2_write_byte"]
    terms["l2_atomic_sector"] = (load["l2_atomic"] - word_load - terms["l2_read_line"]) / 4

    terms["dram_read_byte"] = (load["dram_load"] - load["l2_load"]) / 512
    terms["dram_write_byte"] = (load["dram_store"] - load["l2_store"]) / 512

    terms["wgmma_operand_byte"] = terms["shared_read_byte"]
    for name in TENSOR_CLASSES:
        operands = _WGMMA_OPERAND_BYTES * terms["wgmma_operand_byte"] if name.startswith("wgmma") else 0
        terms[name] = (load[name] - operands) / CLASSES[name].units_per_instruction
    return {name: np.maximum(cost, 0) for name, cost in terms.items()}  # a difference of equals may be just below 0
