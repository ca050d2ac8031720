"""Planted faults, to measure what the auditor catches. Each module here lists its own in `FAULTS`."""

import importlib
import pkgutil

from assay.engine.faults.base import Fault
from assay.errors import UnknownName


def catalogue() -> dict[str, Fault]:
    modules = (
        importlib.import_module(found.name) for found in pkgutil.walk_packages(__path__, f"{__name__}.")
    )
    return {fault.id: fault for module in modules for fault in getattr(module, "FAULTS", ())}


def find(fault_id: str) -> Fault:
    known = catalogue()
    if fault_id not in known:
        raise UnknownName("fault", fault_id, known)
    return known[fault_id]
