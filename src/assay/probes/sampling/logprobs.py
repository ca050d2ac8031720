"""Logprobs are real, and line up with the text. These rules hold for any model, so one breach is a fault."""

import math
from collections.abc import Iterator
from itertools import accumulate

from assay.probes.framework import ArmView, Blame, Check, Observation
from assay.probes.framework.parting import probability, spelt
from assay.probes.sampling.experiment import Bench, story
from assay.probes.sampling.stray import dictation
from assay.records import Logprob, Reply, excerpt

_TOKENS = 24
_ROUNDING = 0.02
_NEAR_TIE_NATS = 0.25
_MASKED = -9000  # servers write -9999 for a token that a filter removed
_PENALISED = ("frequency_penalty", "presence_penalty", "logit_bias")
LOGPROBS = Check(
    "sampling.logprobs",
    "logprobs are real at every position and line up with the text",
    "Speculated tokens get placeholder scores, or entries are not trimmed with the text. Anything that reads "
    "logprobs (evaluation, RL, confidence scores) is misled. Retry with speculation off.",
)
HELD_BACK = Check(
    "sampling.logprobs_held_back",
    "text that is held back for a stop string keeps one logprob a token",
    "The server merges or drops the entries of tokens that might begin a stop string. "
    "Do not combine `stop` with logprobs that you add up.",
    Blame.EXTENSION,
)
OFFERED = Check(
    "sampling.logprobs_offered",
    "a request for logprobs is honoured or refused",
    "The server accepts `logprobs` and returns none.",
    Blame.EXTENSION,
)


async def send(bench: Bench) -> None:
    """Copied text is what drafters predict best, so it puts stops and limits inside accepted drafts."""
    first = await bench.scored(
        "offered/logprobs", story(0), _TOKENS, 3, temperature=1.0, top_p=0.9, stream=False
    )
    if not first.logprobs:
        return
    for number in range(8 if bench.session.settings.thorough else 2):
        prompt, _ = dictation(bench.session.seed("logprobs", number), 3)
        whole = await bench.scored(f"logprobs/{number}", prompt, _TOKENS, 3, stream=bool(number % 2))
        words = whole.answer.split()
        stops = [
            word for place, word in enumerate(words) if place > 5 and word not in " ".join(words[:place])
        ]
        for stop in stops[:2]:
            key = f"logprobs/{number}/{stop}"
            await bench.scored(key, prompt, 2 * _TOKENS, 3, stop=[stop], stream=bool(number % 2))


def _entry_problem(entry: Logprob, wanted: int, greedy: bool) -> str | None:
    value, top = entry.logprob, [value for _, value in entry.top]
    if value is None or math.isnan(value) or value > _ROUNDING:
        return f"has the logprob {value}"
    if wanted and not top:
        placeholder = "a placeholder logprob of 0 and " if value == 0 else ""
        return f"has {placeholder}none of the {wanted} top_logprobs asked for"
    if not top:
        return None
    if len(top) > wanted + 1:
        return f"has {len(top)} top_logprobs, for {wanted} asked"
    if (mass := sum(map(probability, top))) > 1 + _ROUNDING:
        return f"has top_logprobs whose probabilities add up to {mass:.2f}"
    if greedy and _MASKED < value < max(top) - _NEAR_TIE_NATS:
        return f"was taken at temperature 0 with the logprob {value:.2f}, though a rival has {max(top):.2f}"
    if value > min(top) + _ROUNDING and all(abs(other - value) > _ROUNDING for other in top):
        return f"has the logprob {value:.3f}, which its top_logprobs should list and do not"
    return None


def _unrivalled(reply: Reply) -> str | None:
    """A certain token that lists only itself is right only on a server that scores after its filters."""
    body, entries = reply.request.body or {}, reply.logprobs or ()
    alone = sum(entry.logprob == 0 and len(entry.top) == 1 for entry in entries)
    if alone < 2 or body.get("top_logprobs", 0) < 2 or body.get("logit_bias"):
        return None
    if body.get("temperature") == 0:
        unfiltered = any(sum(value > _MASKED for _, value in entry.top) > 1 for entry in entries)
    else:  # No model is that sure of a hot story, whenever its scores are taken.
        unfiltered = reply.key.startswith("hot/") and alone >= 0.9 * len(entries)
    what = f"{alone} of {len(entries)} entries have a placeholder logprob of 0, and list no rival"
    return what if unfiltered else None


