"""Makes room for one connection a request under this process's limit on open files."""

import contextlib
import sys

from assay.errors import InputError

_OWN_FILES = 32  # journals, logs, the event loop and the standard streams
_SPARE_FILES = 1024  # for probes that send a burst of their own, whatever --concurrency says


def allow_connections(parallel: int) -> None:
    """Raises the soft limit as far as needed. Servers that are launched afterwards inherit it."""
    try:
        import resource
    except ImportError:  # Windows has neither the module nor the limit.
        return

    def limits() -> list[int]:
        pair = resource.getrlimit(resource.RLIMIT_NOFILE)
        return [sys.maxsize if limit == resource.RLIM_INFINITY else limit for limit in pair]

    soft, hard = limits()
    wanted = min(hard, 2 * parallel + _SPARE_FILES)  # Both arms may be busy at once.
    if soft < wanted:
        with contextlib.suppress(ValueError, OSError):  # macOS has a ceiling below its hard limit.
            resource.setrlimit(
                resource.RLIMIT_NOFILE, (wanted, resource.getrlimit(resource.RLIMIT_NOFILE)[1])
            )
    allowed = limits()[0]
    if allowed < parallel + _OWN_FILES:
        raise InputError(
            f"{parallel} requests at once need {parallel + _OWN_FILES} open files, and this process may have "
            f"only {allowed}. Lower --concurrency, or raise the hard limit (ulimit -Hn)."
        )
