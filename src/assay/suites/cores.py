"""Whether the machine was busy enough to slow the core that a solution ran on."""

import psutil

# The same loop takes up to twice the CPU time while its core's other hardware thread is busy.
SHARED_CORE_SLOWDOWN = 2
# The scheduler gives each process a whole core until half of the hardware threads are in use.
_BUSY_SHARE = 0.5


class OtherCores:
    """Watches the machine from now on. One core is taken to be the solution's own."""

    def __init__(self) -> None:
        self._before = _busy_and_total_s()

    def were_busy(self) -> bool:
        busy_s, total_s = (now - then for now, then in zip(_busy_and_total_s(), self._before, strict=True))
        own_s = total_s / (psutil.cpu_count() or 1)
        return total_s > own_s and busy_s - own_s >= _BUSY_SHARE * (total_s - own_s)


def _busy_and_total_s() -> tuple[float, float]:
    times = psutil.cpu_times()
    busy_s = times.user + times.nice + times.system
    return busy_s, busy_s + times.idle + getattr(times, "iowait", 0.0)
