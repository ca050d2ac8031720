"""Reasoning closes, stays apart from the answer, is counted rightly, and obeys its controls."""

import re
from collections.abc import Iterator
from functools import partial

from assay.client.dialects.base import dig
from assay.probes.framework import (
    Arm,
    ArmView,
    Blame,
    Check,
    NoOptions,
    Observation,
    Probe,
    Session,
    View,
    tally,
)
from assay.probes.framework.pilot import PILOT
from assay.probes.framework.refusals import untested
from assay.probes.framework.symptoms import Breach, observed_in, right_keys, text_symptom
from assay.probes.framework.thinking import TRIVIAL, Mode, reasoned, thinking_mode, thought
from assay.probes.framework.twins import WHOLE, Twins, observe_twins, pairs
from assay.probes.reasoning import controls
from assay.records import Finding, Kind, Reply, Status, excerpt

SEPARATED = Check(
    "reasoning.separated",
    "thoughts stay in the reasoning field",
    "The reasoning parser is off, or it waits for an opening tag that the chat template has already written. "
    "Check that the parser matches the template.",
    Blame.EXTENSION,
)
ANSWER = Check(
    "reasoning.answer",
    "there is an answer under every setting of reasoning",
    "The parser files the answer as reasoning: it waits for a closing tag that the prompt already holds, or "
    "that the model never writes. Check that it reads the same switch as the template.",
)
STREAMED = Check(
    "reasoning.streamed",
    "a stream splits reasoning from the answer as the whole reply does",
    "The streaming parser loses text at the closing tag, or files a cut reply differently.",
)
USAGE = Check(
    "reasoning.usage",
    "reasoning_tokens matches the reasoning",
    "The count includes tokens past the closing tag or the stop.",
    speculation_cause="It may also miss drafted tokens.",
)
STOP = Check(
    "reasoning.stop",
    "a stop string does not fire inside reasoning",
    "The server seeks stop strings in reasoning too, which leaves no answer. Apply them in the client.",
    Blame.EXTENSION,
)
_PUZZLE = "What is 17 + 26?"
_TAG_TOKENS = 8


async def collect(session: Session[NoOptions]) -> None:
    for arm in session.arms:
        await controls.send_rendered(arm)
        mode = await thinking_mode(arm, insist="reasoning" in session.settings.probes)
        if mode:
            await _collect(arm, mode, repeats=3 if session.settings.thorough else 1)
        elif controls.template_has_switch(arm.view):
            await arm.send("answer/off", Mode(False, switch=False).chat(arm, TRIVIAL, 32, seed=1))


async def _collect(arm: Arm, mode: Mode, repeats: int) -> None:
    on, off = Mode(True, True, mode.opens), Mode(True, False, opens=False)
    asks: dict[str, controls.Build] = {
        "default": partial(Mode(True).chat, kind=Kind.NATURAL),
        "on": on.chat,
        "off": off.chat,
        "off-whole": partial(off.chat, stream=False),
        "none": partial(Mode(True, opens=False).chat, reasoning_effort="none"),
    }
    await arm.send_all((f"answer/{name}", ask(arm, TRIVIAL, 32, seed=1)) for name, ask in asks.items())
    puzzle, twins = partial(mode.chat, arm, _PUZZLE, 48, seed=1, temperature=0), Twins(arm)
    whole = await twins.send("puzzle", puzzle)
    if whole.usage.reasoning_tokens is not None:
        await arm.tokenize("count", whole.reasoning)
    for limit in range(16, 16 - 5 * repeats, -5):
        await twins.send(f"cut/{limit}", partial(puzzle, max_tokens=limit))
    if words := re.findall(r"[a-z]{4,}", thought(whole)):
        await arm.send("stop", puzzle(stop=[words[min(3, len(words) - 1)]]))
    await controls.send_efforts(arm, puzzle)
    await controls.send_budgets(arm, puzzle, repeats)


def _judged(arm: ArmView) -> Iterator[Reply]:
    keys = (key for prefix in ("puzzle", "cut/", "answer/") for key in arm.keys(prefix))
    replies = (arm.reply(key) for key in keys if "~" not in key.removesuffix(WHOLE))
    return (reply for reply in replies if reply and reply.ok)


def _has_parser(arm: ArmView) -> bool:
    """A server that was started without one leaves reasoning inline on purpose."""
    if re.search(r"'reasoning_parser': '\w", str(arm.server.says)):
        return True
    replies = (*_judged(arm), *arm.of_probe(PILOT).replies())
    return any(reply.reasoning_field.strip() or reply.usage.reasoning_tokens for reply in replies)