def _mislabelled(entries: tuple[Logprob, ...]) -> str | None:
    for place, entry in enumerate(entries, 1):
        same = [token for token, value in entry.top if value == entry.logprob]
        if len(same) == 1 and same[0] != entry.token and (entry.token + same[0]).isascii() and same[0]:
            return f"token {place} is named {entry.token!r}, and has the logprob of {same[0]!r}"
    return None


def _squeezed(entries: tuple[Logprob, ...]) -> list[bytes]:
    """Without white space, which servers trim from the text and spell in several ways."""
    pieces = (spelt(entry).replace("Ġ".encode(), b"").replace("Ċ".encode(), b"") for entry in entries)
    return [b"".join(piece.replace("▁".encode(), b"").split()) for piece in pieces]


def _plain_text(reply: Reply) -> bytes | None:
    """None where servers differ on what gets an entry: markup, and parts of a character."""
    plain = not reply.reasoning and not reply.tool_calls and reply.content.isascii()
    return "".join(reply.content.split()).encode() if plain else None


def _misnamed(reply: Reply) -> str | None:
    entries, text = reply.logprobs or (), _plain_text(reply)
    if text is None:
        return None
    if text not in b"".join(_squeezed(entries)):
        scored = b"".join(map(spelt, entries)).decode(errors="replace")
        return f"the logprobs spell {excerpt(scored)}, and the text is {excerpt(reply.content)}"
    return _mislabelled(entries)


def _surplus(reply: Reply) -> str | None:
    """The stop string's own tokens and an end-of-text token may have entries. Nothing after them may."""
    entries, counted, text = reply.logprobs or (), reply.usage.completion_tokens, _plain_text(reply)
    if counted is not None and len(entries) > counted:
        return f"{len(entries)} logprobs for {counted} tokens"
    pieces = _squeezed(entries)
    if not text or (start := b"".join(pieces).find(text)) < 0:
        return None
    limit = start + len(text) + max(map(len, _stops(reply)), default=0)
    extra = sum(
        bool(piece)
        for piece, at in zip(pieces, accumulate(map(len, pieces), initial=0), strict=False)
        if at >= limit
    )
    allowed = reply.finish_reason == "stop"
    return f"{extra} logprobs remain for tokens past the end of the text" if extra > allowed else None


def _stops(reply: Reply) -> list[str]:
    return list((reply.request.body or {}).get("stop") or ())


def problem(reply: Reply) -> str | None:
    body, entries = reply.request.body or {}, reply.logprobs or ()
    greedy = body.get("temperature") == 0 and not any(body.get(name) for name in _PENALISED)
    found = [
        f"token {place} ({entry.token!r}) {wrong}"
        for place, entry in enumerate(entries, 1)
        if (wrong := _entry_problem(entry, body.get("top_logprobs", 0), greedy))
    ]
    if found:
        return f"{found[0]}; {len(found)} of {len(entries)} entries are wrong"
    return _unrivalled(reply) or _surplus(reply) or (None if _stops(reply) else _misnamed(reply))


def observe(arm: ArmView) -> Iterator[Observation]:
    """Every reply of this probe that has logprobs, the copies first."""
    offered = arm.reply("offered/logprobs")
    for reply in sorted(arm.replies(), key=lambda reply: not reply.key.startswith("logprobs/")):
        if not (reply.request.body or {}).get("logprobs"):
            continue
        seen = Observation(reply.key, (reply.id,))
        if not reply.ok or not (reply.logprobs or (offered and offered.logprobs)):
            yield seen._replace(skipped=reply.failure or "the server returns no logprobs")
        elif reply.logprobs or not reply.reasoning:
            yield seen._replace(problem=problem(reply))


def around_stops(arm: ArmView) -> Iterator[Observation]:
    for reply in arm.replies("logprobs/"):
        if reply.ok and _stops(reply):
            yield Observation(reply.key, (reply.id,), _misnamed(reply))


def offered(arm: ArmView) -> Iterator[Observation]:
    if (reply := arm.reply("offered/logprobs")) and reply.ok and reply.answer:
        yield Observation(
            reply.key, (reply.id,), None if reply.logprobs else "logprobs is accepted and ignored"
        )
