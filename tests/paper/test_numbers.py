"""A number's forms, digits and units, and a table's titles."""

import random
import re
from decimal import ROUND_CEILING, ROUND_FLOOR

import pandas as pd
import pytest

import microbench
from microbench.core.errors import MicrobenchError
from microbench.core.units import conversion_factor, parse_unit
from microbench.paper.quantities import Quantity, Rounding
from tests.comparison.stores import run_again, scaled, small_store

READ, DRAM = "bandwidth.dram_read_gbps", "latency.dram_cycles"


def number(finding, more, gpu="h100"):
    return f'[numbers]\nN = {{ gpu = "{gpu}", finding = "{finding}", {more} }}\n'


def test_a_number_takes_its_unit_digits_and_bare_form(paper, recorded):
    read = recorded["h100"][READ]
    assert paper(number(READ, "bare = true")).macros["N"] == f"{read.value:.0f}"
    assert paper(number(READ, 'unit = "tb/s", digits = 2')).macros["N"] == rf"{read.value / 1000:.1f}\,TB/s"
    assert (
        paper(number(READ, 'unit = "GiB/s", decimals = 1, bare = true')).macros["N"] == f"{read.value / 1.024**3:.1f}"
    )
    share = paper(number(READ, 'form = "share", decimals = 0')).macros["N"]
    assert share == rf"{100 * read.share_of_ceiling:.0f}\,\%"


def test_cycles_become_a_time_at_each_cards_own_clock(paper, recorded, tmp_path):
    times = {gpu: 1000 * results[DRAM].value / results[DRAM].clock_mhz for gpu, results in recorded.items()}
    assert paper(number(DRAM, 'unit = "ns"')).macros["N"] == rf"{times['h100']:.1f}\,ns"

    # The recorded cards have the same clock, so the H200's is lowered.
    store, manifest = small_store(tmp_path / "slower", ["latency.chase"]), tmp_path / "slower.toml"
    run_again(store, {"latency.chase": scaled("clock_mhz", 0.8)}, "h200")
    ratio = number(DRAM, 'unit = "ns", over = "h200", digits = 6')
    manifest.write_text(f'[runs]\nh100 = "latest"\nh200 = "latest"\n{ratio}')
    microbench.open_paper(manifest, store=store.root).write(tmp_path / "ratio")
    (printed,) = re.findall(r"\{\\N\}\{(.*)\}", (tmp_path / "ratio/numbers.tex").read_text())
    assert float(printed) == pytest.approx(0.8 * times["h100"] / times["h200"], rel=1e-5)
    assert float(printed) != pytest.approx(recorded["h100"][DRAM].value / recorded["h200"][DRAM].value, rel=1e-3)


def test_a_ratio_is_worded_as_more_or_less(paper, recorded):
    gain = recorded["h200"][READ].value / recorded["h100"][READ].value
    assert (
        paper(number(READ, 'over = "h100", form = "more"', "h200")).macros["N"] == rf"{100 * gain - 100:.0f}\,\% more"
    )
    assert paper(number(READ, 'over = "h200", form = "more"')).macros["N"] == rf"{100 - 100 / gain:.0f}\,\% less"
    assert paper(number(READ, 'over = "h200", form = "more", bare = true')).macros["N"] == f"{100 / gain - 100:.0f}"


def test_a_difference_within_the_intervals_is_not_called_more(paper):
    written = paper(number(READ, f'over = "{READ}", form = "more"'))
    assert written.macros["N"] == r"\microbenchflag{N}{inconclusive}"
    assert "may be more or less" in written.notes


@pytest.mark.parametrize(
    ("value", "rounding", "text"),
    [
        (9.96, Rounding(digits=2), "10"),
        (3187.4, Rounding(digits=2), "3200"),
        (0.000123456, Rounding(digits=3), "0.000123"),
        (2.5, Rounding(decimals=0), "3"),
        (-0.004, Rounding(decimals=2), "0.00"),
        (1.5, Rounding(digits=4), "1.500"),
    ],
)
def test_rounding(value, rounding, text):
    assert rounding.text(value) == text


