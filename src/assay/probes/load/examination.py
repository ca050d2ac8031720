"""Holds one reply to a control that was sent alone, and rescores it where the two differ."""

from collections.abc import Iterator
from enum import Enum, auto
from typing import NamedTuple

from assay.canary import words
from assay.client.dialects.scoring import LISTED
from assay.oracles.departure import JUDGED_TOKENS, Generation, Scored
from assay.oracles.near_ties import difference, divergence
from assay.oracles.rescoring import gap_to_best
from assay.probes.framework import Arm, ArmView, cold_scores
from assay.probes.framework.rescoring import ask_for_prompt, generation, reply_tokens
from assay.probes.load.arrival import CODES, digest_of, has_its_answer
from assay.records import Kind, Reply
from assay.traffic.load import TASK

CLEAR_NATS = 1.5  # A token that lies less far under the best may come of rounding.
# So far from the reference, one reply is proof. Rounding that sends a token to another expert stays under it.
_PROOF_NATS, _CANARY_PROOF_NATS = 6.0, 10.0
_NOISE_FACTOR = 4


class Found(Enum):
    EXPLAINED = auto()  # it equals its control, or leaves it only at near ties
    DEPARTS = auto()  # clearly, by `nats`
    ALTERED = auto()  # the server refused it, or gave another text for the same tokens
    LOST = auto()  # its control has the known answer and it has not, with no scores to say why
    UNKNOWN = auto()


class Examined(NamedTuple):
    found: Found
    exchanges: tuple[str, ...] = ()
    problem: str = ""
    nats: float = 0.0
    control_misses: bool = False  # so the model cannot always give a known answer
    task: str = ""


def proof_nats(arm: ArmView, noise_nats: float = 0.0) -> float:
    return max(_CANARY_PROOF_NATS if arm.server.canary else _PROOF_NATS, _NOISE_FACTOR * noise_nats)


async def send_alone(arm: Arm, key: str, like: Reply, salt: str) -> Reply:
    """With logprobs if the server gives them for this ask. The `salt` makes it bypass the cache."""
    ask, tags = like.ask, like.tags | {"may_repeat": True}
    ask = arm.alone(ask, salt).but(stream=ask.stream)
    ranked = await arm.ask(f"{key}/ranked", ask.but(logprobs=LISTED), Kind.CONTROL, tags)
    return ranked if ranked.ok else await arm.ask(f"{key}/plain", ask, Kind.CONTROL, tags)


def sent_alone(arm: ArmView, key: str) -> Reply | None:
    replies = (arm.reply(f"{key}/{how}") for how in ("ranked", "plain"))
    return next((reply for reply in replies if reply and reply.ok), None)


def control_key(reply: Reply) -> str:
    return f"alone/{digest_of(reply.ask)}"


async def rescore(arm: Arm, reference: Arm, reply: Reply, control: Reply) -> None:
    """`arm` gave the reply. The control is scored too, which shows a grammar, a penalty or noise."""
    if (
        not difference(reply, control)
        or not reply_tokens(arm.view, reply)
        or cold_scores.cannot_score(reference.view)
    ):
        return
    await ask_for_prompt(arm, reference, _with_the_prompt(reply, control))
    for tokens, start in _generations(arm.view, reference.view, reply, control):
        await cold_scores.score(reference, tokens, start)
        scored = _scored(arm.view, reference.view, tokens, start)
        if not scored or not _nats(scored):
            return


def examine(arm: ArmView, reference: ArmView, reply: Reply, control: Reply | None) -> Examined:
    if control is None:
        return Examined(Found.UNKNOWN)
    misses = bool(control.tags.get(CODES)) and not has_its_answer(control)
    seen = Examined(
        Found.EXPLAINED, (reply.id, control.id), control_misses=misses, task=reply.tags.get(TASK, "")
    )
    if reply.refused:
        refusal = f"a request that is served alone was refused ({reply.failure})"
        return seen._replace(found=Found.ALTERED, problem=refusal)
    if not (problem := difference(reply, control)):
        return seen
    if reply.token_ids and reply.token_ids == control.token_ids:
        return seen._replace(found=Found.ALTERED, problem=f"{problem}, though its tokens are the same")
    leads = (_by_scores(arm, reference, reply, control), _by_logprobs(reply, control))
    if reply.ask.is_greedy and any(leads):
        nats, where = max(filter(None, leads), key=lambda lead: round(lead[0], 1))
        return seen._replace(found=Found.DEPARTS, problem=f"{problem}: {where}", nats=nats) if nats else seen
    if has_its_answer(reply):
        return seen
    return seen._replace(found=Found.LOST if has_its_answer(control) else Found.UNKNOWN, problem=problem)


def _by_scores(arm: ArmView, reference: ArmView, reply: Reply, control: Reply) -> tuple[float, str] | None:
    scores = [_scored(arm, reference, *one) for one in _generations(arm, reference, reply, control)]
    own, of_control = [*scores, None, None][:2]
    if own is None:
        return None
    if not _nats(own):
        return 0.0, ""
    if of_control is None or _NOISE_FACTOR * _nats(of_control) > _nats(own):
        return None
    return _nats(own), own.first_wrong(CLEAR_NATS)


def _by_logprobs(reply: Reply, control: Reply) -> tuple[float, str] | None:
    """They show only the first difference, and only if nothing but the logits chose the control's tokens."""
    for entry in control.logprobs or ():
        best = max((logprob for _, logprob in entry.top), default=None)
        if best is not None and entry.logprob is not None and best - entry.logprob > CLEAR_NATS:
            return None
    diverged = divergence(control, reply)
    if diverged is None or diverged.odds is None:
        return None
    where = f"where they part, its token is at least {diverged.odds:.1f} nats under the control's"
    return diverged.odds if diverged.odds > CLEAR_NATS else 0.0, where


def _nats(scored: Scored) -> float:
    """The sum of the clear gaps in the worst stretch, so that noise does not add up over a long reply."""
    gaps = {at: gap for at, one in scored.positions.items() if (gap := gap_to_best(one)) > CLEAR_NATS}
    return max((sum(gaps.get(at + on, 0) for on in range(JUDGED_TOKENS)) for at in gaps), default=0.0)


def _scored(arm: ArmView, reference: ArmView, tokens: Generation, start: int) -> Scored | None:
    scored = cold_scores.scored(reference, tokens, start)
    if not isinstance(scored, Scored):
        return None
    return scored.without(words.END_ID) if arm.server.canary else scored


def _generations(
    arm: ArmView, reference: ArmView, reply: Reply, control: Reply
) -> Iterator[tuple[Generation, int]]:
    """The reply's and then the control's, each with the place at which the two part."""
    if reply.ask.needs_more_than_tokens:
        return
    known = generation(arm, reference, _with_the_prompt(reply, control))
    own, other = reply_tokens(arm, reply), reply_tokens(arm, control)
    if known and own and other and reply.usage.prompt_tokens in (None, len(known.prompt)):
        shared = next((at for at, pair in enumerate(zip(own, other, strict=False)) if pair[0] != pair[1]), 0)
        yield Generation(known.prompt, own, {}, reply.id), shared
        yield Generation(known.prompt, other, {}, control.id), shared


def _with_the_prompt(reply: Reply, control: Reply) -> Reply:
    """The two share a prompt, so one that came with its token ids saves asking for them."""
    return control if control.prompt_token_ids and not reply.prompt_token_ids else reply
