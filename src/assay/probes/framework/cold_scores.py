"""Gets a cold, idle server's scores of a reply's tokens.

A server that scores a prompt must compute all of it, so those scores never come from its cache. Any other
is sent a control: it continues the same tokens with its cache bypassed, and its logprobs hold until the two
replies differ. A new control starts from there.
"""

from typing import Any

from msgspec.structs import replace

from assay.client.dialects.scoring import Position
from assay.client.reply import ids_sha256
from assay.oracles.checks import Skipped
from assay.oracles.departure import COMPARED, JUDGED_TOKENS, Generation, Scored
from assay.probes.framework.session import Arm, Session
from assay.probes.framework.view import ArmView, View
from assay.records import BASELINE, CANDIDATE
from assay.traffic.corpus import passage

_SAMPLE, _TRIAL_SCORE = "sample", "sample/score"
_SAMPLE_CHARACTERS = 80
_MOST_DIFFERENCES = 4  # between a reply and its controls; each costs a whole prefill
_CONTROL_TOKENS = 64
NOT_SCORED = Skipped("the reply was not scored")
UNREADABLE = Skipped("a server that scores short prompts gave no usable scores for this one")


def live_arms(session: Session[Any]) -> dict[str, Arm]:
    return {arm.name: arm for arm in (session.reference, *session.arms) if arm}


async def prepare(session: Session[Any]) -> None:
    """Learns whether each server takes token ids, and whether it scores a prompt."""
    for arm in live_arms(session).values():
        await _try_scoring(arm)


async def _try_scoring(arm: Arm) -> None:
    await arm.send(_SAMPLE, arm.dialect.scoring.tokenize(arm, passage("prose", 0, _SAMPLE_CHARACTERS)))
    tokens = sample_tokens(arm.view)
    if tokens and not arm.dialect.scoring.one_request_a_token:
        await arm.rescore(_TRIAL_SCORE, tokens[:1], tokens[1:])


def sample_tokens(arm: ArmView) -> list[int] | None:
    """Of a fixed text, so equal ones show that two servers share a tokenizer."""
    reply = arm.reply(_SAMPLE)
    return arm.dialect.scoring.tokenized(reply) if reply and reply.ok else None


def scores_prompts(arm: ArmView) -> bool:
    tokens = sample_tokens(arm)
    return bool(tokens and arm.rescored(_TRIAL_SCORE, tokens[:1], tokens[1:]).positions)


def cannot_score(arm: ArmView) -> Skipped | None:
    if not sample_tokens(arm):
        return Skipped(
            "the server gives no token ids, so only a canary with --reference can be rescored on it"
        )
    if not scores_prompts(arm) and not arm.dialect.uncached_fields(""):
        return Skipped("the server neither scores a prompt nor lets a request bypass its cache")
    return None


def trusted_reference(view: View[Any], arm: ArmView) -> ArmView | Skipped:
    """The other server that `arm` is held to: the reference, or else the baseline."""
    if view.settings.options.get("expect") == "close" and arm.name == CANDIDATE:
        return Skipped("--expect close allows the candidate other tokens than the reference's")
    names = ("reference", BASELINE, f"{arm.name}-reference")
    others = [view.by_name[name] for name in names if name in view.by_name and name != arm.name]
    for other in others:
        # A saved arm has scored only the replies of its own run.
        same_run = other.record.saved_from == arm.record.saved_from
        ids_from_text = arm.server.canary and not sample_tokens(arm)
        same_tokenizer = ids_from_text or sample_tokens(arm) == sample_tokens(other)
        if same_run and not cannot_score(other) and same_tokenizer:
            return other
    return Skipped("no live reference or baseline scores tokens and has the same tokenizer")


async def generate(arm: Arm, key: str, prompt: list[int], tokens: int, **fields: object) -> None:
    """A greedy reply with its logprobs, for `generated`."""
    await arm.record(
        key, arm.dialect.scoring.sample(arm, prompt, tokens, 0, temperature=0, scored=True, **fields)
    )


