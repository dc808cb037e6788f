"""Policy files as people really write and save them."""

import pytest

from microbench.core.errors import MicrobenchError
from microbench.fleet.policy import Limit, read_policy
from tests.conftest import ROOT

RATE = "bandwidth.dram_read_gbps"
PLAIN = (
    f"# Réception, été\n[fleet]\nnodes = 2\nrequire = ['latency']\n[models.h100-pcie.limits]\n{RATE} = {{ min = 9 }}\n"
)


def read(tmp_path, content):
    (path := tmp_path / "policy.toml").write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_policy(path)


@pytest.mark.parametrize(
    "content",
    [
        PLAIN.replace("\n", "\r\n"),
        PLAIN.replace("\n", "\r"),
        PLAIN.encode("utf-8-sig"),
        PLAIN.upper(),
        PLAIN.replace(RATE, f'"{RATE}"'),
        PLAIN.replace("h100-pcie", '"H100 PCIe"'),
        PLAIN.replace("['latency']", "' Latency '"),
        PLAIN.replace(f"]\n{RATE} = {{ min = 9 }}", f".{RATE}]\nmin = 9.0"),
    ],
)
def test_every_way_of_saving_it_means_the_same(tmp_path, content):
    policy = read(tmp_path, content)
    assert (policy.fleet.nodes, policy.fleet.require) == (2, ("latency",))
    assert policy.models["h100-pcie"].limits == {RATE: Limit(min=9)}


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (PLAIN.encode("cp1252"), "Save it as UTF-8"),
        (PLAIN.encode("utf-16"), "Save it as UTF-8"),
        (PLAIN.replace("'latency'", "“latency”"), "straight quotes"),
        (PLAIN.replace("= 9", "= 9,5"), "line 6"),
        (PLAIN.replace("= 9", "= '9 GB/s'"), "without quotes or units"),
        (PLAIN.replace("= 9", "= nan"), f"{RATE}.min is not valid"),
        (PLAIN.replace("= 9", "= true"), f"{RATE}.min is not valid"),
        (PLAIN.replace("= 9", "= 9, max = 8"), "above its max"),
        (PLAIN.replace("min = 9", "min_percent_of_ceiling = 0.92"), "Write 92,"),
        (PLAIN.replace("min = 9", "min_percent_of_ceiling = 120"), r"above 1 and at most 100\.$"),
        (PLAIN.replace("nodes = 2", "nodes = 0"), r"nodes .* whole number at least 1\.$"),
        (PLAIN.replace("nodes = 2", "peers = 'no'"), "peers .* true or false"),
        (PLAIN.replace("'latency'", "3"), "require .* list of names"),
        (f"{PLAIN}[models.h100.card]\npcie_lanes = 'x16'", "whole number, without quotes"),
        (f'{PLAIN}[models."NVIDIA H100 PCIe"]', "h100-pcie twice"),
        (PLAIN.replace("{ min = 9 }", "9"), "needs a bound"),
        (PLAIN.replace("min = 9", ""), "needs a bound"),
        (PLAIN.replace("min =", "minimum ="), "Did you mean 'min'"),
        (PLAIN.replace("nodes", "node"), "Did you mean 'nodes'"),
        (PLAIN.replace("nodes = 2", "nodes = 2\nNodes = 3"), "different letter case"),
        (PLAIN.replace("limits", "limit"), "Did you mean 'limits'"),
        (PLAIN.replace("models.", "model."), "Did you mean 'models"),
        (PLAIN.replace("h100-pcie.", ""), r"\[models.h100.limits\]"),
        (f'{PLAIN}"{RATE}" = {{ max = 10 }}', "twice"),
        (f"{PLAIN}[models.h100.card]\npci_lanes = 16", "Did you mean 'pcie_lanes'"),
        (f"{PLAIN}[models.h100.card]\ndriver = 580.10", "text in quotes"),
        ("fleet = 3", "fleet is not valid: 3. Write a table"),
        ("[models.h100]\nlimits = 3", "models.h100.limits is not valid"),
        ("# nothing yet", "sets no rule"),
    ],
)
def test_anything_else_is_refused_with_its_cause(tmp_path, content, cause):
    with pytest.raises(MicrobenchError, match=cause):
        read(tmp_path, content)


def test_the_example_is_a_policy_and_a_wrong_path_is_named(tmp_path):
    assert read_policy(ROOT / "docs" / "fleet-policy.toml").models["h100"].card["sm_count"] == 132
    with pytest.raises(MicrobenchError, match="There is no policy file"):
        read_policy(tmp_path / "absent.toml")
