"""Short conversations whose every turn holds a code, and their variants."""

import json
from collections.abc import Collection

from assay.records import Ask, Content, Tool, ToolCall, Turn

_TAG = {"type": "string", "description": "Its tag."}
TOOL = Tool("open_locker", "Open a locker.", {"type": "object", "properties": {"tag": _TAG}})
CODES = {
    "the first question": "amber41",
    "the earlier answer": "birch52",
    "the last question": "cedar63",
    "the tool result": "delta74",
    "the second tool result": "ember85",
    "the past call": "fjord96",
}
FIRST, ANSWER, LAST, RESULT, SECOND_RESULT, CALL = CODES
INSTRUCTION = "Be brief."


def _text(turn: str, padded: Collection[str]) -> str:
    return f"Code {CODES[turn]}." + " Go on." * 6 * (turn in padded)


def question(text: str = "Say hello, everyone.") -> Ask:
    return Ask.chat(text)


def chat(*padded: str, in_parts: bool = False, reasoning: str | None = None) -> Ask:
    texts = (f"{_text(FIRST, padded)} Grüße, 你好", _text(ANSWER, padded), _text(LAST, padded))
    first, answer, last = ((Content(text),) if in_parts else text for text in texts)
    return Ask.chat((Turn("user", first), Turn("assistant", answer, reasoning), Turn("user", last)))


def instructed() -> Ask:
    return Ask.chat((Turn("system", INSTRUCTION), *question().turns))


def asked_twice() -> Ask:
    return Ask.chat((*chat().turns, Turn("user", "One more thing.")))


def tool_use(*padded: str, beside: str | None = "", result: str = "text", calls: int = 1) -> Ask:
    """`beside` is the content of the turn that makes the calls. `result` is text, parts or empty."""
    made = tuple(
        ToolCall(f"locker00{number}", TOOL.name, json.dumps({"tag": tag}))  # Mistral wants nine characters
        for number, tag in enumerate((_text(CALL, padded), "spare")[:calls])
    )
    turns = [Turn("user", _text(FIRST, padded)), Turn("assistant", beside, tool_calls=made)]
    for call, turn in zip(made, (RESULT, SECOND_RESULT), strict=False):
        text = "" if result == "empty" else _text(turn, padded)
        turns.append(Turn("tool", (Content(text),) if result == "parts" else text, answers_call=call.id))
    return Ask.chat(turns)