async def generate_uncached(arm: Arm, key: str, prompt: list[int], tokens: int, **fields: object) -> None:
    salt = ids_sha256([*key.encode(), *prompt])
    await generate(arm, key, prompt, tokens, **fields, **arm.dialect.uncached_fields(salt))


def generated(arm: ArmView, key: str) -> Generation | None:
    reply, scoring = arm.reply(key), arm.dialect.scoring
    if reply is None:
        return None
    prompt, tokens = scoring.prompt_ids(reply), scoring.sampled(reply)
    if not prompt or not tokens:
        return None
    own = {at: position for at, position in enumerate(scoring.decoded(reply, tokens)) if position}
    return Generation(prompt, tokens, own, reply.id)


async def score(scorer: Arm, reply: Generation, start: int | None = None, listed: int = COMPARED) -> None:
    """For `scored`. Controls begin at `start`, or else just before the tokens that are judged."""
    if scores_prompts(scorer.view):
        await scorer.rescore(_key(reply, len(reply.tokens)), reply.prompt, reply.tokens, listed=listed)
        return
    while (at := _read_controls(scorer.view, reply, start)[1]) is not None:
        length = min(len(reply.tokens) - at, _CONTROL_TOKENS)
        await generate_uncached(scorer, _key(reply, at), reply.prompt + reply.tokens[:at], length)


def scored(scorer: ArmView, reply: Generation, start: int | None = None) -> Scored | Skipped:
    if not scores_prompts(scorer):
        found, unsent = _read_controls(scorer, reply, start)
        return found if found.positions and unsent is None else NOT_SCORED
    key = _key(reply, len(reply.tokens))
    positions, exchange = scorer.rescored(key, reply.prompt, reply.tokens).positions, scorer.reply(f"{key}/0")
    if not positions or not exchange:
        return UNREADABLE if exchange and exchange.ok else NOT_SCORED
    if scorer.dialect.cached_tokens(exchange):
        return Skipped("the server took its scores from the cache that is under test")
    return Scored(reply, dict(enumerate(positions)), (reply.exchange, exchange.id))


def from_the_start(scorer: ArmView, found: Scored) -> Scored:
    """Adds the earlier tokens, if `score` was also called with a start of 0."""
    earlier = scored(scorer, found.generation, start=0)
    return (
        found._replace(positions=found.positions | earlier.positions)
        if isinstance(earlier, Scored)
        else found
    )


def _key(reply: Generation, tokens: int) -> str:
    """Equal replies to one prompt share their scores."""
    return f"score/{ids_sha256(reply.prompt + reply.tokens[:tokens])[:16]}"


def _read_controls(scorer: ArmView, reply: Generation, start: int | None) -> tuple[Scored, int | None]:
    """The scores so far, and where the control that is still to be sent begins."""
    length = len(reply.tokens)
    # A control reads some of the reply as its prompt, or it would only repeat a cold reply's arithmetic.
    at = max(length - JUDGED_TOKENS, length // 4) if start is None else start
    found = Scored(reply, {}, (reply.exchange,))
    differences = 0
    while at < length and differences < _MOST_DIFFERENCES:
        sent, control = scorer.reply(_key(reply, at)), generated(scorer, _key(reply, at))
        if sent is None:
            return found, at
        if control is None or scorer.dialect.cached_tokens(sent):
            break
        found = found._replace(exchanges=(*found.exchanges, control.exchange))
        differences += control.tokens != reply.tokens[at : at + len(control.tokens)]
        at = _take_scores(found.positions, reply, control, at)
    return found, None


def _take_scores(positions: dict[int, Position], reply: Generation, control: Generation, start: int) -> int:
    """Adds a control's logprobs, as far as they hold, and returns the place where they end."""
    at = start
    for offset, (theirs, ours) in enumerate(zip(control.tokens, reply.tokens[start:], strict=False)):
        at, position = start + offset, control.own.get(offset)
        if position:
            positions[at] = replace(position, logprob=dict(position.listed).get(ours))
        if theirs != ours:
            # A drafted token may come without logprobs, but a reply's first token has them.
            return at if position is None and offset else at + 1
    return at + 1
