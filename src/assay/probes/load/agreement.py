"""The user's own requests, each sent alone to both arms: the baseline's reply is the candidate's control."""

from collections.abc import Iterator

from msgspec.structs import replace

from assay.oracles.checks import Skipped
from assay.probes.framework import ArmView, Check, Observation, Session, View, cold_scores, tally
from assay.probes.load.examination import Found, control_key, examine, proof_nats, rescore, sent_alone
from assay.probes.load.ledger import SENT
from assay.probes.load.options import Options
from assay.records import Finding, Reply

AGREEMENT = Check(
    "load.agreement",
    "the candidate answers your requests as the baseline does, in text and tool calls, but for near ties",
    "The arms differ in their model, template or parsers. If they are meant to be only close, "
    "give --expect close.",
)


def _pairs(view: View[Options]) -> Iterator[tuple[str, Reply, Reply]]:
    """Each prompt's id, and its lone replies from the baseline and from the candidate."""
    for number, prompt in enumerate(view.prompts):
        loaded = ((arm, arm.reply(f"{SENT}{number}")) for arm in view.arms)
        alone = [sent_alone(arm, control_key(reply)) if reply else None for arm, reply in loaded]
        if alone[0] and alone[-1]:
            yield prompt.id, alone[0], alone[-1]


async def collect(session: Session[Options]) -> None:
    baseline, candidate = session.baseline, session.candidate
    if (
        baseline
        and candidate
        and cold_scores.sample_tokens(baseline.view) == cold_scores.sample_tokens(candidate.view)
    ):
        for _, theirs, ours in _pairs(session.view):
            await rescore(candidate, baseline, ours, theirs)


def judge(view: View[Options], baseline: ArmView) -> Finding:
    is_close = view.settings.options.get("expect") == "close"

    def observe(arm: ArmView) -> Iterator[Observation]:
        for name, theirs, ours in _pairs(view) if arm is view.candidate else ():
            seen = examine(arm, baseline, ours, theirs)
            if seen.found is Found.ALTERED or (seen.nats >= proof_nats(arm) and not is_close):
                yield Observation(name, seen.exchanges, f"for the prompt {name!r}, {seen.problem}")
            elif seen.found is Found.EXPLAINED:
                yield Observation(name, seen.exchanges)
            else:
                yield Observation(name, seen.exchanges, skipped=Skipped(f"no proof that {seen.problem}"))

    finding = tally(view, AGREEMENT, observe)
    return replace(finding, figures=finding.figures | {"prompts": len(view.prompts)})