def _leak(reply: Reply, known: str) -> Breach | None:
    """`known` is the reasoning of the same request, given room to finish."""
    answer, field = " ".join(reply.answer.split()), " ".join(reply.reasoning_field.split())
    usage, words = reply.usage, len(reply.answer.split())
    if not field and thought(reply):
        problem = f"thoughts are in content, and the reasoning field is empty: {excerpt(reply.content, 50)}"
        return Breach("in-content", problem)
    if reply.key.startswith("cut/") and words > 3 and known.startswith(answer.rpartition(" ")[0]):
        return Breach(
            "cut", f"a reply cut inside reasoning has its thoughts in content: {excerpt(answer, 50)}"
        )
    if len(field.split()) > 12 and field in answer:
        return Breach("repeated", "the answer repeats the whole reasoning")
    if usage.reasoning_tokens and usage.completion_tokens:
        outside = usage.completion_tokens - usage.reasoning_tokens
        if not field and words > outside + _TAG_TOKENS:
            problem = (
                f"content has {words} words for {outside} tokens outside reasoning, so it holds thoughts"
            )
            return Breach("in-content", problem)
    return None


def _separated(arm: ArmView) -> Iterator[Observation]:
    whole = arm.reply(f"puzzle{WHOLE}")
    known = " ".join(thought(whole).split()) if whole else ""
    for reply in _judged(arm):
        if (breach := _leak(reply, known)) or reasoned(reply):
            yield observed_in(reply, breach)


def _setting(key: str) -> str:
    return key.removeprefix("answer/").removesuffix("-whole")


def _answers(arm: ArmView) -> Iterator[Observation]:
    for reply in arm.replies("answer/"):
        seen, setting = partial(Observation, reply.key, (reply.id,)), _setting(reply.key)
        if reply.ok and reply.answer.strip():
            yield seen()
        elif not reply.ok or reply.finish_reason == "length":
            yield seen(skipped=reply.failure or "the budget ran out inside reasoning")
        else:
            filed = f", and {excerpt(reply.reasoning.strip(), 40)} as reasoning" if reply.reasoning else ""
            yield seen(f"reasoning {setting!r} gives an empty answer{filed}", symptom=setting)


def _answer_claim(arm: ArmView) -> str:
    settings = sorted(set(map(_setting, right_keys(_answers(arm)))))
    return f"there is an answer under each setting of reasoning that was judged ({', '.join(settings)})"


def _streamed(arm: ArmView) -> Iterator[Observation]:
    for streamed, whole in pairs(arm, ""):
        seen = observe_twins(arm, streamed, whole)
        if seen.problem or seen.skipped or thought(whole):
            yield seen._replace(symptom=text_symptom(streamed, whole))


def _streamed_claim(arm: ArmView) -> str | None:
    whole = arm.reply(f"puzzle{WHOLE}")
    if whole and whole.answer.strip() and "puzzle" in right_keys(_streamed(arm)):
        return None
    return "a stream that is cut inside reasoning equals the whole reply"


def _usage(arm: ArmView) -> Iterator[Observation]:
    whole, count = arm.reply(f"puzzle{WHOLE}"), arm.reply("count")
    said, ids = whole.usage.reasoning_tokens if whole else None, dig(count and count.body, "tokens")
    if not (whole and said is not None and isinstance(ids, list) and ids):
        yield Observation("count", (), skipped="the server does not both count reasoning and tokenise")
        return
    problem = f"reasoning_tokens is {said} for reasoning that the server splits into {len(ids)}"
    wrong = abs(said - len(ids)) > _TAG_TOKENS + len(ids) // 20
    symptom = "over" if said > len(ids) else "under"
    yield Observation("count", (whole.id,), problem if wrong else None, symptom=symptom)


def _stop(arm: ArmView) -> Iterator[Observation]:
    for reply in arm.replies("stop"):
        stop = dig(reply.request.body, "stop", 0)
        seen = partial(Observation, "stop", (reply.id,))
        if not reply.ok:
            yield seen(skipped=reply.failure)
        elif stop in thought(reply):
            yield seen()
        elif reply.finish_reason == "stop" and not reply.answer.strip():
            yield seen(f"the stop {stop!r} fired inside reasoning, and left no answer")
        else:
            yield seen(skipped="its reasoning did not hold the stop string")


def judge(view: View[NoOptions]) -> Iterator[Finding]:
    yield from untested(view)
    if any(arm.keys("puzzle") for arm in view.arms):
        yield tally(view, controls.gating(SEPARATED, any(map(_has_parser, view.arms))), _separated)
        yield tally(view, ANSWER, _answers, _answer_claim(view.candidate))
        yield tally(view, STREAMED, _streamed, _streamed_claim(view.candidate))
        yield tally(view, USAGE, _usage)
        yield tally(view, STOP, _stop)
    elif not view.candidate.keys("answer/"):
        on = view.candidate.reply("switch/on")
        why = (
            f"a request to reason was not served: {on.failure}" if on and not on.ok else controls.NO_REASONING
        )
        yield Finding(SEPARATED.id, view.candidate.name, Status.SKIPPED, why)
        return
    yield from controls.judge(view)


PROBE = Probe(name="reasoning", collect=collect, judge=judge, options=NoOptions, order=42, weight=0.25)
