"""A test double of a node with several idle cards, which reads CUDA_VISIBLE_DEVICES as the driver does."""

import dataclasses
import os

from tests.doubles import IdleGpu, device


def uuid_of(place):
    return f"{place:08x}-0000-4000-8000-000000000000"


def _visible():
    """TEST_NODE lists the cards' names. A blank one has fallen off the bus, and a "Fast" one is the fastest."""
    names = os.environ["TEST_NODE"].split(";")
    alive = {place: name for place, name in enumerate(names) if name}
    if os.environ.get("CUDA_DEVICE_ORDER") != "PCI_BUS_ID":
        alive = dict(sorted(alive.items(), key=lambda uuid_and_name: "Fast" not in uuid_and_name[1]))
    if "CUDA_VISIBLE_DEVICES" not in os.environ:
        return list(alive.items())
    known = {str(index): place for index, place in enumerate(alive)}
    known |= {f"{'MIG' if 'MIG' in name else 'GPU'}-{uuid_of(place)}": place for place, name in alive.items()}
    seen = []
    for device_id in os.environ["CUDA_VISIBLE_DEVICES"].split(","):
        if device_id not in known:
            break
        seen.append((known[device_id], alive[known[device_id]]))
    return seen


class NodeOfGpus(IdleGpu):
    @staticmethod
    def visible_devices():
        return [
            dataclasses.replace(device(name), card_id=f"card{place}", mig="MIG" in name) for place, name in _visible()
        ]

    @staticmethod
    def card_uuid(index):
        return uuid_of(_visible()[index][0])
