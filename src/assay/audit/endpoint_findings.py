"""Says what was audited, where an endpoint left a choice, and which asks it could not be given."""

from collections import Counter
from collections.abc import Iterator

from assay.client.dialects import dialect_named
from assay.client.protocols.carrying import lacking_fields
from assay.client.protocols.registry import PROTOCOLS
from assay.evidence.manifest import ArmRecord
from assay.evidence.run import Run
from assay.records import BASELINE, CANDIDATE, Api, Exchange, Finding, Status

_EXAMPLES = 5


def endpoint_findings(run: Run) -> Iterator[Finding]:
    for name, arm in run.manifest.arms.items():
        yield from _refusals(name, arm)
        if name in (BASELINE, CANDIDATE):
            yield from _choices(name, arm)
            yield from _unsent(run, name)


def _lacking(arm: ArmRecord) -> frozenset[str]:
    return lacking_fields(arm.server.api, dialect_named(arm.server.dialect))


def _choices(name: str, arm: ArmRecord) -> Iterator[Finding]:
    server = arm.server
    if server.other_models and not arm.settings.model:
        others = ", ".join(server.other_models)
        summary = f"audited {server.model}; the server also lists {others}: choose one with --model"
        yield Finding("run.model", name, Status.INFO, summary, {"others": list(server.other_models)})
    if server.api is not Api.CHAT:
        without = sorted(_lacking(arm) & {"seed", *arm.settings.sampling})
        summary = f"audited through {PROTOCOLS[server.api].title}"
        summary += f", which has no {' or '.join(without)}, so requests went without" if without else ""
        yield Finding("run.api", name, Status.INFO, summary, {"api": server.api.value, "without": without})


def _refusals(name: str, arm: ArmRecord) -> Iterator[Finding]:
    server, notes = arm.server, []
    refused = [field for field in server.refuses if field not in _lacking(arm)]
    if refused:
        notes.append(f"the server refuses {', '.join(refused)}, so requests went without")
    if server.fixed_temperature:
        notes.append("it refuses a temperature of 0, so checks that need greedy text were skipped")
    if server.least_output_tokens > 1:
        notes.append(f"lower limits were raised to the {server.least_output_tokens} tokens that it takes")
    if server.most_output_tokens and not arm.settings.max_tokens:
        notes.append(f"replies were held to the {server.most_output_tokens:,} tokens that it takes")
    if notes:
        yield Finding("run.extensions", name, Status.INFO, "; ".join(notes), {"refused": refused})


def _unsent(run: Run, name: str) -> Iterator[Finding]:
    """The routes probe expects some, and reports its own."""
    server, journal = run.manifest.arms[name].server, run.exchanges
    if server.api is Api.CHAT and not server.fixed_temperature:
        return
    probes = [probe for probe in run.manifest.probes if probe != "routes"]
    stored = (journal.by_id(one) for probe in probes for one in journal.ids_of(probe, name))
    unsent = [exchange for exchange in stored if exchange and exchange.request.unsendable]
    if not unsent:
        return
    reasons = Counter(str(exchange.request.unsendable) for exchange in unsent)
    summary = f"{len(unsent)} asks were skipped: "
    summary += "; ".join(f"{reason} ({count})" for reason, count in reasons.most_common())
    own = [exchange for exchange in unsent if run.manifest.settings.prompts and _is_a_prompt(exchange)]
    summary += f"; {len(own)} of them are your own prompts" if own else ""
    yield Finding(
        "run.unsent",
        name,
        Status.INCONCLUSIVE if own else Status.INFO,
        summary,
        {"reasons": dict(reasons), "probes": dict(Counter(exchange.probe for exchange in unsent))},
        tuple(exchange.id for exchange in (own or unsent)[:_EXAMPLES]),
        cause="Take those fields out of your prompts, or audit an API that has them." if own else None,
    )


def _is_a_prompt(exchange: Exchange) -> bool:
    return exchange.probe == "completion" and "prompt" in exchange.request.tags
