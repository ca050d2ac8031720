"""Length limits, usage, and the parts of the protocol that only some clients need."""

import re
from collections.abc import Iterator
from functools import partial

from assay.client import sse, wire
from assay.client.dialects.base import dig
from assay.client.reply import raw_bytes
from assay.client.transfer import CANCELLED
from assay.probes.framework import Arm, ArmView, Blame, Check, Observation
from assay.probes.framework.symptoms import Breach, observed, observed_in, right_keys
from assay.probes.framework.thinking import reasoned
from assay.probes.framework.twins import WHOLE, pairs, text_differs
from assay.probes.stream import texts
from assay.records import Kind, Reply

LIMIT = Check(
    "stream.limit",
    "a cut reply has max_tokens tokens and finish reason 'length'",
    "The limit is applied to chunks, not to tokens, or the finish reason is not passed on.",
    speculation_cause="It may be applied only after a whole draft: retry with speculation off.",
)
USAGE = Check(
    "stream.usage",
    "usage is sent, matches the text, and is the same streamed and whole",
    "The server counts chunks as tokens, or leaves usage out. Bills and speeds will be wrong.",
    speculation_cause="It may also count drafted tokens that were rejected.",
)
CHOICES = Check(
    "stream.choices", "n = 2 gives two choices", "The server accepts n and ignores it.", Blame.EXTENSION
)
NEW_LIMIT = Check(
    "stream.max_completion_tokens",
    "max_completion_tokens limits a reply",
    "The server reads only max_tokens, so newer clients run without a limit.",
    Blame.EXTENSION,
)
ENVELOPE = Check(
    "stream.envelope",
    "a stream has one id, opens with the role and ends with [DONE]",
    "Lenient clients cope; strict ones hang or drop the reply.",
    Blame.EXTENSION,
)
_SMALL_LIMIT = 4
_HIDDEN_TOKENS = 6  # an EOS, an empty reasoning block, trimmed whitespace


async def send_fields(arm: Arm, words: texts.Build, plain: Reply) -> None:
    await arm.send("choices", words(n=2, max_tokens=_SMALL_LIMIT, temperature=1))
    # Assay hangs up on a server that ignores the limit, and that is no failure to finish.
    request = words(kind=Kind.CONTROL, cancel_after_events=8 * _SMALL_LIMIT)
    assert request.body is not None
    request.body.pop("max_tokens", None)
    request.body["max_completion_tokens"] = _SMALL_LIMIT
    await arm.send("new-limit", request)
    if plain.ok:
        await arm.tokenize("count", plain.content)


def _limit_breach(reply: Reply, uncut: str) -> Breach | None:
    limit, tokens = reply.request.token_limit, reply.usage.completion_tokens
    assert limit is not None
    text = (reply.reasoning_field + reply.content).strip()
    if (words := len(text.split())) > limit + 1 or (tokens or 0) > limit:
        return Breach("over", f"{words} words and {tokens} tokens for max_tokens {limit}")
    if reply.finish_reason == "length" and tokens is not None and tokens < limit:
        return Breach("under", f"cut at {tokens} tokens, with max_tokens {limit}")
    mid_sentence = (
        text[-1:].isalpha() and uncut.startswith(text) and re.match(r"\w* \w+ \w", uncut[len(text) :])
    )
    if reply.finish_reason != "length" and tokens in (None, limit) and mid_sentence:
        problem = f"cut by max_tokens {limit}, but with finish reason {reply.finish_reason!r}"
        return Breach("finish-reason", problem)
    return None


def _observe_limit(reply: Reply, uncut: str) -> Observation:
    if not reply.ok:
        return Observation(reply.key, (reply.id,), skipped=reply.failure)
    breach = _limit_breach(reply, uncut)
    if breach is None and reply.finish_reason != "length":
        return Observation(reply.key, (reply.id,), skipped="the reply ended before its limit")
    return observed_in(reply, breach)


def limit_claim(arm: ArmView) -> str | None:
    if any(reply.usage.completion_tokens for reply in arm.replies("text/cut/")):
        return None
    return "a cut reply has finish reason 'length' (the server counts no tokens)"


