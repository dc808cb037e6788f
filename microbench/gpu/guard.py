"""The guard that checks every allocation before it is made."""

import gc
import weakref
from collections.abc import Callable

from microbench.core.device import MANAGED_LIMIT_BYTES, MAX_OVERSUBSCRIPTION
from microbench.core.errors import SkipError
from microbench.core.units import MiB, format_bytes
from microbench.gpu import host

_MANAGED_HEADROOM = 4
_MIN_CHECKED_HOST_BYTES = MiB


class AllocationGuard:
    """Refuses any allocation that could fill or oversubscribe a shared card or its host, by raising `SkipError`."""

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
        """Raise the limit on managed memory for a card of this size. None restores the usual limit."""
        self._oversubscribed_limit = None if card_bytes is None else int(MAX_OVERSUBSCRIPTION * card_bytes)

    def admit_device(self, size: int) -> None:
        """Check an allocation of ordinary device memory."""
        if self._integrated:  # its memory is the host's
            self.admit_host(size)
        free = self._free_bytes()
        # Managed pages may still migrate to the card, so their headroom stays reserved.
        if size > 0.9 * free - _MANAGED_HEADROOM * self._managed_bytes:
            raise SkipError(
                f"Allocating {format_bytes(size)} would fill the card, which has {format_bytes(free)} free. "
                "Stop other work on it, or choose smaller sizes."
            )

    def admit_host(self, size: int, share: float = 0.5) -> None:
        """Check that an allocation takes at most `share` of the host's available memory."""
        if size > _MIN_CHECKED_HOST_BYTES and size > share * (available := self._host_bytes()):
            raise SkipError(
                f"{format_bytes(size)} of host memory is refused, since only {format_bytes(available)} is available. "
                "Give the job more memory, or choose smaller sizes."
            )

    def admit_managed(self, size: int) -> None:
        if self._managed_bytes:
            gc.collect()  # some managed allocations may be unreachable already
        total, free = self._managed_bytes + size, self._free_bytes()
        refused = f"{format_bytes(total)} of managed memory is refused"
        if self._oversubscribed_limit is None:
            if total > MANAGED_LIMIT_BYTES or _MANAGED_HEADROOM * total > free:
                raise SkipError(
                    f"{refused}: oversubscribing can hang a GPU, so the limit is {format_bytes(MANAGED_LIMIT_BYTES)} "
                    f"and a quarter of the {format_bytes(free)} free. Stop other work on the card, or choose smaller "
                    "sizes. On a card of your own, --allow-oversubscription lifts it for the capacity sweep."
                )
        elif total > self._oversubscribed_limit:
            raise SkipError(f"{refused}: even oversubscribed, the limit is {MAX_OVERSUBSCRIPTION:.0%} of the card.")
        self.admit_host(size, 0.9)  # any of its pages may migrate to the host

    def track_managed(self, owner: object, size: int) -> None:
        """Count a managed allocation towards the limit until `owner` is garbage-collected."""
        self._managed_bytes += size
        weakref.finalize(owner, self._forget, size)

    def _forget(self, size: int) -> None:
        self._managed_bytes -= size
