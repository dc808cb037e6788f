"""Small kernels that depend on one another, laid out over streams in several shapes."""

from typing import NamedTuple

import numpy as np

from microbench import Cuda, Gpu, Launcher, Point, check, native, whole

from ._layers import cleared, take
from ._stir import WORD, stir


class Node(NamedTuple):
    left: int  # nodes count from 1, and 0 is the start
    right: int
    lane: int  # its stream


def node_of(shape: str, own: int) -> Node:
    if chains := {"pair": 2, "branches": 4}.get(shape):  # side by side
        return Node(max(own - chains, 0), max(own - chains, 0), (own - 1) % chains)
    if shape == "ladder":  # a pair, each of which needs both of the pair before
        side = (own - 1) % 2
        return Node(max(own - side - 2, 0), own - side - 1, side)
    if shape == "diamonds":  # one, then two side by side, then one again
        side = (own - 1) % 3
        return Node(own - side, own - side, side - 1) if side else Node(max(own - 2, 0), own - 1, 0)
    return Node(own - 1, own - 1, (own - 1) % 2 if shape == "zigzag" else 0)


def build(point: Point) -> Cuda:
    return Cuda("_nodes.cu").expect(node=whole(LDG=2, STG=1, others=24))


class Nodes:
    def __init__(self, gpu: Gpu, shape: str, count: int) -> None:
        self._gpu = gpu
        self._nodes = {own: node_of(shape, own) for own in range(1, count + 1)}
        self._values = cleared(gpu, 1 + count, np.uint32)

    def calls(self, launcher: Launcher, salt: int) -> list[native.Call]:
        """The launches, with an event wherever a node needs one on another stream. All join the main one."""
        nodes, main = self._nodes, native.Stream.main()
        lanes = {node.lane for node in nodes.values()}
        streams = {lane: self._gpu.keep(("stream", lane), native.Stream) if lane else main for lane in lanes}
        afar = {
            own: {parent for parent in node[:2] if parent and nodes[parent].lane != node.lane}
            for own, node in nodes.items()
        }
        events = {parent: native.Event() for parents in afar.values() for parent in parents}
        calls: list[native.Call] = [step for stream in streams.values() for step in stream.after(main)]
        for own, (left, right, lane) in nodes.items():
            calls += [streams[lane].wait(events[parent]) for parent in afar[own]]
            calls.append(launcher.call(1, 1, self._values, own, left, right, salt, stream=streams[lane]))
            calls += [streams[lane].record(events[own])] if own in events else []
        return calls + [step for stream in streams.values() for step in main.after(stream)]

    def expected(self, salt: int, last_salt: int | None = None) -> list[int]:
        values = [0]
        for own, (left, right, _) in self._nodes.items():
            own_salt = last_salt if last_salt is not None and own == len(self._nodes) else salt
            values.append(stir((values[left] + 2 * values[right] + own_salt) & WORD))
        return values

    def verify(self, expected: list[int]) -> None:
        """Also clears the values."""
        found = take(self._gpu, self._values).tolist()
        check(found == expected, "a node ran too early, not at all, or with other arguments")
