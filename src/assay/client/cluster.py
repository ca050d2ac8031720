"""Joins an existing Ray cluster."""

import logging
import os
import socket
from typing import Any

from assay.errors import ServerError, require


def import_ray() -> Any:
    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    return require("ray", "ray", "--executor ray")


def join_cluster(ray: Any, address: str | None) -> bool:
    """False if this process had joined one already, which it should then not leave."""
    if ray.is_initialized():
        return False
    address = address or os.environ.get("RAY_ADDRESS") or "auto"
    advice = "Start one with `ray start --head`, or give its address with --ray-address HOST:PORT."
    host, _, port = address.rpartition("://")[2].rpartition(":")
    try:
        if address != "auto":
            # Ray itself would retry a wrong address for minutes.
            socket.create_connection((host.strip("[]"), int(port)), timeout=10).close()
        ray.init(address=address, logging_level=logging.ERROR, log_to_driver=False)
    except (OSError, ValueError, RuntimeError, OverflowError, ray.exceptions.RayError) as error:
        reason = str(error).partition("\n")[0]
        raise ServerError(f"Cannot join a Ray cluster at {address}: {reason}. {advice}") from error
    return True
