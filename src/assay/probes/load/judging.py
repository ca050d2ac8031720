"""Judges a load: the server lasted, its replies were right and its own, and it is what it was."""

from collections.abc import Iterator, Mapping
from functools import partial

from msgspec.structs import replace

from assay.oracles.checks import Blame, Skipped, Undecided, Wrong, observation_of
from assay.oracles.rulebook import all_rules
from assay.probes.framework import ArmView, Check, Observation, View, tally
from assay.probes.framework.rerun import replay_command
from assay.probes.framework.tally import sign_test_p
from assay.probes.load import agreement, answers, figures, lone_requests
from assay.probes.load.collecting import ENDED, LOST, scenario_name
from assay.probes.load.ledger import Fate
from assay.probes.load.options import Options
from assay.probes.load.setting_up import has_own_prompts
from assay.probes.load.survey import Survey
from assay.records import BASELINE, CANDIDATE, Finding, Status

Surveys = Mapping[str, Survey]
SURVIVED = Check(
    "load.survived",
    "the server neither crashes nor hangs under load",
    "It ran out of memory, or deadlocked. Read its log. If it is only slow, raise --stall-timeout.",
    share=0.02,
)
ISOLATION = Check(
    "load.isolation",
    "no reply under load holds another session's marker",
    "State leaks between requests: a reused slot, or a cache entry that is served to the wrong prompt. "
    "Treat it as a privacy fault.",
    share=0.02,
)
RECOVERED = Check(
    "load.recovered",
    "after the load, the server is as right and as fast as before it",
    "The load left damage behind: a corrupt cache entry, leaked memory, or cancelled work that goes on.",
    share=0.02,
)
REPLICAS = Check(
    "load.replicas",
    "one request, sent alone again and again, meets one model",
    "Several replicas stand behind this URL, and they differ in their model, template or settings. "
    "Audit each at its own address.",
    share=0.02,
)
RULES = Check(
    "load.rules",
    "the replies that the run does not keep whole meet the rules too",
    "The finding of the rule that is named quotes some of them.",
    share=0.1,
)
_WITNESSES_WRONG = 2  # One may be rounding that sent a token to another expert.


def judge(view: View[Options]) -> Iterator[Finding]:
    surveys = {arm.name: Survey(view, arm) for arm in view.arms}
    served = surveys[CANDIDATE].served
    yield _if_passed(tally(view, SURVIVED, partial(_survived, surveys)), f"it served {served:,} requests")
    yield _with_scenario(view, answers.judge(surveys))
    yield from _isolation(view, surveys)
    yield from _rules(view, surveys)
    claim = (
        RECOVERED.expected if view.options.is_soak else "after the load, the server is as right as before it"
    )
    yield tally(view, RECOVERED, _recovered, claim)
    yield _if_passed(tally(view, REPLICAS, _replicas), "no repeat showed another")
    if view.baseline and has_own_prompts(view.settings.prompts, view.options):
        yield agreement.judge(view, view.baseline)
    for survey in surveys.values():
        yield from figures.findings(survey)


def _if_passed(finding: Finding, sample: str) -> Finding:
    """For a check whose one case is the whole load, so that no rate is ruled out by the count of cases."""
    if finding.status is not Status.PASS:
        return finding
    return replace(finding, summary=f"{finding.expected}: {sample}", figures={})


def _survived(surveys: Surveys, arm: ArmView) -> Iterator[Observation]:
    survey = surveys[arm.name]
    hung = list(filter(None, (arm.reply(row.key) for row in survey.hung)))
    if lost := arm.note(LOST):
        problem = f"after {survey.served:,} replies it could no longer be reached ({lost})"
        yield Observation("load", (), problem, symptom="crash")
    elif hung:
        problem = f"after {survey.served:,} replies it hung: a request was {hung[0].failure}"
        yield Observation("load", tuple(reply.id for reply in hung), problem, symptom="hang")
    elif not arm.note(ENDED):
        why = "the run ended during the load, so a hang cannot be ruled out"
        yield observation_of("load", (), Undecided(why) if survey.view.options.is_soak else Skipped(why))
    elif survey.served:
        yield Observation("load", ())


