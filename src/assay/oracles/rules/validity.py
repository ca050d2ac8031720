"""Whether a reply is usable at all: it finished, closed its reasoning, answered, and did not collapse."""

from http import HTTPStatus

from assay.oracles import degeneration
from assay.oracles.checks import NOT_APPLICABLE, RIGHT, Blame, Check, Outcome, Undecided, Wrong, rule
from assay.records import Breakdown, Ending, Kind, Reply

MIN_CUT_TOKENS = 64  # A natural reply that was cut before this is too short to be of use.
_CHARACTERS_A_TOKEN = 4
_MORE_ROOM = "lower --reasoning-effort or raise --max-tokens"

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
    "The logits have gone bad, through NaN or overflow in a kernel or a corrupt KV cache, or the loop is "
    "the model's own. --reference with a trusted server tells which; --tolerate permits the latter.",
    Blame.SAMPLED,
    tolerable=True,
    excusable=True,
    speculation_cause="A verifier that accepts every draft does the same.",
)


@rule(FINISHED, judges_broken=True)
def finished(reply: Reply) -> Outcome:
    if reply.failure is None:
        return RIGHT
    unserved = reply.refused or reply.http_status == HTTPStatus.REQUEST_TIMEOUT  # `<probe>.served` reports it
    may_refuse = unserved and reply.request.kind is Kind.TRIAL
    if may_refuse or reply.breakdown in (Breakdown.CANCELLED, Breakdown.HUNG_UP):
        return NOT_APPLICABLE
    return Wrong(reply.failure, symptom=f"{reply.breakdown} {reply.http_status}")


def _out_of_budget(reply: Reply, what: str) -> Outcome:
    budget = reply.ask.token_limit
    if reply.request.own_budget:
        return Undecided(f"{what}: Assay's own budget of {budget} tokens ran out; {_MORE_ROOM}")
    return Wrong(f"{what}: the budget of {budget} tokens ran out; {_MORE_ROOM}", symptom="budget")


@rule(REASONING_CLOSED)
def reasoning_closed(reply: Reply) -> Outcome:
    if reply.request.kind is not Kind.NATURAL or reply.reasoning_closed is None:
        return NOT_APPLICABLE
    if reply.reasoning_closed:
        return RIGHT
    if reply.ending is Ending.LIMIT:
        return _out_of_budget(reply, "unclosed reasoning, so no answer")
    return Wrong(f"unclosed reasoning and an empty answer, with finish reason {reply.finish_reason!r}")


@rule(ANSWERED)
def answered(reply: Reply) -> Outcome:
    if reply.request.kind is not Kind.NATURAL or reply.reasoning_closed is False:
        return NOT_APPLICABLE
    cut = reply.ending is Ending.LIMIT
    if not reply.answer.strip() and not reply.tool_calls:
        if cut and (reply.reasoning.strip() or reply.usage.reasoning_tokens):
            return _out_of_budget(reply, "empty answer")
        return Wrong(f"empty answer, with finish reason {reply.finish_reason!r}", symptom="empty")
    tokens = reply.usage.completion_tokens or len(reply.reasoning + reply.answer) // _CHARACTERS_A_TOKEN
    if cut and reply.tags.get("may_be_short") and tokens >= (reply.ask.token_limit or 0):
        return RIGHT  # The prompt's own limit asked for no more.
    if tokens < MIN_CUT_TOKENS and reply.ending not in (Ending.STOP, Ending.TOOL_CALLS):
        advice = "; if that is the budget, raise --max-tokens" if cut else ""
        problem = f"too short: {tokens} tokens, with finish reason {reply.finish_reason!r}{advice}"
        return Wrong(problem, symptom="short")
    return RIGHT


@rule(COHERENT, judges_broken=True)
def coherent(reply: Reply) -> Outcome:
    return degenerate(reply) if reply.ok or reply.breakdown is Breakdown.HUNG_UP else NOT_APPLICABLE


def degenerate(reply: Reply) -> Outcome:
    """It also judges the part of a reply that has come so far."""
    ask = reply.ask
    if reply.tags.get("may_repeat") or ask.echo:
        return NOT_APPLICABLE
    if ask.runs_past_its_end:
        return _collapsed("output", degeneration.collapse_at_start(reply.reasoning + reply.answer))
    # Small models loop at temperature 0, which says nothing of the server unless the reply was to finish.
    greedy_sample = ask.is_greedy and reply.request.kind is not Kind.NATURAL
    detect = degeneration.collapse if greedy_sample else degeneration.degeneration
    if ask.is_constrained or reply.tags.get("constrained"):
        # A grammar allows endless white space or items, and a cornered model writes them. Thought is free.
        thought = reply.reasoning_field
        return _collapsed("reasoning", detect(thought)) if thought else NOT_APPLICABLE
    if reply.reasoning:
        return _collapsed("reasoning", detect(reply.reasoning)) or _collapsed("answer", detect(reply.answer))
    return _collapsed("answer", detect(reply.answer, reply.token_ids))


def _collapsed(part: str, how: str | None) -> Outcome:
    return Wrong(f"degenerate {part}: {how}") if how else RIGHT


VALIDITY = (finished, reasoning_closed, answered, coherent)


def invalid(reply: Reply) -> str | None:
    """Why this reply is not a usable one, if it is not."""
    outcomes = (judge(reply) for judge in VALIDITY)
    return next((outcome for outcome in outcomes if isinstance(outcome, Wrong | Undecided)), None)
