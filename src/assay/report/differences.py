"""What differs between two arms, by their launch commands and by what the servers say of themselves."""

import hashlib
import json
import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from assay.client.dialects.registry import dialect_named
from assay.client.masking import HIDDEN, KnownKeys, public_command, public_url
from assay.client.secrets import public_value
from assay.evidence.manifest import ArmRecord, Manifest
from assay.probes.framework.registry import all_options, value_of
from assay.records import BASELINE, CANDIDATE
from assay.settings import flag_name

UNSET = "unset"
# Two servers that are set up alike still differ in these.
_OF_ONE_PROCESS = re.compile(
    r"(^|[-_.])(host|ports?|port_list|ip|addr|instance_id|engine_id|random_seed)$", re.I
)
_FLAG = re.compile(r"--?[a-zA-Z]")
_LONGEST_VALUE = 80  # A longer one, such as a chat template, is named by its digest.


class Difference(NamedTuple):
    name: str
    baseline: str
    candidate: str


def differences(manifest: Manifest) -> list[Difference]:
    """Causes come before what follows from them."""
    if BASELINE not in manifest.arms or CANDIDATE not in manifest.arms:
        return []
    baseline, candidate = manifest.arms[BASELINE], manifest.arms[CANDIDATE]
    varied = [name for name in manifest.varied if name in all_options()]
    sent = [
        {flag_name(name): value_of(arm.settings, name) for name in varied} for arm in (baseline, candidate)
    ]
    found = list(_differing(*sent))
    if baseline.command and candidate.command:
        found += _differing(_flags(baseline.command), _flags(candidate.command))
    found += _known_to_differ(_identity(baseline), _identity(candidate))
    if baseline.server.dialect == candidate.server.dialect:
        # A server that shows nothing, as vLLM outside development mode, does not differ in everything.
        shown = [dict(_flattened(_configuration(arm))) for arm in (baseline, candidate)]
        found += _differing(*shown) if all(shown) else ()
    return found + _known_to_differ(_limits(baseline), _limits(candidate))


def _known_to_differ(baseline: dict[str, Any], candidate: dict[str, Any]) -> list[Difference]:
    known = [name for name in candidate if None not in (baseline[name], candidate[name])]
    return list(_differing(*({name: facts[name] for name in known} for facts in (baseline, candidate))))


def _configuration(arm: ArmRecord) -> dict[str, Any]:
    return dialect_named(arm.server.dialect).configuration(arm.server.says)


def _identity(arm: ArmRecord) -> dict[str, Any]:
    server = arm.server
    return {
        "server": server.dialect,
        "version": server.version,
        "model": server.model,
        "speculative decoding": server.speculation.enabled,
        "KV cache type": server.kv_cache_type,
    }


def _limits(arm: ArmRecord) -> dict[str, Any]:
    return {"context window": arm.server.context_tokens, "requests served at once": arm.server.slots}


def _flags(command: Sequence[str]) -> dict[str, Any]:
    values: dict[str, list[str]] = {"command": []}
    flag = "command"
    for word in public_command(command):
        if _FLAG.match(word):
            flag, _, value = word.partition("=")
            values.setdefault(flag, []).extend([value] if value else ())
        else:
            values[flag].append(word)
    return {flag: " ".join(words) or True for flag, words in values.items()}


def _flattened(settings: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in public_value(settings).items():
        if isinstance(value, dict):
            yield from _flattened(value, f"{prefix}{name}.")
        elif value is not None:
            yield f"{prefix}{name}", value


def _differing(baseline: dict[str, Any], candidate: dict[str, Any]) -> Iterator[Difference]:
    for name in baseline | candidate:
        theirs, ours = baseline.get(name), candidate.get(name)
        if theirs != ours and not _OF_ONE_PROCESS.search(name):
            yield Difference(".".join(name.split(".")[-2:]), _shown(theirs), _shown(ours))


def _shown(value: Any) -> str:
    if value is None:
        return UNSET
    if isinstance(value, bool):
        return "on" if value else "off"
    text = value if isinstance(value, str) else json.dumps(public_value(value), ensure_ascii=False)
    if HIDDEN not in text:
        text = KnownKeys().hide(public_url(text))
    if len(text) <= _LONGEST_VALUE:
        return text
    digest = hashlib.sha256(text.encode(errors="replace")).hexdigest()[:8]
    return f"{len(text):,} characters, SHA-256 {digest}"
