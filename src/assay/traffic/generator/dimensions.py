"""The table of what a request can hold, and of what must hold when a server accepts it.

It follows the OpenAI specification and the request schemas of vLLM, SGLang and llama.cpp. A case gives some
dimensions a value, and leaves the others absent. With all absent, it asks for a short copy: greedy,
unstreamed and alone.
"""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Any

from assay.records import ToolChoice

Case = Mapping[str, str]  # the name of a value, by dimension

COPY, RECALL, COUNT, CALL, JSON, OPEN, RAW = TASKS = (
    "copy",
    "recall",
    "count",
    "call",
    "json",
    "open",
    "raw",
)
CHATS = (COPY, RECALL, COUNT, CALL, JSON, OPEN)
_TEXTS = (COPY, RECALL, COUNT, OPEN, RAW)
# What a value may need of a server, besides an extension of its own name.
TOOLS, REASONING, TOKEN_IDS, ANY_LIMIT = "tools", "reasoning", "token ids", "a limit as large as the window"
ADAPTERS, PICTURES = "adapters", "pictures"
WINDOW = "window"  # as a limit
_PICTURE_TOKENS = 350  # a guess, for a small one
_TOOL_TOKENS = 60  # for one with no parameters, in the wordiest templates
_LONGEST_DRAFT = 16  # tokens; a prompt of one more has the shape of a verification step


class Effect(Enum):
    NEUTRAL = auto()  # it must not change the reply, so a control goes without it
    SHAPES = auto()  # it changes the prompt or the sampling, so a control keeps it
    BLINDS = auto()  # as above, and it leaves no whole answer to check, so it covers no other value


NEUTRAL, SHAPES, BLINDS = Effect


@dataclass(frozen=True)
class Value:
    name: str
    effect: Effect
    sets: Mapping[str, Any] = field(default_factory=dict)  # fields of the ask; `asks` builds all the rest
    tasks: tuple[str, ...] = TASKS
    needs: str | None = None
    brief: bool = True  # a default check sends it
    tokens: int = 0  # that it adds to a sequence
    copies: int = 1  # sequences that it makes of one


@dataclass(frozen=True)
class Dimension:
    name: str
    fields: str  # their names in the API, separated by spaces
    holds: str
    values: tuple[Value, ...]
    tasks: tuple[str, ...] = TASKS


def _named(effect: Effect, names: str, **common: Any) -> Iterator[Value]:
    return (Value(name, effect, **common) for name in names.split())


def _around(*edges: int) -> list[int]:
    return [edge + side for edge in edges for side in (-1, 0, 1)]


def _lengths(effect: Effect, lengths: Iterable[int], *, brief: bool) -> Iterator[Value]:
    return (Value(str(tokens), effect, brief=brief, tokens=tokens) for tokens in lengths)


def _tool_sizes(sizes: Iterable[int], tokens_each: int) -> tuple[Value, ...]:
    return tuple(Value(str(n), SHAPES, needs=TOOLS, brief=False, tokens=n * tokens_each) for n in sizes)


def _extra(name: str, value: Any, tasks: tuple[str, ...] = TASKS, *, brief: bool = False) -> Value:
    return Value(name, NEUTRAL, {"extra": {name: value}}, tasks, brief=brief)


