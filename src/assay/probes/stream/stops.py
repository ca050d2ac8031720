"""Stop strings at each offset in a draft, taken from what the model writes without them."""

import re
from collections.abc import Iterator
from functools import partial
from itertools import pairwise

from assay.probes.framework import Arm, ArmView, Check, Observation, controlled, send_controlled
from assay.probes.framework.symptoms import Breach, observed_in
from assay.probes.framework.thinking import Mode
from assay.probes.framework.twins import parting, trimmed
from assay.probes.stream import texts
from assay.records import Reply, excerpt

STOP = Check(
    "stream.stop",
    "a reply ends just before its stop string, with finish reason 'stop'",
    "The server ignores a stop string, cuts the text at the wrong place, or lets the length limit win.",
    speculation_cause="A stop inside an accepted draft may be missed: retry with speculation off.",
)
_NEVER = "§§"
_SHORT = "river stone market winter"
_PAST_THE_END = re.compile(r"\s*(?:<\|[^|]*(?:end|eot)[^|]*\|>|<end_of_turn>|</s>|\nuser\n)\s*\S")


def _stops(reference: Reply, count: int) -> Iterator[list[str]]:
    """A whole word, the inside of one, or a span of two. A later stop is listed first, and must lose."""
    text = reference.answer
    words = list(re.finditer(r"\S+", text))
    seen = set()
    for number, (word, following) in enumerate(pairwise(words[1 : count + 2])):
        stop = (word[0], word[0][1:-1], text[word.end() - 2 : following.start() + 2])[number % 3]
        place, last = text.find(stop), words[-1][0]
        if len(stop) > 1 and text[:place].strip() and place not in seen and stop not in reference.reasoning:
            seen.add(place)
            later = text.find(last) > place + len(stop) and last not in reference.reasoning
            yield [last, stop] if later else [stop]


async def send_stops(arm: Arm, name: str, build: texts.Build, reference: Reply, count: int) -> None:
    if not reference.ok or not reference.answer.strip():
        return
    # A stop that never comes, but whose start the reply ends with: what was held back must be released.
    unmet = [reference.answer.rstrip()[-3:] + _NEVER]
    confirmed = False
    for number, stop in enumerate((*_stops(reference, count), unmet)):
        key = f"stop/{name}/{number}"
        streamed = number % 2 == 0 and stop is not unmet  # `stream.text` streams that one.
        ask = partial(build, stream=streamed, tags={"unstopped": reference.answer})
        case, control = ask(stop=stop), ask()
        reply = await arm.send(key, case)
        if not confirmed and not _plain_breach(reply):
            await send_controlled(arm, key, lambda _, r=case: r, lambda _, r=control: r, _misplaced)  # type: ignore[misc]
        confirmed = confirmed or bool(_observe(arm.view, reply).problem)
        if reply.finish_reason == "stop" and stop is not unmet and (spent := reply.usage.completion_tokens):
            await arm.send(f"{key}/tight", ask(stop=stop, max_tokens=spent + 1))


async def send_end_of_turn(arm: Arm, mode: Mode) -> None:
    """The same turn stands in the history, so a drafter proposes the EOS and what followed it."""
    ask = {"role": "user", "content": texts.dictate(_SHORT)}
    messages = [ask, {"role": "assistant", "content": _SHORT}, ask]
    await arm.send("eos", texts.chat(arm, mode, messages, 24)(skip_special_tokens=False))


def _expected(reply: Reply) -> tuple[str, str | None]:
    """The text that the reply should hold, and the stop that should end it."""
    text: str = reply.tags["unstopped"]
    stops = [stop for stop in (reply.request.body or {}).get("stop", ()) if stop in text]
    stop = min(stops, key=text.find, default=None)
    return trimmed(text.partition(stop)[0] if stop else text), stop


def _plain_breach(reply: Reply) -> Breach | None:
    """What no near tie can explain."""
    wanted, stop = _expected(reply)
    if not reply.ok or stop is None:
        return None
    if stop in reply.answer:
        rest = excerpt(reply.answer[reply.answer.find(stop) :], 40)
        return Breach("runs-past", f"the text runs past the stop {stop!r}: {rest}")
    if trimmed(reply.answer) == wanted and reply.finish_reason != "stop":
        problem = f"it ends at the stop {stop!r}, but with finish reason {reply.finish_reason!r}"
        return Breach("finish-reason", problem)
    return None


def _misplaced(reply: Reply) -> str | None:
    wanted, got = _expected(reply)[0], trimmed(reply.answer)
    stops = (reply.request.body or {}).get("stop")
    return None if got == wanted else f"with the stops {stops}, the text is {parting(got, wanted)}"


def _observe(arm: ArmView, reply: Reply) -> Observation:
    seen = partial(Observation, reply.key, (reply.id,))
    if not reply.ok:
        return seen(skipped=reply.failure)
    if (breach := _plain_breach(reply)) or not _misplaced(reply):
        return observed_in(reply, breach)
    if arm.exchange(f"{reply.key}~control1") is None:
        return seen(skipped="the text took another way")
    return controlled(arm, reply.key, _misplaced)._replace(symptom="misplaced")


def _end_of_turn(arm: ArmView) -> Iterator[Observation]:
    for reply in arm.replies("eos"):
        text = reply.answer.lstrip()
        if reply.ok and text.startswith(_SHORT) and _PAST_THE_END.match(text, len(_SHORT)):
            yield observed_in(
                reply, Breach("eos", f"the text runs past the end of its turn: {excerpt(text)}")
            )
        elif reply.ok and text.startswith(_SHORT) and reply.finish_reason == "stop":
            yield observed_in(reply, None)


def observe_stops(arm: ArmView) -> Iterator[Observation]:
    replies = [reply for reply in arm.replies("stop/") if "~" not in reply.key]
    found = [_observe(arm, reply) for reply in replies]
    # A stop that never comes, and an EOS, can fail the check. They cannot show that a stop string works.
    met = any(_expected(reply)[1] and not seen.skipped for reply, seen in zip(replies, found, strict=True))
    for seen in (*found, *_end_of_turn(arm)):
        if met or seen.problem or seen.skipped or seen.undecided:
            yield seen
