"""Oracles that know the answer. A control has the very same prompt, so the model's skill cancels out."""

import json
import re
from dataclasses import replace
from itertools import pairwise

from assay.chat.json_text import canonical, is_json_object, load
from assay.chat.written_calls import holds_exactly
from assay.oracles.checks import NOT_APPLICABLE, RIGHT, Check, Outcome, Skipped, Wrong
from assay.oracles.equivalence import quote_difference, shared_length, trimmed, whole_text
from assay.oracles.known_answers import missed
from assay.probes.fuzz.playing import Oracle, Playing, Unsent
from assay.records import Ask, Ending, Reply, Turn, excerpt
from assay.traffic.generator.asks import CONTINUES_LAST_TURN, Draft
from assay.traffic.generator.dimensions import CALL, COPY, COUNT, JSON, RECALL, WINDOW, without_neutral
from assay.traffic.generator.tasks import COUNT_SEPARATOR, NOTE_TOOL

ANSWER = Check(
    "fuzz.answer",
    "a known answer is given wherever its plain request gets it",
    "One of the values that the failure needs takes another path through the server.",
)
TEXT = Check(
    "fuzz.text",
    "text that the tokens spell reaches the client",
    "A parser or the detokenizer takes part of the text for markup, and drops it.",
)
LONG_REPLY = Check(
    "fuzz.long_reply",
    "a long reply goes on as it does when its start is given as the prompt",
    "State goes bad as a reply grows, as at the edge of a block, a buffer or a sliding window.",
)
CROSSING = Check(
    "fuzz.crossing",
    "a reply that takes its sequence past a power of two is as right as one that begins beyond it",
    "The server chooses a kernel, a buffer or a rotary scale by the prompt's length, and keeps it.",
)
ENDING = Check(
    "fuzz.ending",
    "a reply says that it was cut if, and only if, it reached its limit",
    "The finish reason is set apart from the count of tokens, or a lower limit applies unasked.",
)
_NUMBER = re.compile(r"\d+")
_LEAST_COUNTED, _RESUMED, _RESUMES_BEFORE = 12, 6, 2  # numbers
_GARBAGE_CHARACTERS = 40  # A model that only gives up writes less than this, or goes back to counting.
_STOPS_AT_ITS_LIMIT = 0.1  # how often a model may end a half-copied text at just that token
_LEAST_ROOM_TOKENS = 16  # No case's prompt comes as near as this to the end of the window.
_SMALLEST_WINDOW_TOKENS = 512  # that a server is run with
_CUT_SHORT_TOKENS = 6  # past any closing tag and the end of the turn, and so in the answer
_FEW_TOKENS = 2  # Servers differ on whether tokens with no text count.


def _squeezed(text: str) -> str:
    return "".join(trimmed(text).split())


def _mistake(choice: Reply, task: str, answer: str) -> Outcome:
    cut = choice.ending is Ending.LIMIT
    if task in (COPY, COUNT):
        got, wanted = _squeezed(choice.answer), _squeezed(answer)
        if got == wanted or (cut and wanted.startswith(got)):
            return RIGHT if got else Skipped("the limit came before the answer")
        return Wrong(f"the answer is {quote_difference(choice.answer.strip(), answer)}")
    # Any other limit leaves room for the answer, so a reply that fills it with something else is wrong.
    if cut and (not choice.answer.strip() or "limit" in choice.tags.get("values", ())):
        return Skipped("the limit came before the end of the answer")
    if task == RECALL:
        return missed(choice, [answer])
    notes_first = sorted(choice.tool_calls, key=lambda call: call.name != NOTE_TOOL)
    written = [call.arguments for call in notes_first] if task == CALL else [choice.answer]
    if not written:
        return Wrong(f"no call came, but {excerpt(choice.answer.strip(), 50)}")
    got, wanted = (
        canonical(load(written[0])) if is_json_object(written[0]) else written[0],
        canonical(load(answer)),
    )
    if got != wanted:
        return Wrong(f"the {'call' if task == CALL else 'answer'} has {quote_difference(got, wanted)}")
    return RIGHT


