"""Whether earlier turns reach the prompt unchanged. The model's answers play no part.

Where the server shows its prompt, each turn's code is looked for. Where it shows only a count, a longer turn
must make a longer prompt, and another spelling of the same content must not.
"""

import re
from collections.abc import Callable, Iterator
from typing import NamedTuple

from assay.probes.framework import ArmView, Check, Observation
from assay.probes.template import conversations as talk
from assay.probes.template.conversations import ANSWER, CALL, CODES, FIRST, LAST, RESULT, SECOND_RESULT
from assay.probes.template.shown import QUESTION, PromptFetcher, ShownPrompt, expected, shown_prompt
from assay.records import Ask

KEPT = Check(
    "template.history",
    "earlier turns and tool results reach the prompt unchanged",
    "The server or its template mishandles this kind of message. `assay template audit` shows whether the "
    "template does; if not, look at how the server converts content.",
)
_OFFERED, _REPEATED, _GIBBERISH = "history/tools", "history/repeated", "history/gibberish"
_TEMPLATE_KEEPS_RESULTS = "history/template-keeps-results"
_PRINTED_VALUE = re.compile(r"""\b(?:None|null|undefined)\b|\[(?:''|"")?\]|type\\?['"]: ?\\?['"]text""")
_LEAST_LIST_TOKENS = 6  # [{'type': 'text', 'text': ''}] takes more in any tokenizer
_MOST_WORD_TOKENS = 3
_LEAST_PADDING_TOKENS = 6


class _Case(NamedTuple):
    ask: Ask
    turns: tuple[str, ...] = ()  # those that must reach the prompt
    like: str = ""  # a case with the same meaning, or with more text
    what: str = ""  # what sets it apart from that case
    extra_tokens: range = range(0)  # a count that is this much higher shows a printed value


_ANY_EXTRA, _A_LIST = range(1, 10**6), range(_LEAST_LIST_TOKENS, 10**6)
_CASES = {
    "chat": _Case(talk.chat(), (FIRST, ANSWER, LAST)),
    "chat-parts": _Case(talk.chat(in_parts=True), (), "chat", "content sent as a list of parts", _A_LIST),
    "call": _Case(talk.tool_use(beside="x"), (FIRST, CALL, RESULT)),
    "call-empty": _Case(talk.tool_use(result="empty"), (), "call", "an empty string", _ANY_EXTRA),
    "calls": _Case(talk.tool_use(calls=2), (RESULT, SECOND_RESULT)),
    "call-null": _Case(
        talk.tool_use(beside=None), (), "call-blank", "null content", range(1, _MOST_WORD_TOKENS + 1)
    ),
    "call-blank": _Case(talk.tool_use(), (RESULT,), "call", "empty content beside a call", _ANY_EXTRA),
    "call-parts": _Case(talk.tool_use(result="parts"), (), "call-blank", "a result sent as parts", _A_LIST),
}
_PADDED: dict[str, Callable[[str], Ask]] = {
    "chat": talk.chat,
    "call": lambda turn: talk.tool_use(turn, beside="x"),
    "calls": lambda turn: talk.tool_use(turn, calls=2),
    "call-blank": talk.tool_use,
}


async def collect(fetcher: PromptFetcher, question: ShownPrompt) -> None:
    if not question.text:
        await fetcher.fetch(_REPEATED, talk.question())
        await fetcher.fetch(_GIBBERISH, talk.question("Qzx jqvkw, zxqjwvkq."))  # as many letters and words
    offered = await fetcher.fetch(_OFFERED, talk.question().but(tools=(talk.TOOL,)))
    for name, case in _CASES.items():
        tools = (talk.TOOL,) if name.startswith("call") and not offered.failure else ()
        shown = await fetcher.fetch(f"history/{name}", case.ask.but(tools=tools))
        for turn in case.turns if shown.count and not shown.text else ():
            await fetcher.fetch(f"history/{name}/{CODES[turn]}", _PADDED[name](turn).but(tools=tools))
        # Noted at once, so that a run which is cut short never has the loss without its excuse.
        arm = fetcher.arm
        if name == "call" and arm.view.chat_template and _reaches(arm.view, "history/call", RESULT) is False:
            from assay.chat.reference import keeps_tool_results

            arm.note(_TEMPLATE_KEEPS_RESULTS, keeps_tool_results(arm.view.chat_template))


