"""CPU limits that a busy machine does not shorten.

`setitimer` and `RLIMIT_CPU` charge a whole clock tick to whoever is running when it comes. Among many
processes that overcharges some by half. A POSIX timer reads the scheduler's exact count instead.
"""

import ctypes
import signal
import struct
import sys
import time

# How far the kernel's own limit, which a solution cannot lift, stays behind the exact one.
TICK_OVERCHARGE = 2

_SIGEV_SIGNAL = 0
_SIGEVENT = struct.Struct("Pii48x")  # value, signal number, how to notify
_ITIMERSPEC = struct.Struct("4l")  # the interval and the first expiry, in seconds and nanoseconds
_librt = ctypes.CDLL("librt.so.1", use_errno=True) if sys.platform == "linux" else None


class CpuTimer:
    """Has the kernel end this process after so much more CPU time, even inside C code."""

    def __init__(self) -> None:
        self._id = ctypes.c_void_p()
        self.allowance = 1  # Every limit is multiplied by it.

    def create(self) -> None:
        """Call it in each fork, which inherits no timer, and before seccomp forbids new ones."""
        event = _SIGEVENT.pack(0, signal.SIGPROF, _SIGEV_SIGNAL)
        if _librt and _librt.timer_create(time.CLOCK_PROCESS_CPUTIME_ID, event, ctypes.byref(self._id)):
            raise OSError(ctypes.get_errno(), "cannot create a CPU timer")

    def limit(self, cpu_s: float) -> None:
        """0 lifts the limit."""
        seconds = cpu_s * self.allowance
        if _librt is None:  # macOS has no POSIX timers.
            signal.setitimer(signal.ITIMER_PROF, seconds)
            return
        expiry = _ITIMERSPEC.pack(0, 0, *divmod(round(seconds * 1e9), 10**9))
        if _librt.timer_settime(self._id, 0, expiry, None):
            raise OSError(ctypes.get_errno(), "cannot set a CPU timer")


STEP, WHOLE_JOB = CpuTimer(), CpuTimer()
