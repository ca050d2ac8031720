"""What a step's `holds` can ask of a reply's tokens, and of a reply beside another."""

import re

from assay.chat.written_calls import MARKUP, holds_json_calls
from assay.oracles.checks import NOT_APPLICABLE, RIGHT, Outcome, Skipped, Wrong
from assay.oracles.equivalence import same_text, same_tokens, whole_text
from assay.oracles.logprobs import plain_text, raw_text
from assay.oracles.near_ties import difference, diverges_clearly, probability, token_bytes
from assay.oracles.rules.tokens import adds_no_text
from assay.records import Ending, Reply, ToolChoice, excerpt

NEAR_TIE = Skipped("it differs at a near tie, or with no logprobs to rule one out")
_TEXTLESS_TOKENS = 2  # Servers differ on whether tokens with no text count.
_CLEARLY_LIKELIER_NATS = (
    0.25  # The scores that are shown may be rounded otherwise than those that were ranked.
)
_SPARE_MASS = 0.02  # for the same reason
_TELLING_TOKENS = 12  # Shorter samples are often equal by chance.
_STUCK = re.compile(r"(.{1,12}?)\1{7,}", re.DOTALL)


def true_ending(reply: Reply) -> Outcome:
    limit, tokens = reply.ask.token_limit, reply.usage.completion_tokens
    if not limit or not tokens or reply.choices > 1 or reply.ask.stop:
        return NOT_APPLICABLE
    if reply.ending is Ending.LIMIT and tokens < limit - _TEXTLESS_TOKENS:
        return Wrong(f"it is called cut at {tokens} tokens, under a limit of {limit}", "early")
    if reply.ending in (Ending.STOP, Ending.TOOL_CALLS) and tokens == limit:
        return Wrong(
            f"it reached its limit of {limit} tokens, and is called {reply.finish_reason!r}", "hidden"
        )
    return RIGHT


def within_filters(reply: Reply) -> Outcome:
    """By the reply's own logprobs, no token was one that top-k, top-p or greedy decoding removes."""
    ask = reply.ask
    penalised = ask.frequency_penalty or ask.presence_penalty or ask.repetition_penalty not in (None, 1)
    forced = ask.is_constrained or ask.tools or ask.runs_past_its_end or ask.thinking_budget is not None
    if ask.temperature is None or penalised or forced or ask.logit_bias or ask.echo:
        return NOT_APPLICABLE
    if not reply.logprobs:
        return Skipped("it has no logprobs")
    most = 1 if ask.is_greedy else ask.top_k
    # Heat flattens the distribution, so that top-p may rightly reach further than the logprobs suggest.
    top_p = ask.top_p if ask.temperature <= 1 else None
    for entry in reply.logprobs:
        own = entry.logprob or 0
        likelier = [value for _, value in entry.top if value > own + _CLEARLY_LIKELIER_NATS]
        mass = sum(map(probability, likelier))
        if most and len(likelier) >= most:
            rule = "a temperature of 0" if ask.is_greedy else f"top_k {most}"
            return Wrong(f"{entry.token!r} came under {rule}, though {len(likelier)} were likelier", "rank")
        if top_p and mass > top_p + _SPARE_MASS:
            return Wrong(f"{entry.token!r} came under top_p {top_p}, past a mass of {mass:.2f}", "mass")
    return RIGHT


def spelt_text(reply: Reply) -> Outcome:
    """The text holds all that its logprobs spell."""
    may_have_stopped = reply.ask.stop and reply.ending is not Ending.LIMIT
    if not reply.logprobs or not plain_text(reply) or may_have_stopped or reply.ask.adds_to_answer:
        return NOT_APPLICABLE
    pieces = [token_bytes(entry) for entry in reply.logprobs]
    if reply.ending is not Ending.LIMIT:
        pieces.pop()  # It may be the end-of-text token.
    if any(not piece.isascii() or piece.startswith((b"<", b"[")) for piece in pieces):
        return Skipped("a special token, or part of a character, may rightly have no text")
    spelt = b"".join(pieces)
    if not plain_text(reply).startswith(b"".join(spelt.split())):
        problem = f"the logprobs spell {_tail(spelt.decode())}, and the text is {_tail(reply.content)}"
        return Wrong(problem)
    return RIGHT


def spelt_calls(reply: Reply) -> Outcome:
    """The parser neither drops a call that the logprobs spell, nor garbles it into text."""
    spelt, ask = raw_text(reply), reply.ask
    if spelt is None or not ask.tools or ask.tool_choice is ToolChoice.NONE:
        return NOT_APPLICABLE
    # A call in a thought need not be made, and `tools.parsed` sees one that is left as text.
    has_vanished = not (reply.tool_calls or reply.reasoning or MARKUP.search(reply.answer))
    if has_vanished and not reply.may_be_cut and holds_json_calls(spelt, [tool.name for tool in ask.tools]):
        return Wrong(f"the tokens spell a call, and the reply has none: {excerpt(spelt)}", "lost")
    return adds_no_text(reply)


def _tail(text: str) -> str:
    return repr(text[-40:])


def not_stuck(reply: Reply) -> Outcome:
    if _STUCK.fullmatch(reply.text) or _STUCK.fullmatch(f" {reply.text}"):
        return Wrong(f"the reply is one piece over and over: {excerpt(reply.text, 40)}")
    return RIGHT


def varied(reply: Reply, other: Reply | None) -> Outcome:
    """Its choices differ, or with another reply that has no seed either, the two do."""
    samples = [reply, other] if other else list(reply.each_choice)
    if len(samples) < 2 or not reply.ask.temperature or (other and other.ask.seed is not None):
        return NOT_APPLICABLE
    if (reply.usage.completion_tokens or 0) // reply.choices < _TELLING_TOKENS:
        return Skipped("it is too short to tell")
    if len({sample.text for sample in samples}) == 1:
        return Wrong(f"{len(samples)} samples are all {excerpt(reply.text.strip(), 40)}")
    return RIGHT


def same_prompt(reply: Reply, other: Reply | None) -> Outcome:
    own, wanted = reply.usage.prompt_tokens, other and other.usage.prompt_tokens
    if not own or not wanted:
        return Skipped("the prompts were not counted")
    if own not in (wanted, wanted * reply.choices):
        return Wrong(f"the prompt has {own} tokens, and {wanted} in the request that means the same")
    return RIGHT


def same_reply(reply: Reply, other: Reply | None) -> Outcome:
    """Unlike a `control`, it also blames the step's own fields, so the two asks must mean the same."""
    if other is None or not other.ask.is_greedy:
        return NOT_APPLICABLE
    for choice in reply.each_choice:
        differs = difference(choice, other)
        if differs and (diverges_clearly(other, choice, dictated=False) or text_is_damaged(choice, other)):
            return differs
        if differs:
            return NEAR_TIE
        if same_tokens(choice, other) and (misfiled := same_text(choice, other)):
            return misfiled
    return RIGHT


def text_is_damaged(reply: Reply, control: Reply) -> bool:
    """The model wrote the same in both, or as much, with one text the start of the other."""
    short, long = sorted((whole_text(reply), whole_text(control)), key=len)
    tokens = reply.usage.completion_tokens
    lost_tail = bool(tokens) and tokens == control.usage.completion_tokens and long.startswith(short)
    return lost_tail or same_tokens(reply, control)
