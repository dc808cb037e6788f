"""A fake card for `bench`, on which every kernel takes a planted time."""

import contextlib
import itertools
import time

import numpy as np

from microbench.gpu.cupti import Activity, ApiCall, CuptiUnavailableError
from microbench.gpu.in_process import CallTrace
from microbench.gpu.timers import GateError
from tests.doubles import device

FLOOR_US, QUEUED_LAUNCH_US, GRAPH_NODE_US = 3.0, 1.45, 0.73
QUEUE_DEPTH = 1000
# What CUPTI records: each kernel's duration beyond its time, the gap after it, and what it adds to a launch.
TRACED_FIXED_US, TRACED_GAP_US, TRACING_OVERHEAD_US = 0.55, 1.1, 0.2
HOST_LAUNCH_US = 30
STREAM = 7


class PlantedCard:
    """Each time includes the timer's floor, noise and drift. `log` lists the calls, with timed ones in brackets."""

    def __init__(self):
        self.device = device()
        self.rng = np.random.default_rng(0)
        self.drift = self.noise_us = 0.0
        self.times_every_stream = True
        self.no_cupti = ""
        self.launches_block = False
        self.contention_gap_us = 1.0
        self.log = []
        self._host_function_us = 0
        self._launches, self._blocking_calls, self._late = [], [], []

    def kernel(self, *lengths_us, name="", stream=STREAM, gpu=0):
        """Return a call that launches one kernel, which takes each of these times in turn."""
        lengths = itertools.cycle(lengths_us)

        def launch():
            self._launches.append((next(lengths), stream, gpu))
            self.log.append(name)

        launch.__name__ = name
        return launch

    def wait(self, function="cudaStreamSynchronize", seconds=0):
        self._blocking_calls.append(function)
        time.sleep(seconds)

    def queue_host_function(self, us):
        """It runs beside later kernels, so only the last one delays the timer."""
        self._host_function_us = us

    def launch_after_returning(self):
        self._late.append(Activity("kernel", "late", 0, 1, 0, STREAM, 0))

    def _run(self, work):
        self._launches, self._blocking_calls, self._late = [], [], []
        self._host_function_us = 0
        work()
        return [us for us, stream, _ in self._launches if self.times_every_stream or stream == STREAM]

    def device_seconds(self, work, limit_s):
        self.log.append("[")
        lengths_us = self._run(work)
        self.log.append("]")
        if self._blocking_calls or self.launches_block or len(lengths_us) > QUEUE_DEPTH:
            raise GateError("The gate expired.")
        busy_us = sum(lengths_us) * (1 + self.drift * len(self.log)) + QUEUED_LAUNCH_US * (len(lengths_us) - 1)
        return (FLOOR_US + busy_us + self._host_function_us + self.rng.exponential(self.noise_us)) / 1e6, 1500.0

    def host_seconds(self, work):
        return (10 + sum(self._run(work))) / 1e6, 1500.0

    def trace(self, work, limit_s):
        """The queue is full when the GPU starts. After that, the host launches a kernel every `HOST_LAUNCH_US`."""
        if self.no_cupti:
            raise CuptiUnavailableError(self.no_cupti)
        self._run(work)
        activities, calls, free_us = [], [], 0.0
        for index, (length_us, stream, gpu) in enumerate(self._launches):
            launched_us = (index - QUEUE_DEPTH) * HOST_LAUNCH_US
            start_us = max(free_us, launched_us + 4)
            end_us = start_us + length_us + TRACED_FIXED_US
            free_us = end_us + TRACED_GAP_US
            activities.append(
                Activity("kernel", "k<&>", round(1e3 * start_us), round(1e3 * end_us), gpu, stream, index)
            )
            calls.append(ApiCall("cudaLaunchKernel", 1000 * (launched_us - 2), 1000 * launched_us, 1, index))
        calls += [ApiCall(name, 0, 10, 1, -1) for name in self._blocking_calls]
        empty_kernel = Activity("kernel", "nothing", 0, round(1e3 * TRACED_FIXED_US), 0, STREAM, -2)
        timed_us = FLOOR_US + free_us + self._host_function_us
        return CallTrace(activities, calls, self._late, empty_kernel, 1500.0, timed_us)

    def queued_launch_us(self):
        return QUEUED_LAUNCH_US

    def graph_node_us(self):
        return GRAPH_NODE_US

    def tracing_overhead_us(self):
        return TRACING_OVERHEAD_US

    def longest_gap_us(self):
        return self.contention_gap_us

    def l2_flusher(self):
        return lambda: self.log.append("flush")

    def on_stream(self, stream):
        return contextlib.nullcontext()

    def conditions(self):
        return {"throttle": ""}

    def spin(self, seconds):
        return 1500.0

    def launch_empty_kernel(self):
        self._launches.append((0, STREAM, 0))

    def synchronize(self):
        pass
