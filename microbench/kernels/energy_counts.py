"""Sorts a launch's counts into the terms of the energy model. It needs no finding of the GPU."""

import numpy as np
import pandas as pd

from microbench.core.device import Device
from microbench.families.energy.costs import ARITHMETIC
from microbench.families.energy.model import COUNTS, SM_SHARE, TOGGLING, WARPS
from microbench.kernels.capture import Capture
from microbench.kernels.counts import ATOMIC, BULK_LOAD, BULK_STORE, LOAD, STORE
from microbench.kernels.emulator.state import LANES, LINE_BYTES, SECTOR_BYTES
from microbench.kernels.prediction.scenario import Scenario
from microbench.kernels.prediction.setting import footprint_bytes
from microbench.kernels.prediction.workload import Workload

# The measured class that each instruction is priced as. The first match counts, and otherwise the pipe decides.
_CLASS_BY_MNEMONIC = {
    r"IMAD\.(?:MOV|IADD|SHL|X|U32)|VIADD\b|LDC|S2R": "lop3",
    r"FFMA": "ffma",
    r"FADD|FMUL|HADD2\.F32": "fadd",
    r"HADD2|HMUL2|HFMA2": "hfma2",
    r"SHFL|MOVM": "shfl",
}
_CLASS_BY_PIPE = {"alu": "lop3", "fma": "imad", "fp64": "dfma", "xu": "mufu"}
# By whether it is wgmma and by type: the measured class that a tensor operation is priced as, and how many of that.
_TENSOR_CLASSES = {
    **{(False, f"tensor_{math}"): (f"mma_{math}", 1.0) for math in ("bf16", "fp16", "tf32", "int8")},
    **{(True, f"tensor_{math}"): (f"wgmma_{math}", 1.0) for math in ("bf16", "fp8")},
}
_UNMEASURED_TENSOR_CLASSES = {
    (True, "tensor_fp16"): ("wgmma_bf16", 1.0),
    (True, "tensor_tf32"): ("wgmma_bf16", 2.0),
    (True, "tensor_int8"): ("wgmma_fp8", 1.0),
    (False, "tensor_fp64"): ("dfma", 1 / (2 * LANES)),
}
# As shares of L2's size: the footprints up to which a launch finds all its data again, and from which it finds none.
_KEPT_AND_LOST = (0.55, 0.9)
# The bits per lane that an instruction of each load toggles on random data, as the emulator counts them.
_TOGGLES_OF_LOAD = {"ffma": 53, "fadd": 41, "hfma2": 53, "dfma": 109, "imad": 64, "lop3": 64, "mufu": 29, "shfl": 32}
_TOGGLES_OF_LOAD |= {"tensor_bf16": 49, "tensor_fp16": 55, "tensor_tf32": 55, "tensor_int8": 64, "tensor_fp64": 109}
_TOGGLES_PER_BYTE = 4
_FLOAT_ACTIVITY = 0.75  # of the 16-bit floats that the wgmma loads multiply
_LEAST_SECTORS, _MOST_SECTORS = 64, 2**16
_ADDITIVE = ["predicated_on_threads", "flops", "requests", "wavefronts", "bank_conflicts", "cache_lines"]
_ADDITIVE += ["l1_bytes", "l2_bytes"]


def energy_counts(workload: Workload, of_inputs: float | None, device: Device, cache: str) -> dict[str, float]:
    """Return a launch's counts. `of_inputs` is its `input_activity`."""
    table = workload.counts.table
    classes = _classes(table)
    activity = _activity(table, classes, of_inputs)
    toggling = table.assign(**{column: table[column] * activity for column in _ADDITIVE})
    counts = _priced_by_loads(table, classes) | _control(table, classes)
    toggled = _priced_by_loads(toggling, classes) | _distinct_data(toggling)
    counts |= {TOGGLING[term]: count for term, count in toggled.items()}
    counts |= _dram_bytes(workload, device, cache)
    writes = table["access"].isin([STORE, BULK_STORE, ATOMIC])
    for way, rows in (("read", ~writes), ("write", writes)):
        term, weights = f"dram_{way}_byte", table["dram_bytes"] * rows
        counts[TOGGLING[term]] = counts[term] * (weights * activity).sum() / max(weights.sum(), 1)
    occupancy = workload.occupancy
    counts[SM_SHARE] = min(occupancy.blocks / device.sm_count, 1)
    counts[WARPS] = occupancy.resident_blocks * occupancy.warps_per_block
    return {name: float(counts.get(name, 0)) for name in COUNTS}


