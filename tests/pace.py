"""Limits of processor time, for hosts of any speed."""

import time

_SLOW_HOST_S = 2.0


def allowed_seconds(limit_s):
    """The limit itself, unless this host takes over 2 s for a fixed loop. Then it grows in proportion."""
    began = time.process_time()
    sum(step * step % 7 for step in range(10**7))
    return limit_s * max(1, (time.process_time() - began) / _SLOW_HOST_S)
