"""What a run did not cover: probes that were cut short, and whole areas in which nothing was judged."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from msgspec.structs import replace

from assay.evidence.manifest import Cut
from assay.evidence.run import Run
from assay.probes.framework import Probe
from assay.probes.framework.registry import all_options, all_probes, value_of
from assay.records import BASELINE, CANDIDATE, Finding, Status
from assay.settings import Role, Settings

_WHY = {
    Cut.MINUTES: "--minutes ran out",
    Cut.TOKEN_BUDGET: "--token-budget ran out",
    Cut.THROTTLED: "the server throttled its requests",
}
_CARRY_ON = "Repeat the command with --resume and the same --out."


def _canary_arms(run: Run) -> list[str]:
    return [name for name, arm in run.manifest.arms.items() if arm.server.canary]


def lacks_sense(probe: Probe[Any], run: Run) -> bool:
    return probe.needs_sense and bool(_canary_arms(run))


def absence(probe: Probe[Any], run: Run) -> str | None:
    """Why neither arm has what the probe examines."""
    arms = (run.manifest.arms[name] for name in (CANDIDATE, BASELINE) if name in run.manifest.arms)
    reasons = [probe.absent(arm.server, arm.settings) for arm in arms]
    return reasons[0] if reasons and all(reasons) else None


def sends_nothing(probe: Probe[Any], run: Run) -> bool:
    return lacks_sense(probe, run) or absence(probe, run) is not None


def senseless_finding(probe: Probe[Any], run: Run) -> Finding:
    """A gate that the user set must not pass for having been skipped."""
    status = Status.INCONCLUSIVE if _was_demanded(probe, run) else Status.SKIPPED
    summary = "needs a model that makes sense, and this is a canary"
    return Finding(f"{probe.name}.judged", CANDIDATE, status, summary, cause="Serve a trained model.")


def canary_findings(run: Run) -> Iterator[Finding]:
    if arms := _canary_arms(run):
        summary = (
            "the model is a canary, which magnifies every difference: "
            "this is no verdict on a quantisation's quality"
        )
        yield Finding("run.canary", arms[-1], Status.INFO, summary, {"arms": arms})


def cuts(run: Run) -> dict[str, Cut]:
    """By probe, in the order that they run."""
    found = {probe: why for arm in run.manifest.arms.values() for probe, why in arm.cut.items()}
    return {probe: found[probe] for probe in run.manifest.probes if probe in found}


def as_cut_short(findings: Iterable[Finding], why: Cut) -> Iterator[Finding]:
    """A probe that lacks replies would else explain their absence by the server or the model."""
    for finding in findings:
        skipped = finding.status is Status.SKIPPED
        yield replace(finding, summary=f"not decided before {_WHY[why]}") if skipped else finding


def cut_findings(run: Run) -> Iterator[Finding]:
    cut = cuts(run)
    if throttled := [probe for probe, why in cut.items() if why is Cut.THROTTLED]:
        yield _throttled(run, throttled)
    if short := {probe: why for probe, why in cut.items() if why is not Cut.THROTTLED}:
        yield _out_of_budget(run, short)


def _throttled(run: Run, probes: list[str]) -> Finding:
    cited = [name for (probe, _, _), name in run.exchanges.throttled.items() if probe in probes]
    unserved = run.exchanges.by_id(cited[-1]) if cited else None
    unpaid = unserved is not None and unserved.http_status == 402
    how = "went unpaid (HTTP 402)" if unpaid else "stayed throttled (HTTP 429)"
    summary = f"requests {how}, so {', '.join(probes)} could not finish"
    fix = "Add credit" if unpaid else "Raise the rate limit, or lower --max-in-flight"
    figures = {"probes": probes}
    return Finding(
        "run.throttled",
        CANDIDATE,
        Status.INCONCLUSIVE,
        summary,
        figures,
        tuple(cited[-5:]),
        cause=f"{fix}. {_CARRY_ON}",
    )


def _out_of_budget(run: Run, short: Mapping[str, Cut]) -> Finding:
    """A budget is the user's choice, so what fitted in it may pass; but not an area that had no turn."""
    whole = [probe for probe in run.manifest.probes if probe not in cuts(run)]
    unreached = [probe for probe in short if not run.exchanges.keys(probe, CANDIDATE)]
    demanded = [name for name in short if name in all_probes() and _was_demanded(all_probes()[name], run)]
    summary = f"{_WHY[next(iter(short.values()))]}: {', '.join(short)} ran in part"
    summary += f", and {', '.join(whole)} in full" if whole else ""
    summary += f"; {', '.join(unreached)} got no reply" if unreached else ""
    summary += f"; what you asked of {', '.join(demanded)} needs all of it" if demanded else ""
    status = Status.INCONCLUSIVE if unreached or demanded else Status.INFO
    figures = {"in_full": whole, "in_part": list(short), "not_reached": unreached}
    return Finding("run.budget", CANDIDATE, status, summary, figures, cause=_CARRY_ON)


def _was_demanded(probe: Probe[Any], run: Run) -> bool:
    """By a gate of its own, such as --min-speedup, or because it runs only on request."""
    plain, settings = Settings(), run.manifest.settings
    gates = [name for name in probe.options.__struct_fields__ if _is_gate(name)]
    gated = any(value_of(settings, name) != value_of(plain, name) for name in gates)
    is_optional = not probe.by_default(plain, probe.read_options(plain))
    return gated or (is_optional and not probe.only_stands_in(settings))


def _is_gate(name: str) -> bool:
    return name in all_options() and all_options()[name].role is Role.JUDGES


def not_covered(run: Run, by_probe: dict[str, list[Finding]]) -> dict[str, str]:
    """An area is a probe. A rule that met another probe's replies does not make up for its own."""
    areas, settings = {}, run.manifest.settings
    for name in run.manifest.probes:
        own = [finding for finding in by_probe.get(name, ()) if finding.arm != BASELINE]
        was_not_needed = not own and name in all_probes() and all_probes()[name].only_stands_in(settings)
        if all(finding.status is Status.SKIPPED for finding in own) and not was_not_needed:
            areas[name] = own[0].summary if own else "nothing was judged"
    plain = Settings()
    for name, probe in all_probes().items():
        if name not in run.manifest.probes and probe.by_default(plain, probe.read_options(plain)):
            areas[name] = "left out of this run"
    absent = {name for name, probe in all_probes().items() if absence(probe, run)}
    asked_for = set(settings.probes)
    return {name: why for name, why in areas.items() if name not in absent - asked_for}
