"""Rescoring as a judge of any reply, for any probe. docs/reference/rescoring.md has an example.

`rescore` sends what is needed, and `outcome` gives the same answer again from the run folder. Rounding can
make a healthy reply look wrong, so a `Wrong` is a suspicion: confirm it with `trial_of` before it gates.
"""

from typing import Any

from assay.canary import words
from assay.client.dialects.scoring import LISTED
from assay.oracles.checks import RIGHT, Outcome, Skipped, Wrong
from assay.oracles.confirmation import Trial
from assay.oracles.departure import SLIP_CHANCE, Generation, Scored, is_implausible, unknown_distribution
from assay.oracles.rescoring import first_clear_miss
from assay.probes.framework import cold_scores
from assay.probes.framework.session import Arm, Session
from assay.probes.framework.view import ArmView, View
from assay.records import Breakdown, Kind, Reply

_NEAR_TIE_NATS = 1.0
_UNLIKELY_NATS = 10.0  # At temperature 1, a healthy sampler seldom draws a token this far under the best.
_FEWEST_TOKENS = 4  # Corrupt state often leaves the best token as it was for a step or two.
_NO_IDS = Skipped("the reply came without token ids")
_NO_PROMPT = Skipped("no server of this run gives the prompt's token ids")


async def rescore(session: Session[Any], arm: Arm, reply: Reply, every_token: bool = False) -> Outcome:
    """Has the reference, the baseline or else `arm` itself score the reply's first choice, cold.

    Call it for one reply at a time, once the load has ended. `every_token` is for a reply that is already
    suspect: one clearly wrong token then counts, since any model goes on with a loop that has begun.
    """
    await cold_scores.prepare(session)
    view, live = session.view, cold_scores.live_arms(session)
    chosen = scorer_of(view, arm.view)
    if isinstance(chosen, ArmView) and chosen.name in live and not why_unscorable(view, arm.view, reply):
        scorer = live[chosen.name]
        async with session.uninterrupted():
            await ask_for_prompt(arm, scorer, reply)
            if tokens := generation(arm.view, chosen, reply):
                await cold_scores.score(scorer, tokens, 0 if every_token else None, LISTED)
                if isinstance(outcome(view, arm.view, reply, every_token), Wrong):
                    await cold_scores.score(scorer, tokens, 0, LISTED)  # to name the first wrong token
    return outcome(view, arm.view, reply, every_token)


def outcome(view: View[Any], arm: ArmView, reply: Reply, every_token: bool = False) -> Outcome:
    """What `rescore` came to. A `Wrong` names the first wrong token, and a `Skipped` gives its reason."""
    scorer = scorer_of(view, arm)
    if isinstance(scorer, Skipped):
        return scorer
    if reason := why_unscorable(view, arm, reply):
        return reason
    tokens = generation(arm, scorer, reply)
    if tokens is None:
        return _NO_PROMPT
    scored = cold_scores.scored(scorer, tokens, 0 if every_token else None)
    if not isinstance(scored, Scored):
        return scored
    if reply.ask.runs_past_its_end:
        scored = scored.without(words.END_ID)
    if not scored.positions:
        return cold_scores.NOT_SCORED
    positions, temperature = list(scored.positions.values()), reply.ask.temperature or 0.0
    allowed = _NEAR_TIE_NATS + _UNLIKELY_NATS * temperature
    led_astray = every_token and first_clear_miss(positions, allowed) is not None
    if led_astray or is_implausible(positions, temperature):
        first = cold_scores.from_the_start(scorer, scored).first_wrong(allowed)
        return Wrong(f"the reply leaves the reference: {first}", "rescored")
    if every_token and len(positions) < len(tokens.tokens):
        return Skipped("only a part of the reply was scored")
    if not every_token and len(positions) < _FEWEST_TOKENS:
        return Skipped("the reply is too short to show anything")
    return RIGHT


