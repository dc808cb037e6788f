"""Builds and launches the kernels of wrong_results.cu, and counts the warps by their place and their digest."""

from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from numpy.typing import NDArray

from microbench import Cuda, Gpu, Module, tensor_forms, whole
from microbench.families.tensor import workloads
from microbench.families.tensor.exactness import MOVED

from ._known_answers import DIGEST_MASK, LOAD_TILES, known_answer

THREADS = 512  # four warps for each sub-core
SLOTS = 1024  # more than the warps that any SM holds
PASSES = 8  # in a batch. The scalar operands rotate through all lanes in this many
RECORD = np.dtype([("digest", np.uint64), ("first_place", np.uint32), ("last_place", np.uint32)])
POISONED = 2**32 - 1
_KERNEL = """extern "C" __global__ void __launch_bounds__(THREADS_PER_BLOCK, 1) {name}(
    const void* a, const void* b, const void* c, const void* keys, Record* records, u32 steps, u32 pass) {{
  {template}(a, b, c, keys, records, steps, pass);
}}
"""
_SCALAR_TEMPLATES = {
    "fp32": "scalars<u32, 3, fp32_results>",
    "fp64": "scalars<u64, 3, fp64_results>",
    "int32": "scalars<u32, 7, int32_results>",
}
_SCALAR_CONTRACTS = {
    "fp32": whole(FFMA=1, FMUL=1, FADD=1, others=150),
    "fp64": whole(DFMA=1, DMUL=1, DADD=1, others=150),
    "int32": whole(PRMT=1, others=200),
}

Tally = Counter[tuple[int, int, int, int]]  # the warps for each workload, SM, sub-core and digest


def kernels_for(arch: int) -> Cuda:
    forms = workloads.forms(arch)
    templates, contracts = dict(_SCALAR_TEMPLATES), dict(_SCALAR_CONTRACTS)
    for name, form in forms.items():
        template, count = ("chain", LOAD_TILES + 1) if name == workloads.LOAD else ("products", 1)
        templates[name] = f"{template}<{form.name}>"
        contracts[name] = tensor_forms.operations(form, count, others=800, timed=False)
    kernels = "".join(_KERNEL.format(name=name, template=template) for name, template in templates.items())
    definitions = "".join(map(tensor_forms.definition, dict.fromkeys(forms.values())))
    code = Cuda("wrong_results.cu", THREADS_PER_BLOCK=THREADS, SLOTS=SLOTS, LOAD_TILES=LOAD_TILES)
    return code.with_header("forms.cuh", definitions).with_header("kernels.cuh", kernels).expect(**contracts)


class CheckedWork:
    """Every workload's operands on the card, and a batch of launches that runs each of them `PASSES` times."""

    def __init__(self, gpu: Gpu, arch: int) -> None:
        self._gpu = gpu
        self.names = workloads.workloads(arch)
        with ThreadPoolExecutor() as pool:
            answers = pool.map(
                lambda name, rng: known_answer(name, arch, rng), self.names, gpu.rng.spawn(len(self.names))
            )
        self.answers = dict(zip(self.names, answers, strict=True))
        self._arrays = {name: [gpu.upload(array) for array in answer[:4]] for name, answer in self.answers.items()}
        warps = gpu.device.sm_count * THREADS // 32
        self._records = gpu.empty((len(self.names), PASSES, warps, RECORD.itemsize // 8), np.uint64)

    def bind(self, code: Module, name: str, steps: int, pass_index: int = 0) -> Callable[[], None]:
        device = self._gpu.device
        shared_bytes = device.shared_bytes_per_sm // 2 + 1024  # so that no SM takes two blocks at once
        arguments = *self._arrays[name], self._records[self.names.index(name), pass_index], steps, pass_index
        return code.bind(name, device.sm_count, THREADS, *arguments, shared_bytes=shared_bytes)

    def batch(self, code: Module, load_steps: int) -> Callable[[], None]:
        """Return a function that queues a batch. In each pass, the load comes first."""
        steps = {workloads.LOAD: load_steps}
        steps |= {name: answer.steps for name, answer in self.answers.items() if name != workloads.LOAD}
        launches = [self.bind(code, name, steps[name], pass_index) for pass_index in range(PASSES) for name in steps]

        def queue() -> None:
            self._gpu.poison(self._records)
            for launch in launches:
                launch()

        return queue

    def read(self) -> NDArray[np.void]:
        """Wait for the batch, and return a row of records for each workload."""
        return np.asarray(self._records.get().view(RECORD).reshape(len(self.names), -1))


def tally(records: NDArray[np.void], workload: int, expected: int) -> Tally:
    """Count the warps by their place and digest. Every distinct digest is kept."""
    sm, slot = np.divmod(records["last_place"].astype(np.int64), SLOTS)
    sub_core = np.where(records["first_place"] == records["last_place"], slot % workloads.SUB_CORES, MOVED)
    digests = (records["digest"] & DIGEST_MASK).astype(np.int64)
    right = (digests == expected) & (sub_core != MOVED)
    # The right records are counted with NumPy, so that the host keeps up with the card.
    counts = np.bincount(sm[right] * workloads.SUB_CORES + sub_core[right])
    warps: Tally = Counter(
        {(workload, *divmod(place, workloads.SUB_CORES), expected): n for place, n in enumerate(counts.tolist()) if n}
    )
    others = np.column_stack([np.full(len(sm), workload), sm, sub_core, digests])[~right]
    warps.update(map(tuple, others.tolist()))
    return warps
