"""A fault is a set of replacement parts."""

from dataclasses import dataclass, replace
from typing import Any, Literal

from assay.engine.drafters.base import Drafter
from assay.engine.parts import Parts
from assay.errors import InputError


@dataclass(frozen=True)
class Fault:
    id: str
    summary: str
    replaces: dict[str, Any]  # fields of `Parts`
    needs: Literal["drafts", "sampled drafts"] | None = None
    report: str | None = None  # the address of the public report that it imitates

    def plant(self, parts: Parts, drafter: Drafter | None) -> Parts:
        """A fault that could never show is refused, or a passing audit would be misread."""
        if self.needs and drafter is None:
            raise InputError(f"The fault {self.id} lies in speculation. Add --draft.")
        if self.needs == "sampled drafts" and drafter and not drafter.samples:
            raise InputError(f"The fault {self.id} needs a drafter that samples. Use --draft MODEL.")
        return replace(parts, **self.replaces)
