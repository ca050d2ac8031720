"""The checks that hold for every generation of every probe. Each is one function of one reply."""

from collections.abc import Callable

from assay.probes.framework import degeneration
from assay.probes.framework.tally import Blame, Check
from assay.records import Kind, Reply

MIN_CUT_TOKENS = 64
NOT_APPLICABLE = "not applicable"
"""Returned by a rule for a reply that it says nothing about."""


class Undecided(str):
    """Returned by a rule for a reply that is neither right nor wrong."""


Rule = Callable[[Reply], str | None]


def _finished(reply: Reply) -> str | None:
    return NOT_APPLICABLE if reply.refused and reply.request.kind is Kind.TRIAL else reply.failure


def _out_of_budget(reply: Reply, what: str, advice: str) -> str:
    budget = reply.request.token_limit
    if reply.request.own_budget:
        return Undecided(f"{what}: Assay's own budget of {budget} tokens ran out; {advice}")
    return f"{what}: the budget of {budget} tokens ran out; {advice}"


def _reasoning_closed(reply: Reply) -> str | None:
    if not reply.ok or reply.request.kind is not Kind.NATURAL or reply.reasoning_closed is None:
        return NOT_APPLICABLE
    if reply.reasoning_closed:
        return None
    if reply.finish_reason == "length":
        advice = "lower --reasoning-effort or raise --max-tokens"
        return _out_of_budget(reply, "unclosed reasoning, so no answer", advice)
    return f"unclosed reasoning and an empty answer, with finish reason {reply.finish_reason!r}"


def _answered(reply: Reply) -> str | None:
    if not reply.ok or reply.request.kind is not Kind.NATURAL or reply.reasoning_closed is False:
        return NOT_APPLICABLE
    cut = reply.finish_reason == "length"
    if not reply.answer.strip() and not reply.tool_calls:
        if cut and (reply.reasoning.strip() or reply.usage.reasoning_tokens):
            return _out_of_budget(reply, "empty answer", "lower --reasoning-effort or raise --max-tokens")
        return f"empty answer, with finish reason {reply.finish_reason!r}"
    tokens = reply.usage.completion_tokens or len(reply.reasoning + reply.answer) // 4
    if cut and reply.tags.get("may_be_short") and tokens >= (reply.request.token_limit or 0):
        return None  # The prompt's own limit asked for no more.
    if tokens < MIN_CUT_TOKENS and reply.finish_reason not in ("stop", "tool_calls", "function_call"):
        what = f"too short: {tokens} tokens, with finish reason {reply.finish_reason!r}"
        return what + ("; if that is the budget, raise --max-tokens" if cut else "")
    return None


def _coherent(reply: Reply) -> str | None:
    body = reply.request.body or {}
    if not reply.ok or reply.tags.get("may_repeat") or body.get("echo"):
        return NOT_APPLICABLE
    if body.get("ignore_eos") or body.get("min_tokens"):
        found = degeneration.collapse_at_start(reply.reasoning + reply.answer)
        return found and f"degenerate output: {found}"
    # Small models loop at temperature 0, which says nothing of the server unless the reply was to finish.
    greedy_sample = body.get("temperature") == 0 and reply.request.kind is not Kind.NATURAL
    detect = degeneration.collapse if greedy_sample else degeneration.degeneration
    if reply.tags.get("constrained"):
        # A grammar allows endless white space or items, and a cornered model writes them. Thought is free.
        if not reply.reasoning_field:
            return NOT_APPLICABLE
        return (found := detect(reply.reasoning_field)) and f"degenerate reasoning: {found}"
    if reply.reasoning and (found := detect(reply.reasoning)):
        return f"degenerate reasoning: {found}"
    found = detect(reply.answer, None if reply.reasoning else reply.token_ids)
    return found and f"degenerate answer: {found}"


FINISHED = Check(
    "completion.finished",
    "every request ends with a finish reason and no error",
    "The server failed, dropped the stream or was cut off. Read its log at the time of the exchange.",
    tolerable=True,
)
REASONING_CLOSED = Check(
    "completion.reasoning_closed",
    "reasoning closes before the reply ends",
    "If the budget ran out inside reasoning, lower --reasoning-effort or raise --max-tokens. If the reply "
    "stopped by itself, the reasoning parser and the chat template disagree on who closes the block.",
    Blame.SAMPLED,
    tolerable=True,
)
ANSWERED = Check(
    "completion.answer",
    "a reply has a visible answer, and a short one stopped by itself",
    "The budget is too small, a stop token fires too early, or a parser swallows the answer. "
    "Check --max-tokens, the chat template and the reasoning parser.",
    Blame.SAMPLED,
    tolerable=True,
)
COHERENT = Check(
    "completion.degenerate",
    "no reply collapses into repetition",
    "Logits have gone bad (NaN or overflow in a kernel, a corrupt KV cache, a verifier that accepts all), "
    "or the model loops at this temperature. Compare with a baseline, and restart the server. If the "
    "baseline loops too, allow for it with --tolerate.",
    Blame.SAMPLED,
    tolerable=True,
)
VALIDITY: dict[Check, Rule] = {
    FINISHED: _finished,
    REASONING_CLOSED: _reasoning_closed,
    ANSWERED: _answered,
    COHERENT: _coherent,
}


def invalid(reply: Reply) -> str | None:
    """Why this reply is not a usable one, if it is not."""
    verdicts = (rule(reply) for rule in VALIDITY.values())
    return next((verdict for verdict in verdicts if verdict and verdict is not NOT_APPLICABLE), None)