_WHAT_IS_ASKED = (
    Dimension(
        "task",
        "model messages prompt",
        "the answer that is known, is given",
        (*_named(SHAPES, "recall count json open raw"), Value(CALL, SHAPES, needs=TOOLS)),
    ),
    Dimension(
        "place",
        "messages tools continue_final_message add_generation_prompt",
        "text reaches the prompt from every role and position",
        (
            *_named(SHAPES, "system developer second-system earlier-user doubled-user assistant last-system"),
            *_named(
                SHAPES, "late-system late-developer last-developer named-user first-assistant", brief=False
            ),
            *_named(SHAPES, "first-system replayed-assistant"),
            Value("nested-enum", SHAPES, needs=TOOLS),
            *_named(SHAPES, "tool-result second-tool-result last-tool-result tool-description", needs=TOOLS),
            *_named(SHAPES, "call-arguments call-text parameter-description", needs=TOOLS, brief=False),
            Value("prefill", BLINDS, brief=False, tasks=(COPY, OPEN)),
        ),
        CHATS,
    ),
    Dimension(
        "form",
        "messages",
        "a list of one part is the same as its text, and every part of a longer list reaches the prompt",
        (Value("one-part", NEUTRAL), *_named(SHAPES, "first-of-parts last-of-parts")),
        CHATS,
    ),
    Dimension(
        "picture",
        "messages",
        "a picture takes nothing from the text around it",
        (
            *_named(SHAPES, "before-text", needs=PICTURES, tokens=_PICTURE_TOKENS),
            *_named(SHAPES, "after-text earlier-turn", needs=PICTURES, tokens=_PICTURE_TOKENS, brief=False),
            Value("two", SHAPES, needs=PICTURES, tokens=2 * _PICTURE_TOKENS, brief=False),
        ),
        CHATS,
    ),
    Dimension(
        "adapter",
        "model lora",
        "all that holds of the base model holds under an adapter",
        (Value("first", SHAPES, needs=ADAPTERS), *_named(SHAPES, "last none", needs=ADAPTERS, brief=False)),
    ),
    Dimension(
        "string",
        "messages tools response_format",
        "any text passes through the template, the grammar and the parsers unchanged",
        (
            *_named(SHAPES, "closing-tags escapes multi-byte control"),
            *_named(SHAPES, "opening-tags json event-stream template spaces number combining", brief=False),
        ),
        (COPY, CALL, JSON),
    ),
    Dimension(
        "call",
        "tools tool_choice",
        "the tool choice and a strict schema are obeyed",
        tuple(_named(SHAPES, "required named strict-required strict-named", needs=TOOLS)),
        (CALL,),
    ),
    Dimension(
        "calls",
        "tools",
        "each call of a reply keeps its own arguments, whatever those of the others are",
        (
            Value("after-empty", SHAPES, needs=TOOLS),
            *_named(SHAPES, "before-empty after-typed before-typed", needs=TOOLS, brief=False),
        ),
        (CALL,),
    ),
    Dimension(
        "arguments",
        "tools",
        "an argument keeps its type and its value, however its schema is spelt",
        tuple(_named(SHAPES, "unions numbers nested", needs=TOOLS, brief=False, tokens=250)),
        (CALL,),
    ),
    Dimension(
        "tools",
        "tools tool_choice parallel_tool_calls",
        "no call is made that the request forbids",
        (
            Value("unused", SHAPES, needs=TOOLS),
            Value("forbidden", SHAPES, {"tool_choice": ToolChoice.NONE}, (COPY, RECALL, JSON), TOOLS),
            Value("single", SHAPES, {"parallel_tool_calls": False}, (CALL,), TOOLS, brief=False),
            Value("parallel", SHAPES, {"parallel_tool_calls": True}, (CALL,), TOOLS, brief=False),
        ),
        CHATS,
    ),
    Dimension(
        "schema",
        "response_format",
        "the answer obeys its format, even where the prompt dictates one that does not",
        (
            *_named(SHAPES, "const any-object"),
            *_named(SHAPES, "string nested array reference nullable bounded pattern", brief=False),
            *_named(SHAPES, "broken-lengths broken-keys"),
            *_named(SHAPES, "broken-numbers broken-together", brief=False),
        ),
        (JSON,),
    ),
    Dimension(
        "prompt",
        "prompt echo",
        "token ids are the same as their text, each prompt of a list gets its own choices, and an echoed "
        "reply begins with its prompt",
        (
            Value("ids", SHAPES, needs=TOKEN_IDS),
            Value("list", NEUTRAL, copies=2),
            Value("echoed", BLINDS, {"echo": True}),
        ),
        (RAW,),
    ),
)

