"""Tables and probes are read correctly however an editor or a spreadsheet saved them, or refused with the cause."""

import re
import unicodedata

import pytest

from microbench import Cuda, MicrobenchError
from microbench.catalog.discovery import Catalog, ProbeFile
from microbench.catalog.published import all_published, published_for_name
from microbench.catalog.spreads import known_spreads
from microbench.catalog.tolerances import Tolerance, tolerances_of
from microbench.comparison.reproduction import claims_of
from microbench.comparison.views import view_rules
from tests.command import microbench
from tests.comparison.stores import run_again, scaled, small_store
from tests.conftest import write_manual_example

HEADER = "finding,card,value,method,source,unit,match,sms"
ROW = "bandwidth.dram_read_gbps,X1,1.5,Streaming read,Müller,TB/s,like,108"
CHASE = "latency.l1_cycles,X1,30,Random chain,Müller,,like,"
TABLE = f"{HEADER}\n{ROW}\n"
ENCODERS = {
    "byte-order mark": lambda text: text.encode("utf-8-sig"),
    "CRLF": lambda text: text.replace("\n", "\r\n").encode(),
    "CR": lambda text: text.replace("\n", "\r").encode(),
    "no last line end": lambda text: text.rstrip().encode(),
}
OTHER_ENCODINGS = ["utf-16", "utf-16-le", "cp1252"]


