"""Sectors and wavefronts of single warps against Nsight Compute on an H200, for patterns that shaped no rule."""

import json

import numpy as np

from microbench.kernels import arguments
from microbench.kernels.cubin_module import CubinModule
from microbench.kernels.emulator import ops, state
from microbench.kernels.machine import Machine
from microbench.kernels.sampling import DEFAULT_LIMIT
from microbench.toolchain import nvrtc, user_source
from tests.kernels.suite.recording import FIXTURES
from tests.on_card import access_patterns

RECORDED = json.loads((FIXTURES / "access_patterns_h200.json").read_text())


def counted(module, kernel, pattern, device):
    data = [np.zeros(32 * access_patterns.ELEMENTS, np.uint8) for _ in range(2)]
    launch = arguments.launch_from(module, kernel, None, ((1, 1, 1), (32, 1, 1), 0), (pattern, *data), device)
    machine = Machine(launch, device)
    run = machine.run((0, 0, 0), DEFAULT_LIMIT)
    op = machine.program.records["op"][run.executed]
    sectors, wavefronts = run.counts[:, state.SECTORS], run.counts[:, state.WAVEFRONTS]
    is_load, is_store = op == ops.LOAD, op == ops.STORE
    parts = sectors[is_load | (op == ops.ASYNC_COPY)], sectors[is_store], wavefronts[is_load], wavefronts[is_store]
    return [int(part.sum()) for part in parts]


def test_each_pattern_costs_what_the_card_counted(h200):
    source = user_source.Source(access_patterns.SOURCE, "patterns.cu", FIXTURES)
    module = CubinModule(user_source.compile_source(source, nvrtc.target_for(90)).cubin)
    launches = zip(access_patterns.launches(RECORDED["seed"]), RECORDED["counts"], strict=True)
    wrong = [
        (kernel, found, on_card)
        for (kernel, pattern), on_card in launches
        if (found := counted(module, kernel, pattern, h200)) != on_card
    ]
    assert wrong == []
