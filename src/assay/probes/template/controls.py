"""Whether each reasoning control that the user asked for does what was asked."""

import json
import re
from collections.abc import Awaitable, Callable, Iterator, Mapping
from typing import Any

from assay.chat.audit.difference import differing_parts
from assay.chat.audit.levels import CONTROL_NAME, EFFORTS, NONSENSE, SWITCHES, meaning
from assay.client.dialects.base import dig, text
from assay.probes.framework import ArmView, Check, Observation
from assay.probes.template import conversations as talk
from assay.probes.template.reference import expected
from assay.probes.template.sight import Sight, seen
from assay.settings import Settings

EFFECTIVE = Check(
    "template.controls",
    "each reasoning control changes the prompt in its own way",
    "The template or the server ignores it, so the model does not reason as you asked. "
    "`assay template audit` lists the controls and values that work.",
)
Look = Callable[[str, talk.Messages, dict[str, Any]], Awaitable[Sight]]  # the last holds request fields
_EFFORT = "reasoning_effort"
_AGAIN = "again"


def asked(settings: Settings) -> dict[str, Any]:
    effort = settings.reasoning_effort or settings.extra_body.get(_EFFORT)
    variables = _variables(settings) | ({_EFFORT: effort} if effort else {})
    return {
        name: value for name, value in variables.items() if CONTROL_NAME.search(name) and value is not None
    }


def _variables(settings: Settings) -> dict[str, Any]:
    extra = settings.extra_body.get("chat_template_kwargs")
    return settings.chat_template_kwargs | (extra if isinstance(extra, dict) else {})


def _values(name: str, value: Any) -> list[Any]:
    """The value that was asked for, then those to hold it against. None leaves the control unset."""
    if isinstance(value, bool):
        return [value, not value]
    if name in SWITCHES:
        return [value, True, False]
    if isinstance(value, int | float):
        return [value, 2 * value + 512, None]
    others = (*EFFORTS, NONSENSE) if "effort" in name else (NONSENSE,)
    return [value, *(other for other in others if other != value), None]


def _key(name: str, value: Any) -> str:
    return f"control/{name}={json.dumps(value)}"


async def collect(settings: Settings, look: Look) -> None:
    for name, wanted in asked(settings).items():
        # Controls such as clear_thinking act only on the reasoning of earlier turns.
        messages = talk.question() if name in (*SWITCHES, _EFFORT) else talk.with_reasoning()
        requests = [(_key(name, value), value) for value in _values(name, wanted)]
        for key, value in (*requests, (f"control/{name}/{_AGAIN}", wanted)):
            fields: dict[str, Any] = {}
            if name in _variables(settings):
                fields["chat_template_kwargs"] = _variables(settings) | {name: value}
            if name == _EFFORT and (settings.reasoning_effort or _EFFORT in settings.extra_body):
                fields[_EFFORT] = value
            await look(key, messages, fields)


def observe(arm: ArmView) -> Iterator[Observation]:
    for name, wanted in asked(arm.settings).items():
        yield _Control(arm, name, wanted).observe()._replace(symptom=name)


def claim(keys: list[str]) -> str:
    return f"the prompt follows {', '.join(key.removeprefix('control/') for key in keys)}"


class _Control:
    def __init__(self, arm: ArmView, name: str, wanted: Any) -> None:
        self._arm, self._name, self._wanted = arm, name, wanted
        self._own, self._label = _key(name, wanted), f"{name}={json.dumps(wanted)}"
        self._values = {_key(name, value): value for value in _values(name, wanted)}
        self._sights = {key: seen(arm, key) for key in self._values}

    def observe(self) -> Observation:
        own, again = self._sights[self._own], seen(self._arm, f"control/{self._name}/{_AGAIN}")
        exchanges = tuple(each for sight in self._sights.values() for each in sight.exchanges[:1])
        shown = {key: sight.best for key, sight in self._sights.items() if sight.best is not None}
        references = self._references()
        if own.failure:
            return Observation(self._own, exchanges, undecided=f"{self._label} was not served: {own.failure}")
        if (own.best is None and not references) or own.best != again.best:
            return Observation(
                self._own, exchanges, skipped="the server shows no prompt, or a new one each time"
            )
        if own.text:
            return Observation(self._own, exchanges, self._problem(shown))
        if self._own in references:
            return Observation(self._own, exchanges, self._problem(references) or self._ignored(shown))
        if own.ids and len(shown) > 1 and len(set(shown.values())) == 1:
            return Observation(self._own, exchanges, self._problem(shown))
        if len(shown) > 1 and len(self._equal(shown)) == 1:
            return Observation(self._own, exchanges)
        reason = f"{self._label} gives as many prompt tokens as another value; --tokenizer would tell more"
        return Observation(self._own, exchanges, skipped=reason)

    def _references(self) -> dict[str, str]:
        """Of the renderings that a server may choose, the one with this server's token count."""
        texts = {}
        for key, sight in self._sights.items():
            if (wanted := expected(self._arm, key)) and wanted.renderings:
                fitting = [each for each in wanted.renderings if len(each.ids or ()) == sight.count]
                texts[key] = (fitting or wanted.renderings)[0].text
        return texts

    def _equal(self, prompts: Mapping[str, object]) -> list[Any]:
        same = (self._values[key] for key, prompt in prompts.items() if prompt == prompts[self._own])
        return [value for value in same if value is not None]

    def _problem(self, prompts: Mapping[str, object]) -> str | None:
        equal = self._equal(prompts)
        if self._name in SWITCHES and not isinstance(self._wanted, bool) and len(set(prompts.values())) > 1:
            meant = str(self._wanted).lower() not in ("false", "0", "no", "off", "")
            right = prompts.get(_key(self._name, meant)) == prompts[self._own]
            return (
                None if right else f"{self._label} does not act as {json.dumps(meant)}: send a JSON boolean"
            )
        if len(equal) == 1:  # it may equal the default, if other values differ or are rejected
            return None
        if len(set(prompts.values())) == 1:
            return f"{self._label} has no effect on the prompt"
        texts = list(dict.fromkeys(str(prompt) for prompt in (prompts[self._own], *prompts.values())))
        means = meaning(equal, differing_parts(texts)[0], self._template_words())
        if means == self._wanted:
            return None
        if means is not None:
            return f"{self._label} silently means {means}"
        others = ["an unknown value" if value == NONSENSE else str(value) for value in equal[1:]]
        return f"{self._label} gives the same prompt as {', '.join(others)}"

    def _ignored(self, shown: Mapping[str, object]) -> str | None:
        """The template reads the control, so a server whose prompts never vary does not pass it on."""
        found = (expected(self._arm, key) for key in shown)
        lengths = {len(each.renderings[0].ids or ()) for each in found if each and each.renderings}
        visible = len(lengths) > 1 or (self._sights[self._own].ids and len(shown) > 1)
        stuck = visible and len(set(shown.values())) == 1
        return f"{self._label} changes the reference's prompt, but not the server's" if stuck else None

    def _template_words(self) -> list[str]:
        wanted = expected(self._arm, self._own)
        source = text(dig(self._arm.server.says, "/props", "chat_template")) or ""
        return wanted.words if wanted else re.findall(r"""['"](\w+)['"]""", source)