def known_answer(playing: Playing, reply: Reply) -> Outcome:
    answer = playing.reply.tags["answer"]
    changed = reply.ask.adds_to_answer or "stop" in without_neutral(playing.case)
    if answer is None or changed or playing.arm.server.canary or playing.case.get("place") == "prefill":
        return NOT_APPLICABLE
    outcomes = [_mistake(choice, playing.task, answer) for choice in reply.each_choice]
    return next((one for one in outcomes if isinstance(one, Wrong)), outcomes[0])


def gives_answer(playing: Playing) -> Outcome:
    has_its_own_oracle = playing.case.keys() & {"reply_tokens", "crosses"}
    return NOT_APPLICABLE if has_its_own_oracle else known_answer(playing, playing.reply)


def crosses_the_edge(playing: Playing) -> Outcome:
    return known_answer(playing, playing.reply) if "crosses" in playing.case else NOT_APPLICABLE


def _misses_past_the_edge(playing: Playing) -> bool:
    control = playing.other("past", lambda draft: replace(draft.control, past_the_edge=True).ask)
    return not control.ok or isinstance(known_answer(playing, control), Wrong)


def _controls_miss(playing: Playing) -> bool:
    """Each sampled choice is a chance to slip, so each has a control."""
    for number in range(1 if playing.is_greedy else playing.reply.ask.choices):
        control = playing.control(number)
        if not control.ok or isinstance(known_answer(playing, control), Wrong):
            return True
    return False


def keeps_text(playing: Playing) -> Outcome:
    """It needs no control, so it also sees what a parser loses from every reply."""
    reply, answer, key = playing.reply, playing.reply.tags["answer"], f"{playing.key}/spelt"
    ambiguous = reply.reasoning.strip() or (playing.task != CALL and reply.ask.tools)
    if playing.task not in (COPY, CALL, JSON) or not reply.token_ids or ambiguous or reply.choices > 1:
        return NOT_APPLICABLE
    outcome, tokens = known_answer(playing, reply), reply.token_ids
    if not isinstance(outcome, Wrong):
        return outcome
    if playing.arm.exchange(key) is None and playing.arm.dialect.detokenize("", tokens):
        raise Unsent(lambda sender: sender.arm.detokenize(key, tokens))
    arguments = (call.arguments for call in reply.tool_calls)
    decoded = (json.dumps(load(one), ensure_ascii=False) if is_json_object(one) else one for one in arguments)
    spelt = playing.arm.detokenized(key) or ""
    # Some formats write values bare, and leave their types to the parser.
    is_typed = "arguments" in playing.case and "string" not in playing.case
    was_written = answer in spelt or (is_typed and holds_exactly(spelt, [(NOTE_TOOL, load(answer))]))
    if was_written and answer not in reply.text + "".join(decoded):
        return Wrong(f"the tokens spell what was dictated, and {outcome}")
    return Skipped("the model did not write what was dictated")


def _counted(text: str) -> list[int]:
    return [int(number[:9]) for number in _NUMBER.findall(text)]


def _right_numbers(playing: Playing) -> list[str]:
    """Those that the reply counted before it first went wrong."""
    wanted = playing.reply.tags["answer"]
    shared = shared_length(playing.reply.answer.strip(), wanted)
    return list(wanted[:shared].split(COUNT_SEPARATOR)[:-1])


def counts_to_the_end(playing: Playing) -> Outcome:
    if "reply_tokens" not in playing.case:
        return NOT_APPLICABLE
    reply, outcome = playing.reply, known_answer(playing, playing.reply)
    if not isinstance(outcome, Wrong):
        return outcome
    right = _right_numbers(playing)
    rest = reply.answer.strip()[len(COUNT_SEPARATOR.join(right)) :]
    last = _counted(rest[-_GARBAGE_CHARACTERS:])[1:-1]
    still_counts = len(last) > 1 and all(after == before + 1 for before, after in pairwise(last))
    if len(right) < _LEAST_COUNTED or len(rest) < _GARBAGE_CHARACTERS or still_counts:
        return Skipped("the model lost count")
    tokens = (reply.usage.completion_tokens or 0) // reply.choices
    return Wrong(
        f"a count of {tokens:,} tokens is right for {len(right)} numbers, then is {excerpt(rest, 50)}"
    )


