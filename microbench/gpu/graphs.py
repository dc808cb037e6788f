"""CUDA graphs, with capture, instantiation, launch and update as separate calls, so that each can be timed."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from microbench.core.errors import SkipError
from microbench.gpu import driver
from microbench.gpu.native import Call, Step, Stream, driver_step

_MIN_IF_ELSE_VERSION = 12080


class Graph:
    """A CUDA graph that is captured from a stream, and from any stream that waits for it.

    Args:
        stream: The stream to capture.
        work: Queues the work.
        relaxed: Whether to allow calls that a graph would not repeat, such as a library's allocations.

    Example:
        main = native.Stream.main()
        executable = graphs.Graph(main, native.script(launches)).instantiate()
        timestamps = native.script([executable.replay(main), main.synchronize()])()
    """

    def __init__(self, stream: Stream, work: Call, *, relaxed: bool = False) -> None:
        modes = driver.bindings().CUstreamCaptureMode
        mode = modes.CU_STREAM_CAPTURE_MODE_RELAXED if relaxed else modes.CU_STREAM_CAPTURE_MODE_THREAD_LOCAL
        driver.call("cuStreamBeginCapture", stream.handle, mode)
        try:
            work()
        finally:
            self.handle = driver.call("cuStreamEndCapture", stream.handle)
            driver.release_with(self, "cuGraphDestroy", self.handle)

    def nodes(self) -> list[Any]:
        """Return the driver's handles of the graph's nodes."""
        count = driver.call("cuGraphGetNodes", self.handle, 0)[1]
        return list(driver.call("cuGraphGetNodes", self.handle, count)[0])

    def instantiate(self) -> "Executable":
        """Instantiate the graph, and return the `Executable`."""
        executable = Executable(driver.call("cuGraphInstantiate", self.handle, 0), self)
        driver.release_with(executable, "cuGraphExecDestroy", executable.handle)
        return executable


class Executable:
    """An instantiated graph, which `Graph.instantiate` and `branching` return."""

    def __init__(self, handle: Any, kept: object) -> None:
        self.handle, self._kept = handle, kept

    def replay(self, stream: Stream) -> Step:
        """Return a step that launches the graph.

        Args:
            stream: The stream to launch it in.
        """
        return driver_step("cuGraphLaunch", self.handle, stream.handle, kept=(self, stream))

    def update(self, graph: Graph) -> None:
        """Update the arguments of every node.

        Args:
            graph: A graph of the same topology, which has the new arguments.
        """
        driver.call("cuGraphExecUpdate", self.handle, graph.handle)

    def node_restorer(self, node: Any) -> Callable[[], None]:
        """Return a function that resets one kernel node to the arguments that it was captured with.

        Args:
            node: A handle from `Graph.nodes`.
        """
        parameters = driver.call("cuGraphKernelNodeGetParams", node)

        def restore() -> None:
            driver.call("cuGraphExecKernelNodeSetParams", self.handle, node, parameters)

        return restore


class Branch(NamedTuple):
    """One if-else node for `branching`. Each field takes a stream, and returns a launch into that stream.

    Attributes:
        decide: Sets the condition. It also takes the handle that its kernel passes to cudaGraphSetConditional.
        if_true: Runs if the condition is nonzero.
        if_false: Runs otherwise.
    """

    decide: Callable[[Stream, int], Call]
    if_true: Callable[[Stream], Call]
    if_false: Callable[[Stream], Call]


def branching(branches: Sequence[Branch]) -> Executable:
    """Return an instantiated graph of conditional nodes. This needs CUDA 12.8, and skips the point without it.

    Args:
        branches: The if-else nodes, in the order in which they run.

    Example:
        executable = graphs.branching([graphs.Branch(decide, if_true, if_false)])
        executable.replay(native.Stream.main())()
    """
    from cuda import core

    if min(driver.call("cuDriverGetVersion"), driver.bindings().CUDA_VERSION) < _MIN_IF_ELSE_VERSION:
        raise SkipError("conditional nodes with two branches need CUDA 12.8")
    device = core.Device()
    device.set_current()
    builder = device.create_graph_builder().begin_building()
    for decide, *launches in branches:
        condition = builder.create_condition()
        decide(Stream(int(builder.stream.handle)), int(condition.handle))()
        for launch, body in zip(launches, builder.if_else(condition), strict=True):
            launch(Stream(int(body.begin_building().stream.handle)))()
            body.end_building()
    graph = builder.end_building().complete()
    return Executable(graph.handle, (graph, builder))
