"""Reads Nsight Compute's counters for each launch between cuProfilerStart and cuProfilerStop."""

import contextlib
import csv
import subprocess
import sys

from microbench.gpu import driver
from microbench.kernels.sm90.opcodes import PIPES

# By the key of `summary` that each one is compared with.
METRICS = {
    "instructions": "smsp__inst_executed.sum",
    "thread_instructions": "smsp__thread_inst_executed.sum",
    "global_load_sectors": "l1tex__t_sectors_pipe_lsu_mem_global_op_ld.sum",
    "global_store_sectors": "l1tex__t_sectors_pipe_lsu_mem_global_op_st.sum",
    "shared_load_wavefronts": "l1tex__data_pipe_lsu_wavefronts_mem_shared_op_ld.sum",
    "shared_store_wavefronts": "l1tex__data_pipe_lsu_wavefronts_mem_shared_op_st.sum",
    **{f"instructions_{pipe}": f"sm__inst_executed_pipe_{pipe}.sum" for pipe in PIPES},
    "l2_sectors": "lts__t_sectors_srcunit_tex.sum",
    "dram_read_bytes": "dram__bytes_read.sum",
    "dram_write_bytes": "dram__bytes_write.sum",
    "local_load_sectors": "l1tex__t_sectors_pipe_lsu_mem_local_op_ld.sum",
    "local_store_sectors": "l1tex__t_sectors_pipe_lsu_mem_local_op_st.sum",
    "time_ns": "gpu__time_duration.sum",
    "waves": "launch__waves_per_multiprocessor",
    "occupancy_percent": "sm__maximum_warps_per_active_cycle_pct",
}
COMPARED = ["instructions", "global_load_sectors", "global_store_sectors"]
COMPARED += ["shared_load_wavefronts", "shared_store_wavefronts"]
# These come from instrumented code and not from counters, so they leave out the conflicts that depend on timing.
INSTRUMENTED = {
    "shared_wavefronts": "memory_l1_wavefronts_shared",
    **{f"{op}_threads": f"smsp__sass_thread_inst_executed_op_{op}_pred_on.sum" for op in ("fadd", "fmul", "ffma")},
}


@contextlib.contextmanager
def profiled():
    driver.call("cuProfilerStart")
    yield
    driver.call("cuCtxSynchronize")
    driver.call("cuProfilerStop")


def count(module, *arguments, metrics=METRICS, flush=True):
    """Run a module under Nsight Compute, and return each launch's name and counters."""
    tool = ["ncu", "--clock-control=none", "--profile-from-start=no", "--csv", "--page=raw"]
    tool.append(f"--cache-control={'all' if flush else 'none'}")
    tool += ["--print-units=base", f"--metrics={','.join(metrics.values())}"]
    done = subprocess.run([*tool, sys.executable, "-m", module, *arguments], capture_output=True, text=True)
    table = csv.DictReader(line for line in done.stdout.splitlines() if line.startswith('"'))
    rows = list(table)[1:]  # after the units
    assert rows, done.stdout[-3000:] + done.stderr[-3000:]
    return [
        {"kernel": row["Kernel Name"], **{key: _number(row.get(name)) for key, name in metrics.items()}} for row in rows
    ]


def _number(text):
    try:
        return float(text.replace(",", "").partition(" ")[0])
    except (ValueError, AttributeError):
        return None
