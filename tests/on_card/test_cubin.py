"""Edited kernels on the card."""

from pathlib import Path

import numpy as np

from microbench import Cuda, Sequences, cubin, timed

CHAIN = Cuda(Path(__file__).with_name("chain.cu")).expect(chain=timed(FADD=64))


def set_stalls(editor, stall):
    code = editor.instructions("chain")
    for index in editor.region("chain"):
        if code[index].opcode == "FADD":
            editor.set_control("chain", index, stall=stall)


def test_rewritten_stalls_set_the_cycles_of_a_compiled_chain(hopper):
    cycles, correct = {}, {}
    for stall in (2, 6, 8):
        code = hopper.load(cubin.Edited(CHAIN, set_stalls, stall=stall))
        sums, span = hopper.empty(32, np.float32), hopper.spans(1)
        for _ in range(3):
            code.launch("chain", 1, 32, sums, span)
            cycles[stall] = hopper.read_spans(span).cycles[0]
        correct[stall] = np.array_equal(sums.get(), 65 * np.arange(32) + 64)
    assert (correct[6], correct[8]) == (True, True)
    assert 100 <= cycles[8] - cycles[6] <= 140
    assert cycles[2] < cycles[6]


def test_a_bench_runs_its_sequence_on_the_chosen_warps_registers(hopper):
    registers = hopper.rng.integers(2**32, size=Sequences.SHAPE, dtype=np.uint32)
    memory = hopper.rng.integers(2**32, size=Sequences.SHAPE[1:], dtype=np.uint32)
    code = hopper.load(cubin.Bench(["LDS R17, [*] ; stall=2 write=0\nIADD3 R63, R63, R16, R17 ; wait=0"]))
    after = Sequences(hopper, code, registers, memory).run(0, [9, 2], rounds=5).registers
    assert np.array_equal(after[63], (registers[63] + 5 * (registers[16] + memory))[[9, 2]])
    assert np.array_equal(after[18:63], registers[18:63, [9, 2]])
