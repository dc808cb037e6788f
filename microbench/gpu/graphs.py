"""CUDA graphs, one phase at a time, so that each can be timed."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from microbench.core.errors import SkipError
from microbench.gpu import driver
from microbench.gpu.native import Call, Step, Stream, driver_step, release_with

_IF_ELSE_SINCE = 12080


class Graph:
    """What `work` queues on the stream, and on any stream that waits for it."""

    def __init__(self, stream: Stream, work: Call, *, relaxed: bool = False) -> None:
        """Unless `relaxed`, the driver refuses calls that a graph would not repeat, such as a library's allocations."""
        modes = driver.bindings().CUstreamCaptureMode
        mode = modes.CU_STREAM_CAPTURE_MODE_RELAXED if relaxed else modes.CU_STREAM_CAPTURE_MODE_THREAD_LOCAL
        driver.call("cuStreamBeginCapture", stream.handle, mode)
        try:
            work()
        finally:
            self.handle = driver.call("cuStreamEndCapture", stream.handle)
            release_with(self, "cuGraphDestroy", self.handle)

    def nodes(self) -> list[Any]:
        count = driver.call("cuGraphGetNodes", self.handle, 0)[1]
        return list(driver.call("cuGraphGetNodes", self.handle, count)[0])

    def instantiate(self) -> "Executable":
        executable = Executable(driver.call("cuGraphInstantiate", self.handle, 0), self)
        release_with(executable, "cuGraphExecDestroy", executable.handle)
        return executable


class Executable:
    def __init__(self, handle: Any, kept: object) -> None:
        self.handle, self._kept = handle, kept

    def replay(self, stream: Stream) -> Step:
        return driver_step("cuGraphLaunch", self.handle, stream.handle, kept=(self, stream))

    def update(self, graph: Graph) -> None:
        """Takes every node's arguments from another graph of the same shape."""
        driver.call("cuGraphExecUpdate", self.handle, graph.handle)

    def node_restorer(self, node: Any) -> Callable[[], None]:
        """A function that gives one kernel node the arguments that it was captured with."""
        parameters = driver.call("cuGraphKernelNodeGetParams", node)

        def restore() -> None:
            driver.call("cuGraphExecKernelNodeSetParams", self.handle, node, parameters)

        return restore


class Branch(NamedTuple):
    """Each part makes a launch for the stream that it is given."""

    decide: Callable[[Stream, int], Call]  # also gets the handle that its kernel passes to cudaGraphSetConditional
    if_true: Callable[[Stream], Call]
    if_false: Callable[[Stream], Call]


def branching(branches: Sequence[Branch]) -> Executable:
    """A graph of conditional nodes, one after another."""
    from cuda import core

    if min(driver.call("cuDriverGetVersion"), driver.bindings().CUDA_VERSION) < _IF_ELSE_SINCE:
        raise SkipError("conditional nodes with two branches need CUDA 12.8")
    (device := core.Device()).set_current()
    builder = device.create_graph_builder().begin_building()
    for decide, *sides in branches:
        condition = builder.create_condition()
        decide(Stream(int(builder.stream.handle)), int(condition.handle))()
        for side, body in zip(sides, builder.if_else(condition), strict=True):
            side(Stream(int(body.begin_building().stream.handle)))()
            body.end_building()
    made = builder.end_building().complete()
    return Executable(made.handle, (made, builder))
