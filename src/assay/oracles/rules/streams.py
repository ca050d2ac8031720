"""What clients expect around the text of a reply."""

from assay.oracles.checks import NOT_APPLICABLE, RIGHT, Blame, Check, Outcome, Wrong, rule
from assay.records import Reply

USAGE = Check(
    "stream.usage",
    "usage is sent",
    "The server counts chunks as tokens, or leaves usage out. Bills and speeds will be wrong.",
    speculation_cause="It may also count drafted tokens that were rejected.",
)
CHOICES = Check(
    "stream.choices", "n choices come for n", "The server accepts n and ignores it.", Blame.EXTENSION
)
ENVELOPE = Check(
    "stream.envelope",
    "a stream has one id, opens with the role and ends with [DONE]",
    "Lenient clients cope; strict ones hang or drop the reply.",
    Blame.EXTENSION,
)


@rule(USAGE)
def sends_usage(reply: Reply) -> Outcome:
    if reply.usage.completion_tokens is not None:
        return RIGHT
    if not reply.ask.stream:
        return Wrong("the whole reply has no usage", "none-whole")
    if reply.usage_asked:
        return Wrong("include_usage was accepted, and no usage came", "none-streamed")
    return NOT_APPLICABLE


@rule(CHOICES)
def gives_each_choice(reply: Reply) -> Outcome:
    wanted = reply.ask.choices
    if wanted == 1:
        return NOT_APPLICABLE
    return Wrong(f"{reply.choices} of {wanted} choices came") if reply.choices < wanted else RIGHT


@rule(ENVELOPE)
def whole_envelope(reply: Reply) -> Outcome:
    if reply.lapses is None or reply.defects:  # A defect is left to `protocol.wire`.
        return NOT_APPLICABLE
    lapses = "; ".join(reply.lapses)
    return Wrong(lapses, symptom=lapses) if lapses else RIGHT
