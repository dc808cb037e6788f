import pytest

from microbench.gpu import in_process
from tests.explore.planted_card import PlantedCard


@pytest.fixture
def card(monkeypatch):
    planted = PlantedCard()
    monkeypatch.setattr(in_process, "current_card", lambda: planted)
    return planted