def users_values(lab, content, name="published.csv"):
    lab.add("mine")
    (lab.probes / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return [published for published in all_published(Catalog(lab.probes)) if published.card == "X1"]


@pytest.mark.parametrize(
    "content",
    [
        *(save(TABLE) for save in ENCODERS.values()),
        TABLE.replace(",", ";"),
        TABLE.replace(",", "\t"),
        f"sep=;\r\n{TABLE.replace(',', ';')}",
        TABLE.replace(",", " , "),
        TABLE.replace("\n", ",,\n"),
        f"\n{HEADER}\n,,,,,,,\n{ROW}\n\n",
        f"{HEADER.upper()}\n{ROW.replace('like', 'Like').replace('bandwidth', 'Bandwidth')}",
        f"{HEADER},My notes\n{ROW}.0,to be checked",
        f"{HEADER},Unit (as printed),Attempt,Measured at\n{ROW},TBps,2,noon",
        f"{HEADER}\n" + ", ".join(f'"{cell}"' for cell in ROW.split(",")),
        f",{HEADER}\n0,{ROW}",
        unicodedata.normalize("NFD", TABLE),
    ],
)
def test_a_table_reads_the_same_however_it_is_saved(lab, content):
    (published,) = users_values(lab, content)
    assert (published.finding, published.value, published.match, published.sms) == (
        "bandwidth.dram_read_gbps",
        1500,
        "like",
        108,
    )
    assert unicodedata.normalize("NFC", published.source) == "Müller"


def test_a_table_is_found_whatever_the_case_of_its_name(lab):
    assert len(users_values(lab, TABLE, "Published.CSV")) == 1


@pytest.mark.parametrize(
    ("content", "message"),
    [
        *((TABLE.encode(encoding), "UTF-16.*Save it as UTF-8") for encoding in OTHER_ENCODINGS),
        (TABLE.replace("unit", "Units"), "line 1: .*'Units'.* to unit"),
        (TABLE.replace("unit", "Unit (as printed)"), "line 1: .*as printed.* to unit"),
        (TABLE.replace("unit", "Printed unit"), "line 1: .*Printed unit.* to unit"),
        (TABLE.replace("read_gbps", "reed_gbps"), "line 2: .*dram_reed_gbps.*bandwidth.dram_read_gbps"),
        (TABLE.replace("bandwidth.", ""), "line 2: .*'dram_read_gbps'.*bandwidth.dram_read_gbps"),
        (TABLE.replace("1.5", "-1500"), "line 2: .*-1500"),
        (TABLE.replace("1.5", "0"), "line 2: .*cannot be 0"),
        (TABLE.replace("TB/s", "Gb/s"), "line 2: .*bits.*GB/s"),
        (TABLE.replace("TB/s", "MB"), "line 2: 'MB'.*GB/s, MB/s, TB/s"),
        (TABLE.replace(",", ";").replace("1.5", "1.555"), "line 2: .*1555 or 1.5550"),
        (f"{HEADER},arch\n{ROW},Ampere", "line 2: .*'Ampere'.*sm_80"),
        (f"{HEADER},arch\n{ROW},80.5", "line 2: .*'80.5'.*sm_80"),
        (f"{HEADER},at\n{CHASE},footprint=16KiB", "line 2: .*footprint=16KiB.*footprint_bytes"),
        (f"{HEADER},at\n{CHASE},16KiB", "line 2: .*AXIS=VALUE"),
        ("", "line 1: .*empty.*finding, card"),
        (f"{HEADER},value\n{ROW},2", "two columns value"),
        (f"My figures\n{TABLE}", "line 1: .*no column finding.*title"),
        (TABLE.replace(",", ";").replace("1.5", "1,5"), "line 2: value is '1,5'.*1234.5"),
        (TABLE.replace("like", "similar"), "line 2: match is 'similar'.*like, rating, unlike"),
        (TABLE.replace("108", "10.8"), "line 2: sms is '10.8'.*whole number"),
        (TABLE.replace("108", "null"), "line 2: sms is 'null'.*1234.5"),
        (TABLE.replace("1.5", ""), "line 2: .*blank"),
        (TABLE.replace("1.5", "1,5"), "line 2: .*quote.*comma"),
        (TABLE.replace("Müller", '"Müller') + ROW, "unexpected end of data"),
    ],
)
def test_a_table_that_could_be_misread_is_refused_with_the_cause(lab, content, message):
    with pytest.raises(MicrobenchError, match=f"published.csv.*{message}"):
        users_values(lab, content)


def test_a_tolerance_for_no_probe_is_refused_and_one_in_capitals_applies(lab):
    lab.add("mine")
    (path := lab.probes / "tolerances.csv").write_text("Probe,Finding,Percent\nDemo.*,*,9")
    assert tolerances_of(Catalog(lab.probes))[-1].probe == "demo.*"
    path.write_text("probe,finding,percent\ndemo,*,9")
    with pytest.raises(MicrobenchError, match="line 2: no probe matches 'demo'"):
        tolerances_of(Catalog(lab.probes))


@pytest.mark.parametrize("typed", [".5", "+0.5", "00.50", "5E-1"])
def test_a_number_need_not_be_written_as_in_json(lab, typed):
    (lab.probes / "tolerances.csv").write_text(f"probe,finding,percent,better,from_user\n,,{typed},Lower,no")
    assert tolerances_of(Catalog(lab.probes))[-1] == Tolerance(0.5, better="lower", from_user=True)


@pytest.mark.parametrize(
    ("arch", "typed"),
    [(80, "80"), (80, "80.0"), (80, "8.0"), (80, "8"), (86, "8.6"), (80, "sm_80"), (90, "SM_90a"), (120, "12.0")],
)
def test_an_architecture_is_a_number_a_target_or_a_compute_capability(lab, arch, typed):
    values = users_values(lab, f"{HEADER},arch\n{ROW},{typed}")
    assert [published.arch for published in published_for_name(f"sm_{arch}", values)] == [arch]


@pytest.mark.parametrize(
    ("finding", "printed", "value"),
    [
        ("bandwidth.dram_read_gbps", "1500,gb/s", 1500),
        ("bandwidth.dram_read_gbps", "1500000,MB/s", 1500),
        ("latency.l2_size_bytes", "40,MB", 40 * 2**20),
        ("launch.native_us", "2500,ns", 2.5),
        ("launch.native_us", "2.5,\u03bcs", 2.5),
        ("tensor.mma_bf16_tflops", "312000,GFLOPS", 312),
        ("tensor.mma_bf16_lowest_exponent", "-133,", -133),
        ("tensor.mma_int4_m8n8k32_latency_cycles", "14,Cycles", 14),  # a finding of sm_75, and not of sm_90
        ("demo.mine_gbps", "2,", 2),
    ],
)
def test_a_published_value_comes_in_its_findings_unit(lab, finding, printed, value):
    (published,) = users_values(lab, f"finding,card,method,source,value,unit\n{finding},X1,m,s,{printed}")
    assert published.value == pytest.approx(value)


def test_a_position_on_a_curve_may_be_typed_loosely(lab):
    (published,) = users_values(lab, f"{HEADER},at\n{CHASE},Footprint_bytes = 16 KiB")
    assert published.at == ("footprint_bytes", 16384)


@pytest.fixture
def gate(lab):
    """Compare two runs whose DRAM rates differ by 1.5 %, which fails only under a user's tolerance."""
    small_store(lab.store.root, ["bandwidth.dram"], ["h100"])
    run_again(lab.store, {"bandwidth.dram": scaled("bandwidth_gbps", 0.985)})

    def compare(name, finding="bandwidth.*_gbps"):
        (lab.probes / name).parent.mkdir(exist_ok=True)
        (lab.probes / name).write_text(f"probe,finding,percent,floor\nbandwidth.dram,{finding},0.01,0\n")
        return microbench("compare", "h100@previous", "h100@latest", "--format", "csv", *lab.options)

    lab.add("mine")
    return compare


def test_a_tolerance_whose_finding_matches_nothing_never_passes_a_gate(gate):
    assert gate("_unused.csv").returncode == 0
    assert gate("tolerances.csv").returncode == 3
    for typo, meant in (("bandwith.*_gbps", "bandwidth.*_gbps"), ("dram_read_gbps", "bandwidth.dram_read_gbps")):
        done = gate("tolerances.csv", typo)
        assert done.returncode == 1
        assert all(part in done.stderr for part in ("line 2", repr(typo), meant))
    assert gate("tolerances.csv", "latency.l1_cycles").returncode == 1  # a finding, but of another probe


@pytest.mark.parametrize(
    "name",
    ["tolerance.csv", "Tolerances (1).csv", "tolerances.csv.txt", "tolerances.xlsx", "ci.csv", "demo/tolerances.csv"],
)
def test_tolerances_under_another_name_never_pass_a_gate(lab, gate, name):
    done = gate(name)
    assert done.returncode == 1
    assert name in done.stderr
    assert str(lab.probes / "tolerances.csv") in done.stderr


def test_a_probes_data_files_are_ignored_and_an_unread_file_is_reported(lab, gate):
    lab.add("reader", options='needs=[lambda device: None and "../tolerance_grid.csv"]')
    for name in ("tolerance_grid.csv", "demo/weights.csv", "_draft.csv", "tolerances.xlsx", "stray.csv"):
        (lab.probes / name).write_bytes(b"\xff1,2\n")
    (lab.probes / "machine_code.csv").write_text("source,same_as,compiler\n")
    done = gate("tolerances.csv")
    assert done.returncode == 3
    assert re.findall(rf"{re.escape(str(lab.probes))}/(\S+\.\w+)", done.stderr) == ["stray.csv"]


@pytest.mark.parametrize(
    ("name", "text", "read"),
    [
        ("views", "finding,per_sm,per_cycle\n{},yes,no", view_rules),
        (
            "spreads",
            "gpu,finding,runs,lowest,median,highest\nh100,{},5,1,2,3",
            lambda catalog: known_spreads(catalog, "h100"),
        ),
        ("reproductions", "paper,result,card,published,source,finding\np,r,c,1,s,{}", claims_of),
        ("reproductions", "paper,result,card,published,source,finding\np,r,c,1,s,demo.mine_gbps / {}", claims_of),
    ],
)
def test_every_table_refuses_a_finding_that_no_probe_gives(lab, name, text, read):
    lab.add("mine")
    (path := lab.probes / f"{name}.csv").write_text(text.format("demo.mine_gbps"))
    assert len(read(Catalog(lab.probes))) == len(read(Catalog())) + 1
    path.write_text(text.format("demo.nine_gbps"))
    with pytest.raises(MicrobenchError, match=r"line 2: .*nine_gbps.*demo\.mine_gbps"):
        read(Catalog(lab.probes))


@pytest.fixture
def probe(tmp_path):
    """Return the Python file and the kernel of the manual's example, with accents in both and in the folder's name."""
    kernel = write_manual_example(tmp_path / "Mes données")
    python = kernel.with_suffix(".py")
    kernel.write_text(f"// café\n{kernel.read_text()}", encoding="utf-8")
    python.write_text(python.read_text().replace('"""', '"""Café: ', 1), encoding="utf-8")
    return python, kernel


@pytest.mark.parametrize("saved", list(ENCODERS)[:3])
def test_a_probe_loads_however_it_is_saved_and_other_line_ends_do_not_make_it_stale(probe, saved):
    python, kernel = probe
    before = ProbeFile(python).doc, Cuda(kernel).source_hash()
    for path in probe:
        path.write_bytes(ENCODERS[saved](path.read_text(encoding="utf-8")))
    assert ProbeFile(python).doc == before[0]
    assert Cuda(kernel).source_hash() == before[1]


@pytest.mark.parametrize("encoding", OTHER_ENCODINGS)
def test_a_probe_in_another_encoding_is_refused_with_the_cause(probe, encoding):
    for path, read in zip(
        probe, (lambda python: ProbeFile(python).load(), lambda kernel: Cuda(kernel).source_hash()), strict=True
    ):
        path.write_text(path.read_text(encoding="utf-8"), encoding=encoding)
        with pytest.raises(MicrobenchError, match=f"{path.name} .*UTF-16.*Save it as UTF-8"):
            read(path)
