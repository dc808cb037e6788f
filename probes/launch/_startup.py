"""The start-up costs of a new process, up to its first kernel. They are sampled in the processes of launch.decode."""

from pandas import DataFrame

from microbench import MIN_SAMPLES, Finding, Gpu, Sample, inferred, median_interval, no_output, select

STAGES = {"driver": "Initialising the driver", "context": "Creating the context", "first_kernel": "The first kernel"}


def startup_sample(gpu: Gpu) -> Sample:
    no_output("opening a card has no result")
    return {f"{stage}_ms": 1000 * gpu.opening_s[stage] for stage in STAGES}


def startup_findings(samples: DataFrame, where: dict[str, str]) -> list[Finding]:
    rows = select(samples, where)
    return [
        inferred(
            f"launch.startup_{stage}_ms",
            median_interval(rows[f"{stage}_ms"]) if len(rows) >= MIN_SAMPLES else None,
            f"{len(rows)} processes are too few for an interval",
            where=where,
            title=f"{title}, in a new process",
            method="median over processes; imports and compilation are not counted",
        )
        for stage, title in STAGES.items()
    ]