def observe(arm: ArmView, baseline: ArmView | None = None) -> Iterator[Observation]:
    question, repeated, gibberish = (shown_prompt(arm, key) for key in (QUESTION, _REPEATED, _GIBBERISH))
    # Some gateways estimate their counts from the request, and some servers leave cached tokens out.
    exact = bool(question.text) or (gibberish.count or 0) > (question.count or 0) + _MOST_WORD_TOKENS
    counts_every_turn = all(_reaches(arm, "history/chat", turn) for turn in _CASES["chat"].turns)
    if not (question.text or (question.count == repeated.count and (exact or counts_every_turn))):
        reason = "the server shows no prompt, and its token counts are absent or not exact"
        yield Observation("history", question.exchanges, skipped=question.failure or reason)
        return
    for name, case in _CASES.items():
        key = f"history/{name}"
        shown = shown_prompt(arm, key)
        like = shown_prompt(arm, f"history/{case.like}") if case.like else None
        if shown.crashed and like and not like.failure:
            problem = f"{case.what} breaks the request: {shown.failure}"
            yield Observation(key, shown.exchanges, problem, symptom=f"{name}/error")
        elif shown.best is None:
            reason = shown.failure or "the server counts no prompt tokens"
            yield Observation(key, shown.exchanges, skipped=reason)
        else:
            for turn in case.turns:
                yield _turn(arm, baseline, key, turn)
            if exact and like and like.best is not None:
                both = (*shown.exchanges, *like.exchanges)
                yield Observation(key, both, _altered(case, shown, like), symptom=name)


def claim(keys: list[str], as_text: bool) -> str:
    """A count shows that a turn arrives, and not that it arrives unchanged."""
    results = any(key.endswith(CODES[RESULT]) for key in keys)
    what = "earlier turns and tool results" if results else "earlier turns"
    return f"{what} reach the prompt unchanged" if as_text else f"{what} reach the prompt"


def _reaches(arm: ArmView, key: str, turn: str) -> bool | None:
    shown, padded = shown_prompt(arm, key), shown_prompt(arm, f"{key}/{CODES[turn]}")
    if shown.text:
        return CODES[turn] in shown.text
    return padded.count >= shown.count + _LEAST_PADDING_TOKENS if padded.count and shown.count else None


def _turn(arm: ArmView, baseline: ArmView | None, key: str, turn: str) -> Observation:
    name = f"{key}/{CODES[turn]}"
    shown, reaches = shown_prompt(arm, key), _reaches(arm, key, turn)
    exchanges = (*shown.exchanges, *shown_prompt(arm, name).exchanges)
    if reaches is None:
        return Observation(name, exchanges, skipped="a longer message was not served")
    if reaches:
        problem = _misplaced(shown.text or "", turn) if key == "history/chat" else None
        return Observation(name, exchanges, problem, symptom="misplaced")
    if not (baseline and _reaches(baseline, key, turn)) and _has_no_place(arm, key, turn):
        return Observation(name, exchanges, skipped=f"the model's template has no place for {turn}")
    return Observation(name, exchanges, f"{turn} does not reach the prompt", symptom=f"lost/{CODES[turn]}")


def _misplaced(prompt: str, turn: str) -> str | None:
    if prompt.count(CODES[turn]) > 1:
        return f"{turn} is in the prompt more than once"
    following = {FIRST: ANSWER, ANSWER: LAST}.get(turn)
    late = following is not None and 0 <= prompt.find(CODES[following]) < prompt.find(CODES[turn])
    return f"{turn} comes after {following}" if late else None


def _has_no_place(arm: ArmView, key: str, turn: str) -> bool:
    """A template made for chat alone drops calls, and perhaps results, and the server is not to blame."""
    if turn not in (CALL, RESULT, SECOND_RESULT):
        return False
    if wanted := expected(arm, key):
        return CODES[turn] not in wanted.renderings[0].text
    if turn == CALL:  # many templates that take results never print the call
        return True
    if (keeps := arm.note(_TEMPLATE_KEEPS_RESULTS)) is not None:
        return not keeps
    # With no template to ask, one that prints tools or calls is held to print results too.
    offered, plain = shown_prompt(arm, _OFFERED), shown_prompt(arm, QUESTION)
    longer = (offered.count or 0) >= (plain.count or 0) + _LEAST_PADDING_TOKENS
    shows_tools = talk.TOOL.name in offered.text if offered.text else longer
    return not (shows_tools or _reaches(arm, "history/call", CALL))


def _altered(case: _Case, shown: ShownPrompt, like: ShownPrompt) -> str | None:
    if not (shown.text and like.text):
        extra = (shown.count or 0) - (like.count or 0)
        if extra in case.extra_tokens:
            return f"{case.what} adds {extra} prompt tokens, so it is printed as a value"
        lost = case.extra_tokens is not _ANY_EXTRA and extra <= -_MOST_WORD_TOKENS - 1
        return f"with {case.what} the prompt loses {-extra} tokens" if lost else None
    before = _PRINTED_VALUE.findall(like.text)
    after = _PRINTED_VALUE.findall(shown.text)
    if printed := next((value for value in after if after.count(value) > before.count(value)), None):
        return f"{case.what} is printed as {'a list' if 'type' in printed else printed}"
    sent = str(case.ask.turns)
    for turn, code in CODES.items():
        if code in sent and code in like.text and code not in shown.text:
            return f"with {case.what}, {turn} does not reach the prompt"
    return None