def _isolation(view: View[Options], surveys: Surveys) -> Iterator[Finding]:
    def observe(arm: ArmView) -> Iterator[Observation]:
        for row in surveys[arm.name].leaks:
            reply = arm.reply(row.key)
            problem = f"request {row.number} was answered with a marker that only session {row.leaked} had"
            yield Observation(row.key, (reply.id,) if reply else (), problem)
        if surveys[arm.name].served and not surveys[arm.name].leaks:
            yield Observation("load", ())

    survey, finding = surveys[CANDIDATE], tally(view, ISOLATION, observe)
    is_of_agents = not (view.options.trace or has_own_prompts(view.settings.prompts, view.options))
    if survey.leaks:
        yield _with_scenario(view, answers.with_circumstances(finding, survey, survey.leaks))
    elif is_of_agents and not any(arm.server.canary for arm in view.arms):  # No other traffic has markers.
        yield _if_passed(finding, f"none of {survey.served:,} does")


def _rules(view: View[Options], surveys: Surveys) -> Iterator[Finding]:
    """The rules' own findings judge the exchanges that were kept. This one has the count of all."""
    ours, theirs, settings = surveys[CANDIDATE], surveys.get(BASELINE), view.settings
    requests = ours.fates.total() - ours.fates[Fate.OVERLOADED]
    for check in (rule.check for rule in all_rules()):
        broken, shared = ours.breaches[check.id], theirs.breaches[check.id] if theirs else 0
        if broken == ours.kept_breaches[check.id]:
            continue
        excused = (
            settings.waivers.keys() & {check.id, check.id.partition(".")[0]}
            or (check.blame is Blame.EXTENSION and check.id not in settings.require)
            or (check.tolerable and broken <= settings.tolerate * requests)
            or (shared and _could_be_chance(broken, shared, view.alpha * RULES.share))
        )
        summary = f"{broken:,} of {requests:,} replies under load failed {check.id}"
        summary += f" (baseline {shared:,})" if theirs else ""
        status, counts = Status.INFO if excused else Status.FAIL, {"rule": check.id, "failed": broken}
        yield Finding(
            RULES.id, CANDIDATE, status, summary, counts, expected=RULES.expected, cause=RULES.cause
        )


def _could_be_chance(ours: int, theirs: int, alpha: float, most_counted: int = 2000) -> bool:
    """Large counts are scaled down, which only lessens the evidence and keeps the exact test quick."""
    scale = min(most_counted / (ours + theirs), 1)
    return sign_test_p(int(ours * scale), round(theirs * scale)) > alpha


def _recovered(arm: ArmView) -> Iterator[Observation]:
    changes = list(lone_requests.changes(arm))
    wrong = sum(isinstance(outcome, Wrong) for _, outcome in changes)
    has_replicas = any(seen.problem for seen in _replicas(arm))
    for number, (exchanges, outcome) in enumerate(changes):
        if isinstance(outcome, Wrong) and (wrong < _WITNESSES_WRONG or has_replicas):
            outcome = Skipped("one reply differs from before, which rounding or a replica may explain")
        yield observation_of(f"right/{number}", exchanges, outcome)
    if slower := lone_requests.slowdown(arm):
        problem = (
            f"a lone request takes {slower.after_s:.2f} s after the load, and took {slower.before_s:.2f} s"
        )
        yield Observation("fast", (slower.exchange,), problem if slower.is_clear else None, symptom="slow")


def _replicas(arm: ArmView) -> Iterator[Observation]:
    for key in (lone_requests.FIRST, lone_requests.SUSPECT):
        exchanges, outcome = lone_requests.replicas(arm, key)
        if exchanges or key == lone_requests.FIRST:
            yield observation_of(key, exchanges, outcome)


def _with_scenario(view: View[Options], finding: Finding) -> Finding:
    """A wrong reply, sent again alone, would show nothing."""
    saved, arm = view.folder / scenario_name(CANDIDATE), view.candidate
    if finding.status not in (Status.FAIL, Status.INCONCLUSIVE) or not saved.is_file():
        return finding
    return replace(finding, reproduce=replay_command(saved, arm.server, arm.settings))
