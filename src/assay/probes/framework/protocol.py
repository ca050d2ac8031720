"""The released import path of `assay.oracles.rules.protocol`."""

from assay.oracles.rulebook import all_rules

PROTOCOL = {rule.check: rule for rule in all_rules() if rule.check.id.startswith("protocol.")}
