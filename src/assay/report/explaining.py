"""What each check asks, how, and what usually causes its failure: from its `Check`, and from checks.toml."""

import difflib
import importlib
import inspect
import pkgutil
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from enum import StrEnum
from functools import cache
from importlib.resources import files
from types import ModuleType

import msgspec

import assay.probes
from assay.errors import InputError
from assay.oracles.checks import Blame, Check
from assay.oracles.rulebook import all_rules
from assay.probes.framework.registry import all_probes

ANY_PROBE = "PROBE"  # the area of the findings that every probe can have
_SUGGESTIONS = 3
_ANY_RULE = "It is a rule, so it judges every reply of a run, whichever probe sent it."


class Effect(StrEnum):
    GATES = "It counts towards the verdict."
    ON_REQUEST = "Not every server promises this, so it is reported. --require makes it gate."
    INFORMS = "It informs, and never fails."


class Area(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """A section of checks.toml, whose opening lines describe these fields."""

    method: str = ""
    page: str = ""
    how: dict[str, str] = {}
    asks: dict[str, str] = {}
    cause: dict[str, str] = {}
    reports: dict[str, str] = {}


@dataclass(frozen=True, slots=True)
class Explanation:
    id: str  # one that ends in * stands for every id that begins so
    asks: str  # a clause: what must hold, or what it reports
    how: str  # what is particular to this check; its area has the probe's method
    cause: str
    effect: Effect

    @property
    def area(self) -> str:
        return self.id.partition(".")[0]


@cache
def _table() -> dict[str, Area]:
    return msgspec.toml.decode(files(__package__).joinpath("checks.toml").read_bytes(), type=dict[str, Area])


@cache
def areas() -> dict[str, Area]:
    """The table's, and then any other probe's or rule's, whose docstring gives its method."""
    docstrings = {rule.check.id.partition(".")[0]: _ANY_RULE for rule in all_rules()}
    for name, probe in all_probes().items():
        home = sys.modules.get(f"assay.probes.{name}") or inspect.getmodule(probe.collect)
        docstrings[name] = (home and inspect.getdoc(home)) or ""
    return _table() | {name: Area(text) for name, text in docstrings.items() if name not in _table()}


@cache
def explanations() -> dict[str, Explanation]:
    found = {check.id: _of_check(check) for check in _declared_checks()}
    for name, area in _table().items():
        for key, asks in (area.asks | area.reports).items():
            is_family = key.endswith("_") or not key
            check = f"{name}.{key}*" if is_family else f"{name}.{key}"
            effect = Effect.INFORMS if key in area.reports else Effect.GATES
            how, cause = area.how.get(key, ""), area.cause.get(key, "")
            found.setdefault(check, Explanation(check, asks, how, cause, effect))
    return found


def explain(check: str) -> Explanation:
    """Raises InputError for an unknown id, and names the nearest ones."""
    wanted, known = check.strip().lower(), explanations()
    area, _, name = wanted.partition(".")
    if wanted in known:
        return known[wanted]
    if area in areas() and f"{ANY_PROBE}.{name}" in known:
        return known[f"{ANY_PROBE}.{name}"]
    if area == "tasks" and "_seed_" in name:
        return known["tasks.SUITE_seed_*"]
    families = [one for one in known if one.endswith("*") and wanted.startswith(one[:-1])]
    if families:
        return known[max(families, key=len)]
    nearest = " or ".join(_nearest(wanted))
    hint = f" Did you mean {nearest}?" if nearest else ""
    raise InputError(f"No check {check!r}.{hint} `assay explain` alone lists every area.")


def checks_of(area: str) -> list[Explanation]:
    return [one for one in explanations().values() if one.area == area]


def _nearest(wanted: str) -> list[str]:
    """People remember a check's name better than its area."""
    name = wanted.rpartition(".")[2].replace("-", "_")
    same_name = [check for check in explanations() if check.partition(".")[2] == name]
    return same_name or difflib.get_close_matches(wanted, [*explanations(), *areas()], _SUGGESTIONS, 0.75)


def _of_check(check: Check) -> Explanation:
    area, _, name = check.id.partition(".")
    how = _table().get(area, Area()).how.get(name, "")
    rule = next((rule for rule in all_rules() if rule.check.id == check.id), None)
    if rule and not how:
        how = f"{_ANY_RULE} {inspect.getdoc(rule.of_one_choice) or ''}".strip()
    speculation = (
        f"\n\nOn a server that speculates: {check.speculation_cause}" if check.speculation_cause else ""
    )
    effect = Effect.ON_REQUEST if check.blame is Blame.EXTENSION else Effect.GATES
    return Explanation(check.id, check.expected, how, check.cause + speculation, effect)


def _declared_checks() -> Iterator[Check]:
    """Where a probe rewords a rule's check, the probe's comes later, and so wins."""
    of_rules = [rule.check for rule in all_rules()]
    yield from of_rules
    for module in _modules_of_probes():
        for value in list(vars(module).values()):
            yield from (check for check in _checks_in(value) if check not in of_rules)


def _modules_of_probes() -> list[ModuleType]:
    """All of Assay's own, some of which load late, and what each plug-in's package has loaded."""
    for listed in pkgutil.walk_packages(assay.probes.__path__, "assay.probes."):
        importlib.import_module(listed.name)
    homes = {probe.collect.__module__.partition(".")[0] for probe in all_probes().values()} - {"assay"}
    stems = tuple(f"{home}." for home in (*homes, "assay.probes"))
    return [module for name, module in sorted(sys.modules.items()) if f"{name}.".startswith(stems)]


def _checks_in(value: object) -> list[Check]:
    """A module holds a check under a name, or in a table."""
    if isinstance(value, dict):
        value = list(value.values())
    members = value if isinstance(value, tuple | list) else [value]
    return [member for member in members if isinstance(member, Check)]
