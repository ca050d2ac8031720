"""Logprobs are real, and line up with the text. These rules hold for any model, so one breach is a fault."""

import math
from collections.abc import Iterator
from itertools import accumulate
from typing import NamedTuple

from assay.client.dialects import dialect_named
from assay.probes.framework import ArmView, Blame, Check, Observation
from assay.probes.framework.causes import guess, speculates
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
    "Scores are taken from the wrong row, or entries are not trimmed with the text. Anything that reads "
    "logprobs (evaluation, RL, confidence scores) is misled.",
    speculation_cause="Speculated tokens may get no real scores: retry with speculation off.",
)
_UNASKED_PENALTY = (
    "The sampler applies something that was not asked for, such as a repetition penalty, and the logprobs "
    "are those from before it."
)
_LENIENT_VERIFIER = "Or the verifier accepts near misses: retry with speculation off."
# The ways of failing. The last comes last, as one default setting causes it and it must hide no other.
_PLACEHOLDER, _IMPOSSIBLE, _MISALIGNED, _NOT_BEST = "placeholder", "impossible", "misaligned", "not best"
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


class _Breach(NamedTuple):
    symptom: str
    text: str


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


def _entry_problem(entry: Logprob, wanted: int, greedy: bool) -> _Breach | None:
    value, top = entry.logprob, [value for _, value in entry.top]
    if value is None or math.isnan(value) or value > _ROUNDING:
        return _Breach(_IMPOSSIBLE, f"has the logprob {value}")
    if wanted and not top:
        placeholder = "a placeholder logprob of 0 and " if value == 0 else ""
        return _Breach(_PLACEHOLDER, f"has {placeholder}none of the {wanted} top_logprobs asked for")
    if not top:
        return None
    if len(top) > wanted + 1:
        return _Breach(_IMPOSSIBLE, f"has {len(top)} top_logprobs, for {wanted} asked")
    if (mass := sum(map(probability, top))) > 1 + _ROUNDING:
        return _Breach(_IMPOSSIBLE, f"has top_logprobs whose probabilities add up to {mass:.2f}")
    if value > min(top) + _ROUNDING and all(abs(other - value) > _ROUNDING for other in top):
        return _Breach(
            _IMPOSSIBLE, f"has the logprob {value:.3f}, which its top_logprobs should list and do not"
        )
    if greedy and _MASKED < value < max(top) - _NEAR_TIE_NATS:
        taken = f"was taken at temperature 0 with the logprob {value:.2f}"
        return _Breach(_NOT_BEST, f"{taken}, though a rival has {max(top):.2f}")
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


def _wrong_entries(reply: Reply) -> dict[str, str]:
    """The first wrong entry of each symptom, and how many share it."""
    body, entries = reply.request.body or {}, reply.logprobs or ()
    greedy = body.get("temperature") == 0 and not any(body.get(name) for name in _PENALISED)
    found: dict[str, list[str]] = {}
    for place, entry in enumerate(entries, 1):
        wrong = _entry_problem(entry, body.get("top_logprobs", 0), greedy)
        if wrong:
            found.setdefault(wrong.symptom, []).append(f"token {place} ({entry.token!r}) {wrong.text}")
    return {
        symptom: f"{texts[0]}; {len(texts)} of {len(entries)} entries are wrong"
        for symptom, texts in found.items()
    }


def _breach(reply: Reply) -> _Breach | None:
    entries = _wrong_entries(reply)
    by_symptom = {
        _PLACEHOLDER: entries.get(_PLACEHOLDER) or _unrivalled(reply),
        _IMPOSSIBLE: entries.get(_IMPOSSIBLE),
        _MISALIGNED: _surplus(reply) or (None if _stops(reply) else _misnamed(reply)),
        _NOT_BEST: entries.get(_NOT_BEST),
    }
    return next((_Breach(symptom, text) for symptom, text in by_symptom.items() if text), None)


def _why_not_best(arm: ArmView) -> str:
    causes = [_UNASKED_PENALTY, dialect_named(arm.server.dialect).default_penalty_advice]
    if speculates(arm):
        causes.append(_LENIENT_VERIFIER)
    return guess(" ".join(filter(None, causes)))


def _judged(arm: ArmView, seen: Observation, reply: Reply) -> Observation:
    breach = _breach(reply)
    if breach is None:
        return seen
    cause = _why_not_best(arm) if breach.symptom == _NOT_BEST else None
    return seen._replace(problem=breach.text, symptom=breach.symptom, cause=cause)


def claim(arm: ArmView) -> str:
    """Entries are held against the text only where it is plain."""
    if any(reply.ok and reply.logprobs and _plain_text(reply) for reply in arm.replies()):
        return LOGPROBS.expected
    return "logprobs are real at every position"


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
            yield _judged(arm, seen, reply)


def around_stops(arm: ArmView) -> Iterator[Observation]:
    for reply in arm.replies("logprobs/"):
        if reply.ok and _stops(reply) and _plain_text(reply):
            yield Observation(reply.key, (reply.id,), _misnamed(reply))


def offered(arm: ArmView) -> Iterator[Observation]:
    if (reply := arm.reply("offered/logprobs")) and reply.ok and reply.answer:
        yield Observation(
            reply.key, (reply.id,), None if reply.logprobs else "logprobs is accepted and ignored"
        )
