"""Whether each reasoning control that the user asked for does what was asked."""

import json
import re
from collections.abc import Iterator, Mapping
from typing import Any

from assay.chat.audit.difference import differing_parts
from assay.chat.audit.levels import CONTROL_NAME, EFFORTS, NONSENSE, SWITCHES, meaning
from assay.client.requests import reasoning_effort, template_variables
from assay.oracles.checks import RIGHT, Outcome, Skipped, Undecided, Wrong, observation_of
from assay.probes.framework import ArmView, Check, Observation
from assay.probes.template import conversations as talk
from assay.probes.template.shown import PromptFetcher, expected, shown_prompt
from assay.settings import Settings

EFFECTIVE = Check(
    "template.controls",
    "each reasoning control changes the prompt in its own way",
    "The template or the server ignores it, so the model does not reason as you asked. "
    "`assay template audit` lists the controls and values that work.",
)
_EFFORT = "reasoning_effort"
_AGAIN = "again"


def asked(settings: Settings) -> dict[str, Any]:
    effort = reasoning_effort(settings)
    given = template_variables(settings) | ({_EFFORT: effort} if effort else {})
    return {name: value for name, value in given.items() if CONTROL_NAME.search(name) and value is not None}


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


async def collect(fetcher: PromptFetcher) -> None:
    settings = fetcher.arm.settings
    variables = template_variables(settings)
    for name, wanted in asked(settings).items():
        # Controls such as clear_thinking act only on the reasoning of earlier turns.
        ask = talk.question() if name in (*SWITCHES, _EFFORT) else talk.chat(reasoning="Let me think.")
        values = [(_key(name, value), value) for value in _values(name, wanted)]
        for key, value in (*values, (f"control/{name}/{_AGAIN}", wanted)):
            if name in variables:
                ask = ask.but(template_variables=variables | {name: value})
            if name == _EFFORT and reasoning_effort(settings):
                ask = ask.but(reasoning_effort="" if value is None else value)
            await fetcher.fetch(key, ask)


def observe(arm: ArmView) -> Iterator[Observation]:
    return (_Control(arm, name, wanted).observe() for name, wanted in asked(arm.settings).items())


def claim(keys: list[str]) -> str:
    return f"the prompt follows {', '.join(key.removeprefix('control/') for key in keys)}"


class _Control:
    def __init__(self, arm: ArmView, name: str, wanted: Any) -> None:
        self._arm, self._name, self._wanted = arm, name, wanted
        self._own, self._label = _key(name, wanted), f"{name}={json.dumps(wanted)}"
        self._values = {_key(name, value): value for value in _values(name, wanted)}
        self._shown = {key: shown_prompt(arm, key) for key in self._values}

    def observe(self) -> Observation:
        exchanges = tuple(each for shown in self._shown.values() for each in shown.exchanges[:1])
        return observation_of(self._own, exchanges, self._outcome())

    def _outcome(self) -> Outcome:
        own, again = self._shown[self._own], shown_prompt(self._arm, f"control/{self._name}/{_AGAIN}")
        prompts = {key: shown.best for key, shown in self._shown.items() if shown.best is not None}
        references = self._references()
        if not again.exchanges:
            return Skipped(f"the run ended before each value of {self._name} was tried")
        if own.failure:
            return Undecided(f"{self._label} was not served: {own.failure}")
        if (own.best is None and not references) or own.best != again.best:
            return Skipped("the server shows no prompt, or a new one each time")
        ids_never_vary = own.ids and len(prompts) > 1 and len(set(prompts.values())) == 1
        if not own.text and self._own in references:
            problem = self._problem(references) or self._ignored(prompts)
        elif own.text or ids_never_vary:
            problem = self._problem(prompts)
        elif len(prompts) > 1 and len(self._equal(prompts)) == 1:
            return RIGHT
        else:
            return Skipped(f"{self._label} gives as many prompt tokens as another value; give --tokenizer")
        return Wrong(problem, self._name) if problem else RIGHT

    def _references(self) -> dict[str, str]:
        """Of the renderings that a server may choose, the one with this server's token count."""
        texts = {}
        for key, shown in self._shown.items():
            if wanted := expected(self._arm, key):
                fitting = [each for each in wanted.renderings if len(each.ids or ()) == shown.count]
                texts[key] = (fitting or wanted.renderings)[0].text
        return texts

    def _equal(self, prompts: Mapping[str, object]) -> list[Any]:
        same = (self._values[key] for key, prompt in prompts.items() if prompt == prompts[self._own])
        return [value for value in same if value is not None]

    def _problem(self, prompts: Mapping[str, object]) -> str | None:
        equal = self._equal(prompts)
        if self._name in SWITCHES and not isinstance(self._wanted, bool) and len(set(prompts.values())) > 1:
            meant = str(self._wanted).lower() not in ("false", "0", "no", "off", "")
            if prompts.get(_key(self._name, meant)) == prompts[self._own]:
                return None
            return f"{self._label} does not act as {json.dumps(meant)}: send a JSON boolean"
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

    def _ignored(self, prompts: Mapping[str, object]) -> str | None:
        """The template reads the control, so a server whose prompts never vary does not pass it on."""
        found = (expected(self._arm, key) for key in prompts)
        lengths = {len(each.renderings[0].ids or ()) for each in found if each}
        visible = len(lengths) > 1 or (self._shown[self._own].ids and len(prompts) > 1)
        stuck = visible and len(set(prompts.values())) == 1
        return f"{self._label} changes the reference's prompt, but not the server's" if stuck else None

    def _template_words(self) -> list[str]:
        wanted = expected(self._arm, self._own)
        return wanted.words if wanted else re.findall(r"""['"](\w+)['"]""", self._arm.chat_template or "")
