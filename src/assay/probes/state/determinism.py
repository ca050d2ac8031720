"""With --deterministic, each ask is sent again, cold and alone, and must give the very same reply."""

from collections.abc import Iterator
from typing import Any

from msgspec.structs import replace

from assay.oracles.checks import RIGHT, Observation, Outcome, Skipped, Wrong, observation_of
from assay.oracles.departure import Generation
from assay.probes.framework import Arm, ArmView, View, cold_scores, tally
from assay.probes.state.checks import DETERMINISTIC
from assay.probes.state.circumstances import Case, all_cases
from assay.probes.state.sending import reply_fields
from assay.records import Finding, Status

_AGAIN = "~again"


async def send_again(arm: Arm, case: Case) -> None:
    for key in case.reply_keys:
        if reply := cold_scores.generated(arm.view, key):
            fields = reply_fields(arm)
            await cold_scores.generate_uncached(arm, key + _AGAIN, reply.prompt, case.reply_tokens, **fields)


def judge(view: View[Any]) -> Finding:
    """The user asked for this check, so it may not be skipped in silence."""
    finding = tally(view, DETERMINISTIC, _observe)
    return replace(finding, status=Status.INCONCLUSIVE) if finding.status is Status.SKIPPED else finding


def _observe(arm: ArmView) -> Iterator[Observation]:
    for case in all_cases(arm):
        for key in case.reply_keys:
            reply, again = cold_scores.generated(arm, key), cold_scores.generated(arm, key + _AGAIN)
            if reply and again:
                yield observation_of(key, (reply.exchange, again.exchange), _difference(case, reply, again))
            else:
                yield observation_of(
                    key, (), cold_scores.cannot_score(arm) or Skipped("it was not sent twice")
                )


def _difference(case: Case, reply: Generation, again: Generation) -> Outcome:
    for at, token in enumerate(reply.tokens):
        own, other = reply.own.get(at), again.own.get(at)
        same_token = again.tokens[at : at + 1] == [token]
        if not same_token or (own and other and own.listed != other.listed):
            place = f"token {at + 1}, at position {len(reply.prompt) + at} of the context"
            what = "has other logprobs" if same_token else "is another"
            return Wrong(f"in the case '{case.circumstance}', {place}, {what} than when asked cold and alone")
    return RIGHT if reply.own and again.own else Skipped("the tokens are equal, but came without logprobs")
