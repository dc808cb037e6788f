"""The one guard that stands before every allocation."""

import gc
import weakref
from collections.abc import Callable

from microbench.core.device import MANAGED_LIMIT_BYTES, MAX_OVERSUBSCRIPTION
from microbench.core.errors import SkipError
from microbench.core.units import MiB, format_bytes
from microbench.gpu import host

_MANAGED_HEADROOM = 4
_TOO_SMALL_TO_MATTER = MiB


class AllocationGuard:
    """Refuses, before the driver is asked, anything that could fill or oversubscribe a shared card, or its host."""

    def __init__(
        self,
        free_bytes: Callable[[], int],
        host_bytes: Callable[[], float] = host.available_bytes,
        *,
        integrated: bool = False,
    ) -> None:
        self._free_bytes, self._host_bytes, self._integrated = free_bytes, host_bytes, integrated
        self._managed_bytes = 0
        self._oversubscribed_limit: int | None = None

    def allow_oversubscription(self, card_bytes: int | None) -> None:
        """Lift the managed limit for a card of this size, or with None put it back."""
        self._oversubscribed_limit = None if card_bytes is None else int(MAX_OVERSUBSCRIPTION * card_bytes)

    def admit_plain(self, size: int) -> None:
        if self._integrated:  # its memory is the host's
            self.admit_host(size)
        free = self._free_bytes()
        # Managed pages may still have to move in, so their headroom stays reserved.
        if size > 0.9 * free - _MANAGED_HEADROOM * self._managed_bytes:
            raise SkipError(
                f"Allocating {format_bytes(size)} would fill the card, which has {format_bytes(free)} free. "
                "Stop other work on it, or choose smaller sizes."
            )

    def admit_host(self, size: int, share: float = 0.5) -> None:
        if size > _TOO_SMALL_TO_MATTER and size > share * (left := self._host_bytes()):
            raise SkipError(
                f"{format_bytes(size)} of host memory is refused, since only {format_bytes(left)} is available. "
                "Give the job more memory, or choose smaller sizes."
            )

    def admit_managed(self, size: int) -> None:
        if self._managed_bytes:
            gc.collect()  # some may be garbage already
        total, free = self._managed_bytes + size, self._free_bytes()
        refused = f"{format_bytes(total)} of managed memory is refused"
        if self._oversubscribed_limit is None:
            if total > MANAGED_LIMIT_BYTES or _MANAGED_HEADROOM * total > free:
                raise SkipError(
                    f"{refused}: oversubscribing can hang a GPU, so the limit is {format_bytes(MANAGED_LIMIT_BYTES)} "
                    f"and a quarter of the {format_bytes(free)} free. Stop other work on the card, or choose smaller "
                    "sizes. On a card of your own, --allow-oversubscription lifts it for the sweep of capacity."
                )
        elif total > self._oversubscribed_limit:
            raise SkipError(f"{refused}: even oversubscribed, the limit is {MAX_OVERSUBSCRIPTION:.0%} of the card.")
        self.admit_host(size, 0.9)  # any of its pages may come to lie there

    def track_managed(self, owner: object, size: int) -> None:
        self._managed_bytes += size
        weakref.finalize(owner, self._forget, size)

    def _forget(self, size: int) -> None:
        self._managed_bytes -= size
