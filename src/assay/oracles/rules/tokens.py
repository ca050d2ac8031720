"""Holds a chat reply to the tokens that its logprobs name, which no parser has touched."""

import math
import re

from assay.oracles.checks import NOT_APPLICABLE, RIGHT, Blame, Check, Outcome, Wrong, rule
from assay.oracles.logprobs import raw_text
from assay.oracles.near_ties import token_bytes
from assay.oracles.rules.protocol import END_OF_TURN
from assay.records import Reply, excerpt

SPELT = Check(
    "protocol.spelt",
    "an answer holds nothing that its tokens do not spell",
    "The detokenizer or a parser adds text to the model's, or writes a piece twice.",
    speculation_cause="A step that holds several tokens may be written twice: retry with speculation off.",
)
ENDS_WITH_ITS_TURN = Check(
    "protocol.end_of_turn",
    "a reply ends when the model ends its turn",
    "A token that ends a turn is not among the server's stop tokens, so the model writes the next turn too. "
    "Compare them with eos_token_id in the model's generation_config.json.",
    Blame.SAMPLED,
    tolerable=True,
)
_MARKUP = re.compile(r"<[^<>\s]*>|\[[^\[\]\s]*\]")  # Servers differ on how they name a special token.
_VISIBLE_ASCII = re.compile(r"[!-~]")  # They also differ on white space, and on parts of a character.
# It ends a turn of Phi's, but in gpt-oss and Solar a thought or a message, and these open the next.
_END, _OPENS_A_MESSAGE = "<|end|>", ("<|start|>", "<|begin|>")
_MEANT_LOGPROB = math.log(0.1)  # Sampling may stray onto an end token that the model does not use.


@rule(SPELT)
def adds_no_text(reply: Reply) -> Outcome:
    """A parser may take text out. Some servers repeat an answer that the request began."""
    spelt, ask = raw_text(reply), reply.ask
    if spelt is None or ask.adds_to_answer or ask.turns[-1].role == "assistant":
        return NOT_APPLICABLE
    if ask.stop:  # `sampling.logprobs_held_back` judges the entries of text that waited for a stop string.
        return NOT_APPLICABLE
    answer, unread = _MARKUP.sub("", reply.answer), iter(spelt)
    if all(character in unread for character in _VISIBLE_ASCII.findall(answer)):
        return RIGHT
    return Wrong(f"the answer is {excerpt(reply.answer)}, and its tokens spell {excerpt(spelt)}", "added")


@rule(ENDS_WITH_ITS_TURN)
def ends_with_its_turn(reply: Reply) -> Outcome:
    """It passes only where an end token is named, which llama.cpp does not do by default."""
    ask, entries = reply.ask, reply.logprobs
    if not (ask.is_chat and entries) or ask.runs_past_its_end or END_OF_TURN.search(str(ask)):
        return NOT_APPLICABLE
    names = [token_bytes(entry).decode(errors="replace") for entry in entries]
    for place, (name, entry) in enumerate(zip(names, entries, strict=True), 1):
        if not END_OF_TURN.fullmatch(name) or (entry.logprob or 0) < _MEANT_LOGPROB:
            continue
        rest = "".join(names[place:])
        if not _MARKUP.sub("", rest).strip():
            return RIGHT
        if not (name == _END and (reply.reasoning or rest.startswith(_OPENS_A_MESSAGE))):
            return Wrong(f"token {place} is {name}, and the reply goes on: {excerpt(rest, 50)}")
    return NOT_APPLICABLE