def _dram_bytes(workload: Workload, device: Device, cache: str) -> dict[str, float]:
    """Return the bytes to and from DRAM, without those that the launch before has left in L2."""
    counts = workload.counts
    read, written = float(counts.totals["dram_read_bytes"]), float(counts.totals["dram_write_bytes"])
    if cache != "cold":
        fullness = max(footprint_bytes(workload, Scenario()) / device.l2_bytes, _KEPT_AND_LOST[0])
        kept = float(np.interp(fullness, _KEPT_AND_LOST, (1, 0)))
        # A stream evicts its data just before it needs them again. A gather finds whatever L2 has room for.
        gathered = sum(array.distinct for array in counts.reads.by_array.values() if array.scattered)
        read = (1 - kept) * read - gathered * max(_KEPT_AND_LOST[0] / fullness - kept, 0)
        written *= 1 - kept
    return {"dram_read_byte": max(read, 0), "dram_write_byte": written}


def input_activity(capture: Capture) -> float | None:
    """Return how much neighbouring sectors of the inputs differ: 0 in an array of zeros or ones, and 1 in random bits.

    It is None if the sampled blocks read too little to tell.
    """
    sectors = capture.content()
    if len(sectors) < _LEAST_SECTORS:
        return None
    firsts = np.arange(0, len(sectors) - 1, len(sectors) // _MOST_SECTORS + 1)
    return float(2 * np.unpackbits(sectors[firsts] ^ sectors[firsts + 1]).mean())


def unmeasured_classes(table: pd.DataFrame) -> list[str]:
    """Return the kinds of work in a launch that no probe prices, and that are priced as a relative."""
    names = [
        f"{math.removeprefix('tensor_').upper()} {'wgmma' if is_wgmma else 'mma'}"
        for is_wgmma, math in _tensor_operations(table)
        if (is_wgmma, math) in _UNMEASURED_TENSOR_CLASSES
    ]
    has_tma = table["instructions"][table["access"].isin([BULK_LOAD, BULK_STORE])].any()
    return [*names, "TMA"] if has_tma else names


def _is_wgmma(table: pd.DataFrame) -> "pd.Series[bool]":
    return table["sass"].str.contains("GMMA.", regex=False)


def _tensor_operations(table: pd.DataFrame) -> dict[tuple[bool, str], float]:
    rows = table[table["math"].str.startswith("tensor") & (table["flops"] > 0)]
    return dict(rows.groupby([_is_wgmma(rows), "math"])["flops"].sum())


def _mnemonics(table: pd.DataFrame) -> "pd.Series[str]":
    return table["sass"].str.replace(r"^@\S+\s+", "", regex=True)


def _classes(table: pd.DataFrame) -> "pd.Series[str]":
    """Return the class of arithmetic that each instruction is priced as, if any."""
    classes, mnemonics = table["pipe"].map(_CLASS_BY_PIPE), _mnemonics(table)
    for pattern, name in reversed(_CLASS_BY_MNEMONIC.items()):
        classes = classes.mask(mnemonics.str.match(pattern), name)
    return classes.mask((classes == "hfma2") & (table["flops"] == 0), "fadd")  # the compiler's way to move a value


def _activity(table: pd.DataFrame, classes: "pd.Series[str]", of_inputs: float | None) -> "pd.Series[float]":
    """Return the bits that each instruction toggles, as a share of those that its class's load does on random data."""
    of_access = (_TOGGLES_PER_BYTE * table["width"].clip(1, 4)).where(table["access"] != "")
    of_load = classes.map(_TOGGLES_OF_LOAD).fillna(table["math"].map(_TOGGLES_OF_LOAD)).fillna(of_access)
    activity = (table["toggles"] / table["predicated_on_instructions"] / of_load.astype(float)).fillna(0)
    # TMA and wgmma move their data past the registers, where the emulator counts, so the inputs stand for those.
    unseen = _FLOAT_ACTIVITY if of_inputs is None else of_inputs
    activity = activity.mask(table["access"].isin([BULK_LOAD, BULK_STORE]), unseen)
    return activity.mask(_is_wgmma(table), min(unseen / _FLOAT_ACTIVITY, 1))


def _priced_by_loads(table: pd.DataFrame, classes: "pd.Series[str]") -> dict[str, float]:
    """Return the terms within the chip that a load measures. Arithmetic is counted in whole warps of active lanes."""
    counts = {name: table["predicated_on_threads"][classes == name].sum() / LANES for name in ARITHMETIC}
    for key, operations in _tensor_operations(table).items():
        name, factor = (_TENSOR_CLASSES | _UNMEASURED_TENSOR_CLASSES)[key]
        counts[name] = counts.get(name, 0) + factor * operations
    return counts | _memory(table)


def _control(table: pd.DataFrame, classes: "pd.Series[str]") -> dict[str, float]:
    """Return what the loads never do, since each repeats one opcode, in every lane, on few cache lines."""
    executed = table["predicated_on_instructions"]
    opcodes = _mnemonics(table).str.extract(r"^(\w+)", expand=False)
    ideal_lines = table["requests"] * np.maximum(table["width"] * LANES / LINE_BYTES, 1)
    is_control = classes.isna() & (table["access"] == "") & ~table["math"].str.startswith("tensor")
    return {
        "control_instruction": executed[is_control].sum(),
        "opcode_change": executed[opcodes != opcodes.shift()].sum(),
        "inactive_lanes": (executed - table["predicated_on_threads"] / LANES)[classes.notna()].sum(),
        "l1_excess_line": (table["cache_lines"] - ideal_lines).clip(lower=0)[table["width"] > 0].sum(),
    }


def _lane_bytes(table: pd.DataFrame) -> "pd.Series[float]":
    return table["width"] * np.minimum(table["predicated_on_threads"], LANES * table["requests"])


def _distinct_data(table: pd.DataFrame) -> dict[str, float]:
    """Return the terms of which only a part can toggle: a broadcast word is read once, and an atomic changes a word."""
    lane_bytes, is_tma = _lane_bytes(table), table["access"].isin([BULK_LOAD, BULK_STORE])
    updated_bytes = np.minimum(lane_bytes, table["l2_bytes"])[table["access"] == ATOMIC].sum()
    return {
        "l1_byte": np.minimum(lane_bytes, table["l1_bytes"])[~is_tma].sum(),
        "l2_atomic_sector": updated_bytes / SECTOR_BYTES,
    }


def _memory(table: pd.DataFrame) -> dict[str, float]:
    access, requests, wavefronts = table["access"], table["requests"], table["wavefronts"]
    is_tma, is_wgmma = access.isin([BULK_LOAD, BULK_STORE]), _is_wgmma(table)
    lane_bytes = _lane_bytes(table)
    is_global, is_shared = (table["l1_bytes"] > 0) & ~is_tma, (wavefronts > 0) & ~is_wgmma
    shared_bytes = np.minimum(lane_bytes.mask(is_tma, np.inf), LINE_BYTES * wavefronts)
    reads_shared = access.isin([LOAD, BULK_STORE])
    is_store, is_atomic = access.isin([STORE, BULK_STORE]), access == ATOMIC
    is_load = ~is_store & ~is_atomic
    l2_sectors = table["l2_bytes"] / SECTOR_BYTES
    lines_per_byte = (table["cache_lines"] / table["l1_bytes"]).where(is_global, 1 / LINE_BYTES)
    l2_lines = table["l2_bytes"] * lines_per_byte
    return {
        **dict.fromkeys(("shared_request", "shared_address"), requests[is_shared & ~is_global].sum()),
        "shared_read_byte": shared_bytes[is_shared & reads_shared].sum(),
        "shared_write_byte": shared_bytes[is_shared & ~reads_shared].sum(),
        "bank_conflict": table["bank_conflicts"].sum(),
        "wgmma_operand_byte": LINE_BYTES * wavefronts[is_wgmma].sum(),
        **dict.fromkeys(("l1_request", "l1_address"), requests[is_global].sum()),
        "l1_byte": lane_bytes[is_global].sum(),
        "l1_excess_sector": np.maximum(table["l1_bytes"] - lane_bytes, 0)[is_global].sum() / SECTOR_BYTES,
        "l2_read_sector": l2_sectors[is_load].sum(),
        "l2_read_line": l2_lines[~is_store].sum(),
        "l2_write_line": l2_lines[is_store].sum(),
        "l2_write_byte": np.minimum(lane_bytes.mask(is_tma, np.inf), table["l2_bytes"])[is_store].sum(),
        "l2_atomic_sector": l2_sectors[is_atomic].sum(),
    }