def trial_of(rescored: Outcome) -> Trial | None:
    """One try of a suspect, for `confirm`. None if it shows nothing."""
    if isinstance(rescored, Skipped):
        return None
    return Trial(isinstance(rescored, Wrong), slip_chance=SLIP_CHANCE)


def is_models_own(view: View[Any], arm: ArmView, reply: Reply) -> bool:
    """Whether another server agrees with every token. A broken one may well agree with itself."""
    return scorer_of(view, arm) is not arm and outcome(view, arm, reply, every_token=True) is RIGHT


def scorer_of(view: View[Any], arm: ArmView) -> ArmView | Skipped:
    """The server whose scores judge `arm`. It is known once `rescore` has been called."""
    reference = cold_scores.trusted_reference(view, arm)
    if isinstance(reference, ArmView):
        return reference
    return cold_scores.cannot_score(arm) or arm


def why_unscorable(view: View[Any], arm: ArmView, reply: Reply) -> Skipped | None:
    """It sends nothing, so a probe can use it to choose its sample."""
    if not reply.ok and reply.breakdown not in (Breakdown.HUNG_UP, Breakdown.CANCELLED):
        return Skipped("the request failed")
    if not reply_tokens(arm, reply):
        return _NO_IDS
    if arm.settings.profile == "model" or arm.dialect.default_penalty_advice:
        return Skipped("the server chose how to sample")
    if reply.ask.runs_past_its_end and not arm.server.canary:
        return Skipped("the server may have banned the token that ends a reply")
    if reason := unknown_distribution(reply):
        return reason
    scorer = scorer_of(view, arm)
    if isinstance(scorer, ArmView) and not reply.ask.is_greedy and not cold_scores.scores_prompts(scorer):
        return Skipped("a sampled reply needs a server that scores a prompt; add --reference")
    return None


async def ask_for_prompt(arm: Arm, scorer: Arm, reply: Reply) -> None:
    """Finds the prompt's token ids, for `generation`: from the server itself if it can, else the scorer."""
    ask, key = reply.ask, _prompt_key(arm.view, reply)
    if _prompt_tokens(arm.view, scorer.view, reply):
        return
    text = await arm.render(f"{key}/rendered", ask) if ask.is_chat else ask.text
    if text and cold_scores.sample_tokens(arm.view):
        await arm.send(f"{key}/tokens", arm.dialect.scoring.tokenize(arm, text))
    if not _prompt_tokens(arm.view, scorer.view, reply):
        one_token = ask.but(max_tokens=1, max_completion_tokens=None, choices=1, stream=False, extra={})
        await scorer.ask(key, one_token, Kind.CONTROL)


def generation(arm: ArmView, scorer: ArmView, reply: Reply) -> Generation | None:
    prompt, tokens = _prompt_tokens(arm, scorer, reply), reply_tokens(arm, reply)
    return Generation(prompt, tokens, {}, reply.id) if prompt and tokens else None


def _prompt_key(arm: ArmView, reply: Reply) -> str:
    """Two probes may use one key, and an exchange's id changes when its run is copied."""
    return f"prompt/{arm.name}/{reply.key}/{reply.started_at}"


def _prompt_tokens(arm: ArmView, scorer: ArmView, reply: Reply) -> list[int] | None:
    """Ids from anywhere but the reply count only if they are as many as the server says that it read."""
    key, given = _prompt_key(arm, reply), reply.ask.prompt
    if reply.prompt_token_ids:
        return reply.prompt_token_ids
    tokenized, asked = arm.reply(f"{key}/tokens"), scorer.reply(key)
    found = (
        given if isinstance(given, list) else None,
        arm.dialect.scoring.tokenized(tokenized) if tokenized else None,
        asked.prompt_token_ids if asked else None,
    )
    return next((ids for ids in found if ids and reply.usage.prompt_tokens in (None, len(ids))), None)


def reply_tokens(arm: ArmView, reply: Reply) -> list[int] | None:
    return reply.token_ids or (words.ids_of(reply.text) if arm.server.canary else None)
