"""Decides what a new run will send, and refuses arms that cannot be paired or a resume that differs."""

import hashlib
import json
import sys
from collections.abc import Iterable, Mapping
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path
from secrets import token_hex
from typing import Any

from assay.client.secrets import public_settings
from assay.errors import InputError, RunError, UnknownName
from assay.evidence.manifest import Manifest, Prompt
from assay.evidence.run import Run
from assay.probes.completion.prompts import BUILT_IN
from assay.probes.completion.selection import unfinished_prompts
from assay.probes.framework.registry import all_options, all_probes, build_settings, chosen_probes, value_of
from assay.promptfiles.read import read_prompts
from assay.records import CANDIDATE
from assay.settings import Role, Settings, flag_name
from assay.userfiles import MAX_BYTES, file_sha256, read_bytes


def read_vary(names: Iterable[str]) -> tuple[str, ...]:
    parts = names.split(",") if isinstance(names, str) else names
    varied = tuple(dict.fromkeys(name.strip().lower().lstrip("-").replace("-", "_") for name in parts))
    for name in varied:
        if name not in all_options():
            known = [known.replace("_", "-") for known, o in all_options().items() if o.role is Role.SHAPES]
            raise UnknownName("setting to vary", name.replace("_", "-"), known)
    return varied


def input_digests(settings: Settings) -> dict[str, str]:
    """Files that shape requests are compared by content, wherever they lie and however they were saved."""
    digests = {}
    for name, option in all_options().items():
        value = value_of(settings, name)
        if option.role is Role.SHAPES and option.metavar == "FILE" and value:
            paths = [Path(path).expanduser() for path in (value if isinstance(value, list) else [value])]
            if all(path.is_file() for path in paths):
                digests[name] = ",".join(_digest(path) for path in paths)
    return digests


def _digest(path: Path) -> str:
    if path.stat().st_size > MAX_BYTES or path.suffix.lower() == ".gz":
        return file_sha256(path)
    lines = read_bytes(path, "input file").removeprefix(b"\xef\xbb\xbf").splitlines()
    return hashlib.sha256(b"\n".join(line for line in lines if line.strip())).hexdigest()


def _comparable(settings: Settings, inputs: Mapping[str, str], roles: Iterable[Role]) -> dict[str, Any]:
    values = {name: value_of(settings, name) for name, o in all_options().items() if o.role in roles}
    values |= {name: settings.sampling.get(name) for name in ("temperature", "top_p", "top_k")}
    values.pop("profile", None)  # What a profile comes to is compared, not its name.
    return values | {name: f"content {digest[:12]}" for name, digest in inputs.items()}


def _differences(one: dict[str, Any], other: dict[str, Any], allowed: Iterable[str] = ()) -> dict[str, str]:
    skip = {*allowed, *(("temperature", "top_p", "top_k") if "profile" in allowed else ())}

    def show(value: Any) -> str:
        return "unset" if value in (None, [], {}) else json.dumps(value, ensure_ascii=False)

    return {
        name: f"{flag_name(name)} is {show(one.get(name))} against {show(other.get(name))}"
        for name in one
        if name not in skip and one.get(name) != other.get(name)
    }


def inherit(settings: Settings, saved: Manifest, varied: tuple[str, ...]) -> Settings:
    """What the user left unset is taken from the saved run, so `compare RUN URL` needs no flags."""
    theirs, unset = saved.arms[CANDIDATE].settings, Settings()
    taken = {
        name: value_of(theirs, name)
        for name, option in all_options().items()
        if (option.role is Role.SHAPES or name == "prompts")
        and name not in (*varied, *settings.options)
        and value_of(settings, name) == value_of(unset, name) != value_of(theirs, name)
    }
    return build_settings(taken, settings)


def refuse_unpaired(arms: Iterable[tuple[Settings, Mapping[str, str]]], varied: tuple[str, ...]) -> None:
    first, *others = (_comparable(settings, inputs, [Role.SHAPES]) for settings, inputs in arms)
    for other in others:
        if differences := _differences(first, other, varied):
            names = ",".join(name.replace("_", "-") for name in differences)
            raise RunError(
                f"The runs cannot be paired: {'; '.join(differences.values())}. "
                f"Run them with equal settings, or add --vary {names} if that is what you are studying."
            )


