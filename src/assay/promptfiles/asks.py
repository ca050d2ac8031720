"""A user's prompt as an ask. Its own fields are sent as they were written, unless a flag says otherwise."""

from collections.abc import Collection

from assay.chat.audit.levels import SWITCHES
from assay.client.requests import turns_of
from assay.evidence.manifest import Prompt
from assay.promptfiles.precedence import TEMPLATE_KWARGS, fields_to_send
from assay.records import Ask
from assay.settings import Settings

SEED = ("seed",)
SEED_AND_STREAMING = ("seed", "stream", "stream_options")


def prompt_ask(prompt: Prompt, settings: Settings, usual: Ask, without: Collection[str] = ()) -> Ask:
    """The prompt's fields override those of `usual`, but for the ones named in `without`."""
    own = {name: value for name, value in fields_to_send(prompt, settings).items() if name not in without}
    variables = own.get(TEMPLATE_KWARGS, {})
    quiet = own.get("reasoning_effort") == "none" or any(variables.get(name) is False for name in SWITCHES)
    stream = bool(own.pop("stream", usual.stream))
    opens_reasoning = False if quiet else usual.opens_reasoning
    return usual.but(
        turns=turns_of(prompt.messages), stream=stream, opens_reasoning=opens_reasoning, extra=own
    )
