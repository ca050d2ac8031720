"""Reasoning stays apart from the answer, leaves room for one, and is counted rightly."""

from collections.abc import Iterator

from assay.oracles.checks import RIGHT, Outcome, Skipped, Wrong, observed, right_keys
from assay.oracles.rules.reasoning import SEPARATED, TAG_TOKENS, counted_thoughts_stay_apart
from assay.probes.framework import ArmView, Blame, Check, NoOptions, Observation, View, tally
from assay.probes.framework.pilot import PILOT
from assay.probes.framework.stream_pairs import WHOLE, observe_pair, pairs
from assay.probes.framework.thinking import reasoned, thought
from assay.probes.reasoning import controls
from assay.records import Ending, Finding, Reply, Status, excerpt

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
# An answer may begin as its reasoning does, or repeat a short one, in all innocence.
_INNOCENT_START_WORDS, _INNOCENT_REPEAT_WORDS = 3, 12
_RETOKENISING_SHARE = 0.05  # A text may split into other tokens than those that the model wrote.


def judge(view: View[NoOptions]) -> Iterator[Finding]:
    # A model that does not reason is asked only with reasoning off.
    if any(set(arm.keys("answer/")) - {"answer/off"} for arm in view.arms):
        yield tally(view, controls.gating(SEPARATED, any(map(_has_parser, view.arms))), _separated)
        yield tally(view, ANSWER, _answers, _answer_claim(view.candidate))
        yield tally(view, STREAMED, _streamed, _streamed_claim(view.candidate))
        yield tally(view, USAGE, _usage)
        yield tally(view, STOP, lambda arm: (observed(reply, _stop(reply)) for reply in arm.replies("stop")))
    elif not view.candidate.keys("answer/"):
        on = view.candidate.reply("switch/on")
        why = "the run ended before the model was asked to reason" if view.cut else controls.NO_REASONING
        if on and not on.ok:
            why = f"a request to reason was not served: {on.failure}"
        yield Finding(SEPARATED.id, view.candidate.name, Status.SKIPPED, why)
        return
    yield from controls.judge(view)


def _judged(arm: ArmView) -> Iterator[Reply]:
    keys = (key for prefix in ("puzzle", "cut/", "answer/") for key in arm.keys(prefix))
    replies = (arm.reply(key) for key in keys if "~" not in key.removesuffix(WHOLE))
    return (reply for reply in replies if reply and reply.ok)


def _has_parser(arm: ArmView) -> bool:
    """A server that was started without one leaves reasoning inline on purpose."""
    replies = (*_judged(arm), *arm.of_probe(PILOT).replies())
    shown = any(reply.reasoning_field.strip() or reply.usage.reasoning_tokens for reply in replies)
    return shown or arm.has_reasoning_parser


def _leak(reply: Reply, known: str) -> Wrong | None:
    """`known` is the reasoning of the same ask, given room to finish."""
    answer, field = " ".join(reply.answer.split()), " ".join(reply.reasoning_field.split())
    if not field and thought(reply):
        problem = f"thoughts are in content, and the reasoning field is empty: {excerpt(reply.content, 50)}"
        return Wrong(problem, "in-content")
    begins_alike = len(answer.split()) > _INNOCENT_START_WORDS and known.startswith(answer.rpartition(" ")[0])
    if reply.key.startswith("cut/") and begins_alike:
        return Wrong(
            f"a reply cut inside reasoning has its thoughts in content: {excerpt(answer, 50)}", "cut"
        )
    if len(field.split()) > _INNOCENT_REPEAT_WORDS and field in answer:
        return Wrong("the answer repeats the whole reasoning", "repeated")
    by_counts = counted_thoughts_stay_apart(reply)
    return by_counts if isinstance(by_counts, Wrong) else RIGHT


def _separated(arm: ArmView) -> Iterator[Observation]:
    whole = arm.reply(f"puzzle{WHOLE}")
    known = " ".join(thought(whole).split()) if whole else ""
    for reply in _judged(arm):
        leak = _leak(reply, known)
        if leak or reasoned(reply):
            yield observed(reply, leak)


def _setting(key: str) -> str:
    return key.removeprefix("answer/").removesuffix("-whole")


def _has_answer(reply: Reply) -> Outcome:
    if reply.ok and reply.answer.strip():
        return RIGHT
    if not reply.ok or reply.ending is Ending.LIMIT:
        return Skipped(reply.failure or "the budget ran out inside reasoning")
    filed = f", and {excerpt(reply.reasoning.strip(), 40)} as reasoning" if reply.reasoning else ""
    return Wrong(f"reasoning {_setting(reply.key)!r} gives an empty answer{filed}", _setting(reply.key))


def _answers(arm: ArmView) -> Iterator[Observation]:
    return (observed(reply, _has_answer(reply)) for reply in arm.replies("answer/"))


def _answer_claim(arm: ArmView) -> str:
    settings = sorted(set(map(_setting, right_keys(_answers(arm)))))
    return f"there is an answer under each setting of reasoning that was judged ({', '.join(settings)})"


def _streamed(arm: ArmView) -> Iterator[Observation]:
    for streamed, whole in pairs(arm, ""):
        seen = observe_pair(arm, streamed, whole)
        if seen.problem or seen.skipped or seen.undecided or thought(whole):
            yield seen


def _streamed_claim(arm: ArmView) -> str | None:
    whole = arm.reply(f"puzzle{WHOLE}")
    if whole and whole.answer.strip() and "puzzle" in right_keys(_streamed(arm)):
        return None
    return "a stream that is cut inside reasoning equals the whole reply"


def _usage(arm: ArmView) -> Iterator[Observation]:
    whole, ids = arm.reply(f"puzzle{WHOLE}"), arm.tokenized("count")
    counted = whole.usage.reasoning_tokens if whole else None
    if not (whole and counted is not None and ids):
        yield Observation("count", (), skipped="no reasoning was both counted and tokenised by the server")
        return
    problem = f"reasoning_tokens is {counted} for reasoning that the server splits into {len(ids)}"
    wrong = abs(counted - len(ids)) > TAG_TOKENS + _RETOKENISING_SHARE * len(ids)
    symptom = "over" if counted > len(ids) else "under"
    yield Observation("count", (whole.id,), problem if wrong else None, symptom=symptom)


def _stop(reply: Reply) -> Outcome:
    stop = reply.ask.stop[0]
    if not reply.ok:
        return Skipped(reply.failure)
    if stop in thought(reply):
        return RIGHT
    if reply.ending is Ending.STOP and not reply.answer.strip():
        return Wrong(f"the stop {stop!r} fired inside reasoning, and left no answer")
    return Skipped("its reasoning did not hold the stop string")