def observe_limits(arm: ArmView) -> Iterator[Observation]:
    whole = arm.reply(f"text/words{WHOLE}")
    uncut = (whole.reasoning_field + whole.content).strip() if whole else ""
    for twins in pairs(arm, "text/cut/"):
        for reply in twins:
            yield _observe_limit(reply, uncut)


def _usage_differs(streamed: Reply, whole: Reply) -> Breach | None:
    ours, theirs = streamed.usage, whole.usage
    if theirs.completion_tokens is None:
        return Breach("none-whole", "the whole reply has no usage")
    if ours.completion_tokens is None:
        asked = dig(streamed.request.body, "stream_options", "include_usage")
        return Breach("none-streamed", "include_usage was accepted, and no usage came") if asked else None
    if ours.prompt_tokens != theirs.prompt_tokens:
        problem = f"prompt_tokens is {ours.prompt_tokens} streamed and {theirs.prompt_tokens} whole"
        return Breach("prompt-tokens", problem)
    # Under a grammar, one text can be spelt in different tokens.
    same = not text_differs(streamed, whole) and "response_format" not in (whole.request.body or {})
    if same and abs(ours.completion_tokens - theirs.completion_tokens) > 1:
        problem = (
            f"one text has {ours.completion_tokens} tokens streamed and {theirs.completion_tokens} whole"
        )
        return Breach("completion-tokens", problem)
    return None


def observe_usage(arm: ArmView) -> Iterator[Observation]:
    for streamed, whole in pairs(arm, "text/"):
        if streamed.ok and whole.ok:
            yield observed(streamed.key, (streamed.id, whole.id), _usage_differs(streamed, whole))
    plain, count = arm.reply(f"text/plain{WHOLE}"), arm.reply("count")
    ids = dig(count.body, "tokens") if count else None
    if not (plain and isinstance(ids, list) and ids) or reasoned(plain) or not plain.content.isascii():
        return
    if (tokens := plain.usage.completion_tokens) is not None:
        problem = f"completion_tokens is {tokens} for a text that the server splits into {len(ids)}"
        wrong = abs(tokens - len(ids)) > _HIDDEN_TOKENS
        yield observed("count", (plain.id,), Breach("text", problem) if wrong else None)


def usage_claim(arm: ArmView) -> str:
    shown = ["usage is sent"]
    if "count" in right_keys(observe_usage(arm)):
        shown.append("matches the text")
    if any(streamed.usage.completion_tokens is not None for streamed, _ in pairs(arm, "text/")):
        shown.append("is the same streamed and whole")
    return " and ".join(shown)


def observe_choices(arm: ArmView) -> Iterator[Observation]:
    for reply in arm.replies("choices"):
        seen = partial(Observation, reply.key, (reply.id,))
        problem = f"{reply.choices} choice came for n = 2" if reply.choices != 2 else None
        yield seen(problem) if reply.ok else seen(skipped=reply.failure)


def observe_new_limit(arm: ArmView) -> Iterator[Observation]:
    for reply in arm.replies("new-limit"):
        seen = partial(Observation, reply.key, (reply.id,))
        if reply.failure == CANCELLED:
            yield seen(f"the stream ran far past max_completion_tokens {_SMALL_LIMIT}", symptom="over")
        else:
            yield _observe_limit(reply, "")


def observe_envelope(arm: ArmView) -> Iterator[Observation]:
    reply, exchange = arm.reply("text/words"), arm.exchange("text/words")
    if not (reply and exchange and reply.ok and not reply.defects):
        return
    events = [data for _, data in sse.events(raw_bytes(exchange))]
    chunks = [wire.decode_json(data) for data in events if data != b"[DONE]"]
    deltas = [delta for chunk in chunks if (delta := dig(chunk, "choices", 0, "delta"))]
    ids = {str(dig(chunk, "id") or "") for chunk in chunks if dig(chunk, "choices")}
    lapses = (
        ("done", "it does not end with [DONE]", events[-1] != b"[DONE]"),
        ("id", "its chunks do not share one id", len(ids) != 1 or "" in ids),
        ("role", "its first delta has no role", dig(deltas, 0, "role") != "assistant"),
    )
    found = {symptom: text for symptom, text, holds in lapses if holds}
    yield Observation(reply.key, (reply.id,), "; ".join(found.values()) or None, symptom="+".join(found))
