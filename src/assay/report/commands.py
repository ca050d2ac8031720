"""The commands that repeat a run against servers, for a reader who does not have its folder."""

import json
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from assay.client.masking import public_command, public_url
from assay.client.secrets import public_value
from assay.evidence.manifest import ArmRecord, Manifest
from assay.probes.framework.registry import all_options, all_probes, value_of
from assay.quoting import shell_command
from assay.records import BASELINE, CANDIDATE, Finding, Status
from assay.settings import DEFAULT_SEEDS, Role, Settings, flag_name

Values = dict[str, Any]  # by setting; None leaves its flag out
# Each names something on the author's machine, or is for each reader to choose. Labels come from the arms.
_NOT_REPEATED = ("unfinished", "server_log", "baseline_log", "proxy", "sandbox", "label", "baseline_label")
_MORE = 4  # times the sample, which halves an interval
_MOST_SEEDS = 30  # Beyond this, no sample of a reasonable size would decide.
_MOST_REPEATS = 1000
_LEAST_TOKENS = 1700  # what the distribution test takes by default


def repeat_commands(manifest: Manifest, changes: Mapping[str, Any]) -> list[str]:
    """One a line. `changes` replace the run's own settings."""
    if CANDIDATE not in manifest.arms:
        return []
    baseline, candidate = manifest.arms.get(BASELINE), manifest.arms[CANDIDATE]
    gates = _given(manifest.settings, judging=True)
    shared = _probes(manifest) | dict(changes)
    own = _given(manifest.settings) | _given(candidate.settings) | gates | shared
    own["label"] = candidate.label or None
    if baseline is None:
        return [*_start(candidate), _assay("check", [_url(candidate)], own)]
    if not (baseline.saved_from or candidate.saved_from or manifest.varied):
        own["baseline_label"] = baseline.label or None
        command = _assay("compare", [_url(baseline), _url(candidate)], own)
        return [*_start(baseline), *_start(candidate), command]
    # The arms were audited one after the other, perhaps at one address or with different settings.
    theirs = _given(baseline.settings) | shared | {"label": baseline.label or None, "out": BASELINE}
    theirs["baseline_api_key_env"] = own["baseline_api_key_env"] = None
    own["vary"] = ",".join(manifest.varied).replace("_", "-") or None
    return [
        *_start(baseline),
        _assay("check", [_url(baseline)], theirs),
        *(["# Stop that server, and start the candidate."] if _url(baseline) == _url(candidate) else ()),
        *_start(candidate),
        _assay("compare", [BASELINE, _url(candidate)], own),
    ]


def _url(arm: ArmRecord) -> str:
    return public_url(arm.server.url)


def _start(arm: ArmRecord) -> list[str]:
    """Only a server that Assay launched has a known command."""
    return [f"{shell_command(public_command(arm.command))} &"] if arm.command else []


def _given(settings: Settings, *, judging: bool = False) -> Values:
    """The gates that differ from the defaults, or else the other settings that do."""
    names = [name for name, option in all_options().items() if (option.role is Role.JUDGES) == judging]
    values = {name: value_of(settings, name) for name in names if name not in _NOT_REPEATED}
    return {name: value for name, value in values.items() if value != value_of(Settings(), name)}


def _probes(manifest: Manifest) -> Values:
    """What the settings alone do not say: a saved run chose the probes, or an earlier run the prompts."""
    settings, values = manifest.settings, Values()
    if settings.unfinished:
        values["only"] = [prompt.id for prompt in manifest.prompts]
    if not settings.probes and any(arm.saved_from for arm in manifest.arms.values()):
        chosen = manifest.arms[BASELINE if manifest.arms[BASELINE].saved_from else CANDIDATE].settings
        if chosen.probes:
            values["probes"] = [name for name in manifest.probes if name in all_probes()]
        values["skip"] = list(dict.fromkeys(chosen.skip + settings.skip)) or None
    return values


def _assay(verb: str, arms: list[str], values: Values) -> str:
    flags = [word for name, value in values.items() if value is not None for word in _typed(name, value)]
    return shell_command(["assay", verb, *arms, *flags])


def _typed(name: str, value: Any) -> Iterator[str]:
    if value is True:
        yield flag_name(name)
    elif isinstance(value, list) and all_options()[name].commas:
        yield from (flag_name(name), ",".join(map(str, value)))
    elif isinstance(value, list):
        yield from (word for entry in value for word in (flag_name(name), entry))
    elif isinstance(value, dict):
        yield from (flag_name(name), json.dumps(public_value(value), ensure_ascii=False))
    else:
        yield from (flag_name(name), str(value).removesuffix(".0") if type(value) is float else str(value))


def deciding_changes(manifest: Manifest, findings: Sequence[Finding]) -> Values:
    """The settings that give each open question the sample that it needs. No gate is ever loosened."""
    changes: Values = {}
    for finding in findings:
        if finding.status is Status.INCONCLUSIVE:
            for name, value in _deciding(manifest.settings, finding).items():
                changes[name] = max(value, changes.get(name, value), key=_size) if value else None
    return changes


def _size(value: Any) -> Any:
    return len(value) if isinstance(value, list) else value


def _deciding(settings: Settings, finding: Finding) -> Values:
    figures = finding.figures
    if finding.check in ("run.budget", "run.complete"):
        return {name: None for name in ("minutes", "token_budget") if value_of(settings, name)}
    if finding.check == "speed.speedup" and figures.get("rounds"):
        repeats = figures["repeats_needed"] or _MORE * figures["rounds"] // len(figures["by_workload"])
        return {"repeats": repeats} if repeats <= _MOST_REPEATS else {}
    if figures.get("needs_more_tokens"):
        return {"distribution_tokens": max(_LEAST_TOKENS, _MORE * figures["tokens"])}
    if finding.check == "perplexity.paired" and figures.get("segments"):
        return {"segments": _MORE * len(figures["segments"])}
    if figures.get("problems_needed") and finding.check.startswith("tasks."):
        limit, suites = value_of(settings, "limit"), len(value_of(settings, "suite"))
        has_more = limit and figures["problems"] == limit * suites
        return {"limit": math.ceil(figures["problems_needed"] / suites)} if has_more else {}
    if figures.get("cases_needed"):
        seeds = len(settings.seeds or DEFAULT_SEEDS[:1]) * math.ceil(
            figures["cases_needed"] / figures["cases"]
        )
        return {"seeds": list(range(1, seeds + 1))} if 1 < seeds <= _MOST_SEEDS else {}
    return {}


def changes_in_words(changes: Mapping[str, Any]) -> str:
    added = [shell_command(_typed(name, value)) for name, value in changes.items() if value is not None]
    removed = [flag_name(name) for name, value in changes.items() if value is None]
    parts = [f"with {' '.join(added)}"] if added else []
    parts += [f"without {' or '.join(removed)}"] if removed else []
    return " and ".join(parts)
