"""Whether the prompt starts with its BOS token twice."""

from collections.abc import Iterator

from assay.oracles.checks import RIGHT, Outcome, Skipped, Wrong, observation_of
from assay.oracles.rules.prompts import doubled_start, leading_control_token
from assay.probes.framework import Arm, ArmView, Observation
from assay.probes.template.shown import QUESTION, ShownPrompt, expected, prompt_tokens, shown_prompt
from assay.records import Ask, Finding, Kind, Status

_TOKENISED, _AS_COMPLETION = "bos/tokenised", "bos/completion"


async def collect(arm: Arm, question: ShownPrompt) -> None:
    if question.text:
        await arm.tokenize(_TOKENISED, question.text)
        await arm.ask(
            _AS_COMPLETION, Ask(prompt=question.text, max_tokens=1, stream=False, seed=1), Kind.CONTROL
        )


def observe(arm: ArmView) -> Iterator[Observation]:
    shown = shown_prompt(arm, QUESTION)
    yield observation_of(QUESTION, shown.exchanges, _starts_once(arm, shown))


def _starts_once(arm: ArmView, shown: ShownPrompt) -> Outcome:
    wanted, plain_ids = expected(arm, QUESTION), arm.tokenized(_TOKENISED)
    prompt, plain_count = shown.text or "", len(plain_ids or ())
    if wanted and not (prompt and plain_count):
        prompt, plain_count = prompt or wanted.renderings[0].text, len(wanted.renderings[0].ids or ())
    # A template that starts with plain text, such as "###", may repeat a token in all innocence.
    is_plain_text = prompt and not leading_control_token(prompt) and plain_ids in (shown.ids, None)
    doubled = doubled_start(prompt, None if is_plain_text else shown.ids)
    if doubled or shown.ids:
        return doubled
    if not (prompt and plain_count and shown.count):
        return Skipped(shown.failure or "the server shows too little of its prompt; give --tokenizer")
    bos = arm.bos_token or (wanted.bos if wanted else None) or leading_control_token(prompt)
    if shown.count == plain_count + 1 and bos and prompt.startswith(bos):
        return Wrong(
            f"the text starts with BOS and has {plain_count} tokens, but the server counts {shown.count}"
        )
    if abs(shown.count - plain_count) > 1 and not shown.text:
        return Skipped(
            f"the server counts {shown.count} tokens for a prompt of {plain_count}, so one more is hidden"
        )
    return RIGHT


def completions_differ(arm: ArmView) -> Iterator[Finding]:
    """Adding BOS is right for a completions endpoint, but it traps clients that render for themselves."""
    chat, reply = shown_prompt(arm, QUESTION), arm.reply(_AS_COMPLETION)
    if reply and reply.ok and chat.count and prompt_tokens(reply) == chat.count + 1:
        summary = (
            f"the rendered chat prompt has {chat.count + 1} tokens as a completion and {chat.count} "
            "as a chat: send add_special_tokens false with prompts that you render yourself"
        )
        yield Finding("template.completions", arm.name, Status.INFO, summary, {}, (reply.id, *chat.exchanges))
