"""Holds each reply through another API to the rules, and to its control."""

from collections.abc import Callable, Iterator
from functools import partial

from msgspec.structs import replace

from assay.oracles.checks import NOT_APPLICABLE, RIGHT, Outcome, Skipped, Undecided, Wrong, observed
from assay.oracles.rulebook import all_rules
from assay.probes.framework import ArmView, Blame, Check, NoOptions, Observation, View, controlled, tally
from assay.probes.framework.control import decision, outcome_of, was_retried
from assay.probes.routes import pairs
from assay.probes.routes.cases import BARE
from assay.probes.routes.pairs import OWN, Pair, key_of
from assay.records import Ending, Finding, Kind, Reply

_IF_UNUSED = "If no client of yours uses that API, add --skip routes."
RULES = Check(
    "routes.rules",
    "replies through every API keep the rules",
    f"The server's layer for that API breaks its wire format, or drops a field of the request. {_IF_UNUSED}",
)
PROMPT = Check(
    "routes.prompt",
    "turns and tools reach the prompt through every API",
    f"The server loses this part when it translates the request. {_IF_UNUSED}",
)
ENDING = Check(
    "routes.ending",
    "every API says whether the limit cut a reply",
    f"That API's layer does not pass the ending on, so an agent acts on half an answer. {_IF_UNUSED}",
)
USAGE = Check(
    "routes.usage",
    "every API counts the same tokens",
    "That API's layer miscounts. Messages must leave cached tokens out of input_tokens, and Responses must "
    f"include them. {_IF_UNUSED}",
)
TEXT = Check(
    "routes.text",
    "greedy text is the same through every API",
    f"That API drops the temperature, has other sampling defaults, or alters the text. {_IF_UNUSED}",
    Blame.SAMPLED,
)
CALLS = Check(
    "routes.calls",
    "a dictated call arrives through every API",
    f"That API's layer loses or alters tool calls. {_IF_UNUSED}",
    Blame.SAMPLED,
)
_TELLING_TOKENS = 30  # A field that adds fewer to the control's prompt is left out by the template.
_MARKUP_TOKENS, _MARKUP_SHARE = 8, 0.15  # by which APIs may rightly differ in how they frame one prompt
_PROMPT_ALONE = (BARE, "cut", "cut-streamed", "stop")  # They hold no field that `routes.prompt` judges.
Judge = Callable[[ArmView, Pair], Outcome]


def judge(view: View[NoOptions]) -> Iterator[Finding]:
    arm = view.candidate
    offered = [api.title() for api in pairs.other_apis(arm) if not pairs.not_offered(arm, api)]
    if not offered:
        yield tally(view, RULES, _why_none_is_offered)
        return
    judges = {RULES: _rules, PROMPT: _prompt, ENDING: _ending, USAGE: _usage, TEXT: _text, CALLS: _calls}
    for check, of_pair in judges.items():
        judged = dict.fromkeys(pair.api.title() for pair in pairs.pairs(arm) if of_pair(arm, pair) is RIGHT)
        claim = f"{check.expected} ({' and '.join(judged)} against {arm.server.api.title()})"
        yield tally(view, check, partial(_observe, of_pair), claim)


def _why_none_is_offered(arm: ArmView) -> Iterator[Observation]:
    reasons = "; ".join(f"{api.title()}: {pairs.not_offered(arm, api)}" for api in pairs.other_apis(arm))
    yield Observation("", (), skipped=f"no other API could be asked ({reasons})")


def _observe(of_pair: Judge, arm: ArmView) -> Iterator[Observation]:
    for pair in pairs.pairs(arm):
        outcome = of_pair(arm, pair)
        if isinstance(outcome, Wrong):
            outcome = Wrong(f"through {pair.api.title()}, {outcome}", f"{pair.api} {outcome.symptom}")
        if outcome is not NOT_APPLICABLE:
            yield observed(pair.reply, outcome, pair.control)


def _breaches(reply: Reply) -> dict[str, Wrong]:
    """By rule and symptom. Only the rules that hold for any model and any server count."""
    judged = replace(reply, request=replace(reply.request, kind=Kind.TRIAL))
    outcomes = ((rule.check.id, rule(judged)) for rule in all_rules() if rule.check.blame is Blame.PROTOCOL)
    return {f"{check} {found.symptom}": found for check, found in outcomes if isinstance(found, Wrong)}


def _rules(arm: ArmView, pair: Pair) -> Outcome:
    if pair.reply.refused:
        return Skipped(pair.reply.failure)
    breaches = _breaches(pair.reply)
    shared = _breaches(pair.control) if breaches else {}
    for symptom, breach in breaches.items():
        if symptom not in shared:
            return Wrong(f"{breach} ({symptom.split()[0]})", symptom)
    return Skipped("its control breaks the same rule") if breaches else RIGHT


