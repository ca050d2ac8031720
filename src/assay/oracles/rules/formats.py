"""A format that the ask makes strict holds, whatever the model would rather write."""

from assay.oracles.checks import NOT_APPLICABLE, RIGHT, Check, Outcome, Wrong, rule
from assay.oracles.schemas import Schema, begins_json, breach, is_judgeable
from assay.records import Ending, Reply, excerpt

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
STRICT_TOOL = Check(
    "tools.strict",
    "a call to a strict tool obeys its schema",
    "The server accepts a strict tool and does not constrain its arguments, or its parser alters them.",
)


@rule(SCHEMA)
def obeys_schema(reply: Reply) -> Outcome:
    wanted = reply.ask.format
    if wanted is None or wanted.schema is None or not wanted.strict or not is_judgeable(wanted.schema):
        return NOT_APPLICABLE
    return _answer_fits(reply, wanted.schema)


@rule(JSON_OBJECT)
def is_one_object(reply: Reply) -> Outcome:
    if reply.ask.format is None or reply.ask.format.schema is not None:
        return NOT_APPLICABLE
    return _answer_fits(reply, {"type": "object"})


def _answer_fits(reply: Reply, schema: Schema) -> Outcome:
    answer, ask = reply.answer.strip(), reply.ask
    if not answer or reply.tool_calls or ask.runs_past_its_end or ask.echo or ask.keep_special_tokens:
        return NOT_APPLICABLE
    if reply.ending is Ending.STOP and not ask.stop:
        problem = breach(answer, schema)
        return Wrong(problem, "breach") if problem else RIGHT
    if not begins_json(answer):
        return Wrong(f"not the start of JSON: {excerpt(answer, 60)}", "breach")
    return NOT_APPLICABLE if breach(answer, schema) else RIGHT  # What is missing was cut off.


@rule(STRICT_TOOL)
def strict_arguments(reply: Reply) -> Outcome:
    limit = reply.ask.token_limit
    may_be_cut = reply.ending is Ending.LIMIT or (
        limit is not None and reply.usage.completion_tokens == limit
    )
    outcome: Outcome = NOT_APPLICABLE
    for call in reply.tool_calls[:-1] if may_be_cut or reply.ask.stop else reply.tool_calls:
        tool = reply.ask.tool_named(call.name)
        if tool is None or not tool.strict or not is_judgeable(tool.parameters):
            continue
        if problem := breach(call.arguments, tool.parameters):
            return Wrong(f"the arguments of {call.name} are {problem}")
        outcome = RIGHT
    return outcome
