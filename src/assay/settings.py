"""What the user asked for. Each field is also a flag of `check` and `compare`, and a key of a plan."""

from enum import StrEnum
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct


class Role(StrEnum):
    SHAPES = "shapes"  # changes the requests, so two runs pair only if it is equal
    JUDGES = "judges"  # changes only the judgement, so `assay judge` takes it too
    SETS_UP = "sets-up"  # names a server, a file or a limit; may differ between paired runs
    CONNECTS = "connects"  # as above, and may also change on resuming


def flag(
    help: str, metavar: str | None = None, role: Role = Role.SHAPES, *, commas: bool = True, **bounds: Any
) -> Meta:
    """Describes a setting. A tuple's flag can be repeated, and with `commas` also takes `a,b`."""
    return Meta(description=help, extra={"metavar": metavar, "role": role, "commas": commas}, **bounds)


Count = Annotated[int, Meta(ge=1, le=10_000_000)]
Seed = Annotated[int, Meta(ge=0, lt=2**31)]
DEFAULT_SEEDS = (1, 2, 3)
PROFILES: dict[str, dict[str, float]] = {
    "general": {"temperature": 1.0, "top_p": 0.95, "top_k": 20},
    "coding": {"temperature": 0.6, "top_p": 0.95, "top_k": 20},
    "model": {},
}


