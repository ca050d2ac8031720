"""Whether the prompt starts with its BOS token twice."""

import re
from collections.abc import Iterator

from assay.client.dialects.base import dig, text
from assay.probes.framework import Arm, ArmView, Check, Observation
from assay.probes.template.reference import expected
from assay.probes.template.sight import QUESTION, Sight, prompt_tokens, seen
from assay.records import Finding, Kind, Status

SINGLE = Check(
    "template.bos",
    "the prompt starts with at most one BOS token",
    "The template prints BOS and the tokenizer adds another. Tokenise chat prompts without special tokens, "
    "or take bos_token out of the template.",
)
_TOKENISED, _AS_COMPLETION = "bos/tokenised", "bos/completion"
_CONTROL_TOKEN = r"(<[^<>\s]+>|\[[^\[\]\s]+\])"
_LEADING = re.compile(rf"\s*{_CONTROL_TOKEN}")
_DOUBLED = re.compile(rf"\s*{_CONTROL_TOKEN}\s*\1")


async def collect(arm: Arm, question: Sight) -> None:
    if question.text:
        await arm.tokenize(_TOKENISED, question.text)
        request = arm.complete(question.text, kind=Kind.CONTROL, max_tokens=1, stream=False, seed=1)
        await arm.send(_AS_COMPLETION, request)


def observe(arm: ArmView) -> Iterator[Observation]:
    sight, wanted = seen(arm, QUESTION), expected(arm, QUESTION)
    tokenised = arm.reply(_TOKENISED)
    plain_ids = dig(tokenised.body, "tokens") if tokenised and tokenised.ok else None
    bos = text(dig(arm.server.says, "/props", "bos_token")) or (wanted.bos if wanted else "")
    prompt, plain_count = sight.text, len(plain_ids) if isinstance(plain_ids, list) else 0
    if wanted and wanted.renderings and not (prompt and plain_count):
        prompt, plain_count = prompt or wanted.renderings[0].text, len(wanted.renderings[0].ids or ())
    problem = None
    if doubled := _DOUBLED.match(prompt or ""):
        problem = f"the prompt starts with {doubled[1]} twice"
    elif sight.ids:
        problem = _repeated_id(sight.ids, prompt, plain_ids)
    elif not (prompt and plain_count and sight.count):
        reason = sight.failure or "the server shows too little of its prompt; give --tokenizer"
        yield Observation(QUESTION, sight.exchanges, skipped=reason)
        return
    elif sight.count == plain_count + 1 and (prompt.startswith(bos) if bos else _LEADING.match(prompt)):
        problem = (
            f"the text starts with BOS and has {plain_count} tokens, but the server counts {sight.count}"
        )
    elif abs(sight.count - plain_count) > 1 and not sight.text:
        reason = (
            f"the server counts {sight.count} tokens for a prompt of {plain_count}, so one more is hidden"
        )
        yield Observation(QUESTION, sight.exchanges, skipped=reason)
        return
    yield Observation(QUESTION, sight.exchanges, problem)


def _repeated_id(ids: list[int], prompt: str | None, plain_ids: object) -> str | None:
    # A template that starts with plain text, such as "###", may repeat a token in all innocence.
    is_plain_text = prompt is not None and not _LEADING.match(prompt) and plain_ids in (ids, None)
    if len(ids) > 1 and ids[0] == ids[1] and not is_plain_text:
        return f"the prompt's token ids start {ids[:4]}"
    return None


def completions_differ(arm: ArmView) -> Iterator[Finding]:
    """Adding BOS is right for a completions endpoint, but it traps clients that render for themselves."""
    chat, reply = seen(arm, QUESTION), arm.reply(_AS_COMPLETION)
    if reply and reply.ok and chat.count and prompt_tokens(reply) == chat.count + 1:
        summary = (
            f"the rendered chat prompt has {chat.count + 1} tokens through /v1/completions and {chat.count} "
            "through chat: send add_special_tokens false with prompts that you render yourself"
        )
        yield Finding("template.completions", arm.name, Status.INFO, summary, {}, (reply.id, *chat.exchanges))
