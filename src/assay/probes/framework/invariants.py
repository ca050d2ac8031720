"""The released import path of `assay.oracles.rules.validity`."""

from assay.oracles.rules import validity
from assay.oracles.rules.validity import *  # noqa: F403

VALIDITY = {rule.check: rule for rule in validity.VALIDITY}  # type: ignore[assignment]
