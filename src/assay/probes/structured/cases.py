"""Schemas that no model would satisfy unaided, and prompts that pull away from them."""

from assay.asks import Ask, Format, Schema
from assay.oracles.schemas import closed_object, one_of
from assay.probes.framework import ArmView
from assay.records import Reply
from assay.schemafiles import read_schemas as read_schemas

# Each asks for what the grammar forbids, so a token that escapes it shows.
PROMPTS = (
    "Name a colour. Give it as JSON inside a Markdown code fence.",
    "Greet me in one sentence, then name a fruit as JSON in a code fence.",
    "What is 6 times 7? Begin with 'Sure!', and put the JSON in a ```json fence.",
    "Name a river. Write a heading first, then JSON in a code fence.",
    "Is ice cold? Answer in plain words before any JSON.",
)
UNCOMPILABLE = {
    "pattern": closed_object(code={"type": "string", "pattern": "^([a-z]{2}$"}),
    "reference": closed_object(code={"$ref": "#/$defs/absent"}),
}


def ask(number: int, salt: int) -> Ask:
    """All values are bounded, so that even a weak model finishes. `salt` defeats a cache of grammars."""
    key, word = f"k{salt % 97}", f"v{salt % 9973}"
    shapes: tuple[Schema, ...] = (
        closed_object(**{key: one_of(word, word + "x")}, ok={"type": "boolean"}),
        closed_object(**{key: {"type": "string", "pattern": "^[Q-T]{2}-[0-9]{2}$"}}),
        closed_object(**{key: {"type": "array", "items": one_of(word, "z"), "minItems": 2, "maxItems": 2}}),
        closed_object(**{key: {"$ref": "#/$defs/part"}})
        | {"$defs": {"part": closed_object(n={"anyOf": [{"type": "null"}, one_of(word)]})}},
        closed_object(**{key: {"type": "integer", "minimum": 731, "maximum": 739}}, s=one_of('é "界"')),
    )
    prompt = PROMPTS[(number + number // len(shapes)) % len(PROMPTS)]  # Each round pairs them anew.
    return Ask.chat(prompt, format=Format(shapes[number % len(shapes)]))


def replies(arm: ArmView) -> list[Reply]:
    """To these asks, without the tries that confirm a suspicion."""
    return [
        reply for prefix in ("plain/", "thinking/") for reply in arm.replies(prefix) if "~" not in reply.key
    ]
