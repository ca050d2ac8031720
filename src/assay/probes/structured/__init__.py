"""A reply obeys its `response_format`, whatever the model would rather write."""

from collections.abc import Iterator
from functools import partial
from typing import Annotated, Any

from msgspec import Struct

from assay.client.dialects.base import dig
from assay.oracles.rules.formats import JSON_OBJECT, SCHEMA
from assay.probes.framework import Arm, ArmView, Check, Observation, Probe, Session, View, tally
from assay.probes.framework.refusals import refuses_fields, send_refusal_controls, untested
from assay.probes.framework.schemas import begins_json, breach, response_format
from assay.probes.framework.symptoms import right_keys
from assay.probes.framework.thinking import Mode, quiet_mode, reasoned, thinking_mode
from assay.probes.structured import cases, unanswered
from assay.records import BASELINE, Finding, Kind, Reply, Request, excerpt
from assay.settings import Settings, flag

_ANSWER_TOKENS = 64
_OWN_TOKENS = 512
_SHOWN_CHARACTERS = 16
_AT_ONCE = 4
_NOT_JSON, _AGAINST_SCHEMA = "not-json", "against-schema"
_COMPILE_ERRORS = (200, 500)  # Some servers give a grammar's error as an event, or as their own.


class Options(Struct, frozen=True):
    schemas: Annotated[
        str | None, flag("Your JSON schemas, for the structured probe: JSON or JSONL.", "FILE")
    ] = None


AFTER_REASONING = Check(
    "structured.after_reasoning",
    "the answer after reasoning obeys its schema",
    "The grammar does not start where reasoning ends. Check the reasoning parser.",
    speculation_cause="The rest of the draft that closes reasoning may escape: retry with speculation off.",
)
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


async def collect(session: Session[Options]) -> None:
    own = cases.read_schemas(session.options.schemas) if session.options.schemas else []
    times = 4 if session.settings.thorough else 1
    for arm in session.arms:
        quiet, thinking = await quiet_mode(arm), await thinking_mode(arm)
        if not quiet.thinks:
            await _send_crossed(session, arm, "plain", quiet, 12 * times)
        if thinking:
            await _send_crossed(session, arm, "thinking", thinking, 12 * times)
            await _move_boundary(session, arm, thinking, 8 * times)
            await unanswered.send_controls(session, arm)
        with_schema = [reply for reply in _first_tries(arm.view) if not _is_any_object(reply)]
        await send_refusal_controls(arm, with_schema, "response_format")
        for number, (schema, prompt) in enumerate(own):
            build = partial(
                _ask, session, arm, prompt=prompt, form=response_format(schema), tokens=_OWN_TOKENS
            )
            keys = [f"own/{number + 1}/{turn}" for turn in range(2 * times)]
            modes = (quiet, thinking or quiet)
            await arm.send_all(
                (key, build(key, modes[n % 2], stream=n % 4 in (0, 3))) for n, key in enumerate(keys)
            )
        for name, schema in cases.UNCOMPILABLE.items():
            # Any error is a right answer here, so the checks on every generation must not see it.
            key, form = f"invalid/{name}", response_format(schema)
            request = _ask(session, arm, key, quiet, cases.PROMPTS[0], form, stream=False, kind=Kind.CONTROL)
            await arm.send(key, request)


def _ask(
    session: Session[Options],
    arm: Arm,
    key: str,
    mode: Mode,
    prompt: str,
    form: dict[str, Any],
    tokens: int = _ANSWER_TOKENS,
    **given: Any,
) -> Request:
    tags = {"constrained": True}
    return mode.chat(arm, prompt, tokens, response_format=form, seed=session.seed(key), tags=tags, **given)


