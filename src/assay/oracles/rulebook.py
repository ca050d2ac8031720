"""Finds the rules: each in a module of `assay.oracles.rules`, and the entry points of `assay.rules`."""

import importlib
import pkgutil
from functools import cache

import assay.oracles.rules
from assay.oracles.checks import Rule
from assay.oracles.rules.validity import VALIDITY
from assay.plug_ins import plug_ins


@cache
def all_rules() -> tuple[Rule, ...]:
    """Those that say whether a reply is usable at all come first."""
    found = list(VALIDITY)
    for listed in pkgutil.iter_modules(assay.oracles.rules.__path__):
        module = importlib.import_module(f"assay.oracles.rules.{listed.name}")
        found += [value for value in vars(module).values() if isinstance(value, Rule)]
    own = tuple(dict.fromkeys(found))
    return (*own, *plug_ins("assay.rules", Rule, own, lambda rule: rule.check.id))
