"""Names the completion probe's requests, and finds the prompts that a run left unfinished."""

from collections import Counter
from collections.abc import Iterator

from assay.evidence.manifest import Prompt
from assay.evidence.run import Run
from assay.oracles.rules.validity import invalid
from assay.probes.framework.view import ArmView
from assay.records import CANDIDATE, Ending
from assay.settings import Settings

_THOROUGH_REPEATS = 5


def cases(prompts: list[Prompt], settings: Settings) -> Iterator[tuple[str, Prompt]]:
    """A key holds the prompt's content and the seed, so that it pairs across runs."""
    for seed in settings.seeds or (1,):
        copies: Counter[str] = Counter()
        for _ in range(_THOROUGH_REPEATS if settings.thorough else 1):
            for prompt in prompts:
                digest = prompt.digest
                copies[digest] += 1
                yield f"prompt/{digest}/{seed}/{copies[digest]}", prompt


def unfinished_prompts(run: Run) -> list[Prompt]:
    """Those with a reply that is missing, unusable or cut by its budget."""
    arm = ArmView(run, "completion", CANDIDATE)
    left = {}
    for key, prompt in cases(run.manifest.prompts, arm.settings):
        reply = arm.reply(key)
        if reply is None or invalid(reply) or reply.ending is Ending.LIMIT:
            left[prompt.id] = prompt
    return list(left.values())