def _growth(arm: ArmView, pair: Pair, through: str) -> int | None:
    """The tokens that the case's field adds to the prompt."""
    replies = (arm.reply(key_of(through, name, pair.turn)) for name in (pair.case.name, pair.case.without))
    longer, shorter = (reply.usage.prompt_tokens if reply and reply.ok else None for reply in replies)
    return None if longer is None or shorter is None else longer - shorter


def _prompt(arm: ArmView, pair: Pair) -> Outcome:
    if pair.case.field is None:
        return NOT_APPLICABLE
    added, wanted = _growth(arm, pair, pair.api), _growth(arm, pair, OWN)
    if added is None or wanted is None:
        return Skipped(pair.reply.failure or pair.control.failure or "the prompt was not counted")
    if wanted < _TELLING_TOKENS:
        return Skipped(f"the template leaves out {pair.case.field}")
    if 2 * added < wanted:
        return Wrong(f"{pair.case.field} adds {added} tokens to the prompt, not {wanted}", pair.case.name)
    return RIGHT


def _ending(arm: ArmView, pair: Pair) -> Outcome:
    """The count of tokens shows which of the two is wrong, and that may be the run's own API."""
    reply, control = pair.reply, pair.control
    if not pair.served or pairs.said(reply) != pairs.said(control):
        return NOT_APPLICABLE
    limit, tokens = reply.ask.token_limit, reply.usage.completion_tokens
    cut = f"a reply that was cut at its limit of {limit} tokens"
    if control.ending is Ending.LIMIT and tokens in (None, limit):
        problem = f"{cut} is called {reply.finish_reason!r}"
        return RIGHT if reply.ending is Ending.LIMIT else Wrong(problem, "cut")
    if control.ending is Ending.LIMIT or reply.ending is not Ending.LIMIT:
        return NOT_APPLICABLE
    if (tokens or 0) < (limit or 0):
        return Wrong(f"a reply that ended by itself is called {reply.finish_reason!r}", "whole")
    if control.usage.completion_tokens == limit:
        own = arm.server.api.title()
        return Wrong(f"{cut} is said to be cut, but {own} calls it {control.finish_reason!r}", "own")
    return NOT_APPLICABLE


def _usage(arm: ArmView, pair: Pair) -> Outcome:
    got, wanted = pair.reply.usage, pair.control.usage
    if not pair.served or pair.control.ask.tools or pair.control.ask.format:
        return NOT_APPLICABLE
    if got.prompt_tokens is None or wanted.prompt_tokens is None:
        return Skipped("the prompt was not counted")
    if pair.case.field and (_growth(arm, pair, OWN) or 0) < _TELLING_TOKENS:
        return Skipped(f"the run's own API leaves out {pair.case.field}")
    excess = got.prompt_tokens - wanted.prompt_tokens
    allowed = max(_MARKUP_TOKENS, _MARKUP_SHARE * wanted.prompt_tokens)
    if (abs(excess) if pair.case.name in _PROMPT_ALONE else excess) > allowed:
        return Wrong(f"the prompt counts as {got.prompt_tokens} tokens, not {wanted.prompt_tokens}", "prompt")
    thought = any(one.reasoning or one.usage.reasoning_tokens for one in (pair.reply, pair.control))
    same_text = not thought and pairs.said(pair.reply) == pairs.said(pair.control)
    made, expected = got.completion_tokens, wanted.completion_tokens
    if same_text and made is not None and expected is not None and abs(made - expected) > 1:  # 1: the EOS
        return Wrong(f"the same answer counts as {made} tokens, not {expected}", "completion")
    return RIGHT


def _text(arm: ArmView, pair: Pair) -> Outcome:
    if not pairs.text_is_comparable(pair) or not (pairs.said(pair.control) or pairs.said(pair.reply)):
        return NOT_APPLICABLE
    problem = pairs.other_text(pair.reply, pair.control)
    if problem is None:
        return RIGHT
    if not was_retried(arm, pair.reply.key):
        return Skipped("it differs, and was not tried again")
    trials = pairs.text_trials(arm, pair)
    outcome = outcome_of(decision(arm, pair.reply.key, trials), problem, trials)
    return (
        Skipped("a difference that fresh tries did not confirm") if isinstance(outcome, Skipped) else outcome
    )


def _calls(arm: ArmView, pair: Pair) -> Outcome:
    if not pair.case.calls:
        return NOT_APPLICABLE
    if not pair.served or pairs.other_call(pair.control):
        return Skipped(pair.reply.failure or pair.control.failure or "beyond the model: its control fails")
    if pairs.other_call(pair.reply) and not was_retried(arm, pair.reply.key):
        return Skipped("it differs, and was not tried again")
    seen = controlled(arm, pair.reply.key, pairs.other_call)
    if seen.undecided:
        return Undecided(seen.undecided)
    return Wrong(seen.problem) if seen.problem else Skipped(seen.skipped) if seen.skipped else RIGHT