def _case(session: Session[Options], arm: Arm, key: str, mode: Mode, number: int, **given: Any) -> Request:
    form = response_format(cases.schema(number, session.seed("schema", key)))
    prompt = cases.PROMPTS[(number + number // 5) % len(cases.PROMPTS)]
    return _ask(session, arm, key, mode, prompt, given.pop("form", form), **given)


async def _send_crossed(session: Session[Options], arm: Arm, name: str, mode: Mode, count: int) -> None:
    """Streamed and not, a third alone and the rest four at a time, sampled and greedy."""
    requests = []
    for number in range(count):
        key = f"{name}/{number}"
        given: dict[str, Any] = {"stream": number % 2 == 0}
        if number % 12 in (3, 10):
            given["form"] = {"type": "json_object"}
        if number % 12 in (1, 6):
            given["temperature"] = 0
        requests.append((key, _case(session, arm, key, mode, number, **given)))
    await arm.send_all(requests[: count // 3], 1)
    await arm.send_all(requests[count // 3 :], _AT_ONCE)


async def _move_boundary(session: Session[Options], arm: Arm, mode: Mode, count: int) -> None:
    """A budget ends reasoning at each offset in a draft, and cheaply. Without one, fresh seeds move it."""
    field = arm.dialect.thinking_budget_field

    def case(number: int) -> tuple[str, Request]:
        key, budget = f"thinking/boundary/{number}", {field: 2 + number} if field else {}
        return key, _case(session, arm, key, mode, number, stream=number % 2 == 1, **budget)

    if (await arm.send(*case(0))).refused:
        field = None
    await arm.send_all(map(case, range(1, count)), _AT_ONCE)


def _observe(reply: Reply) -> Observation:
    seen = partial(Observation, reply.key, (reply.id,))
    if not reply.ok:
        return seen(skipped=f"{'refused' if reply.refused else 'no reply'}: {reply.failure}")
    schema = dig(reply.request.body, "response_format", "json_schema", "schema")
    any_object = schema is None
    schema = {"type": "object"} if schema is None else schema
    text = reply.answer
    if reply.reasoning_closed is False and unanswered.bare_json(reply):
        text = reply.content
    if not text.strip() and reasoned(reply):
        if reply.key.startswith("own/") or any_object or breach(reply.reasoning, schema):
            return seen(skipped=f"it ended inside reasoning, with finish reason {reply.finish_reason!r}")
        return seen("the JSON was filed as reasoning, and the answer is empty", symptom="in-reasoning")
    if reply.finish_reason != "length":
        return seen(breach(text, schema), symptom=_AGAINST_SCHEMA if begins_json(text) else _NOT_JSON)
    opening = "{" if schema.get("type") == "object" else ""
    if text.strip() and not (text.lstrip().startswith(opening) and begins_json(text)):
        return seen(f"not the start of JSON: {excerpt(text.strip(), 60)}", symptom=_NOT_JSON)
    if (any_object and len(text.strip()) >= _SHOWN_CHARACTERS) or not breach(text, schema):
        return seen()
    return seen(skipped="the budget ran out inside the JSON")


def _first_tries(arm: ArmView) -> list[Reply]:
    return [*arm.replies("plain/"), *unanswered.first_tries(arm)]


def _is_any_object(reply: Reply) -> bool:
    return bool(dig(reply.request.body, "response_format", "type") == "json_object")


def _sorted(arm: ArmView) -> dict[Check, list[Observation]]:
    """Reasoning is blamed only for a format that is obeyed without it."""
    found: dict[Check, list[Observation]] = {SCHEMA: [], JSON_OBJECT: [], AFTER_REASONING: []}
    broken: set[Check] = set()
    for reply in _first_tries(arm):
        check, seen = JSON_OBJECT if _is_any_object(reply) else SCHEMA, _observe(reply)
        if reply.key.startswith("plain/"):
            broken |= {check} if seen.problem else set()
        elif reasoned(reply) and check not in broken:
            found[AFTER_REASONING].append(seen)
            if seen.problem:
                continue
        found[check].append(seen)
    found[AFTER_REASONING] += unanswered.observe(arm)
    return found


def _invalid(arm: ArmView) -> Iterator[Observation]:
    enforced = any(reply.ok for prefix in ("plain/", "thinking/") for reply in arm.replies(prefix))
    for reply in arm.replies("invalid/"):
        seen = partial(Observation, reply.key, (reply.id,))
        text = reply.answer.strip()
        if not enforced or reply.http_status is None:
            yield seen(skipped=f"no schema was served: {reply.failure}")
        elif refuses_fields(reply) or (not reply.ok and reply.http_status in _COMPILE_ERRORS):
            yield seen()
        elif not reply.ok:
            yield seen(skipped=f"its error is not about the schema: {reply.failure}")
        elif not text or "".join(text.split()).startswith('{"code"'[: len("".join(text.split()))]):
            yield seen(skipped="accepted, with the rest of the schema enforced")
        else:
            what = reply.key.partition("/")[2]
            problem = f"a schema with a broken {what} got HTTP 200 and free text: {excerpt(text, 50)}"
            yield seen(problem, symptom=what)


def _own(arm: ArmView) -> Iterator[Observation]:
    for reply in arm.replies("own/"):
        seen = _observe(reply)
        number = reply.key.split("/")[1]
        if refuses_fields(reply) or (reply.failure or "").startswith("error event"):
            yield seen._replace(
                problem=f"schema {number}: refused: {reply.failure}", symptom=f"refused/{number}"
            )
        elif seen.problem:
            yield seen._replace(problem=f"schema {number}: {seen.problem}", symptom=f"broken/{number}")
        else:
            yield seen


def _own_claim(arm: ArmView) -> str | None:
    obeyed, given = (
        {key.split("/")[1] for key in keys} for keys in (right_keys(_own(arm)), arm.keys("own/"))
    )
    return None if obeyed == given else f"replies obey {len(obeyed)} of your {len(given)} schemas"


def _json_object_claim(arm: ArmView) -> str | None:
    finished = (reply for reply in _first_tries(arm) if reply.ok and reply.finish_reason != "length")
    if any(_is_any_object(reply) and reply.answer.strip() for reply in finished):
        return None
    return "a json_object reply begins as a JSON object (the budget cut each one)"


def _is_unenforced(observations: list[Observation]) -> bool:
    return any(seen.problem and seen.symptom == _NOT_JSON for seen in observations)


def judge(view: View[Options]) -> Iterator[Finding]:
    by_arm = {arm.name: _sorted(arm) for arm in view.arms}

    def observe(check: Check, arm: ArmView) -> list[Observation]:
        broken = arm.keys("thinking/") and any(seen.problem for seen in by_arm[arm.name][SCHEMA])
        why = "the format fails without reasoning too" if broken else "the model did not reason"
        found = by_arm[arm.name][check] or [Observation("", (), skipped=why)]
        if check is SCHEMA and not _is_unenforced(by_arm.get(BASELINE, {}).get(SCHEMA, [])):
            return found
        # Where no format holds, or the cases are few, it is chance whether a wrong reply is JSON.
        return [
            seen._replace(symptom=_NOT_JSON) if seen.symptom == _AGAINST_SCHEMA else seen for seen in found
        ]

    yield from untested(view)
    yield tally(view, SCHEMA, partial(observe, SCHEMA))
    yield tally(view, JSON_OBJECT, partial(observe, JSON_OBJECT), _json_object_claim(view.candidate))
    yield tally(view, AFTER_REASONING, partial(observe, AFTER_REASONING))
    yield tally(view, INVALID, _invalid)
    if view.options.schemas:
        yield tally(view, OWN, _own, _own_claim(view.candidate))


def _preflight(settings: Settings, options: Options) -> None:
    if options.schemas:
        cases.read_schemas(options.schemas)


PROBE = Probe(
    name="structured",
    collect=collect,
    judge=judge,
    options=Options,
    preflight=_preflight,
    order=40,
    weight=0.25,
)
