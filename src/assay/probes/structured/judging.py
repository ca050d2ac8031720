"""The rules on formats, with what only this probe knows: its schemas, and which replies had no reasoning."""

from collections.abc import Iterator
from functools import partial
from http import HTTPStatus

from assay.oracles.checks import RIGHT, Outcome, Skipped, Wrong, observed
from assay.oracles.rules import formats
from assay.oracles.rules.formats import AFTER_REASONING, AGAINST_SCHEMA, JSON_OBJECT, NOT_JSON, SCHEMA
from assay.oracles.schemas import breach
from assay.probes.framework import ArmView, Check, Observation, View, tally
from assay.probes.framework.refusals import refuses_fields
from assay.probes.framework.thinking import reasoned
from assay.probes.structured import cases, unanswered
from assay.probes.structured.sending import Options
from assay.records import BASELINE, Breakdown, Ending, Finding, Reply, excerpt

# Some servers give a grammar's error as an event, or as their own.
_COMPILE_ERRORS = (HTTPStatus.OK, HTTPStatus.INTERNAL_SERVER_ERROR)

INVALID = Check(
    "structured.invalid_schema",
    "a schema that cannot be compiled is refused",
    "A grammar that fails to compile is dropped, and the request runs unconstrained.",
)
OWN = Check(
    "structured.own",
    "replies obey your schemas",
    "The grammar backend refuses this schema, or does not enforce one of its keywords. Try another backend, "
    "or simplify the schema.",
)


def judge(view: View[Options]) -> Iterator[Finding]:
    by_arm = {arm.name: _by_check(arm) for arm in view.arms}
    baseline_ignores_format = any(
        seen.symptom == NOT_JSON for seen in by_arm.get(BASELINE, {}).get(SCHEMA, [])
    )

    def observe(check: Check, arm: ArmView) -> list[Observation]:
        broken = arm.keys("thinking/") and any(seen.problem for seen in by_arm[arm.name][SCHEMA])
        why = "the format fails without reasoning too" if broken else "the model did not reason"
        found = by_arm[arm.name][check] or [Observation("", (), skipped=why)]
        if check is SCHEMA and not baseline_ignores_format:
            return found
        # Where no format holds, or the cases are few, it is chance whether a wrong reply is JSON.
        return [seen._replace(symptom=NOT_JSON) if seen.symptom == AGAINST_SCHEMA else seen for seen in found]

    yield tally(view, SCHEMA, partial(observe, SCHEMA))
    yield tally(view, JSON_OBJECT, partial(observe, JSON_OBJECT), _json_object_claim(view.candidate))
    yield tally(view, AFTER_REASONING, partial(observe, AFTER_REASONING))
    yield tally(view, INVALID, _invalid)
    if view.options.schemas:
        yield tally(view, OWN, _own, _own_claim(view.candidate))


def _outcome(reply: Reply) -> Outcome:
    if not reply.ok:
        return Skipped(f"{'refused' if reply.refused else 'no reply'}: {reply.failure}")
    if formats.written_json(reply):
        return formats.keeps_format(reply)
    if not reasoned(reply):
        return Skipped("the budget ran out first") if reply.may_be_cut else Wrong("an empty answer", NOT_JSON)
    # No prompt names the keys of this probe's schemas, so only a grammar can have written them.
    schema = reply.ask.format.schema if reply.ask.format and not reply.key.startswith("own/") else None
    if schema and not breach(reply.reasoning, schema):
        return Wrong("the JSON was filed as reasoning, and the answer is empty", "in-reasoning")
    return Skipped(f"it ended inside reasoning, with finish reason {reply.finish_reason!r}")


def _by_check(arm: ArmView) -> dict[Check, list[Observation]]:
    """Reasoning is blamed only for a format that is obeyed without it."""
    found: dict[Check, list[Observation]] = {SCHEMA: [], JSON_OBJECT: [], AFTER_REASONING: []}
    broken: set[Check] = set()
    for reply in cases.replies(arm):
        check = JSON_OBJECT if formats.wants_any_object(reply) else SCHEMA
        seen = observed(reply, _outcome(reply))
        after_reasoning = reply.key.startswith("thinking/") and reasoned(reply) and check not in broken
        if after_reasoning:
            found[AFTER_REASONING].append(seen)
        if not (after_reasoning and seen.problem):
            found[check].append(seen)
        if seen.problem and reply.key.startswith("plain/"):
            broken.add(check)
    found[AFTER_REASONING] += unanswered.observe(arm)
    return found


def _json_object_claim(arm: ArmView) -> str | None:
    finished = (reply for reply in cases.replies(arm) if reply.ok and reply.ending is not Ending.LIMIT)
    if any(formats.wants_any_object(reply) and reply.answer.strip() for reply in finished):
        return None
    return "a json_object reply begins as a JSON object (the budget cut each one)"


def _invalid(arm: ArmView) -> Iterator[Observation]:
    serves_schemas = any(reply.ok for reply in cases.replies(arm))
    for reply in arm.replies("invalid/"):
        yield observed(reply, _is_refused(reply) if serves_schemas else Skipped("no schema was served"))


def _is_refused(reply: Reply) -> Outcome:
    if refuses_fields(reply) or (not reply.ok and reply.http_status in _COMPILE_ERRORS):
        return RIGHT
    if not reply.ok:
        return Skipped(f"its error is not about the schema: {reply.failure}")
    written, enforced = "".join(reply.answer.split()), '{"code"'
    if written.startswith(enforced) or enforced.startswith(written):
        return Skipped("accepted, with the rest of the schema enforced")
    what, text = reply.key.removeprefix("invalid/"), excerpt(reply.answer.strip(), 50)
    return Wrong(f"a schema with a broken {what} got HTTP 200 and free text: {text}", what)


def _own(arm: ArmView) -> Iterator[Observation]:
    for reply in arm.replies("own/"):
        outcome, number = _outcome(reply), reply.key.split("/")[1]
        if refuses_fields(reply) or reply.breakdown is Breakdown.ERROR_EVENT:
            outcome = Wrong(f"schema {number}: refused: {reply.failure}", f"refused/{number}")
        elif isinstance(outcome, Wrong):
            outcome = Wrong(f"schema {number}: {outcome}", f"broken/{number}")
        yield observed(reply, outcome)


def _own_claim(arm: ArmView) -> str | None:
    replies = list(arm.replies("own/"))
    obeyed = len({reply.key.split("/")[1] for reply in replies if _outcome(reply) is RIGHT})
    given = max((reply.tags.get("of", int(reply.key.split("/")[1])) for reply in replies), default=0)
    return None if obeyed == given else f"replies obey {obeyed} of your {given} schemas"
