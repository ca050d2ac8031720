"""Each adapter, alone, against the base model on the same prompt. The base model's repeat shows the noise."""

from collections.abc import Iterator
from functools import partial
from typing import Any

from assay.asks import BASE_MODEL
from assay.oracles.checks import RIGHT, Check, Observation, Outcome, Skipped, Undecided, Wrong, observation_of
from assay.oracles.influence import CLEAR_GAP, are_identical, gap, has_logprobs
from assay.probes.adapters.asking import Asker, called
from assay.probes.framework import ArmView, View, tally
from assay.records import Finding, Reply

EFFECT = Check(
    "adapters.effect",
    "each adapter changes the base model's reply, in a way of its own",
    "The server accepts the adapter's name and applies nothing, or applies one adapter to every request. "
    "Check that the names of its tensors match the model's modules, and that its weights are not all zero.",
)
_MOST_ADAPTERS, _MOST_IF_THOROUGH = 16, 256
_PROMPTS = 6  # An adapter gets the next one only while it has shown no effect.
_TIMES_THE_NOISE = 4
_AGAIN = "again"


def examined(arm: ArmView) -> tuple[str, ...]:
    return arm.server.adapters[: _MOST_IF_THOROUGH if arm.settings.thorough else _MOST_ADAPTERS]


def _key(prompt: int, adapter: str) -> str:
    return f"effect/{prompt}/={adapter}"


async def send(asker: Asker) -> None:
    arm, left = asker.arm.view, examined(asker.arm.view)
    for prompt in range(_PROMPTS):
        base = asker.ask(f"effect{prompt}", BASE_MODEL, prompt)
        if not left or not (await asker.send_alone(_key(prompt, BASE_MODEL), base)).ok:
            return
        await asker.send_alone(f"effect/{prompt}/{_AGAIN}", base)
        for adapter in left:
            await asker.send_alone(_key(prompt, adapter), base.but(adapter=adapter))
        left = tuple(adapter for adapter in left if _needs_another_prompt(arm, adapter))


def _rounds(arm: ArmView, adapter: str) -> list[tuple[Reply, Reply, Reply]]:
    """For each prompt: the adapter's reply, the base model's, and the base model's again."""
    rounds = []
    for prompt in range(_PROMPTS):
        keys = (_key(prompt, adapter), _key(prompt, BASE_MODEL), f"effect/{prompt}/{_AGAIN}")
        own, base, again = map(arm.reply, keys)
        if own and base and again:
            rounds.append((own, base, again))
    return rounds


def _differs_clearly(own: Reply, base: Reply, again: Reply) -> bool:
    if not (own.ok and base.ok and again.ok):
        return False
    if not has_logprobs(base):
        return gap(base, again) == 0 and gap(base, own) is None
    return (gap(base, own) or 0) > max(CLEAR_GAP, _TIMES_THE_NOISE * (gap(base, again) or 0))


def has_effect(arm: ArmView, adapter: str) -> bool:
    return any(_differs_clearly(*replies) for replies in _rounds(arm, adapter))


def _needs_another_prompt(arm: ArmView, adapter: str) -> bool:
    return not has_effect(arm, adapter) and all(own.ok for own, _, _ in _rounds(arm, adapter))


def _twin(arm: ArmView, adapter: str) -> str | None:
    """An earlier adapter that gives the very same reply."""
    own = arm.reply(_key(0, adapter))
    for other in examined(arm)[: examined(arm).index(adapter)]:
        theirs = arm.reply(_key(0, other))
        if own and theirs and are_identical(own, theirs):
            return other
    return None


def _outcome(arm: ArmView, adapter: str) -> Outcome:
    rounds, first_base = _rounds(arm, adapter), arm.reply(_key(0, BASE_MODEL))
    if not rounds:
        return Skipped(first_base.failure if first_base and first_base.failure else "not sent")
    if has_effect(arm, adapter):
        twin = _twin(arm, adapter)
        if twin is None:
            return RIGHT
        return Undecided(
            f"{adapter} gives exactly the logprobs of {twin}: one is a copy, or is served as the other"
        )
    if refused := next((own for own, _, _ in rounds if own.refused), None):
        return Wrong(
            f"{called(adapter)} is listed, and a request for it is refused ({refused.failure})", "refused"
        )
    if failure := next((reply.failure for replies in rounds for reply in replies if reply.failure), None):
        return Skipped(failure)
    prompts = f"{len(rounds)} of {len(rounds)} prompts"
    if all(are_identical(own, base) for own, base, _ in rounds):
        return Wrong(f"{called(adapter)} gives exactly the base model's logprobs on {prompts}", "ignored")
    if len(rounds) == _PROMPTS and not any(
        has_logprobs(base) or gap(base, own) is None for own, base, _ in rounds
    ):
        return Undecided(
            f"{called(adapter)} gives the base model's text on {prompts}, with no logprobs to compare"
        )
    return Skipped(f"the effect of {called(adapter)}, if it has one, is too small to tell from rounding")


def _observe(view: View[Any], arm: ArmView) -> Iterator[Observation]:
    for adapter in view.baseline.server.adapters if view.baseline else ():
        if adapter not in arm.server.adapters:
            yield Observation(adapter, (), undecided=f"only the baseline lists {called(adapter)}")
    for adapter in examined(arm):
        cited = tuple(reply.id for replies in _rounds(arm, adapter)[-1:] for reply in replies[:2])
        yield observation_of(adapter, cited, _outcome(arm, adapter))
    for adapter in arm.server.adapters[len(examined(arm)) :]:
        yield Observation(adapter, (), skipped=f"over {len(examined(arm))} adapters need --thorough")


def judge(view: View[Any]) -> Finding:
    return tally(view, EFFECT, partial(_observe, view))
