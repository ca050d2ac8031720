"""Learns what the generator must know of a server."""

import random

import msgspec

from assay.canary import words as canary_words
from assay.probes.framework import Arm, ArmView
from assay.probes.framework.thinking import Mode, quiet_mode, thinking_mode
from assay.records import Ask, Kind
from assay.traffic.documents import MOST_TOKENS_A_SENTENCE, notebook
from assay.traffic.generator import strings
from assay.traffic.generator.abilities import Abilities, Reasoning
from assay.traffic.generator.conversations import conversation, lookup_tool
from assay.traffic.generator.dimensions import ADAPTERS, ANY_LIMIT, PICTURES, REASONING, TOKEN_IDS, TOOLS
from assay.traffic.media import Media

_NOTE = "abilities"
_UNSTATED_WINDOW_TOKENS = 4096
_LEAST_ROOM_TOKENS, _MOST_ROOM_TOKENS = 96, 1024  # A case that thinks for longer is cut, and shows less.
_CANARY_WORDS = 200
_SAMPLE_WORDS, _SAMPLE_SENTENCES = 4, 20
_FEWEST_TOKENS_A_SENTENCE = 9  # one for each word


def abilities_of(arm: ArmView) -> Abilities | None:
    stored = arm.note(_NOTE)
    return None if stored is None else msgspec.convert(stored, Abilities)


async def survey(arm: Arm, media: Media) -> Abilities:
    if known := abilities_of(arm.view):
        return known
    window = arm.server.context_tokens or _UNSTATED_WINDOW_TOKENS
    quiet, thinking = await quiet_mode(arm), await thinking_mode(arm)
    words = _words(arm)
    ids = await arm.tokenize("survey/words", "".join(words)) or []
    no_tools, tools_prompt = await _try_tools(arm)
    lacks = _lacked_extensions(arm) | {
        TOOLS: no_tools,
        ADAPTERS: "" if media.adapters else "the server lists none",
        PICTURES: "" if media.pictures else "the server does not say that it takes them",
        ANY_LIMIT: "the user caps tokens" if arm.settings.token_budget or arm.settings.max_tokens else "",
        REASONING: "" if thinking else "the model does not reason",
        TOKEN_IDS: ""
        if len(ids) == len(words)
        else "the server does not give one token for each common word",
    }
    abilities = Abilities(
        window_tokens=window,
        lacks={need: why for need, why in lacks.items() if why},
        quiet=_reasoning(arm, quiet, window),
        thinking=_reasoning(arm, thinking or quiet, window),
        tags=strings.tag_names(tools_prompt + (arm.view.chat_template or "")),
        words=words,
        word_ids=tuple(ids),
        added_tokens=await _added_tokens(arm, words),
        sentence_tokens=await _sentence_tokens(arm),
        canary=arm.server.canary,
        adapters=media.adapters,
    )
    arm.note(_NOTE, msgspec.to_builtins(abilities))
    return abilities


def _words(arm: Arm) -> tuple[str, ...]:
    if not arm.server.canary:
        return strings.COMMON_WORDS
    drawn = canary_words.random_prompt(random.Random(0), _CANARY_WORDS)
    return tuple(f" {word}" for word in dict.fromkeys(drawn.split()))


def _reasoning(arm: Arm, mode: Mode, window: int) -> Reasoning:
    room = min(_LEAST_ROOM_TOKENS + 2 * arm.server.thinking_tokens, _MOST_ROOM_TOKENS, window // 8)
    return Reasoning(mode.switch, mode.opens, room if mode.thinks else 0)


def _lacked_extensions(arm: Arm) -> dict[str, str]:
    dialect = arm.dialect
    named = {"top_k": "top_k", "min_p": "min_p", "repetition_penalty": dialect.repetition_penalty_field}
    unknown = [need for need, name in named.items() if not dialect.documents(name)]
    lacks = {
        need: f"the server is not known to read {need}" for need in (*unknown, *dialect.lacks_extensions)
    }
    return lacks | {name: f"the server refuses {name}" for name in arm.server.refuses}


async def _try_tools(arm: Arm) -> tuple[str, str]:
    """Why tools cannot be tried, and the prompt that they make. The `tools` probe judges their absence."""
    plain = Ask.chat(conversation(None, None, "", "Hello."), max_tokens=1, stream=False)
    without = await arm.ask("survey/plain", plain, Kind.CONTROL)
    offered = await arm.ask("survey/tools", plain.but(tools=(lookup_tool(None, ""),)), Kind.CONTROL)
    if not offered.ok:
        return f"the server does not take tools ({offered.failure})", ""
    if without.usage.prompt_tokens and offered.usage.prompt_tokens == without.usage.prompt_tokens:
        return "the chat template does not show tools", ""
    return "", offered.prompt_text or ""


async def _added_tokens(arm: Arm, words: tuple[str, ...]) -> int:
    ask = Ask(prompt="".join(words[:_SAMPLE_WORDS]), max_tokens=1, stream=False)
    counted = (await arm.ask("survey/text", ask, Kind.CONTROL)).usage.prompt_tokens
    return max((counted or 0) - _SAMPLE_WORDS, 0)


async def _sentence_tokens(arm: Arm) -> float:
    texts = (notebook(n, (n + 1) * _SAMPLE_SENTENCES, canary=arm.server.canary) for n in range(2))
    asks = [Ask.chat(text, max_tokens=1, stream=False) for text in texts]
    replies = [await arm.ask(f"survey/document{n}", ask, Kind.CONTROL) for n, ask in enumerate(asks)]
    fewer, more = (reply.usage.prompt_tokens or 0 for reply in replies)
    measured = (more - fewer) / _SAMPLE_SENTENCES
    return measured if measured >= _FEWEST_TOKENS_A_SENTENCE else MOST_TOKENS_A_SENTENCE