def _cannot_resume(playing: Playing) -> bool:
    """The control reads the count so far as its prompt, and must go on past the place where it broke."""
    if not isinstance(counts_to_the_end(playing), Wrong):
        return False
    right = _right_numbers(playing)
    start = COUNT_SEPARATOR.join(right[:-_RESUMES_BEFORE])

    def resumed(draft: Draft) -> Ask:
        ask = draft.control.ask
        turns = (*ask.turns, Turn("assistant", start))
        return ask.but(turns=turns, max_tokens=8 * _RESUMED, extra=CONTINUES_LAST_TURN, opens_reasoning=False)

    first = int(right[-_RESUMES_BEFORE])
    wanted = "".join(f"{COUNT_SEPARATOR}{number}" for number in range(first, first + _RESUMED))
    # Some servers repeat the start. One that opens a new turn instead is no control.
    return not playing.other("resumed", resumed).text.strip().removeprefix(start).startswith(wanted)


def _may_have_filled_the_window(playing: Playing) -> bool:
    window = playing.arm.server.context_tokens or _SMALLEST_WINDOW_TOKENS
    return (playing.reply.usage.total_tokens or 0) >= window - _FEW_TOKENS


def _admits_a_cut(playing: Playing, tokens: int) -> Outcome:
    """The whole reply shows how many tokens the same request needs."""
    limit = tokens - _CUT_SHORT_TOKENS

    def shorter(draft: Draft) -> Ask:
        return draft.ask.but(max_tokens=limit, max_completion_tokens=None, min_tokens=None)

    cut = playing.other("cut", shorter)
    if not cut.ok or cut.usage.completion_tokens != limit:
        return Skipped(cut.failure or "under a lower limit it ended sooner")
    problem = f"a limit of {limit} cut a reply of {tokens} tokens, and it is called {cut.finish_reason!r}"
    return RIGHT if cut.ending is Ending.LIMIT else Wrong(problem, "hidden")


def ends_as_it_says(playing: Playing) -> Outcome:
    reply, answer = playing.reply, playing.reply.tags["answer"]
    limit, tokens = reply.ask.token_limit, reply.usage.completion_tokens
    if not limit or tokens is None or (not tokens and whole_text(reply)) or reply.choices > 1:
        return NOT_APPLICABLE
    if reply.ending is Ending.LIMIT:
        room = _LEAST_ROOM_TOKENS if playing.case.get("limit") == WINDOW else limit
        too_soon = tokens < room - _FEW_TOKENS and not reply.ask.is_constrained
        if too_soon and _may_have_filled_the_window(playing):
            return Skipped("the window may be what cut it")
        return Wrong(f"cut at {tokens} tokens, under a limit of {limit}", "early") if too_soon else RIGHT
    if "cut" in playing.case and playing.is_greedy and tokens > 2 * _CUT_SHORT_TOKENS:
        return _admits_a_cut(playing, tokens)
    if tokens != limit or playing.task not in (COPY, COUNT) or "stop" in without_neutral(playing.case):
        return NOT_APPLICABLE
    got, wanted = _squeezed(reply.answer), _squeezed(answer)
    if got != wanted and wanted.startswith(got):
        problem = f"the limit of {limit} cut the answer, and the finish reason is {reply.finish_reason!r}"
        return Wrong(problem, "hidden")
    return RIGHT


ORACLES = (
    Oracle(TEXT, keeps_text),
    Oracle(ANSWER, gives_answer, _controls_miss),
    Oracle(LONG_REPLY, counts_to_the_end, _cannot_resume),
    Oracle(CROSSING, crosses_the_edge, _misses_past_the_edge),
    Oracle(ENDING, ends_as_it_says, slip_chance=_STOPS_AT_ITS_LIMIT),
)
