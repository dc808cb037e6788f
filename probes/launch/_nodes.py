"""Small kernels that depend on one another, spread over streams in several shapes."""

from typing import NamedTuple

import numpy as np

from microbench import Cuda, Gpu, Launcher, Point, check, native, whole

from ._hash import WORD_MASK, hash_word
from ._layers import read_and_reset, reused_zeros

PARALLEL_CHAINS = {"pair": 2, "branches": 4}


class Node(NamedTuple):
    """A kernel's two parents and its stream. Nodes are numbered from 1, and parent 0 is the initial value."""

    left: int
    right: int
    stream: int


def node_of(shape: str, index: int) -> Node:
    if shape in PARALLEL_CHAINS:
        chains = PARALLEL_CHAINS[shape]
        parent = max(index - chains, 0)
        return Node(parent, parent, (index - 1) % chains)
    if shape == "ladder":  # both nodes of a pair depend on both nodes of the previous pair
        side = (index - 1) % 2
        return Node(max(index - side - 2, 0), index - side - 1, side)
    if shape == "diamonds":  # one node forks into two, which the next node joins
        side = (index - 1) % 3
        return Node(index - side, index - side, side - 1) if side else Node(max(index - 2, 0), index - 1, 0)
    return Node(index - 1, index - 1, (index - 1) % 2 if shape == "zigzag" else 0)


def build(point: Point) -> Cuda:
    return Cuda("_nodes.cu").expect(node=whole(LDG=2, STG=1, others=24))


class Nodes:
    """The launches of `count` nodes in one shape, and the check of their output."""

    def __init__(self, gpu: Gpu, shape: str, count: int) -> None:
        self._gpu = gpu
        self._nodes = {index: node_of(shape, index) for index in range(1, count + 1)}
        self._values = reused_zeros(gpu, 1 + count, np.uint32)

    def calls(self, launcher: Launcher, salt: int) -> list[native.Call]:
        """Return the launches, with an event for each dependency between streams. All streams join the main one."""
        nodes, main = self._nodes, native.Stream.main()
        numbers = {node.stream for node in nodes.values()}
        streams = {number: self._gpu.keep(("stream", number), native.Stream) if number else main for number in numbers}
        cross_stream_parents = {
            index: {parent for parent in (node.left, node.right) if parent and nodes[parent].stream != node.stream}
            for index, node in nodes.items()
        }
        events = {parent: native.Event() for parents in cross_stream_parents.values() for parent in parents}
        calls: list[native.Call] = [step for stream in streams.values() for step in stream.after(main)]
        for index, node in nodes.items():
            stream = streams[node.stream]
            calls += [stream.wait(events[parent]) for parent in cross_stream_parents[index]]
            calls.append(launcher.call(1, 1, self._values, index, node.left, node.right, salt, stream=stream))
            if index in events:
                calls.append(stream.record(events[index]))
        return calls + [step for stream in streams.values() for step in main.after(stream)]

    def expected(self, salt: int, last_salt: int | None = None) -> list[int]:
        """Return the CPU reference for the values. The last node uses `last_salt`, if that is given."""
        values = [0]
        for index, node in self._nodes.items():
            node_salt = last_salt if last_salt is not None and index == len(self._nodes) else salt
            values.append(hash_word((values[node.left] + 2 * values[node.right] + node_salt) & WORD_MASK))
        return values

    def verify(self, expected: list[int]) -> None:
        """Check the values, and clear them."""
        values = read_and_reset(self._gpu, self._values).tolist()
        check(values == expected, "a node ran too early, not at all, or with the wrong arguments")
