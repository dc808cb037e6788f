"""Everything that a trace says by itself, with no card's figures."""

from dataclasses import dataclass
from pathlib import Path

from pandas import DataFrame

from microbench.traces import idle, linking, verdict
from microbench.traces.chains import Chain, find_chains
from microbench.traces.events import Kind, read_events


@dataclass(frozen=True)
class Analysis:
    file: str
    work: DataFrame  # kernels, copies and memsets, each with its launch
    cards: dict[int, str]  # the names of the devices that worked, where the trace gives them
    span_ns: int
    usages: list[idle.Usage]
    chains: list[Chain]
    launches_without_work: int
    damaged_events: int

    @property
    def kernels(self) -> DataFrame:
        return self.work[self.work["kind"] == Kind.KERNEL]

    @property
    def verdicts(self) -> dict[int, verdict.Verdict]:
        return {usage.device: verdict.judge(usage, self.span_ns) for usage in self.usages}

    @property
    def busiest_card(self) -> str | None:
        return self.cards.get(max(self.usages, key=lambda usage: usage.kernels).device)


def analyze(path: Path) -> Analysis:
    events = read_events(path)
    work = linking.link(events)
    work["queued"] = idle.queued(work)
    usages = [idle.usage(own) for _, own in work.groupby("device")]
    return Analysis(
        file=path.name,
        work=work,
        cards={usage.device: events.cards[usage.device] for usage in usages if usage.device in events.cards},
        span_ns=events.span_ns,
        usages=usages,
        chains=find_chains(work),
        launches_without_work=linking.launches_without_work(events),
        damaged_events=events.damaged,
    )
