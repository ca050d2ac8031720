"""A format that the ask makes strict holds, whatever the model would rather write."""

from assay.chat.json_text import begins_json, is_json_object, load
from assay.oracles.checks import NOT_APPLICABLE, RIGHT, Check, Outcome, Skipped, Wrong, rule
from assay.oracles.schemas import breach, is_judgeable
from assay.records import Reply, excerpt

NOT_JSON, AGAINST_SCHEMA = "not-json", "against-schema"
_ANY_OBJECT = {"type": "object"}
_TELLING_CHARACTERS = 16  # of a cut object; nothing else is asked of it than to go on as it began
_TELLING_KEYS = 4  # A model that may choose their order would sort fewer by chance.

SCHEMA = Check(
    "structured.schema",
    "a reply obeys its strict schema",
    "The schema is accepted and not enforced. If every case fails, response_format is ignored; if some do, "
    "the grammar backend lacks a keyword, or batched requests escape the mask.",
    speculation_cause="Drafted tokens may escape it too: retry with speculation off.",
)
JSON_OBJECT = Check(
    "structured.json_object",
    "a json_object reply is one JSON object",
    "The json_object format is accepted and not enforced.",
)
AFTER_REASONING = Check(
    "structured.after_reasoning",
    "the answer after reasoning obeys its schema",
    "The grammar does not start where reasoning ends, unless it never holds. Check the reasoning parser.",
    speculation_cause="The rest of the draft that closes reasoning may escape: retry with speculation off.",
)
KEY_ORDER = Check(
    "structured.key_order",
    "the keys of a reply keep the order of its schema",
    "The schema passes through a sorted map. A model that was to reason first must then answer first.",
)
_OPENING_FENCE = "```json"


def wants_any_object(reply: Reply) -> bool:
    return reply.ask.format is not None and reply.ask.format.schema is None


def written_json(reply: Reply) -> str:
    """With no reasoning parser the grammar holds from the first token, and its JSON looks like a thought."""
    looks_like_thought = reply.reasoning_closed is False and not reply.reasoning_field
    if looks_like_thought and reply.content.lstrip().startswith("{"):
        return reply.content.strip()
    return reply.answer.strip()


def keeps_format(reply: Reply) -> Outcome:
    """What the three rules below share. They differ in the replies that they are about."""
    wanted, text = reply.ask.format, written_json(reply)
    if wanted is None or not wanted.strict or reply.tool_calls or reply.ask.adds_to_answer:
        return NOT_APPLICABLE
    if not text:  # A model may end its turn inside its reasoning, where no grammar holds.
        thought = reply.reasoning.strip() or reply.usage.reasoning_tokens or reply.request.opens_reasoning
        is_excused = thought or reply.may_be_cut or (reply.usage.completion_tokens or 0) > 1
        return NOT_APPLICABLE if is_excused else Wrong("an empty answer", NOT_JSON)
    schema = _ANY_OBJECT if wanted.schema is None else wanted.schema
    if not is_judgeable(schema):
        return NOT_APPLICABLE
    problem = breach(text, schema)
    if problem is None:
        return RIGHT
    if not reply.may_be_cut:
        return Wrong(problem, AGAINST_SCHEMA if begins_json(text) else NOT_JSON)
    if _OPENING_FENCE.startswith(text):  # llama.cpp's grammar allows one, which a whole reply is rid of.
        return Skipped("the budget ran out before the JSON")
    if not begins_json(text) or (schema.get("type") == "object" and not text.startswith("{")):
        return Wrong(f"not the start of JSON: {excerpt(text, 60)}", NOT_JSON)
    if wanted.schema is None and len(text) >= _TELLING_CHARACTERS:
        return RIGHT
    return Skipped("the budget ran out inside the JSON")


def _any_breach(reply: Reply) -> Outcome:
    """Where no format holds, it is chance whether a wrong reply is JSON, so both ways are one symptom."""
    outcome = keeps_format(reply)
    return Wrong(outcome, "breach") if isinstance(outcome, Wrong) else outcome


@rule(SCHEMA)
def obeys_schema(reply: Reply) -> Outcome:
    return NOT_APPLICABLE if wants_any_object(reply) or reply.reasoning.strip() else _any_breach(reply)


@rule(JSON_OBJECT)
def is_one_object(reply: Reply) -> Outcome:
    return _any_breach(reply) if wants_any_object(reply) and not reply.reasoning.strip() else NOT_APPLICABLE


@rule(AFTER_REASONING)
def keeps_format_after_reasoning(reply: Reply) -> Outcome:
    return _any_breach(reply) if reply.reasoning.strip() else NOT_APPLICABLE


@rule(KEY_ORDER)
def keeps_key_order(reply: Reply) -> Outcome:
    """Some grammars leave the order to the model, so only the alphabet's is held against the server."""
    wanted, text = reply.ask.format, written_json(reply)
    listed = wanted.schema.get("properties") if wanted and wanted.strict and wanted.schema else None
    if not isinstance(listed, dict) or len(listed) < _TELLING_KEYS or not is_json_object(text):
        return NOT_APPLICABLE
    keys = list(load(text))
    if keys == list(listed):
        return NOT_APPLICABLE if keys == sorted(keys) else RIGHT
    is_sorted = keys == sorted(listed)
    return Wrong(f"the keys come sorted, as {keys}, for {list(listed)}") if is_sorted else NOT_APPLICABLE
