"""What is wanted of a model, typed and in no wire format."""

from collections.abc import Sequence
from enum import StrEnum
from typing import Any, Self

from msgspec import Struct
from msgspec.structs import replace

Schema = dict[str, Any]  # a JSON Schema
BASE_MODEL = ""  # as an ask's adapter: none at all, even where the server would apply some unasked
# What the dialects add to requests. None of it bears on which tokens are written, or on their logprobs.
_INERT_FIELDS = {
    "cache_prompt",
    "nvext",
    "return_input_ids_in_sglext",
    "return_output_ids_in_sglext",
    "return_prompt_text",
    "return_spec_tokens_details",
    "return_token_ids",
    "samplers",
    "timings_per_token",
}


def closed_object(**properties: Schema) -> Schema:
    """The shape that strict modes demand: every property required, and no other."""
    closed = {"required": list(properties), "additionalProperties": False}
    return {"type": "object", "properties": properties, **closed}


class _Part(Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """A scenario file holds these, so a misspelt field is refused and a default is left out."""


class ToolCall(_Part, frozen=True):
    id: str | None
    name: str
    arguments: str


class Content(_Part, frozen=True):
    """One piece of a turn that comes in several."""

    text: str | None = None
    image_url: str | None = None
    extra: dict[str, Any] = {}  # sent as it is


class Turn(_Part, frozen=True):
    role: str
    content: str | tuple[Content, ...] | None = None
    reasoning: str | None = None
    tool_calls: tuple[ToolCall, ...] = ()
    answers_call: str | None = None  # the id of the call whose result this turn holds
    extra: dict[str, Any] = {}  # sent as it is
    omit_content: bool = False  # some templates tell no content from null content

    @property
    def text(self) -> str:
        if isinstance(self.content, tuple):
            return "".join(piece.text or "" for piece in self.content)
        return self.content or ""


class Tool(_Part, frozen=True):
    name: str
    description: str = ""
    parameters: Schema = {}
    strict: bool = False  # the server promises arguments that obey `parameters`


class ToolChoice(StrEnum):
    AUTO = "auto"
    NONE = "none"
    REQUIRED = "required"


class Format(_Part, frozen=True):
    """The answer must be JSON: of this schema, or without one, any object."""

    schema: Schema | None = None
    strict: bool = True


class Ask(_Part, frozen=True, kw_only=True):
    """A field that is left at its default is not asked for, so the run's settings or the server decide."""

    turns: tuple[Turn, ...] = ()
    prompt: str | list[int] | None = None  # in place of turns: text or token ids to continue, untemplated
    stream: bool = True
    choices: int = 1
    adapter: str | None = None  # the name of a LoRA adapter that the server lists, or BASE_MODEL

    tools: tuple[Tool, ...] = ()
    tool_choice: ToolChoice | None = None
    required_tool: str | None = None  # the one tool that must be called
    parallel_tool_calls: bool | None = None
    format: Format | None = None

    max_tokens: int | None = None
    max_completion_tokens: int | None = None  # the same limit under its newer name, and only under that
    min_tokens: int | None = None
    ignore_eos: bool = False
    stop: tuple[str, ...] = ()
    keep_stop: bool = False  # the stop string stays in the text
    keep_special_tokens: bool = False
    echo: bool = False

    temperature: float | None = None
    top_p: float | None = None
    top_k: int | None = None  # 0 turns it off
    min_p: float | None = None
    frequency_penalty: float | None = None
    presence_penalty: float | None = None
    repetition_penalty: float | None = None
    logit_bias: dict[int, float] = {}
    seed: int | None = None
    logprobs: int | None = None  # how many of the likeliest tokens to list beside each

    thinking: bool | None = None  # switches reasoning on or off, in place of the run's reasoning effort
    reasoning_effort: str | None = None  # "" sends none, whatever the run's settings say
    thinking_budget: int | None = None
    template_variables: dict[str, Any] = {}  # None as a value removes one that the run's settings give
    opens_reasoning: bool | None = None  # not sent: whether these controls leave the prompt inside reasoning

    cache_salt: str | None = None
    extra: dict[str, Any] = {}  # further fields, sent as they are; they override all else

    @classmethod
    def chat(cls, said: str | Sequence[Turn], **fields: Any) -> Self:
        """Text alone is one turn of the user's."""
        turns = (Turn("user", said),) if isinstance(said, str) else tuple(said)
        return cls(turns=turns, **fields)

    def but(self, **changes: Any) -> Self:
        return replace(self, **changes)

    @property
    def is_chat(self) -> bool:
        return self.prompt is None

    @property
    def is_greedy(self) -> bool:
        return self.temperature == 0

    @property
    def token_limit(self) -> int | None:
        """Servers differ on which of the two names wins, so the larger."""
        limits = (self.max_tokens, self.max_completion_tokens)
        return max((limit for limit in limits if limit and limit > 0), default=None)

    @property
    def forces_call(self) -> bool:
        return self.required_tool is not None or self.tool_choice is ToolChoice.REQUIRED

    @property
    def is_constrained(self) -> bool:
        """A grammar decides what the answer may hold."""
        return self.format is not None or self.forces_call

    @property
    def filters(self) -> bool:
        """Unlikely tokens are removed before one is drawn."""
        return bool(self.top_k or self.min_p) or self.top_p not in (None, 1)

    @property
    def has_unknown_fields(self) -> bool:
        """`extra` holds one that may force tokens, such as a grammar, or change how they are reported."""
        return bool(self.extra.keys() - _INERT_FIELDS)

    @property
    def runs_past_its_end(self) -> bool:
        """The model may be made to go on after it has ended its turn."""
        return self.ignore_eos or bool(self.min_tokens)

    @property
    def adds_to_answer(self) -> bool:
        """The text may hold more than the model's answer: the prompt, special tokens, or what follows."""
        return self.echo or self.keep_special_tokens or self.runs_past_its_end

    @property
    def images(self) -> list[str]:
        """Their URLs, in order."""
        pieces = (piece for turn in self.turns if isinstance(turn.content, tuple) for piece in turn.content)
        return [piece.image_url for piece in pieces if piece.image_url is not None]

    @property
    def needs_more_than_tokens(self) -> bool:
        """Its prompt's token ids alone would not bring the same reply, so they cannot be rescored."""
        return self.adapter is not None or bool(self.images)

    @property
    def text(self) -> str:
        """All that the model is given to read, but for tools and images."""
        if isinstance(self.prompt, str):
            return self.prompt
        return "\n".join(turn.text for turn in self.turns)

    def tool_named(self, name: str) -> Tool | None:
        return next((tool for tool in self.tools if tool.name == name), None)
