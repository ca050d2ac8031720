"""Puts a case's ask into a scenario, with what runs before it and beside it."""

from dataclasses import replace

from msgspec import structs

from assay.asks import BASE_MODEL
from assay.records import Ask, Format, Kind, Turn
from assay.scenarios import Scenario, Step
from assay.traffic.generator.asks import Draft
from assay.traffic.generator.dimensions import COUNT, JSON, OPEN, RAW, WINDOW, Case

CASE = "case"  # the id of the step that is judged
MAY_REPEAT = {"may_repeat": True}  # An odd request may make a model loop, which only a control can tell.
_CUT_TOKENS = 3
_AT_ONCE_S = 0.005
_CROWD = 8
_PLAINER_KEEPS = """
turns prompt tools thinking opens_reasoning adapter
stream max_tokens max_completion_tokens temperature seed extra
"""
_ANY_TOKEN = 65  # where none is known; it is an ASCII character in the usual vocabularies
# What these leave behind is settings, so it does no harm that a control has warmed the cache.
LEAVE_SETTINGS = ("steered", "biased", "constrained", "refused", "opening")
_UNDER_WAY: Case = {"task": COUNT, "reply_tokens": "128", "stream": "on"}
_BEGUN_FIRST: dict[str | None, Case] = {
    "under-way": _UNDER_WAY,
    "budgeted": {**_UNDER_WAY, "reasoning": "budget-5"},
}
_UNLIKE: tuple[Case, ...] = (
    {"task": JSON},
    {"task": OPEN, "sampling": "seeded", "logprobs": "1", "stream": "on"},
    {"task": OPEN, "steering": "frequency-most", "stop": "absent-four"},
)


def scenario_of(draft: Draft, judged: Step) -> Scenario:
    steps = []
    if before := draft.case.get("before"):
        steps.append(structs.replace(_before(before, draft), tags=MAY_REPEAT))
    start = steps[0].id if steps else None
    if draft.case.get("limit") == WINDOW:
        judged = structs.replace(judged, cancel_after_tokens=draft.usual_limit * judged.ask.choices)
    if begun := _BEGUN_FIRST.get(draft.case.get("beside")):
        steps.append(structs.replace(_other(draft, 0, begun), after=start, tags=MAY_REPEAT))
        return Scenario(steps=(*steps, structs.replace(judged, after=steps[-1].id, after_tokens=1)))
    others = [
        structs.replace(step, after=step.after or start, tags=MAY_REPEAT)
        for step in _beside(draft.case.get("beside"), draft)
    ]
    middle = len(others) // 2  # A batch may treat its first or its last request apart.
    return Scenario(steps=(*steps, *others[:middle], structs.replace(judged, after=start), *others[middle:]))


def _limited(ask: Ask, tokens: int) -> Ask:
    return ask.but(max_tokens=tokens, max_completion_tokens=None, min_tokens=None)


def _counterpart(kind: str | None, plain: Draft) -> Ask | None:
    """The same text, for which the server must keep other state."""
    if kind == "other-picture":
        return replace(plain, other_picture=True).ask
    if kind == "other-adapter":
        ask, first = plain.ask, plain.abilities.adapters[0]
        return ask.but(adapter=BASE_MODEL if ask.adapter == first else first)
    return None


def _biased(ask: Ask, draft: Draft) -> Ask:
    """It writes one word again and again. Any reply that got its bias or its stop strings would show it."""
    token = next(iter(draft.abilities.word_ids), _ANY_TOKEN)
    return ask.but(logit_bias={token: 100.0}, stop=("r ", "n ", ", ", "KX"))


def _plainer(ask: Ask) -> Ask:
    """The same prompt, limit and seed, and nothing else."""
    return Ask(**{name: getattr(ask, name) for name in _PLAINER_KEEPS.split()})


def _before(kind: str, draft: Draft) -> Step:
    """Each shares the start of its prompt with the case, so that it leaves state which the case may meet."""
    plain = draft.control
    if counterpart := _counterpart(kind, plain):
        return Step("before", _limited(counterpart, _CUT_TOKENS))
    ask, sibling = plain.ask, _limited(replace(plain, other_ending=True).ask, 4 * _CUT_TOKENS)
    if kind == "cancelled":
        return Step("before", ask.but(stream=True), cancel_after_tokens=_CUT_TOKENS)
    if kind == "cancelled-at-once":
        return Step("before", ask.but(stream=True), cancel_after_s=_AT_ONCE_S)
    if kind == "refused":  # No server should take this top_p, and any answer to it will do.
        return Step("before", _biased(sibling, draft).but(top_p=2.0), Kind.CONTROL)
    if kind == "opening":
        first_user = next(place for place, turn in enumerate(ask.turns) if turn.role == "user")
        return Step("before", _limited(ask, 4 * _CUT_TOKENS).but(turns=ask.turns[: first_user + 1], extra={}))
    if kind == "longer" and draft.kind == RAW:
        return Step("before", ask.but(prompt=plain.prompt(more_tokens=20)))
    more = (Turn("assistant", "One moment."), Turn("user", "Take your time."))
    asks = {
        "same": ask,
        "sibling": sibling,
        "cut": _limited(ask, _CUT_TOKENS),
        "longer": sibling.but(
            turns=(*ask.turns, *more[ask.turns[-1].role == "assistant" :]) if ask.turns else ()
        ),
        "steered": sibling.but(temperature=1.0, presence_penalty=2.0, stop=("e ",)),
        "biased": _biased(sibling, draft),
        "plainer": _plainer(ask),
        "constrained": sibling
        if ask.tools or not ask.is_chat
        else sibling.but(format=Format({"enum": [1, 2]})),
    }
    return Step("before", asks[kind])


def _other(draft: Draft, number: int, case: Case) -> Step:
    return Step(f"beside{number}", Draft(case, draft.seed // 2 + number, draft.abilities).ask)


def _beside(kind: str | None, draft: Draft) -> list[Step]:
    if counterpart := _counterpart(kind, draft.control):
        return [Step("beside", counterpart)]
    if kind == "twin":
        return [Step("beside", draft.control.ask)]
    if kind == "cancelled-twin":
        return [Step("beside", draft.control.ask.but(stream=True), cancel_after_tokens=1)]
    if kind == "unlike":
        return [_other(draft, number, case) for number, case in enumerate(_UNLIKE)]
    if kind == "biased":
        step = _other(draft, 0, {"task": OPEN})
        return [structs.replace(step, ask=_biased(step.ask, draft))]
    if kind == "crowd":
        return [_other(draft, number, {"task": OPEN}) for number in range(_CROWD)]
    if kind == "prefill":
        step = _other(draft, 0, {"document_tokens": "1200", "limit": "2"})
        return [structs.replace(step, after=CASE, after_tokens=1) if draft.ask.stream else step]
    return []