def test_rounding_never_narrows_an_interval():
    generator = random.Random(1)
    for _ in range(300):
        value, rounding = generator.uniform(-1, 1) * 10 ** generator.randint(-4, 9), Rounding(generator.randint(1, 6))
        assert float(rounding.text(value, ROUND_FLOOR)) <= value <= float(rounding.text(value, ROUND_CEILING))
    assert Quantity(3187, 3186, 3188, "GB/s").interval_text(Rounding(2), with_unit=True) == "3100 to 3200 GB/s"


def test_a_size_keeps_its_prefix_unless_the_author_names_one():
    size = Quantity(1.5 * 2**20, 2**20, 2**21, "bytes")
    assert size.text(Rounding(decimals=2), with_unit=False) == "1.50 MiB"
    assert size.in_unit("KiB").text(Rounding(), with_unit=True) == "1536 KiB"
    assert size.in_unit("bytes").text(Rounding(), with_unit=False) == "1572864"


def test_units_are_read_as_people_type_them():
    assert [parse_unit(text) for text in ("us", "\u03bcs", " NS", "TFLOPS", "mib")] == [
        "µs",
        "µs",
        "ns",
        "TFLOP/s",
        "MiB",
    ]
    assert conversion_factor("cycles", "µs", 2000) == pytest.approx(1 / 2000)
    with pytest.raises(MicrobenchError, match="clock is not known"):
        conversion_factor("cycles", "ns")


def test_a_table_takes_its_own_titles_and_unit(paper, recorded):
    written = paper(
        f'[tables.t]\nfindings = ["{DRAM}", "{READ}"]\ngpus = ["h100"]\nunit = "ns"\ndecimals = 0\n'
        f'titles = {{ {DRAM} = "HBM & co", H100 = "H100 SXM", quantity = "Level" }}'
    )
    latency, read = recorded["h100"][DRAM], recorded["h100"][READ]
    time = 1000 * latency.value / latency.clock_mhz
    table = re.sub(r"\\textsuperscript\{.*?\}", "", written.read("tables/single/t.tex"))
    assert r"Level & H100 SXM \\" in table
    assert rf"HBM \& co (ns) & {time:.0f} \\" in table
    assert rf"(GB/s) & {read.value:.0f} \\" in table
    row = pd.read_csv(written.out / "tables" / "t.csv").iloc[0]
    assert [row["unit"], row["shown_unit"]] == ["cycles", "ns"]
    assert [row["value"], row["shown_value"]] == pytest.approx([latency.value, time])


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (number(READ, 'unit = "ns"'), "GB/s cannot be shown in ns. Choose from: GB/s, MB/s, TB/s"),
        (number(READ, 'unit = "Gb/s"'), "may count bits"),
        (number(READ, 'unit = "furlongs"'), "numbers.N: Unknown unit.*Choose from: cycles, ns"),
        (number(READ, 'unit = "TB/s", form = "share"'), "Leave out `unit` or `form`"),
        (number(READ, "digits = 0"), "digits is not valid.*at least 1"),
        (number(READ, "digits = 2, decimals = 1"), "Keep one"),
        (number(READ, "digit = 2"), "Did you mean 'digits'"),
        (number(READ, 'bare = "yes"'), "true or false"),
        (number(READ, 'form = "more"'), "needs a ratio"),
        (f'[tables]\nt = {{ findings = ["{READ}"], unit = "ns" }}', "Choose from: GB/s"),
        (
            f'[tables]\nt = {{ findings = ["{READ}"], titles = {{ "{DRAM}" = "x" }} }}',
            f"Choose from: a100, {READ}, h100",
        ),
        (f'[tables]\nt = {{ findings = ["{READ}"], titles = {{ h100 = 3 }} }}', "text in quotes"),
    ],
)
def test_a_mistake_is_refused_with_its_remedy(paper, body, message):
    with pytest.raises(MicrobenchError, match=message):
        paper(body)
