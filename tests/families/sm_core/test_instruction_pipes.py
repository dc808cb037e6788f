"""Tests of the inference of pipes, on an SM with planted pipes and on noise."""

import numpy as np
import pandas as pd
import pytest

from microbench.core.device import planning_device
from probes.core import instructions, pipes
from probes.core._forms import FORMS

DEVICE = planning_device()
NAMES = list(pipes.PIPES.values())


def samples_of(rate):
    points = pipes.PROBE.points(DEVICE)
    rows = [{**point, "point": index, "sample": sample} for index, point in enumerate(points) for sample in range(6)]
    return pd.DataFrame(rows).assign(**{pipes.RATE: [rate(row["form"], row["beside"]) for row in rows]})


def planted(rng, pipe_of, *, contention=0.0):
    """Return samples from a scheduler that issues one instruction per cycle, with three of overhead per iteration."""
    cycles = {form: rng.choice([2, 4, 8]) for form in pipes.PAIRED}

    def rate(form, beside):
        times = [cycles[name] for name in (form, beside) if name != pipes.ALONE]
        pair_cycles = (
            sum(times) if pipe_of[form] == pipe_of.get(beside) else max(times) + contention * (sum(times) - max(times))
        )
        return 128 / max(pair_cycles, len(times) * (1 + 3 / pipes.BODY)) * rng.normal(1, 0.002)

    return samples_of(rate)


def meanings(samples):
    count, *findings = pipes.analyze(samples, DEVICE)
    return count.value, {form: finding.meaning for form, finding in zip(pipes.PAIRED, findings, strict=True)}


@pytest.mark.parametrize("seed", range(3))
def test_planted_pipes_are_recovered(seed):
    rng = np.random.default_rng(seed)
    truth = {form: str(rng.choice([*NAMES, "none of the five"])) for form in pipes.PAIRED} | pipes.PIPES
    assert meanings(planted(rng, truth)) == (5, truth)


def test_two_of_the_five_on_one_pipe_count_once():
    truth = dict.fromkeys(pipes.PAIRED, "ALU") | pipes.PIPES | {"mul.lo.s32": "ALU"}
    count, pipes_by_form = meanings(planted(np.random.default_rng(0), truth))
    assert (count, pipes_by_form["lop3.b32"]) == (4, "ALU and IMAD")


def test_pairs_halfway_between_the_predictions_rule_nothing_out():
    truth = dict.fromkeys(pipes.PAIRED, "its own") | pipes.PIPES
    count, pipes_by_form = meanings(planted(np.random.default_rng(0), truth, contention=0.5))
    assert (count, pipes_by_form["lop3.b32"], pipes_by_form["shr.u32"]) == (None, "", "ALU")


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("steady", [False, True])
def test_noise_gives_no_pipe(seed, steady):
    """The noise varies either from sample to sample, or only from point to point."""
    rng = np.random.default_rng(seed)
    by_point = {tuple(point.values()): rng.uniform(8, 64) for point in pipes.PROBE.points(DEVICE)}
    samples = samples_of(lambda *point: by_point[point] if steady else rng.uniform(8, 64))
    assert {finding.status for finding in pipes.analyze(samples, DEVICE)} == {"inconclusive"}


def test_the_table_gives_a_pipe_by_opcode_only_where_its_paired_forms_agree():
    truth = dict.fromkeys(pipes.PAIRED, "ALU") | pipes.PIPES
    used = {finding.name: finding for finding in pipes.analyze(planted(np.random.default_rng(0), truth), DEVICE)}
    pipes_by_form = instructions.derive(pd.DataFrame({"form": list(FORMS)}), DEVICE, used).set_index("form")["pipe"]
    assert list(pipes_by_form[["rsqrt.approx.ftz.f32", "shl.b32", "shl.b64", "mad.lo.s32"]]) == ["XU", "ALU", "", ""]