class Settings(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    model: Annotated[
        str | None, flag("Model id to request. Default: ask the server.", "ID", Role.SETS_UP)
    ] = None
    label: Annotated[
        str | None, flag("What reports call the candidate, such as 'FP8 KV cache'.", "NAME", Role.CONNECTS)
    ] = None
    baseline_label: Annotated[str | None, flag("What reports call the baseline.", "NAME", Role.CONNECTS)] = (
        None
    )
    dialect: Annotated[
        str | None,
        flag(
            "Kind of server: vllm, sglang, llama.cpp, ollama, openai... Default: ask it.",
            "NAME",
            Role.SETS_UP,
        ),
    ] = None
    api: Annotated[
        Literal["chat", "responses", "messages"] | None,
        flag("API that carries the requests. Default: the one that the URL ends in, else chat."),
    ] = None
    probes: Annotated[
        tuple[str, ...], flag("Probes to run. Default: all that apply.", "A,B", Role.SETS_UP)
    ] = ()
    skip: Annotated[tuple[str, ...], flag("Probes to leave out.", "A,B", Role.SETS_UP)] = ()
    thorough: Annotated[bool, flag("Spend more requests, to see smaller and rarer faults.")] = False
    prompts: Annotated[
        str | None,
        flag("Your prompts or requests: text, JSON(L), CSV, YAML or Parquet.", "FILE", Role.SETS_UP),
    ] = None
    only: Annotated[tuple[str, ...], flag("Run only the prompts with these ids.", "ID,ID", Role.SETS_UP)] = ()
    unfinished: Annotated[
        str | None, flag("Run only the prompts that this saved run left unfinished.", "RUN", Role.SETS_UP)
    ] = None
    max_tokens: Annotated[Count | None, flag("Budget of a natural reply. Default: from a pilot.", "N")] = None
    seeds: Annotated[
        tuple[Seed, ...], flag("Seeds; each replays the prompts. Default: 1 (tasks: 1,2,3).", "A,B")
    ] = ()
    concurrency: Annotated[
        tuple[Annotated[int, Meta(ge=1, le=16_384)], ...],
        flag("Requests in flight; speed is measured at each. Default: 1 for speed, else 4.", "A,B"),
    ] = ()
    reasoning_effort: Annotated[
        str | None, flag("Sent with every chat request: low, high, max...", "WORD")
    ] = None
    chat_template_kwargs: Annotated[dict[str, Any], flag("Sent with every chat request.", "JSON")] = {}
    profile: Annotated[
        Literal["general", "coding", "model"],
        flag("Sampling: general (temperature 1.0, top-p 0.95, top-k 20), coding (0.6), or the model's own."),
    ] = "general"
    temperature: Annotated[
        Annotated[float, Meta(ge=0, le=100)] | None, flag("Overrides the profile.", "T")
    ] = None
    top_p: Annotated[Annotated[float, Meta(gt=0, le=1)] | None, flag("Overrides the profile.", "P")] = None
    top_k: Annotated[Annotated[int, Meta(ge=0)] | None, flag("Overrides the profile; 0 is off.", "K")] = None
    extra_body: Annotated[dict[str, Any], flag("Further fields for every generation request.", "JSON")] = {}
    prompt_opens_reasoning: Annotated[
        bool, flag("The template opens a reasoning block, on a server that cannot show its prompt.")
    ] = False
    reference: Annotated[
        str | None,
        flag("Model (run on the engine) or URL that scores sampled tokens.", "MODEL", Role.SETS_UP),
    ] = None
    sibling: Annotated[
        str | None,
        flag("Smaller model or URL that the distribution test bets towards.", "MODEL", Role.SETS_UP),
    ] = None
    tolerate: Annotated[
        float,
        flag(
            "Share of replies that may be empty, unfinished or degenerate.", "RATE", Role.JUDGES, ge=0, lt=0.5
        ),
    ] = 0.0
    waive: Annotated[
        tuple[str, ...],
        flag(
            "Keep a known finding visible but not gating. Repeatable.",
            "CHECK=REASON",
            Role.JUDGES,
            commas=False,
        ),
    ] = ()
    require: Annotated[
        tuple[str, ...],
        flag("Checks of extensions, such as cache.salt, that must pass.", "CHECK", Role.JUDGES),
    ] = ()
    server_log: Annotated[
        str | None, flag("The candidate's log, to scan for errors.", "FILE", Role.CONNECTS)
    ] = None
    baseline_log: Annotated[
        str | None, flag("The baseline's log, to set beside the candidate's.", "FILE", Role.CONNECTS)
    ] = None
    api_key_env: Annotated[
        str | None,
        flag(
            "Variable that holds the API key. Default: ASSAY_API_KEY, then OPENAI_API_KEY.",
            "NAME",
            Role.CONNECTS,
        ),
    ] = None
    baseline_api_key_env: Annotated[
        str | None, flag("Variable that holds the baseline's own key.", "NAME", Role.CONNECTS)
    ] = None
    reference_api_key_env: Annotated[
        str | None, flag("Variable that holds the key of the --reference URL.", "NAME", Role.CONNECTS)
    ] = None
    sibling_api_key_env: Annotated[
        str | None, flag("Variable that holds the key of the --sibling URL.", "NAME", Role.CONNECTS)
    ] = None
    header: Annotated[
        tuple[str, ...],
        flag(
            "Extra HTTP header; its value is never stored. Repeatable.",
            "'NAME: VALUE'",
            Role.CONNECTS,
            commas=False,
        ),
    ] = ()
    proxy: Annotated[
        str | None, flag("HTTP proxy. Default: HTTP_PROXY, HTTPS_PROXY and NO_PROXY.", "URL", Role.CONNECTS)
    ] = None
    timeout: Annotated[float, flag("Limit on one whole request.", "SECONDS", Role.CONNECTS, gt=0, le=1e6)] = (
        3600.0
    )
    stall_timeout: Annotated[
        float, flag("Limit on silence within a stream.", "SECONDS", Role.CONNECTS, gt=0, le=1e6)
    ] = 120.0
    minutes: Annotated[
        Annotated[float, Meta(gt=0, le=1e6)] | None,
        flag(
            "End after this long. The probes take turns, so that each gets its first cases.",
            "M",
            Role.CONNECTS,
        ),
    ] = None
    token_budget: Annotated[
        Annotated[int, Meta(ge=1)] | None,
        flag("Spend at most this many tokens, prompts and replies together.", "N", Role.CONNECTS),
    ] = None
    max_in_flight: Annotated[
        Annotated[int, Meta(ge=1)] | None,
        flag("Never have more requests than this at one server.", "N", Role.CONNECTS),
    ] = None
    options: dict[str, Any] = {}  # the probes' own settings, by name

    @property
    def sampling(self) -> dict[str, float]:
        given = {"temperature": self.temperature, "top_p": self.top_p, "top_k": self.top_k}
        return PROFILES[self.profile] | {name: value for name, value in given.items() if value is not None}

    @property
    def parallel(self) -> int:
        """Requests in flight for probes that do not time them."""
        return max(self.concurrency, default=4)

    @property
    def parallel_if_short(self) -> int:
        """More short requests can wait for a slow server before one seems to stall."""
        return max(self.concurrency, default=8)

    @property
    def own_key_variables(self) -> dict[str, str]:
        """By arm, for the arms that were given a key of their own."""
        given = {
            "baseline": self.baseline_api_key_env,
            "reference": self.reference_api_key_env,
            "sibling": self.sibling_api_key_env,
        }
        return {arm: variable for arm, variable in given.items() if variable}

    @property
    def labels(self) -> dict[str, str]:
        """By arm, for the arms that were given one."""
        given = {"baseline": self.baseline_label, "candidate": self.label}
        return {arm: label.strip() for arm, label in given.items() if label and label.strip()}

    @property
    def waivers(self) -> dict[str, str]:
        pairs = (entry.partition("=") for entry in self.waive)
        return {check.strip().lower(): reason.strip() for check, _, reason in pairs}


class Option(Struct, frozen=True):
    """One field of `Settings` or of a probe's options, as the CLI and the pairing rules see it."""

    name: str
    annotation: Any
    default: Any
    help: str
    metavar: str | None
    role: Role
    commas: bool


def describe(struct: type[Struct]) -> list[Option]:
    """The fields of `struct` that were declared with `flag`."""
    described = []
    for field in msgspec.structs.fields(struct):
        for meta in getattr(field.type, "__metadata__", ()):
            if isinstance(meta, Meta) and meta.extra:
                default = field.default_factory() if field.default is msgspec.NODEFAULT else field.default
                described.append(
                    Option(field.name, field.type, default, meta.description or "", **meta.extra)
                )
    return described


def flag_name(name: str) -> str:
    return "--" + name.replace("_", "-")
