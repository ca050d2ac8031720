"""Stop strings at each offset in a draft, taken from what the model writes without them."""

import re
from collections.abc import Iterator
from itertools import pairwise

from assay.oracles.checks import RIGHT, Skipped, Wrong, observed
from assay.oracles.equivalence import quote_difference, trimmed
from assay.probes.framework import Arm, ArmView, Check, Observation, controlled, send_controlled
from assay.probes.framework.control import was_retried
from assay.records import Ask, Ending, Reply, Request, excerpt

STOP = Check(
    "stream.stop",
    "a reply ends just before its stop string, with finish reason 'stop'",
    "The server ignores a stop string, cuts the text at the wrong place, or lets the length limit win.",
    speculation_cause="A stop inside an accepted draft may be missed: retry with speculation off.",
)
SHORT_TEXT = "river stone market winter"
_PAST_THE_END = re.compile(r"\s*(?:<\|[^|]*(?:end|eot)[^|]*\|>|<end_of_turn>|</s>|\nuser\n)\s*\S")


def _stops(reference: Reply, count: int) -> Iterator[tuple[str, ...]]:
    """A whole word, the inside of one, or a span of two. Later stops are listed first, and must lose."""
    text = reference.answer
    words = list(re.finditer(r"\S+", text))
    seen = set()
    for number, (word, following) in enumerate(pairwise(words[1 : count + 2])):
        stop = (word[0], word[0][1:-1], text[word.end() - 2 : following.start() + 2])[number % 3]
        place = text.find(stop)
        if len(stop) > 1 and text[:place].strip() and place not in seen and stop not in reference.reasoning:
            seen.add(place)
            # The nearest may come in the same step of a speculating server.
            later = [one[0] for one in words if text.find(one[0]) >= place + len(stop)]
            later = [one for one in later if one not in reference.reasoning]
            yield (*dict.fromkeys(later[-1:] + later[:1]), stop)


def unmet_stop(reference: Reply) -> tuple[str]:
    """It never comes, but the reply ends with its start: what was held back must be released."""
    return (reference.answer.rstrip()[-3:] + "§§",)


async def send_stops(arm: Arm, name: str, ask: Ask, reference: Reply, count: int) -> None:
    if not reference.ok or not reference.answer.strip():
        return
    unmet, tags, confirmed = unmet_stop(reference), {"unstopped": reference.answer}, False
    for number, stop in enumerate((*_stops(reference, count), unmet)):
        key = f"stop/{name}/{number}"
        control = ask.but(stream=number % 2 == 0 and stop != unmet)  # `stream.text` streams that one.
        reply = await arm.ask(key, control.but(stop=stop), tags=tags)
        if not confirmed and not _certain_fault(reply):
            await _confirm(arm, reply, arm.request(control, tags=tags))
        confirmed = confirmed or bool(_observe(arm.view, reply).problem)
        spent = reply.usage.completion_tokens
        if reply.ending is Ending.STOP and stop != unmet and spent:
            await arm.ask(f"{key}/tight", control.but(stop=stop, max_tokens=spent + 1), tags=tags)


async def _confirm(arm: Arm, suspect: Reply, control: Request) -> None:
    await send_controlled(arm, suspect.key, lambda _: suspect.request, lambda _: control, _misplaced)


def _expected(reply: Reply) -> tuple[str, str | None]:
    """The text that the reply should hold, and the stop that should end it."""
    text: str = reply.tags["unstopped"]
    stop = min((stop for stop in reply.ask.stop if stop in text), key=text.find, default=None)
    return trimmed(text.partition(stop)[0] if stop else text), stop


def _certain_fault(reply: Reply) -> Wrong | None:
    """What no near tie can explain."""
    wanted, stop = _expected(reply)
    if not reply.ok or stop is None:
        return None
    if stop in reply.answer:
        rest = excerpt(reply.answer[reply.answer.find(stop) :], 40)
        return Wrong(f"the text runs past the stop {stop!r}: {rest}", "runs-past")
    if trimmed(reply.answer) == wanted and reply.ending is not Ending.STOP:
        problem = f"it ends at the stop {stop!r}, but with finish reason {reply.finish_reason!r}"
        return Wrong(problem, "finish-reason")
    return None


def _misplaced(reply: Reply) -> Wrong | None:
    wanted, got = _expected(reply)[0], trimmed(reply.answer)
    if got == wanted:
        return RIGHT
    return Wrong(
        f"with the stops {[*reply.ask.stop]}, the text is {quote_difference(got, wanted)}", "misplaced"
    )


def _observe(arm: ArmView, reply: Reply) -> Observation:
    if not reply.ok:
        return observed(reply, Skipped(reply.failure))
    if _certain_fault(reply) or not _misplaced(reply):
        return observed(reply, _certain_fault(reply))
    if not was_retried(arm, reply.key):
        return observed(reply, Skipped("the text took another way"))
    return controlled(arm, reply.key, _misplaced)


def _end_of_turn(arm: ArmView) -> Iterator[Observation]:
    for reply in arm.replies("eos"):
        text = reply.answer.lstrip()
        dictated = reply.ok and text.startswith(SHORT_TEXT)
        if dictated and _PAST_THE_END.match(text, len(SHORT_TEXT)):
            yield observed(reply, Wrong(f"the text runs past the end of its turn: {excerpt(text)}", "eos"))
        elif dictated and reply.ending is Ending.STOP:
            yield observed(reply, RIGHT)


def observe_stops(arm: ArmView) -> Iterator[Observation]:
    replies = [reply for reply in arm.replies("stop/") if "~" not in reply.key]
    found = [_observe(arm, reply) for reply in replies]
    # A stop that never comes, and an EOS, can fail the check. They cannot show that a stop string works.
    met = any(_expected(reply)[1] and not seen.skipped for reply, seen in zip(replies, found, strict=True))
    for seen in (*found, *_end_of_turn(arm)):
        if met or seen.problem or seen.skipped or seen.undecided:
            yield seen
