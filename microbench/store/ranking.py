"""Which of a probe's results should stand for a GPU model, as far as their records tell."""

import functools
from collections import Counter
from collections.abc import Sequence
from enum import IntEnum

from microbench.core.contention import tenancy
from microbench.store.format import StoredResult


class Origin(IntEnum):
    """Whose card a result is of. The lowest comes first."""

    YOUR_CARD = 0
    YOUR_EARLIER_CARD = 1
    IMPORTED = 2
    SHIPPED = 3


def is_clean(stored: StoredResult) -> bool:
    return stored.status == "ok" and tenancy(stored.record).state != "shared"


@functools.lru_cache(maxsize=1024)
def wrong_output(stored: StoredResult) -> bool:
    """Whether a kernel computed something else than the CPU reference, which may mean a faulty card."""
    if stored.status != "failed":
        return False
    proofs = (point.proofs.get("output") for point in stored.load().points)
    return any(proof is not None and proof.outcome == "failed" for proof in proofs)


def users_cards(results: Sequence[StoredResult]) -> set[str]:
    return {stored.card for stored in results if not (stored.shipped or stored.imported)}


class Ranking:
    """Of one GPU model's results, given oldest first. With `newest`, even a failed run decides the main card."""

    def __init__(self, results: Sequence[StoredResult], *, newest: bool = False) -> None:
        self._newest = newest
        self._users_cards = users_cards(results)
        self._tries: dict[str, dict[str, list[StoredResult]]] = {}  # by probe and card, oldest first
        for stored in results:
            self._tries.setdefault(stored.probe, {}).setdefault(stored.card, []).append(stored)
        self.main_card = self._main_card(results)

    def _main_card(self, results: Sequence[StoredResult]) -> str:
        """The card that the figures are about: the one that the user measured last, or else the best covered."""
        unshipped = [stored for stored in results if not stored.shipped]
        if users := [stored for stored in unshipped if stored.card in self._users_cards and not stored.adopted]:
            standard = [stored for stored in users if not stored.run.overrides] or users
            telling = (stored for stored in reversed(standard) if is_clean(stored) or wrong_output(stored))
            return standard[-1].card if self._newest else next(telling, standard[-1]).card
        covered = dict.fromkeys((stored.card, stored.probe) for stored in reversed(unshipped or results))
        return Counter(card for card, _ in covered).most_common(1)[0][0]

    @property
    def probes(self) -> list[str]:
        return list(self._tries)

    def origin(self, stored: StoredResult) -> Origin:
        if stored.shipped:
            return Origin.SHIPPED
        if stored.card not in self._users_cards:
            return Origin.IMPORTED
        return Origin.YOUR_CARD if stored.card == self.main_card else Origin.YOUR_EARLIER_CARD

    def tries(self, probe: str, card: str | None = None) -> list[StoredResult]:
        """Oldest first, on one card or on all."""
        by_card = self._tries.get(probe, {})
        every = (stored for each, tries in by_card.items() if card in (None, each) for stored in tries)
        return sorted(every, key=lambda stored: stored.started)

    def eligible(self, probe: str, card: str) -> list[StoredResult]:
        """A card's tries that may stand, oldest first. Nothing from before a wrong output may."""
        tries = self.tries(probe, card)
        if last_wrong := next((stored for stored in reversed(tries) if wrong_output(stored)), None):
            return [
                last_wrong,
                *(stored for stored in tries[tries.index(last_wrong) + 1 :] if not stored.run.overrides),
            ]
        return [stored for stored in tries if not stored.run.overrides] or tries

    def best_first(self, results: Sequence[StoredResult]) -> list[StoredResult]:
        def demerits(stored: StoredResult) -> tuple[object, ...]:
            wrong = wrong_output(stored)
            other_axes, says_nothing = bool(stored.run.overrides) and not wrong, stored.status != "ok" and not wrong
            quality = stored.status != "ok", not is_clean(stored), stored.run.profile != "full"
            return other_axes, says_nothing, self.origin(stored), *quality

        newest_first = sorted(results, key=lambda stored: stored.started)
        newest_first.reverse()
        return sorted(newest_first, key=demerits)

    def cards(self, probe: str) -> list[str]:
        """Those with a result of this probe, the one with the best first."""
        bests = [self.best_first(self.eligible(probe, card))[0] for card in self._tries[probe]]
        return [stored.card for stored in self.best_first(bests)]

    def best(self, probe: str) -> StoredResult:
        return self.best_first(self.eligible(probe, self.cards(probe)[0]))[0]