_LENGTHS = (
    Dimension(
        "prompt_tokens",
        "prompt",
        "no length of prompt is special",
        (
            *_lengths(SHAPES, range(1, _LONGEST_DRAFT + 2), brief=True),
            *_lengths(SHAPES, _around(32, 64, 128, 256, 512, 1024, 2048, 4096, 8192), brief=False),
        ),
        (RAW,),
    ),
    Dimension(
        "document_tokens",
        "messages",
        "a long chat is answered as it is cold",
        tuple(_lengths(SHAPES, (150, 300, 600, 1200, 2400, 4800, 9600), brief=False)),
        (COPY, RECALL, CALL, JSON, OPEN),
    ),
    Dimension(
        "part_tokens",
        "messages tools",
        "the start of a long text is read, in every role and position",
        tuple(_lengths(SHAPES, (100, 600, 2400), brief=False)),
        (RECALL,),
    ),
    Dimension(
        "history_tokens",
        "messages",
        "the first of many turns reaches the prompt",
        tuple(_lengths(SHAPES, (300, 1200, 4800, 9600), brief=False)),
        (COPY, RECALL, CALL, JSON),
    ),
    Dimension(
        "tool_count",
        "tools",
        "the last of many tools reaches the prompt, and can be called",
        _tool_sizes((17, 65, 125), _TOOL_TOKENS),  # OpenAI takes 128 in all.
        (CALL,),
    ),
    Dimension(
        "argument_tokens",
        "tools",
        "a long argument arrives whole",
        _tool_sizes((150, 600, 3000), 2),  # It is in the prompt, and again in the reply.
        (CALL,),
    ),
    Dimension(
        "reply_tokens",
        "max_tokens",
        "the end of a long reply is as right as its start",
        tuple(_lengths(SHAPES, (*_around(64, 128, 256), 600, 1100, 2100, 4400), brief=False)),
        (COUNT,),
    ),
    Dimension(
        "crosses",
        "messages max_tokens",
        "a reply stays right as it takes its sequence past a power of two",
        tuple(
            Value(str(edge), SHAPES, brief=False, tokens=edge * 5 // 4) for edge in (1024, 2048, 4096, 8192)
        ),
        (COUNT,),
    ),
    Dimension(
        "limit",
        "max_tokens",
        "a reply ends at its limit, and says so; a limit past the window is served or refused",
        (
            # It is streamed, so that a model which goes on can be cancelled.
            Value(WINDOW, NEUTRAL, {"stream": True}, (COPY, RECALL), ANY_LIMIT),
            *_lengths(BLINDS, (1, 2, 5), brief=True),
            *_lengths(BLINDS, (3, 4, 6, 7, 8, 9, *_around(16, 32)), brief=False),
        ),
    ),
    Dimension(
        "cut",
        "max_tokens",
        "the same request, with a limit a few tokens short of its reply, says that it was cut",
        (Value("near-the-end", SHAPES, brief=False),),
        (COPY, CALL, JSON),
    ),
    Dimension(
        "limit_name",
        "max_tokens max_completion_tokens",
        "both names of the limit mean the same",
        tuple(_named(NEUTRAL, "newer both", brief=False)),
        CHATS,
    ),
    Dimension(
        "floor",
        "min_tokens ignore_eos",
        "a reply has at least the tokens that it must",
        (
            Value("past-the-end", BLINDS, needs="min_tokens"),
            Value("at-the-limit", BLINDS, needs="min_tokens", brief=False),
            Value("one", SHAPES, {"min_tokens": 1}, needs="min_tokens", brief=False),
            Value("endless", BLINDS, {"ignore_eos": True}, needs="ignore_eos", brief=False),
        ),
        (COPY, RECALL),
    ),
)

_SAMPLED = {"temperature": 1.0}
_HOW_IT_IS_WRITTEN = (
    Dimension(
        "stream",
        "stream stream_options",
        "a stream adds up to the whole reply",
        (Value("on", NEUTRAL, {"stream": True}),),
    ),
    Dimension(
        "choices",
        "n",
        "each choice is what a request of its own would get",
        (Value("2", NEUTRAL, {"choices": 2}, copies=2), Value("4", NEUTRAL, {"choices": 4}, copies=4)),
    ),
    Dimension(
        "reasoning",
        "chat_template_kwargs reasoning_effort thinking_token_budget",
        "thoughts stay out of the answer",
        (
            Value("on", SHAPES, needs=REASONING),
            Value("low", SHAPES, {"reasoning_effort": "low"}, needs=REASONING, brief=False),
            Value("budget-0", SHAPES, {"thinking_budget": 0}, needs=REASONING, brief=False),
            Value("budget-5", SHAPES, {"thinking_budget": 5}, needs=REASONING, brief=False),
        ),
        CHATS,
    ),
    Dimension(
        "sampling",
        "temperature top_p top_k min_p seed",
        "a filter that leaves one token is greedy, and samples vary unless they share a seed",
        (
            Value("seeded", SHAPES, _SAMPLED),
            Value("unseeded", SHAPES, _SAMPLED | {"seed": None}),
            Value("seed-0", SHAPES, _SAMPLED | {"seed": 0}, brief=False),
            Value("seed-largest", SHAPES, _SAMPLED | {"seed": 2**31 - 1}, brief=False),
            Value("top-k-1", NEUTRAL, {"temperature": 2.0, "top_k": 1}, needs="top_k"),
            Value("top-p-least", NEUTRAL, _SAMPLED | {"top_p": 1e-6}, brief=False),
            Value("min-p-1", NEUTRAL, _SAMPLED | {"min_p": 1.0}, needs="min_p", brief=False),
        ),
    ),
    Dimension(
        "steering",
        "frequency_penalty presence_penalty repetition_penalty logit_bias",
        "a penalty or a bias of nothing changes nothing, and a banned token never comes",
        (
            Value("no-penalty", NEUTRAL, {"frequency_penalty": 0.0, "presence_penalty": 0.0}),
            Value("no-bias", NEUTRAL, {"logit_bias": {100: 0.0}}, brief=False),
            Value("ban", SHAPES, brief=False, needs=TOKEN_IDS, tasks=(OPEN, RAW)),
            Value("frequency-most", BLINDS, {"frequency_penalty": 2.0}),
            Value("presence-least", BLINDS, {"presence_penalty": -2.0}, brief=False),
            Value("repetition", BLINDS, {"repetition_penalty": 1.5}, needs="repetition_penalty", brief=False),
        ),
    ),
    Dimension(
        "logprobs",
        "logprobs top_logprobs",
        "logprobs line up with the text, and do not change it",
        (
            Value("1", NEUTRAL, {"logprobs": 1}, brief=False),
            Value("5", NEUTRAL, {"logprobs": 5}, brief=False),
            Value("0", NEUTRAL, {"logprobs": 0}),
            Value("20", NEUTRAL, {"logprobs": 20}, CHATS, brief=False),
        ),
    ),
    Dimension(
        "stop",
        "stop include_stop_str_in_output",
        "a stop string ends the reply where it comes, and changes nothing where it does not",
        (
            Value("absent-four", NEUTRAL, {"stop": ("@@#", "\n\n~~~§", "§§", "終わり。")}),
            Value("begun", NEUTRAL, tasks=(COPY, CALL, JSON)),
            Value("met", BLINDS, tasks=(COPY,)),
            Value("kept", BLINDS, {"keep_stop": True}, (COPY,), brief=False),
        ),
    ),
    Dimension(
        "inert",
        "user metadata store stop tools n response_format logit_bias skip_special_tokens cache_salt",
        "a field that asks for nothing changes nothing",
        (
            _extra("user", "someone", brief=True),
            _extra("metadata", {"team": "search"}, CHATS),
            _extra("store", False, CHATS),
            _extra("stop", []),
            _extra("tools", [], (COPY, RECALL, COUNT, JSON, OPEN)),
            _extra("n", 1),
            _extra("response_format", {"type": "text"}, tuple(set(_TEXTS) - {RAW})),
            _extra("logit_bias", {}),
            _extra("skip_special_tokens", True),
            _extra("cache_salt", "a-salt"),
        ),
    ),
)

_CIRCUMSTANCES = (
    Dimension(
        "before",
        "",
        "a reply does not depend on what ran before it, or on how that ended",
        (
            *_named(NEUTRAL, "same sibling cancelled"),
            Value("biased", NEUTRAL, needs="logit_bias", brief=False),
            *_named(NEUTRAL, "steered plainer longer cut cancelled-at-once constrained", brief=False),
            Value("refused", NEUTRAL, brief=False),
            Value("opening", NEUTRAL, tasks=CHATS, brief=False),
            Value("other-adapter", NEUTRAL, needs=ADAPTERS, brief=False),
            Value("other-picture", NEUTRAL, tasks=CHATS, needs=PICTURES, brief=False),
        ),
    ),
    Dimension(
        "beside",
        "",
        "a reply does not depend on what runs beside it",
        (
            Value("twin", NEUTRAL, copies=2),
            Value("unlike", NEUTRAL, tokens=300),
            Value("biased", NEUTRAL, needs="logit_bias", tokens=100, brief=False),
            Value("budgeted", NEUTRAL, tasks=CHATS, needs=REASONING, tokens=350, brief=False),
            Value("under-way", NEUTRAL, tokens=350, brief=False),
            Value("cancelled-twin", NEUTRAL, copies=2, brief=False),
            Value("prefill", NEUTRAL, tokens=1200, brief=False),
            Value("other-adapter", NEUTRAL, needs=ADAPTERS, copies=2, brief=False),
            Value("other-picture", NEUTRAL, tasks=CHATS, needs=PICTURES, copies=2, brief=False),
            Value("crowd", NEUTRAL, tokens=900, brief=False),
        ),
    ),
)

DIMENSIONS = {one.name: one for one in (*_WHAT_IS_ASKED, *_LENGTHS, *_HOW_IT_IS_WRITTEN, *_CIRCUMSTANCES)}
VALUES = {(name, value.name): value for name, one in DIMENSIONS.items() for value in one.values}
FIELDS = frozenset(name for one in DIMENSIONS.values() for name in one.fields.split())


def values_of(case: Case) -> list[Value]:
    return [VALUES[item] for item in case.items()]


def without_neutral(case: Case) -> Case:
    """Its control."""
    return {name: value for name, value in case.items() if VALUES[name, value].effect is not NEUTRAL}


def possible_tasks(case: Case) -> set[str]:
    tasks = {case["task"]} if "task" in case else set(TASKS)
    for name, value in case.items():
        tasks &= set(DIMENSIONS[name].tasks) & set(VALUES[name, value].tasks)
    return tasks


def spelt(case: Case) -> str:
    return ", ".join(f"{name}={case[name]}" for name in DIMENSIONS if name in case)
