"""Finds the probes: each module of `assay.probes` with a `PROBE`, and the entry points of that name."""

import importlib
import pkgutil
from functools import cache
from typing import Any

import msgspec

import assay.probes
from assay.client.dialects.registry import chosen_dialect
from assay.errors import InputError, UnknownName
from assay.plug_ins import plug_ins
from assay.probes.framework.probe import Probe, invalid_setting
from assay.settings import Option, Role, Settings, describe, flag_name

FALSE_ALARM_BUDGET = 0.01
_INVARIANTS_WEIGHT = 1.0


@cache
def all_probes() -> dict[str, Probe[Any]]:
    """By name, in the order that they run."""
    modules = (module.name for module in pkgutil.iter_modules(assay.probes.__path__))
    found = [getattr(importlib.import_module(f"assay.probes.{name}"), "PROBE", None) for name in modules]
    own: list[Probe[Any]] = [probe for probe in found if probe]
    probes = own + plug_ins("assay.probes", Probe, own, lambda probe: probe.name)
    return {probe.name: probe for probe in sorted(probes, key=lambda probe: (probe.order, probe.name))}


@cache
def all_options() -> dict[str, Option]:
    """The common settings, then each probe's own."""
    options: dict[str, Option] = {}
    structs: list[type[msgspec.Struct]] = [Settings, *(probe.options for probe in all_probes().values())]
    for struct in structs:
        for option in describe(struct):
            options.setdefault(option.name, option)
    return options


def value_of(settings: Settings, name: str) -> Any:
    """A setting or a probe's option, as plain JSON values."""
    own = name in Settings.__struct_fields__
    value = getattr(settings, name) if own else settings.options.get(name, all_options()[name].default)
    return msgspec.json.decode(msgspec.json.encode(value))


def build_settings(values: dict[str, Any], base: Settings | None = None) -> Settings:
    """Checked settings from names and values. A name is a flag's, with dashes or underscores."""
    common: dict[str, Any] = msgspec.to_builtins(base or Settings())
    given = {name.strip().lower().replace("-", "_"): value for name, value in values.items()}
    given = given.pop("options", {}) | given
    for name, value in given.items():
        if name not in all_options():
            raise UnknownName("setting", name, all_options())
        value = msgspec.to_builtins(value, enc_hook=str)
        try:
            msgspec.json.encode(value)
        except UnicodeEncodeError as error:
            raise InputError(f"{flag_name(name)} is not valid text. Give it as UTF-8.") from error
        if isinstance(all_options()[name].default, tuple) and not isinstance(value, list | tuple):
            splits = isinstance(value, str) and all_options()[name].commas
            value = [part.strip() for part in value.split(",") if part.strip()] if splits else [value]
        (common if name in Settings.__struct_fields__ else common["options"])[name] = value
    try:
        settings = msgspec.convert(common, Settings, strict=False)
    except msgspec.ValidationError as error:
        raise invalid_setting(error) from error
    if "extra_body" in given and "max_tokens" in settings.extra_body:
        raise InputError("max_tokens in --extra-body would replace every probe's limit. Use --max-tokens.")
    return _normalised(settings)


def _normalised(settings: Settings) -> Settings:
    options: dict[str, Any] = {}
    for probe in all_probes().values():
        read = msgspec.to_builtins(probe.read_options(settings))
        options |= {name: value for name, value in read.items() if name in settings.options}
    probes, skip = (
        tuple(dict.fromkeys(n.lower() for n in names)) for names in (settings.probes, settings.skip)
    )
    for name in (*probes, *skip):
        if name not in all_probes():
            raise UnknownName("probe", name, all_probes())
    if settings.dialect:
        chosen_dialect(settings.dialect)
    if settings.max_in_flight and max(settings.concurrency, default=0) > settings.max_in_flight:
        raise InputError("--concurrency is over --max-in-flight. Lower the one, or raise the other.")
    for check, reason in settings.waivers.items():
        if not reason or not check:
            raise InputError(
                f"--waive {check} needs a reason. Write it as --waive '{check}=why it is known'."
            )
    return msgspec.structs.replace(
        settings,
        options=options,
        probes=probes,
        skip=skip,
        seeds=tuple(dict.fromkeys(settings.seeds)),
        concurrency=tuple(dict.fromkeys(settings.concurrency)),
    )


def chosen_probes(settings: Settings, comparing: bool = False) -> list[Probe[Any]]:
    chosen = [
        probe
        for name, probe in all_probes().items()
        if name not in settings.skip
        and (name in settings.probes if settings.probes else _applies(probe, settings, comparing))
    ]
    if not chosen:
        raise InputError("--skip leaves no probe to run. Skip fewer.")
    return chosen


def _applies(probe: Probe[Any], settings: Settings, comparing: bool = False) -> bool:
    if settings.only or settings.unfinished:
        return probe.name == "completion"  # The user asked for these prompts alone.
    return probe.by_default(settings, probe.read_options(settings)) or (comparing and probe.stands_in)


def refuse_idle_gates(settings: Settings, running: tuple[str, ...]) -> None:
    """A gate, or an option that asks for a probe, must not be silently ignored."""
    used = {
        field
        for name in running
        if name in all_probes()
        for field in all_probes()[name].options.__struct_fields__
    }
    for probe in all_probes().values():
        for name in (settings.options.keys() & set(probe.options.__struct_fields__)) - used:
            alone = Settings(options={name: settings.options[name]})
            switches_on = _applies(probe, alone) and not _applies(probe, Settings())
            is_gate = all_options()[name].role is Role.JUDGES and value_of(alone, name) != value_of(
                Settings(), name
            )
            if switches_on or is_gate:
                raise InputError(
                    f"{flag_name(name)} needs the {probe.name} probe, which this run leaves out. "
                    "Add it to --probes, or drop the flag."
                )


def alpha_of(name: str | None, running: tuple[str, ...]) -> float:
    """A probe's share of the false-alarm budget; None is the checks that cover every exchange."""
    weights = {known: probe.weight for known, probe in all_probes().items() if known in running}
    own = _INVARIANTS_WEIGHT if name is None else weights.get(name, 1.0)
    return FALSE_ALARM_BUDGET * own / (_INVARIANTS_WEIGHT + sum(weights.values()))