def own_prompts(settings: Settings, fallback: list[Prompt] | None = None) -> list[Prompt]:
    prompts = read_prompts(settings.prompts) if settings.prompts else fallback or list(BUILT_IN)
    if settings.unfinished:
        with Run.open(settings.unfinished) as earlier:
            prompts = unfinished_prompts(earlier)
        if not prompts:
            raise InputError(f"{settings.unfinished} left no prompt unfinished, so there is nothing to run.")
    ids = [prompt.id for prompt in prompts]
    for name in settings.only:
        if name not in ids:
            raise UnknownName("prompt id", name, ids[:40])
    return [prompt for prompt in prompts if not settings.only or prompt.id in settings.only]


def pair_prompts(sets: list[list[Prompt]], shared_only: bool) -> tuple[list[Prompt], int]:
    """The prompts that every arm has, and how many others there are."""
    keyed = [{prompt.digest: prompt for prompt in prompts} for prompts in sets]
    shared = [prompt for prompt in sets[0] if all(prompt.digest in others for others in keyed)]
    dropped = {digest: p.id for prompts in keyed for digest, p in prompts.items()}
    for prompt in shared:
        dropped.pop(prompt.digest, None)
    if not shared:
        raise RunError("The runs cannot be paired: they share no prompt. Run both with the same --prompts.")
    if dropped and not shared_only:
        raise RunError(
            f"The runs cannot be paired: {len(dropped)} prompts are in one only "
            f"({', '.join(list(dropped.values())[:5])}). Run both with the same prompts, "
            f"or add --shared-prompts to compare the {len(shared)} that they share."
        )
    return shared, len(dropped)


def pair_probes(
    settings: Settings, saved: Mapping[Path, Manifest], comparing: bool = False
) -> tuple[str, ...]:
    if not saved:
        return tuple(probe.name for probe in chosen_probes(settings, comparing))
    for folder, manifest in saved.items():
        if missing := [name for name in settings.probes if name not in manifest.probes]:
            raise RunError(
                f"{folder} did not run the {missing[0]} probe. Leave it out, or check with it again."
            )
    sets = [_comparable_probes(manifest, settings) for manifest in saved.values()]
    if not settings.probes and set(sets[0]) != set(sets[-1]):
        shared = [name for name in sets[0] if name in sets[-1]]
        raise RunError(
            f"The runs cannot be paired: one ran {','.join(sets[0])} and the other {','.join(sets[-1])}. "
            + (
                f"Add --probes {','.join(shared)} to compare those."
                if shared
                else "Check with equal --probes."
            )
        )
    chosen = tuple(name for name in sets[0] if name in settings.probes or not settings.probes)
    if not chosen:
        raise InputError("--skip leaves no probe to run. Skip fewer.")
    return chosen


def _comparable_probes(saved: Manifest, settings: Settings) -> list[str]:
    """A probe that only stood in, in a comparison, is one that a saved check never has."""
    stood_in = {name for name, probe in all_probes().items() if probe.only_stands_in(saved.settings)}
    return [name for name in saved.probes if name not in {*settings.skip, *(stood_in - set(settings.probes))}]


def new_manifest(settings: Settings, probes: tuple[str, ...], prompts: list[Prompt], **rest: Any) -> Manifest:
    return Manifest(
        created=datetime.now(UTC).isoformat(timespec="seconds"),
        nonce=token_hex(8),
        versions={"assay": version("llm-assay"), "python": sys.version.split()[0]},
        settings=public_settings(settings),
        probes=probes,
        prompts=prompts,
        **rest,
    )


def _as_sent(prompts: list[Prompt]) -> list[tuple[str, str | None]]:
    """Ids and labels change no request."""
    return [(prompt.digest, prompt.language or None) for prompt in prompts]


def refuse_other_settings(folder: Path, stored: Manifest, wanted: Manifest) -> None:
    roles = [Role.SHAPES, Role.JUDGES]
    differences = _differences(*(_comparable(m.settings, m.inputs, roles) for m in (stored, wanted)))
    if stored.probes != wanted.probes:
        differences["probes"] = f"--probes is {','.join(stored.probes)} against {','.join(wanted.probes)}"
    if _as_sent(stored.prompts) != _as_sent(wanted.prompts):
        differences["prompts"] = "the prompts differ"
    if stored.varied != wanted.varied:
        differences["vary"] = "--vary differs"
    if differences:
        raise RunError(
            f"Cannot resume {folder} with other settings: {'; '.join(differences.values())}. "
            "Repeat the first command with --resume, or choose another --out."
        )
