"""What the views read from the report on one launch. The report calls the views, so they cannot import it."""

from typing import Protocol

from pandas import DataFrame

from microbench.core.device import Device
from microbench.kernels.advice import Advice
from microbench.kernels.capture import KernelRecord
from microbench.kernels.costs import Costs, Place
from microbench.kernels.counts import Summary
from microbench.kernels.emulation import Emulation
from microbench.kernels.prediction.outcome import Prediction


class Reported(Protocol):
    emulation: Emulation
    record: KernelRecord
    device: Device
    costs: Costs | None
    place: Place | None
    prediction: Prediction | None
    advice: list[Advice]
    notes: list[str]

    @property
    def summary(self) -> Summary: ...

    @property
    def instructions(self) -> DataFrame: ...

    @property
    def lines(self) -> DataFrame: ...
